"""What a runtime's own profile says, in the result's terms: partitions, shares and fallbacks."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from statistics import median
from typing import Any

from opfarm.units import format_us
from opfarm_protocol.base import Node, Notice
from opfarm_protocol.result import Fallback, Op, Partition, Phase
from opfarm_protocol.spec import Level

FALLBACKS_NAMED = 5
QUANTIZE, DEQUANTIZE = QDQ = ("QuantizeLinear", "DequantizeLinear")
_KERNEL_VARIANT = re.compile(r"^(?:Nhwc|Fused|QLinear|DynamicQuantize(?!Linear)|Q(?=Gemm))+")


def plain_type(kernel_type: str) -> str:
    """Conv for FusedConv, QLinearConv and the like."""
    return _KERNEL_VARIANT.sub("", kernel_type)


def partition_of(
    backend: str, native_backend: str, nodes: Iterable[Node], *, opaque: bool = False
) -> Partition:
    listed = list(nodes)
    return Partition(
        backend=backend,
        native_backend=native_backend,
        op_type_counts=dict(Counter(node.type for node in listed)),
        nodes=listed,
        opaque=opaque,
    )


def steady_median(per_inference: Sequence[float]) -> float:
    """Leaves out the first inference, which pays for cold caches, where there are more."""
    return float(median(per_inference[1:] or per_inference))


def spread_over_cycles(time_us: float, cycles: Sequence[float | None]) -> list[float | None]:
    """Each op's part of an accelerator's time: a weight for `set_shares`, never a measured `time_us`."""
    total = sum(count for count in cycles if count)
    return [time_us * count / total if count else None for count in cycles]


def set_shares(ops: Sequence[Op], weights: Sequence[float | None] | None = None) -> None:
    """Shares add up to 1. A weight is the op's `time_us` unless given; without one, an op has no share."""
    if weights is None:
        weights = [op.time_us for op in ops]
    total = sum(weight for weight in weights if weight)
    for op, weight in zip(ops, weights, strict=True):
        op.share = weight / total if weight is not None and total > 0 else None


def splits_graph(backends_in_order: Sequence[str], position: int, requested: str) -> bool:
    """Whether the requested backend runs both before and after this position."""
    return requested in backends_in_order[:position] and requested in backends_in_order[position + 1 :]


def fallback_notice(fallbacks: Sequence[Fallback], requested: str) -> Notice | None:
    """The `cpu_fallback` warning: which ops, what they cost, and whether they split the graph."""
    if not fallbacks:
        return None
    costliest = sorted(fallbacks, key=lambda fallback: -(fallback.time_us or 0))
    named = "; ".join(_described(fallback) for fallback in costliest[:FALLBACKS_NAMED])
    if len(fallbacks) > FALLBACKS_NAMED:
        named += f"; and {len(fallbacks) - FALLBACKS_NAMED} more"
    backends = ", ".join(sorted({fallback.backend for fallback in fallbacks}))
    count = "1 op" if len(fallbacks) == 1 else f"{len(fallbacks)} ops"
    message = f"{count} ran on {backends} instead of {requested}: {named}."
    if len(fallbacks) > 1 and (cost := _cost(fallbacks)):
        message += f" Together: {cost}."
    if splitting := sum(bool(fallback.splits_graph) for fallback in fallbacks):
        subject = (
            "It lies" if len(fallbacks) == 1 else f"{splitting} of them {'lie' + 's' * (splitting == 1)}"
        )
        message += (
            f" {subject} between {requested} partitions, so the graph is split"
            f" and data leaves {requested} and returns in each inference."
        )
    return Notice(code="cpu_fallback", message=message)


def _described(fallback: Fallback) -> str:
    facts = ", ".join(filter(None, [fallback.type, _cost([fallback])]))
    return f"{fallback.name} ({facts})"


def _cost(fallbacks: Sequence[Fallback]) -> str:
    parts = []
    if times := [fallback.time_us for fallback in fallbacks if fallback.time_us is not None]:
        parts.append(format_us(sum(times)))
    if shares := [fallback.share for fallback in fallbacks if fallback.share is not None]:
        parts.append(f"{sum(shares):.1%} of op time")
    return ", ".join(parts)


def make_names_unique(ops: Sequence[Op]) -> None:
    """Names repeat across subgraphs, and one node may become several ops."""
    counts = Counter(op.name for op in ops)
    for op in ops:
        if counts[op.name] > 1:
            own = op.details.get("runtime_name", op.name)
            _rename(op, f"{op.details['inside']}/{own}" if "inside" in op.details else own)
    taken = {op.name for op in ops}
    seen: Counter[str] = Counter()
    for op in ops:
        name = op.name
        seen[name] += 1
        if seen[name] > 1:
            while f"{name} #{seen[name]}" in taken:
                seen[name] += 1
            _rename(op, f"{name} #{seen[name]}")


def _rename(op: Op, name: str) -> None:
    if name != op.name:
        op.details.setdefault("runtime_name", op.name)
        op.name = name


@dataclass
class Breakdown:
    level: Level = "off"
    """The level that the files deliver, whatever was asked for."""
    ops: list[Op] = field(default_factory=list)
    partitions: list[Partition] = field(default_factory=list)
    fallbacks: list[Fallback] = field(default_factory=list)
    phases: list[Phase] = field(default_factory=list)
    overheads: list[Phase] = field(default_factory=list)
    accelerator: dict[str, Any] = field(default_factory=dict)
    inference_times_us: list[float] = field(default_factory=list)
    """Each profiled inference by the profiler's own clock, the first included."""
    warnings: list[Notice] = field(default_factory=list)

    def possible_overheads(self) -> list[Phase]:
        """The HTP emulator reports waits that outlast the whole inference. Those are not times."""
        if not self.inference_times_us:
            return self.overheads
        totals_us: dict[str, float] = defaultdict(float)
        for overhead in self.overheads:
            totals_us[overhead.name] += overhead.time_us
        whole_us = steady_median(self.inference_times_us)
        return [overhead for overhead in self.overheads if totals_us[overhead.name] <= whole_us]
