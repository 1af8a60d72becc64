"""What a `bundle.yaml` declares: a program, its arguments and the files that it writes."""

import re
from collections.abc import Iterator, Sequence
from typing import Annotated, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, StringConstraints, model_validator

from opfarm.errors import suggest
from opfarm.runtimes.registry import RUNTIMES, all_runtimes

LISTED_TIMES = {"times-us": 1, "times-ms": 1000}
"""The formats of an output that lists one time a line, each with the microseconds in its unit."""
PLACEHOLDERS = (
    *("model", "model_data", "inputs", "input_list", "named_input_list", "dims"),
    *("iterations", "warmup", "untimed", "runs", "threads", "backend", "level"),
    *("bundle", "qnn_backend", "option", "round"),
)
ARGUMENTS = "{arguments}"
"""Marks where the backend's and the profile's arguments go. Without it, they go last."""
FIELD = re.compile(r"\{\{|\}\}|\{(\w+)(?::([^{}]*))?\}|[{}]")
"""A placeholder's name and what follows its colon, or a brace."""


def fields(word: str) -> list[tuple[str, str | None]]:
    return [(found[1], found[2]) for found in FIELD.finditer(word) if found[1]]


def _check_word(word: str) -> str:
    if "\0" in word:
        raise ValueError("it holds a zero byte", "Remove it.")
    for found in FIELD.finditer(word):
        if len(found[0]) == 1:
            raise ValueError(f"{word!r} has a stray brace", "Write a brace of your own twice: {{ or }}.")
        if found[1] and found[1] not in PLACEHOLDERS and word != ARGUMENTS:
            raise ValueError(f"there is no placeholder {found[0]}", suggest(found[1], PLACEHOLDERS))
    return word


def _check_runtime(name: str) -> str:
    if name not in RUNTIMES:
        raise ValueError(f"there is no runtime {name!r}", suggest(name, RUNTIMES))
    return name


def _check_format(name: str) -> str:
    known = [*LISTED_TIMES]
    for runtime in all_runtimes():
        known += [*runtime.latency_logs(), *(each.key for each in runtime.import_formats())]
    if name not in known:
        raise ValueError(f"there is no format {name!r}", suggest(name, known))
    return name


OutputFormat = Annotated[str, AfterValidator(_check_format)]
Word = Annotated[str, AfterValidator(_check_word)]
Words = list[Word | list[Word]]
"""An inner list is left out when one of its placeholders has no value."""


def flatten(words: Sequence[str | list[str]]) -> Iterator[str]:
    for entry in words:
        yield from [entry] if isinstance(entry, str) else entry


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid")

    arguments: Words = []
    environment: dict[Annotated[str, StringConstraints(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")], Word] = {}
    outputs: dict[str, OutputFormat] = {}
    """By a pattern for the file's path in the round's folder. `log.txt` is stdout and stderr."""

    def words(self) -> list[str]:
        return [*flatten(self.arguments), *self.environment.values()]


class Profiled(Section):
    profile: Section = Section()
    """For the profiled pass alone, where its outputs take the place of the others."""


class Declaration(Profiled):
    runtime: Annotated[str, AfterValidator(_check_runtime)]
    command: Words = Field(min_length=1)
    convert: Words = []
    """A second program, which turns what the first one left in `{round}` into the outputs."""
    backends: dict[str, Profiled] = {}
    """Empty: any backend."""
    options: dict[str, str] = {}
    """The `--option` keys that it takes, with their defaults. An empty default is none."""

    def programs(self) -> list[str]:
        return [next(flatten(words)) for words in (self.command, self.convert) if words]

    @model_validator(mode="after")
    def _check_whole(self) -> Self:
        for words in filter(None, (self.command, self.convert)):
            if not (isinstance(words[0], str) and re.fullmatch(r"/[^{}]+|[^\s/{}]+", words[0])):
                raise ValueError(
                    f"{words[0]!r} cannot be the program",
                    "Start with the name of a program in the bundle, or an absolute path on the device.",
                )
        if not (self.outputs or (self.backends and all(each.outputs for each in self.backends.values()))):
            raise ValueError(
                "it declares no outputs", "Add one that holds latency: `outputs: {FILE: times-us}`."
            )
        if sum(word == ARGUMENTS for word in self._words()) > (ARGUMENTS in self.command):
            raise ValueError(f"{ARGUMENTS} is out of place", "Use it once, as a word of `command`.")
        for name, key in (field for word in self._words() for field in fields(word)):
            if name == "option" and key not in self.options:
                raise ValueError(
                    f"{{option:{key or ''}}} is not under `options`",
                    f"Add `options: {{{key or 'KEY'}: DEFAULT}}`.",
                )
        return self

    def _words(self) -> Iterator[str]:
        yield from flatten(self.command + self.convert)
        parts: list[Profiled] = [self, *self.backends.values()]
        for part in parts:
            yield from (*part.words(), *part.profile.words())
