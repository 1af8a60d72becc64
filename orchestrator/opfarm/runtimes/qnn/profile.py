"""A QNN profiling CSV as blocks: one per step of loading, then one per execution of a graph."""

import re
from array import array
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from opfarm.formats.source import Source
from opfarm.runtimes.qnn.profile_rows import QnnRow, RowStream
from opfarm_protocol.base import Notice

MAX_OPS = 100_000

EXECUTE = "QNN (execute) time"
RPC = "RPC (execute) time"
ACCELERATOR = "Accelerator (execute) time"
ACCELERATOR_CYCLES = "Accelerator (execute) time (cycles)"

_HVX_THREADS = "Number of HVX threads used"
_STAGES = {"INIT": "load binary", "COMPOSE GRAPHS": "compose", "FINALIZE": "finalize"}
_STAGE_IN_NAME = re.compile(r"\((load binary|compose|finalize|deinit)\)")
_OP = re.compile(r"(.*?)(?:[: ]OpId_([0-9]{1,18}))?(?: \((?:cycles|us)\))?", re.DOTALL)


class QnnOp(NamedTuple):
    name: str
    id: int | None
    unit: str
    """`CYCLES` or `US`."""


@dataclass
class Stage:
    name: str
    """`load binary`, `compose` or `finalize`."""
    time_us: int
    layers: list[tuple[str, int]] = field(default_factory=list)
    """The same work as timed further in: across RPC, on the accelerator."""
    steps: list[tuple[str, int]] = field(default_factory=list)


@dataclass(slots=True)
class Execution:
    """One run of one graph."""

    time_us: int
    totals: dict[str, int]
    """The rows about the graph as a whole, by their identifier."""
    ops: tuple[QnnOp, ...]
    values: "array[float]"
    graph: str | None = None
    """Only qnn-profile-viewer names it."""


@dataclass
class QnnProfile:
    name: str
    stages: list[Stage] = field(default_factory=list)
    executions: list[Execution] = field(default_factory=list)
    cut_off: bool = False
    averaged: bool = False
    """Each execution is the average of all of its graph's."""
    warnings: list[Notice] = field(default_factory=list)

    @property
    def has_cycles(self) -> bool:
        return any(execution.ops for execution in self.executions)

    @property
    def from_emulator(self) -> bool:
        """A real HTP is called over RPC, and uses HVX threads."""
        return any(run.totals.get(_HVX_THREADS) == 0 and RPC not in run.totals for run in self.executions[:1])

    @property
    def from_viewer(self) -> bool:
        return any(execution.graph is not None for execution in self.executions)


def read_qnn_csv(source: Source) -> QnnProfile:
    """A file of loading alone is valid. Of several sessions appended to one file, the last stands."""
    rows = RowStream(source)
    profile = profile_of_rows(rows, source)
    profile.cut_off |= rows.broken_tail or source.cut_off
    if not profile.stages and not profile.executions:
        if profile.cut_off:
            raise source.error("is cut off before its first block of QNN events ends")
        raise source.error(
            "holds no whole block of QNN events", "Run at least one inference with `profiling_level` set."
        )
    return profile


def profile_of_rows(rows: Iterable[QnnRow], source: Source) -> QnnProfile:
    blocks = _Blocks(source)
    for root, children in _events(rows, source):
        blocks.add(root, children)
    return blocks.finish()


def _events(rows: Iterable[QnnRow], source: Source) -> Iterator[tuple[QnnRow, list[QnnRow]]]:
    root = None
    children: list[QnnRow] = []
    for row in rows:
        if row.is_root:
            if root:
                yield root, children
            root, children = row, []
        elif root is None:
            raise source.error("starts in the middle of a block", "Give the whole file, in its own order.")
        elif len(children) >= MAX_OPS:
            raise source.error(f"has more ops in one graph than the limit of {MAX_OPS:,}")
        else:
            children.append(row)
    if root:
        yield root, children


