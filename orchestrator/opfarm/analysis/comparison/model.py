"""A comparison of B with A, as every format shows it. What was not measured is null, never 0."""

from typing import Literal

from pydantic import Field

from opfarm_protocol.base import Message, Notice
from opfarm_protocol.conditions import RoundInfo
from opfarm_protocol.metrics import MetricValues
from opfarm_protocol.result import DeviceInfo, GenerationPhase, ModelInfo, OutputCheck, RuntimeInfo

DEFAULT_MARGIN = 0.02

Verdict = Literal["slower", "faster", "no_change", "too_noisy", "not_compared"]
"""`not_compared`: there is no ratio, as between an emulator and hardware."""
GateVerdict = Literal["passed", "slower", "too_noisy", "not_compared"]
Statistic = Literal["median", "mean", "min"]
MatchedBy = Literal["name", "renamed", "position"]
Subject = Literal["model", "runtime", "bundle", "options", "inputs", "device", "os", "conditions", "labels"]


class Side(MetricValues):
    """Its `latency_us` is the comparison's `statistic`."""

    job: str
    name: str
    """What sets it apart from the other side, such as `new.onnx` or `threads=4`."""
    model: ModelInfo
    device: DeviceInfo | None
    runtime: RuntimeInfo
    ci95: tuple[float, float] | None
    round_medians_us: list[float]
    """Of the rounds that count. In an interleaved comparison, the two sides' are pairs."""
    rounds: list[RoundInfo]
    profiled: bool
    first_inference_us: float | None
    load_us: float | None
    """Warm if both sides have a warm load, and else cold."""


class OpSide(Message):
    name: str
    type: str
    backend: str
    partition: int | None
    time_us: float | None
    cycles: float | None
    share: float | None
    fused: bool
    """Into a neighbour, whose figure includes it."""
    estimated_us: float | None
    """For an op without a time: its share of the latency. Not a measurement."""


class OpChange(Message):
    """Among the culprits it may stand for a group, such as `17 added ops`, with neither `a` nor `b`."""

    name: str
    type: str
    status: Literal["matched", "added", "removed"]
    matched_by: MatchedBy | None
    """`renamed`: by its name without the runtime's additions. `position`: by type, shapes and order."""
    a: OpSide | None
    b: OpSide | None
    delta_us: float | None
    """B less A. An absent or fused op costs nothing."""
    estimated: bool
    """`delta_us` rests on an `estimated_us`."""
    delta_cycles: float | None
    summary: str
    """Such as `new, 3.10 ms` or `qnn-htp → cpu, 1,200 cycles → 85.0 µs`."""
    phase: GenerationPhase | None = None


class TypeChange(Message):
    type: str
    a_count: int
    b_count: int
    a_us: float | None
    b_us: float | None
    delta_us: float | None
    estimated: bool
    a_cycles: float | None
    b_cycles: float | None


class Difference(Message):
    subject: Subject
    name: str
    a: str | None
    b: str | None


class RatioGate(Message):
    fail_above: float
    verdict: GateVerdict


class SimilarityGate(Message):
    min_similarity: float
    verdict: Literal["passed", "outputs_differ", "not_compared"]


class Comparison(Message):
    schema_version: int = Field(default=1, alias="schema")
    verdict: Verdict
    """Of B."""
    headline: str
    """The verdict in a sentence, with the ratio and its interval."""
    ratio: float | None
    """B over A: above 1 is slower."""
    ci95: tuple[float, float] | None
    """Null below three rounds."""
    margin: float
    """0.02 calls an interval within 2% either way no change."""
    statistic: Statistic | None
    """The median, unless a side holds only other aggregates."""
    interleaved: bool
    emulated: bool
    gate: RatioGate | None = None
    similarity_gate: SimilarityGate | None = None
    outputs: list[OutputCheck] = []
    """B's, judged against A's. Empty unless both had the same inputs."""
    similarity: float | None = None
    """The lowest cosine of any of them."""
    tokens_part_at: int | None = None
    """Where two generations from the same ids first differ, counted from prefill's token, which is 0."""
    a: Side
    b: Side
    culprits: list[OpChange]
    """The few ops that account for the difference, the op to blame first. Empty without a difference."""
    backend_changes: list[OpChange]
    ops: list[OpChange]
    """Every op of either side, the largest change first. Empty unless both sides list their ops."""
    op_types: list[TypeChange]
    differences: list[Difference]
    warnings: list[Notice]
