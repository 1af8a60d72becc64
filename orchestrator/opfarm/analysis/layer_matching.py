"""Finds, for each tensor of a quantized model, the same tensor in its original, whatever their names."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

from opfarm.analysis.layouts import pair_up


@dataclass(frozen=True)
class FlowOp:
    type: str
    inputs: tuple[str, ...]
    """Only those that depend on the model's inputs."""
    outputs: tuple[str, ...]
    foldable: bool = False
    """A quantizer may merge it into the op before it, as it does a Relu."""


@dataclass(frozen=True)
class Dataflow:
    """A graph without its weights, and without the ops that only quantize or dequantize."""

    inputs: Sequence[str]
    ops: Sequence[FlowOp]
    """Each comes after those that it reads."""
    outputs: Sequence[str]
    names: Mapping[str, str]
    """What the user calls each tensor."""


def match_tensors(model: Dataflow, reference: Dataflow) -> dict[str, str]:
    """Walks both graphs from their inputs. Where they part, as at a fused op, names bring them together."""
    matched = _paired(model.inputs, model, reference.inputs, reference)
    readers, their_readers = _readers(model), _readers(reference)
    futures, their_futures = _futures(model, readers), _futures(reference, their_readers)
    by_name = {name: tensor for tensor, name in reference.names.items()}
    ends = _paired(model.outputs, model, reference.outputs, reference)
    twins: dict[tuple[str, tuple[str | None, ...]], list[FlowOp]] = defaultdict(list)
    for op in reference.ops:
        twins[op.type, op.inputs].append(op)
    taken = set(matched.values())

    def folded(ours: str, theirs: str) -> str:
        while len(after := their_readers[theirs]) == 1 and after[0].foldable:
            if theirs in reference.outputs or any(op.type == after[0].type for op in readers[ours]):
                break
            theirs = after[0].outputs[0]
        return theirs

    for op in model.ops:
        first = op.outputs[0]
        candidates = twins[op.type, tuple(map(matched.get, op.inputs))]
        likeness = {
            other: (
                futures[first] == their_futures[other.outputs[0]],
                model.names[first] == reference.names[folded(first, other.outputs[0])],
            )
            for other in candidates
        }
        if likeness:
            twin = max(likeness, key=likeness.__getitem__)
            candidates.remove(twin)
            found = {a: folded(a, b) for a, b in zip(op.outputs, twin.outputs, strict=False)}
        else:
            found = {a: b for a in op.outputs if (b := by_name.get(model.names[a]) or ends.get(a))}
        matched |= {a: b for a, b in found.items() if b not in taken}
        taken.update(found.values())
    return matched


def nearest_sources(flow: Dataflow, tensors: Iterable[str], known: Collection[str]) -> dict[str, set[str]]:
    """For each tensor, those among `known` that it is computed from with no other known one between."""
    sources: dict[str, set[str]] = defaultdict(set)
    for op in flow.ops:
        found = {source for i in op.inputs for source in ((i,) if i in known else sources[i])}
        sources.update(dict.fromkeys(op.outputs, found))
    return {tensor: sources[tensor] for tensor in tensors}


def _paired(
    ours: Sequence[str], model: Dataflow, theirs: Sequence[str], reference: Dataflow
) -> dict[str, str]:
    places = pair_up([model.names.get(t, t) for t in ours], [reference.names.get(t, t) for t in theirs])
    return {tensor: theirs[place] for tensor, place in zip(ours, places, strict=True) if place is not None}


def _readers(flow: Dataflow) -> dict[str, list[FlowOp]]:
    readers = defaultdict(list)
    for op in flow.ops:
        for tensor in set(op.inputs):
            readers[tensor].append(op)
    return readers


def _futures(flow: Dataflow, readers: Mapping[str, Sequence[FlowOp]]) -> dict[str, int]:
    """A hash of all that happens to each tensor. It tells an attention's query from its key and its value."""
    futures: dict[str, int] = defaultdict(int)
    ends = set(flow.outputs)
    for tensor in (tensor for op in reversed(flow.ops) for tensor in op.outputs):
        uses = [1] if tensor in ends else []
        for op in readers[tensor]:
            after = futures[op.outputs[0]]
            uses.append(after if op.foldable else hash((op.type, op.inputs.index(tensor), after)))
        futures[tensor] = sum(uses)
    return futures
