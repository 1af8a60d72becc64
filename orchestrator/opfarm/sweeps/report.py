"""A sweep's report, as every format and the webhook show it. What was not measured is null, never 0."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from opfarm_protocol.base import Message, Notice
from opfarm_protocol.metrics import MetricField, MetricKey, MetricValues
from opfarm_protocol.result import JobError, LayerCheck, OutputCheck

SweepStatus = Literal["running", "finished", "cancelled"]
FindingKind = MetricKey | Literal["wrong_output", "changed_output", "failure"]


class Gate(Message):
    label: str
    value: str
    fail_above: float = Field(ge=0, allow_inf_nan=False)
    """0.03 fails what is more than 3% slower."""


class Origin(Message):
    """The sweep in which something was measured."""

    sweep: str
    at: datetime
    labels: dict[str, str]


class Mark(Message):
    """What is different from a point of a history on."""

    kind: Literal["model", "bundle", "options", "inputs", "reference", "clocks", "environment", "accepted"]
    message: str


class Culprit(Message):
    """An op that accounts for a change."""

    name: str
    type: str
    change: str
    """Such as `new, 3.10 ms`."""


class Accepted(Message):
    by: str
    at: datetime


class Finding(Message):
    id: str | None = None
    """Names it as it stood, to accept it or to undo that. It changes with its figures. A gate's has none."""
    model: str
    device: str
    configuration: str
    kind: FindingKind
    state: Literal["new", "open", "recovered", "improved"]
    """`open`: an earlier sweep reported it, and it is neither mended nor accepted."""
    summary: str
    """Such as `12.0% slower: 10.0 ms → 11.2 ms`."""
    before: float | None = None
    after: float | None = None
    ratio: float | None = None
    since: Origin | None = None
    """The first sweep that shows it."""
    previous: Origin | None = None
    """The last that does not."""
    marks: list[Mark] = []
    culprits: list[Culprit] = []
    """The op to blame comes first."""
    job: str | None = None
    previous_job: str | None = None
    emulated: bool = False
    cause: Literal["files", "device"] | None = None
    """Of a slowdown. `files`: the earlier ones were faster in the same job. `device`: not the files."""
    accepted: Accepted | None = None


class BudgetCheck(Message):
    name: MetricField
    limit: float
    value: float | None
    state: Literal["met", "broken", "not_measured"]


class GateCheck(Message):
    verdict: Literal["passed", "unchanged", "slower", "too_noisy", "no_baseline"]
    ratio: float | None = None
    ci95: tuple[float, float] | None = None
    baseline_latency_us: float | None = None
    outputs: list[OutputCheck] = []
    """This side's against the baseline's. Empty where they could not be compared."""

    @property
    def changed_outputs(self) -> list[OutputCheck]:
        return [check for check in self.outputs if check.wrong]


class CellReport(MetricValues):
    model: str
    device: str
    """The unit's name, or the selector where none matched."""
    configuration: str
    status: Literal["waiting", "measured", "failed", "hole"]
    """`failed` is the model's or the runtime's fault, and a `hole` is not."""
    judged: bool = False
    """Against its history or baseline. Until then it has no findings, whatever its figures."""
    error: JobError | None = None
    job: str | None = None
    reruns: list[str] = []
    duration_s: float | None = None
    """How long its job ran."""
    ci95: tuple[float, float] | None = None
    emulated: bool = False
    ratio: float | None = None
    """This latency over the usual one, or in a gate over the baseline's. Only a finding is a verdict."""
    trend: list[float | None] = []
    """The latest latencies in this environment, oldest first and this one last."""
    series: int | None = None
    marks: list[Mark] = []
    budgets: list[BudgetCheck] = []
    gate: GateCheck | None = None
    findings: list[Finding] = []
    warnings: list[Notice] = []
    """Those of its job that bear on a figure."""
    suspect_layers: list[LayerCheck] = []
    """With `layers`, the worst of those that add error."""
    notes: list[str] = []


class MissedSlot(Message):
    slot: datetime
    reason: str


class SweepSummary(Message):
    id: str
    name: str
    status: SweepStatus
    owner: str
    labels: dict[str, str]
    gate: Gate | None
    slot: datetime | None
    """When its schedule had it due."""
    started_at: datetime
    finished_at: datetime | None
    counts: dict[str, int]
    """Of its cells, by status."""
    headline: str
    exit_code: int | None
    """Null while it runs."""


class SweepReport(SweepSummary):
    schema_version: int = Field(default=1, alias="schema")
    regressions: list[Finding]
    """The new ones, worst first, with new failures last."""
    still_open: list[Finding]
    improvements: list[Finding]
    missed: list[MissedSlot]
    notes: list[str] = []
    cells: list[CellReport]
