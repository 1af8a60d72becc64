"""Fills in a declaration's placeholders. A value lands inside one word, and is never read again."""

import re
from collections.abc import Mapping, Sequence

from opfarm.bundles.declaration import (
    ARGUMENTS,
    FIELD,
    Declaration,
    Profiled,
    Section,
    Words,
    fields,
)
from opfarm.errors import SpecError

Values = Mapping[str, Sequence[str]]
"""By placeholder. Most have one value; one that the job leaves unset has none."""


def select(declaration: Declaration, backend: str, *, profiled: bool) -> Section:
    """All that holds for one pass. Its `arguments` are the whole command."""
    parts = [declaration, declaration.backends.get(backend, Profiled())]
    profiles = [part.profile for part in parts] if profiled else []
    added = [word for section in (*parts, *profiles) for word in section.arguments]
    command = declaration.command
    at = command.index(ARGUMENTS) if ARGUMENTS in command else len(command)
    return Section.model_construct(
        arguments=[*command[:at], *added, *command[at + 1 :]],
        environment={
            key: word for section in (*parts, *profiles) for key, word in section.environment.items()
        },
        outputs={name: kind for section in profiles or parts for name, kind in section.outputs.items()},
    )


def placeholders(section: Section) -> set[str]:
    return {_key(name, detail) for word in section.words() for name, detail in fields(word)}


def fill_words(words: Words, values: Values) -> list[str]:
    """A word or an inner list comes once per value. Only an inner list may come to nothing."""
    filled = []
    for entry in words:
        if isinstance(entry, list):
            filled += _repeat(entry, values)
        elif made := _repeat([entry], values):
            filled += made
        else:
            raise SpecError(
                f"This job has no value for {entry!r} in the bundle's command.",
                "Give the job one, or make the words optional with a list of their own: [-x, '{threads}'].",
            )
    return filled


def fill_environment(environment: Mapping[str, str], values: Values) -> dict[str, str]:
    """A variable whose placeholder has no value stays unset."""
    return {key: " ".join(made) for key, word in environment.items() if (made := _repeat([word], values))}


def _repeat(words: Sequence[str], values: Values) -> list[str]:
    def lookup(name: str, detail: str | None) -> Sequence[str]:
        found = values.get(_key(name, detail), ())
        return [detail.join(found)] if found and detail and name != "option" else found

    def fill(word: str, index: int) -> str:
        def value(field: re.Match[str]) -> str:
            if not field[1]:
                return field[0][0]
            found = lookup(field[1], field[2])
            return found[min(index, len(found) - 1)]

        return FIELD.sub(value, word)

    counts = [len(lookup(*field)) for word in words for field in fields(word)]
    times = max(counts, default=1) if all(counts) else 0
    return [fill(word, index) for index in range(times) for word in words]


def _key(name: str, detail: str | None) -> str:
    return f"option:{detail}" if name == "option" else name
