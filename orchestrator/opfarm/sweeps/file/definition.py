"""What a sweep file says, before any model file or device is looked at."""

from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, Literal

from opfarm.sweeps.plan import Budgets

Section = Literal["run", "options", "dims"]
DEFAULT = "default"
"""As a bundle or a backend: the one that `opfarm run` would choose."""


@dataclass(frozen=True)
class Word:
    text: str
    line: int


@dataclass(frozen=True)
class Setting:
    """One of the values of a run setting, an option or a dimension."""

    section: Section
    key: str
    value: Any
    """None leaves it unset."""
    line: int


Axes = dict[tuple[Section, str], list[Setting]]


@dataclass(frozen=True)
class DeviceEntry:
    selector: str
    line: int
    each: str | None = None


@dataclass(frozen=True)
class BackendEntry:
    runtime: str | None
    backend: str | None
    scope: "Scope"


@dataclass(frozen=True)
class Scope:
    """The axes that a part of the file sets. What it leaves empty comes from the part around it."""

    devices: list[DeviceEntry] = field(default_factory=list)
    runtimes: list[str] = field(default_factory=list)
    backends: list[BackendEntry] = field(default_factory=list)
    bundles: list[Word] = field(default_factory=list)
    inputs: list[tuple[str | None, Path]] = field(default_factory=list)
    reference: Path | None = None
    samples: Path | None = None
    axes: Axes = field(default_factory=dict)

    def under(self, inner: "Scope") -> "Scope":
        chosen = {each.name: getattr(inner, each.name) or getattr(self, each.name) for each in fields(self)}
        return replace(Scope(**chosen), axes=self.axes | inner.axes)


@dataclass(frozen=True)
class CellPattern:
    """It holds for a cell that fits, for every key, one of the patterns."""

    line: int
    names: dict[str, list[Word]] = field(default_factory=dict)
    axes: Axes = field(default_factory=dict)


@dataclass(frozen=True)
class BudgetRule:
    match: CellPattern
    limits: Budgets
    """Only the fields that were set count; one set to null lifts a wider rule's limit."""


@dataclass(frozen=True)
class FileChoice:
    path: str
    line: int
    socs: list[str] = field(default_factory=list)
    bundles: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class ModelEntry:
    line: int
    name: str | None
    files: list[FileChoice]
    """The first that fits a cell is its file."""
    scope: Scope = field(default_factory=Scope)
    budgets: list[BudgetRule] = field(default_factory=list)


@dataclass(frozen=True)
class Inclusion:
    models: CellPattern
    scope: Scope


@dataclass(frozen=True)
class Label:
    source: str
    """`text`, `env`, `file` or `git`."""
    argument: str
    line: int
    default: str | None = None


@dataclass(frozen=True)
class Timing:
    cron: str | None = None
    timezone: str | None = None
    grace_s: float | None = None


@dataclass(frozen=True)
class Definition:
    name: str
    folder: Path
    """What its paths are relative to."""
    models: list[ModelEntry]
    scope: Scope
    include: list[Inclusion]
    exclude: list[CellPattern]
    budgets: list[BudgetRule]
    labels: dict[str, Label]
    priority: int
    device_wait_s: float
    timing: Timing
