"""The strip of partitions: in the order of their ops, each as wide as its part of the work."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from itertools import groupby

from opfarm.reports.text import counted
from opfarm_protocol.result import Measurements, Partition

_COLOURS = 4
_LEAST_WIDTH = 4.0
_LABELLED_WIDTH = 9.0
_TYPES_NAMED = 4


@dataclass(frozen=True)
class Segment:
    indexes: list[int]
    backend: str
    nodes: str
    types: str
    share: float | None
    look: str
    left: float
    width: float
    """Both in percent of the strip."""

    @property
    def fell_back(self) -> bool:
        return self.look == "fallback"

    @property
    def labelled(self) -> bool:
        return self.width >= _LABELLED_WIDTH


def backend_looks(measurements: Measurements) -> dict[str, str]:
    """A CSS class for each backend. The one that was asked for always has the first colour."""
    used = [part.backend for part in measurements.partitions] + [op.backend for op in measurements.ops]
    order = dict.fromkeys(filter(None, [measurements.runtime.backend, *used]))
    return {backend: f"backend-{min(position, _COLOURS - 1)}" for position, backend in enumerate(order)}


def strip(measurements: Measurements) -> list[Segment]:
    groups = _groups(measurements)
    shares: dict[int | None, float] = defaultdict(float)
    for op in measurements.ops:
        if op.share is not None:
            shares[op.partition] += op.share
    members = [[measurements.partitions[index] for index in indexes] for _, indexes in groups]
    timed = [sum(shares.get(index, 0.0) for index in indexes) for _, indexes in groups]
    weights = timed if any(timed) else [sum(len(part.nodes) or 1 for part in parts) for parts in members]
    # A fallback may cost next to nothing itself, and must still be seen.
    least, total = min(_LEAST_WIDTH, 50 / max(len(groups), 1)), sum(weights)
    segments, left = [], 0.0
    for (look, indexes), parts, share, weight in zip(groups, members, timed, weights, strict=True):
        width = least + (100 - least * len(groups)) * weight / total
        segment = Segment(
            indexes=indexes,
            backend=parts[0].backend,
            nodes="opaque" if parts[0].opaque else counted(sum(len(part.nodes) for part in parts), "node"),
            types=_types(parts),
            share=share or None,
            look=look,
            left=round(left, 3),
            width=round(width, 3),
        )
        segments.append(segment)
        left += width
    return segments


def _groups(measurements: Measurements) -> list[tuple[str, list[int]]]:
    """A runtime may make each CPU node a partition of its own, so such neighbours share a segment."""
    looks = backend_looks(measurements)
    fallen = {fallback.partition for fallback in measurements.fallbacks}

    def kind(index: int) -> tuple[str, str, int | None]:
        part = measurements.partitions[index]
        alone = part.opaque or len(part.nodes) != 1 or part.backend != "cpu"
        return "fallback" if index in fallen else looks[part.backend], part.backend, index if alone else None

    return [(key[0], list(indexes)) for key, indexes in groupby(_in_order(measurements), kind)]


def _in_order(measurements: Measurements) -> list[int]:
    """A runtime may list partitions by provider. One without ops stays behind the one listed before it."""
    first_op: dict[int | None, int] = {}
    for position, op in enumerate(measurements.ops):
        first_op.setdefault(op.partition, position)
    indexes = range(len(measurements.partitions))
    for index in indexes:
        first_op.setdefault(index, first_op.get(index - 1, -1))
    return sorted(indexes, key=first_op.__getitem__)


def _types(partitions: list[Partition]) -> str:
    counts: Counter[str] = Counter()
    for partition in partitions:
        counts.update(partition.op_type_counts)
    named = [f"{name} ×{count}" if count > 1 else name for name, count in counts.most_common(_TYPES_NAMED)]
    return ", ".join(named) + (", …" if len(counts) > _TYPES_NAMED else "")
