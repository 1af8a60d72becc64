"""A round: what is asked of a runner, and what it left behind."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any, Literal, TypeVar

from opfarm.formats.source import Source
from opfarm.store.files import FileStore
from opfarm_protocol.base import FileRef, Message, Notice
from opfarm_protocol.records import KINDS, Record, parse_record
from opfarm_protocol.result import LayerCheck, RuntimeInfo
from opfarm_protocol.spec import InputSpec

Purpose = Literal["compile", "timed", "profile", "reference", "layers", "tool"]
SPOOL = "records.jsonl"
LOG = "log.txt"
CONDITIONS = "conditions"

R = TypeVar("R", bound=Record)


@dataclass(frozen=True)
class Loop:
    """How many inferences follow the first. Each count is a ceiling, which its time budget may cut short."""

    warmup: int = 0
    iterations: int = 0
    min_iterations: int = 0
    warmup_ms: int | None = None
    budget_ms: int | None = None
    keep_outputs: bool = False

    def arguments(self) -> list[str]:
        values = {
            "--warmup": self.warmup,
            "--warmup-ms": self.warmup_ms,
            "--iterations": self.iterations,
            "--min-iterations": self.min_iterations,
            "--budget-ms": self.budget_ms,
        }
        words = [word for flag, value in values.items() if value is not None for word in (flag, str(value))]
        return [*words, "--outputs"] if self.keep_outputs else words


def input_arguments(inputs: Sequence[InputSpec], folder: str) -> list[str]:
    return [
        word
        for i in inputs
        for word in ("--input", i.name, i.dtype, ",".join(map(str, i.shape)), f"{folder}/{i.file.name}")
    ]


@dataclass(frozen=True)
class Command:
    argv: Sequence[str]
    environment: Mapping[str, str] = field(default_factory=dict)
    library_folders: Sequence[str] = ()
    """Put ahead of the device's own `LD_LIBRARY_PATH`."""
    writes_records: bool = True
    """False for a program that is not one of opfarm's runners: exit code 0 is then its only word."""


class Setup(Message):
    """How a driver ran its rounds, kept beside them."""

    runtime: RuntimeInfo
    profiled_latency: bool = False
    """The profiler could not be turned off in the timed rounds."""
    command: dict[str, Any] | None = None
    """How to read the rounds of a bundle's own program."""
    layers: list[LayerCheck] = []
    warnings: list[Notice] = []


class Round(Message):
    name: str
    purpose: Purpose
    files: list[FileRef]
    """Named relative to the round's folder. `SPOOL` and `LOG` are among them."""
    reused: bool = False
    """An earlier job ran it."""

    def find(self, pattern: str) -> FileRef | None:
        return next(iter(self.matching(pattern)), None)

    def matching(self, pattern: str) -> list[FileRef]:
        return [file for file in self.files if fnmatchcase(file.name, pattern)]

    def source(self, store: FileStore, pattern: str) -> Source | None:
        """A file as the readers take it."""
        file = self.find(pattern)
        return Source(store.path(file.sha256), f"{self.name}/{file.name}") if file else None

    def records(self, store: FileStore, kind: type[R]) -> list[R]:
        """Only lines that hold the kind's name are parsed, since a spool is read once for each kind."""
        names = [name.encode() for name, model in KINDS.items() if issubclass(model, kind)]
        lines = (line for line in self._lines(store) if any(name in line for name in names))
        return [record for record in _parsed(lines) if isinstance(record, kind)]

    def log(self, store: FileStore) -> str:
        """What the runner wrote to stdout and stderr."""
        file = self.find(LOG)
        return store.path(file.sha256).read_text(errors="replace") if file else ""

    def _lines(self, store: FileStore) -> list[bytes]:
        file = self.find(SPOOL)
        return store.path(file.sha256).read_bytes().splitlines() if file else []


def _parsed(lines: Iterable[bytes]) -> Iterator[Record]:
    for line in lines:
        with suppress(ValueError):  # The follower has already reported any torn line.
            yield parse_record(line)
