"""Reads a `bundle.yaml` or a preset, and names the line of each mistake."""

from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from opfarm.bundles.declaration import Declaration, Profiled, Section
from opfarm.errors import SpecError, suggest
from opfarm.formats.yaml_nodes import YamlNode, read_yaml
from opfarm.runtimes.registry import all_runtimes

_MERGED = ("environment", "options", "backends")
_SEE_DOCS = "docs/bundles.md describes the file."
_SHAPES = {"list_type": "a list of words, such as [bench, -n, '{runs}']", "string_type": "a single word"}

Place = tuple[str | int, ...]


def _presets() -> dict[str, Path]:
    return {name: path for runtime in all_runtimes() for name, path in runtime.presets().items()}


def preset_names() -> list[str]:
    return sorted(_presets())


def read_preset(name: str) -> Declaration:
    if name not in preset_names():
        raise SpecError(f"There is no preset {name!r}.", suggest(name, preset_names()))
    return read_declaration(_presets()[name], f"preset {name}")


def read_declaration(path: Path, label: str) -> Declaration:
    document = _Document(path, label)
    values = document.values
    if "preset" in values:
        name = str(values.pop("preset"))
        if name not in preset_names():
            raise document.error(("preset",), f"there is no preset {name!r}", suggest(name, preset_names()))
        base = read_preset(name).model_dump()
        merged = {key: base[key] | values[key] for key in _MERGED if isinstance(values.get(key), dict)}
        values = base | values | merged
    try:
        return Declaration.model_validate(values)
    except ValidationError as error:
        # A misspelt key also shows as a missing one, and a bad word as not being a list.
        rank = {"extra_forbidden": 0, "value_error": 1}
        problem = min(error.errors(), key=lambda each: rank.get(each["type"], 2))
        raise document.error(problem["loc"], *_explain(problem)) from error


class _Document:
    """Every scalar stays as it was typed, so that `010`, `1.10` and `no` reach the program unchanged."""

    def __init__(self, path: Path, label: str) -> None:
        self._label = label
        self._lines: dict[Place, int] = {}
        values = self._plain(read_yaml(path, label), ())
        if not isinstance(values, dict):
            raise SpecError(f"{label} must hold keys and values, such as `preset: NAME`.", _SEE_DOCS)
        self.values: dict[str, Any] = values

    def error(self, place: Place, cause: str, hint: str) -> SpecError:
        known: Place = ()
        for step in place:  # pydantic adds steps of its own, for the members of a union.
            known = (*known, step) if (*known, step) in self._lines else known
        where = f", line {self._lines[known]}" if known else ""
        return SpecError(f"{self._label}{where}: {cause}.", hint)

    def _plain(self, node: YamlNode, place: Place) -> Any:
        self._lines[place] = node.line
        if isinstance(node.value, list):
            return [self._plain(item, (*place, index)) for index, item in enumerate(node.value)]
        if not isinstance(node.value, dict):
            return {} if place and node.value is None and _holds_keys(place) else node.typed
        if node.flow and len(node.value) == 1 and not _holds_keys(place):
            [(key, child)] = node.value.items()
            if child.value is None:
                return f"{{{key}}}"  # To YAML, an unquoted placeholder is a mapping.
        return {key: self._plain(child, (*place, key)) for key, child in node.value.items()}


def _holds_keys(place: Place) -> bool:
    is_backend = len(place) == 2 and place[0] == "backends"
    return not place or is_backend or place[-1] in (*_MERGED, "outputs", "profile")


def _explain(problem: ErrorDetails) -> tuple[str, str]:
    place, kind = problem["loc"], problem["type"]
    key = next((step for step in reversed(place) if isinstance(step, str) and "[" not in step), "")
    if kind == "extra_forbidden":
        owner = Section if place[-2:-1] == ("profile",) else Profiled
        keys = [*Declaration.model_fields, "preset"] if len(place) == 1 else list(owner.model_fields)
        return f"there is no key `{key}` here", suggest(key, keys)
    if kind == "value_error":
        cause, hint = problem["ctx"]["error"].args
        return cause, hint
    if kind == "missing":
        return f"`{key}` is missing", f"Add it, or start from a `preset`: {', '.join(preset_names())}."
    if kind == "string_pattern_mismatch":
        return f"{key!r} cannot be the name of a variable", "Use letters, digits and underscores."
    if kind == "too_short":
        return f"`{key}` is empty", "Give the program, then its arguments."
    return f"`{key}` must be {_SHAPES.get(kind, 'keys and values')}", _SEE_DOCS
