"""Any number of sides, each judged against the first of its group. What was not measured is null."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from pydantic import Field

from opfarm.analysis.comparison.model import RatioGate, SimilarityGate, Verdict
from opfarm_protocol.base import Message, Notice
from opfarm_protocol.metrics import MetricValues
from opfarm_protocol.result import JobError, Measurements, OutputCheck, Result

Label = dict[str, str | int | float | bool | None]
"""Values by key, such as `{"threads": 4}`. Null is the default."""


class SideRow(MetricValues):
    across: Label
    """What it shares with the rest of its group."""
    side: Label
    """What sets it apart within its group."""
    first: bool
    """The rest of its group is judged against it."""
    job: str | None = None
    """An interleaved first side is the baseline of this job."""
    device: str | None = None
    latency_ci95: tuple[float, float] | None = None
    ratio: float | None = None
    """To the first side, and 1 for that side itself."""
    ci95: tuple[float, float] | None = None
    """Of the ratio. It is widened so that all of a table's intervals hold together."""
    verdict: Verdict | None = None
    """Null for the first side, and if either side failed."""
    similarity: float | None = None
    """The lowest cosine of any output to the first side's."""
    outputs_differ: bool = False
    """From the first side's."""
    tokens_part_at: int | None = None
    """The first token that a language model generated differently from the first side."""
    wrong_outputs: bool = False
    """Against its own reference, or not finite."""
    fallbacks: int | None = None
    """How many ops did not run on its backend."""
    fallback_ops: int | None = Field(default=None, exclude=True)
    emulated: bool = False
    best: bool = False
    """No other side of its group beats it in latency, memory and similarity together."""
    gate: RatioGate | None = None
    similarity_gate: SimilarityGate | None = None
    warnings: list[Notice] = []
    error: JobError | None = None


class SideTable(Message):
    schema_version: int = Field(default=1, alias="schema")
    margin: float
    interleaved: bool
    """False for stored jobs, which ran apart."""
    rows: list[SideRow]
    """Group after group, each with its first side first."""

    def groups(self) -> list[list[SideRow]]:
        starts = [index for index, row in enumerate(self.rows) if row.first]
        return [self.rows[start:end] for start, end in zip(starts, [*starts[1:], None], strict=True)]


@dataclass(frozen=True)
class SideOutcome:
    """What became of a side: its job, or the error that kept it from having one."""

    label: Label
    ended: Result | JobError
    against: Measurements | None = None
    """The first side as this one is to be compared with it."""
    outputs: Sequence[OutputCheck] = ()
    """Judged against that side's."""
    role: Literal["own", "baseline"] = "own"
    """Which side of the job it was."""


@dataclass(frozen=True)
class Limits:
    margin: float
    fail_above: float | None = None
    min_similarity: float | None = None
