"""Real fallback, told from the quantize nodes that a provider leaves on the CPU at a model's edges."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby

from opfarm.analysis.breakdown import DEQUANTIZE, QDQ, QUANTIZE
from opfarm.runtimes.onnxruntime.collation.names import ModelNames
from opfarm_protocol.base import Node
from opfarm_protocol.result import Fallback, Op, Partition

_BOUNDARY_REASON = re.compile(r"graph (?:input|output)")


def profiled_fallbacks(ops: Sequence[Op], requested: str, refusals: Mapping[str, str]) -> list[Fallback]:
    """`ops` are in the order they ran. Marks each quantize node `boundary`, or with the op it `serves`."""
    runs = [(wanted, list(run)) for wanted, run in groupby(ops, lambda op: op.backend == requested)]
    fallbacks = []
    for position, (wanted, run) in enumerate(runs):
        if not wanted:
            fallbacks += _of_run(run, 0 < position < len(runs) - 1, refusals)
    return fallbacks


def _of_run(run: list[Op], between: bool, refusals: Mapping[str, str]) -> list[Fallback]:
    served: dict[int, list[Op]] = {position: [op] for position, op in enumerate(run) if op.type not in QDQ}
    # With nothing else between two partitions, the quantize nodes are what split them.
    splitting = between and not served
    for position, op in enumerate(run):
        if op.type not in QDQ:
            continue
        reason = _reason_of(op, refusals)
        at_edge = bool(reason and _BOUNDARY_REASON.search(reason))
        if not at_edge and (owner := _owner_of(run, position)) is not None:
            served[owner].append(op)
            op.details["serves"] = run[owner].name
        elif splitting and not at_edge:
            served[position] = [op]
        else:
            op.details["boundary"] = True
    return [
        Fallback(
            name=op.name,
            type=op.type,
            backend=op.backend,
            partition=op.partition,
            time_us=_sum(part.time_us for part in (op, *around)),
            share=_sum(part.share for part in (op, *around)),
            splits_graph=between,
            reason=_reason_of(op, refusals),
        )
        for _, (op, *around) in sorted(served.items())
    ]


def _owner_of(run: list[Op], position: int) -> int | None:
    """The op that a DequantizeLinear feeds, or whose output a QuantizeLinear takes."""
    op = run[position]
    step, own_side, other_side = (
        (1, "outputs", "inputs") if op.type == DEQUANTIZE else (-1, "inputs", "outputs")
    )
    tensor = op.details.get(own_side, [])[:1]
    for at in range(position + step, len(run) if step > 0 else -1, step):
        if run[at].type not in QDQ:
            theirs = run[at].details.get(other_side)
            return at if not tensor or not theirs or tensor[0] in theirs else None
        if op.type == QUANTIZE and run[at].type == DEQUANTIZE:
            return None
    return None


def unprofiled_fallbacks(
    nodes: Sequence[tuple[int, Node]],
    partitions: Sequence[Partition],
    requested: str,
    refusals: Mapping[str, str],
    names: ModelNames,
) -> list[Fallback]:
    """Fallbacks known from placement alone, so without a cost."""
    spans = [_span_of(partition, names) for partition in partitions if partition.backend == requested]
    fallen = [(index, node) for index, node in nodes if partitions[index].backend != requested]
    labels = _labels([node for _, node in fallen], refusals)
    return [
        Fallback(
            name=names.name_of(label, node.type),
            type=node.type,
            backend=partitions[index].backend,
            partition=index,
            splits_graph=_lies_between(names.position_of(label, node.type), spans),
            reason=refusals.get(label) or refusals.get(names.name_of(label, node.type)),
        )
        for (index, node), label in zip(fallen, labels, strict=True)
        if node.type not in QDQ
    ]


def _labels(nodes: Sequence[Node], refusals: Mapping[str, str]) -> list[str]:
    """Placement gives an unnamed node no index, but the log does, in the same order."""
    unnamed = Counter(node.type for node in nodes if not node.name)
    named = {node.name for node in nodes}
    labels = {}
    for kind, count in unnamed.items():
        logged = [
            key for key in refusals if re.fullmatch(rf"{re.escape(kind)}_[0-9]+", key) and key not in named
        ]
        logged.sort(key=lambda key: (len(key), key))
        numbered = [f"unnamed {kind} {number}" for number in range(1, count + 1)]
        labels[kind] = iter(logged if len(logged) == count else numbered)
    return [node.name or next(labels[node.type]) for node in nodes]


def _span_of(partition: Partition, names: ModelNames) -> tuple[int, int] | None:
    # A weight's DequantizeLinear may stand anywhere before its user.
    found = (names.position_of(node.name, node.type) for node in partition.nodes if node.type not in QDQ)
    positions = [position for position in found if position is not None]
    return (min(positions), max(positions)) if positions else None


def _lies_between(position: int | None, spans: Sequence[tuple[int, int] | None]) -> bool | None:
    if len(spans) < 2:
        return False
    if position is None:
        return None
    before = {index for index, span in enumerate(spans) if span and span[0] < position}
    after = {index for index, span in enumerate(spans) if span and span[1] > position}
    if before and after and len(before | after) > 1:
        return True
    return None if None in spans else False


def _reason_of(op: Op, refusals: Mapping[str, str]) -> str | None:
    return refusals.get(op.details.get("runtime_name", op.name)) or refusals.get(op.name)


def _sum(values: Iterable[float | None]) -> float | None:
    measured = [value for value in values if value is not None]
    return sum(measured) if measured else None