class _Blocks:
    """The provider ends a block with its total. The viewer starts one with the caller's own time."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.profile = QnnProfile(source.name)
        self.sessions = 1
        self.layers: list[tuple[str, int]] = []
        self.totals: dict[str, int] = {}
        self.op_rows: list[QnnRow] = []
        self.opened_by: QnnRow | None = None
        self.timed_by_caller = False
        self.op_lists: dict[tuple[tuple[str, str], ...], tuple[QnnOp, ...]] = {}

    def add(self, root: QnnRow, children: list[QnnRow]) -> None:
        named = _STAGE_IN_NAME.search(root.identifier)
        if root.message in _STAGES or named or root.message.startswith("DE"):
            self._end_viewer_block()
            self._add_loading(root, children, _STAGES.get(root.message))
        elif root.message == "EXECUTE" and not root.by_backend:
            self._end_viewer_block()
            self.opened_by = root
        elif root.message in ("EXECUTE", "BACKEND"):
            self._add_executing(root, children)

    def finish(self) -> QnnProfile:
        if self.opened_by and self._has_every_total(self.opened_by.identifier):
            self._end_viewer_block()
        self.profile.cut_off = bool(self.totals or self.opened_by)
        if self.sessions > 1:
            message = f"{self.source.name} holds {self.sessions} sessions. The result is the last one."
            self.profile.warnings.append(Notice(code="several_sessions", message=message))
        return self.profile

    def _has_every_total(self, graph: str) -> bool:
        """Nothing marks the end of the viewer's last block, so it is held against an earlier one."""
        for earlier in self.profile.executions:
            if earlier.graph == graph:
                return earlier.totals.keys() <= self.totals.keys() and len(earlier.ops) == len(self.op_rows)
        return EXECUTE in self.totals

    def _add_loading(self, root: QnnRow, children: list[QnnRow], stage_name: str | None) -> None:
        if root.unit != "US" or root.message.startswith("DE") or "(deinit)" in root.identifier:
            return
        if self.profile.executions:
            self.profile = QnnProfile(self.source.name)
            self.sessions += 1
        self.totals, self.op_rows = {}, []
        stages = self.profile.stages
        steps = [(child.identifier, child.value) for child in children if child.unit == "US"]
        if stage_name is None:
            self.layers.append((root.identifier, root.value))
        elif self._viewer_stage_open(stage_name, root):
            stages[-1].layers.append((root.identifier, root.value))
            stages[-1].steps += steps
        else:
            stage = Stage(stage_name, root.value, self.layers, steps)
            self.layers = []
            self.timed_by_caller = not root.by_backend
            # Composing the next graph makes the provider write the last one's events again.
            if stage not in stages[-1:]:
                stages.append(stage)

    def _viewer_stage_open(self, stage_name: str, root: QnnRow) -> bool:
        stages = self.profile.stages
        return self.timed_by_caller and root.by_backend and bool(stages) and stages[-1].name == stage_name

    def _add_executing(self, root: QnnRow, children: list[QnnRow]) -> None:
        if root.identifier in self.totals:
            raise self.source.error(
                f"gives {root.identifier[:80]!r} twice in one execution, so rows are missing or out of order",
                "Give the file as QNN wrote it, not sorted or filtered.",
            )
        self.totals[root.identifier] = root.value
        self.op_rows += [
            row for row in children if row.message in ("NODE", "EXECUTE") and row.unit != "COUNT"
        ]
        if root.message == "EXECUTE" and root.unit == "US" and not self.opened_by:
            self._end_execution(root.value, None)

    def _end_viewer_block(self) -> None:
        if self.opened_by:
            self._end_execution(self.opened_by.value, self.opened_by.identifier)
            self.opened_by = None

    def _end_execution(self, time_us: int, graph: str | None) -> None:
        key = tuple((row.identifier, row.unit) for row in self.op_rows)
        if key not in self.op_lists:
            self.op_lists[key] = tuple(_op_of(*op) for op in key)
        values = array("d", (row.value for row in self.op_rows))
        self.profile.executions.append(Execution(time_us, self.totals, self.op_lists[key], values, graph))
        self.totals, self.op_rows = {}, []


def _op_of(identifier: str, unit: str) -> QnnOp:
    parts = _OP.fullmatch(identifier)
    assert parts
    return QnnOp(parts[1], int(parts[2]) if parts[2] else None, unit)
