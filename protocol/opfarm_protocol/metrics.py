"""Every metric, declared once. Budgets, histories, comparisons and reports all work from `METRICS`."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from pydantic import ConfigDict, model_validator

from opfarm_protocol.base import Message
from opfarm_protocol.result import Estimate, GenerationPhase, Measurements, Op, OutputCheck


@dataclass(frozen=True)
class Metric:
    key: str
    label: str
    unit: Literal["us", "bytes", "count", "per_s", "fraction", "number"]
    read: Callable[[Measurements], float | None]
    worse: Literal["higher", "lower"]
    least_change: float
    """A history never reports less: 0.03 is 3%. With 0, a history does not look for steps in it."""
    assumed_noise: float = 0.02
    """Relative, from night to night. It stands in until there is a history."""
    best: float | None = None
    """A perfect value, if there is one. A change is then one of the distance from it."""
    timed: bool = False
    """A rerun confirms a broken budget, a lasting gain is reported, and a change is blamed on ops."""
    against_cpu: bool = False
    """It compares outputs with a reference, so the CPU needs another for a budget, and NaN breaks any."""
    words: tuple[str, str] | None = None
    """For a change for the worse and for the better, where "higher" and "lower" will not do."""
    field_alias: str | None = None
    budget_alias: str | None = None
    phase: GenerationPhase | None = None
    """Set for a language model's metric: the phase that it measures."""

    @property
    def field(self) -> str:
        """Its name in JSON and in stored rows."""
        return self.field_alias or self.key

    @property
    def budget_key(self) -> str:
        return self.budget_alias or self.key

    def ops_of(self, measured: Measurements) -> list[Op]:
        """Those that can explain a change in it. A language model's latency is a decode step."""
        return [op for op in measured.ops if op.phase in (None, self.phase or "decode")]

    def is_worse(self, value: float, than: float) -> bool:
        return value > than if self.worse == "higher" else value < than

    def can_keep(self, limit: float) -> bool:
        if self.best is None:
            return limit > 0
        return limit >= 0 and not self.is_worse(self.best, limit)

    def badness(self, value: float) -> float:
        """A positive figure that grows as the value gets worse, so that ratios of it can be judged."""
        if self.best is not None:
            return abs(value - self.best) + 1e-5  # A distance much below this is rounding.
        return value if self.worse == "higher" else 1 / value


def lowest_similarity(outputs: Iterable[OutputCheck]) -> float | None:
    """NaN is as far from any answer as an output can be."""
    values = (-1.0 if output.verdict == "non_finite" else output.similarity for output in outputs)
    return min((value for value in values if value is not None), default=None)


def _median(estimate: Estimate | None) -> float | None:
    return estimate.median if estimate else None


LATENCY = Metric(
    "latency", "latency", "us", lambda m: m.latency_us.typical if m.latency_us else None,
    worse="higher", least_change=0.03, assumed_noise=0.03, timed=True,
    words=("slower", "faster"), field_alias="latency_us",
)  # fmt: skip
SIMILARITY = Metric(
    "similarity", "similarity", "fraction", lambda m: lowest_similarity(m.outputs),
    worse="lower", least_change=0, best=1,  # A step in it is one in `output_error` too.
)  # fmt: skip
_DECLARED = (
    LATENCY,
    Metric(
        "peak_memory", "peak memory", "bytes", lambda m: m.peak_memory_bytes,
        worse="higher", least_change=0.05, assumed_noise=0.01,
        words=("more memory", "less memory"), field_alias="peak_memory_bytes", budget_alias="memory",
    ),
    Metric(
        "fallback", "fallback ops", "count", lambda m: len(m.fallbacks) or (0 if m.partitions else None),
        worse="higher", least_change=0, best=0, field_alias="fallback_ops",
    ),
    Metric(
        "output_error", "output error", "number",
        lambda m: max((out.max_error for out in m.outputs if out.max_error is not None), default=None),
        worse="higher", least_change=0.5, best=0, against_cpu=True,
        words=("more output error", "less output error"),
    ),
    SIMILARITY,
    Metric(
        "first_token", "first token", "us",
        lambda m: _median(m.generation.first_token_us) if m.generation else None,
        worse="higher", least_change=0,  # A step in it is one in `prefill_rate` too.
        assumed_noise=0.03, timed=True, phase="prefill", field_alias="first_token_us",
        words=("slower to the first token", "faster to the first token"),
    ),
    Metric(
        "prefill_rate", "prefill rate", "per_s",
        lambda m: _median(m.generation.prefill_tokens_per_s) if m.generation else None,
        worse="lower", least_change=0.03, assumed_noise=0.03, timed=True, phase="prefill",
        words=("slower in prefill", "faster in prefill"), field_alias="prefill_tokens_per_s",
    ),
    Metric(
        "decode_rate", "decode rate", "per_s",
        lambda m: _median(m.generation.decode_tokens_per_s) if m.generation else None,
        worse="lower", least_change=0.03, assumed_noise=0.03, timed=True, phase="decode",
        words=("slower in decode", "faster in decode"), field_alias="decode_tokens_per_s",
    ),
)  # fmt: skip
METRICS = {metric.key: metric for metric in _DECLARED}

if TYPE_CHECKING:
    MetricKey = str
    MetricField = str
else:  # A schema lists today's names, and allows those of a later release.
    MetricKey = Literal[tuple(METRICS)] | str
    MetricField = Literal[tuple(metric.field for metric in _DECLARED)] | str


class MetricValues(Message):
    """A value for each metric, under its `field`. A metric needs no line here: these only give types."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, float | None]

    latency_us: float | None = None
    peak_memory_bytes: int | None = None
    fallback_ops: int | None = None
    output_error: float | None = None

    @model_validator(mode="before")
    @classmethod
    def _ignore_unknown(cls, given: Any) -> Any:
        known = {*cls.model_fields, *(metric.field for metric in METRICS.values())}
        return {name: given[name] for name in given if name in known} if isinstance(given, dict) else given

    def value(self, metric: Metric) -> float | None:
        return getattr(self, metric.field, None)

    def known(self) -> dict[Metric, float]:
        return {metric: value for metric in METRICS.values() if (value := self.value(metric)) is not None}


def read_metrics(measured: Measurements) -> dict[str, Any]:
    """By `field`. Where a metric has no best value, 0 comes from a coarse clock and is no measurement."""
    values = ((metric, metric.read(measured)) for metric in METRICS.values())
    return {metric.field: value or None if metric.best is None else value for metric, value in values}
