"""Catches a misspelt name or value, which a runtime would ignore with at most a warning."""

from collections.abc import Collection, Iterable, Mapping

from opfarm.errors import SpecError, suggest


class UnknownOption(SpecError):
    """No option is named `key`. `known` has the names that there are."""

    def __init__(self, what: str, key: str, known: Collection[str], way_around: str = "") -> None:
        super().__init__(f"{what} has no option {key!r}.", f"{suggest(key, known)} {way_around}".strip())
        self.way_around = way_around
        self.key = key
        self.known = tuple(known)


def check_options(options: Iterable[str], known: Collection[str], what: str) -> None:
    """`what` names their owner. Where `known` maps a key to a tuple of values, the value is checked too."""
    for key in options:
        if key not in known:
            raise UnknownOption(what, key, known)
        if isinstance(options, Mapping) and isinstance(known, Mapping):
            values = known[key]
            if isinstance(values, tuple) and values and options[key] not in values:
                raise SpecError(f"{options[key]!r} is not a value of {key}.", suggest(options[key], values))
