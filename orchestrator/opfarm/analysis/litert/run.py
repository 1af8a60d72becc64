"""Collates the events of a LiteRT run with the model that they came from."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from opfarm.analysis.breakdown import Breakdown
from opfarm.analysis.litert.collation import CPU, Group, Ran, breakdown_of, group_entries
from opfarm.analysis.placement import steady_median
from opfarm.formats.litert_events import BUFFER_EVENTS, LiteRtEvents, Step, Tally
from opfarm.formats.tflite import Operator, Subgraph, TfliteModel
from opfarm_protocol.base import Node, Notice

_COARSE_BELOW_US = 10
"""With less than this per op, the clock's step of 1 µs is over a tenth of all op time."""


def collate_litert(
    backend: str, events: LiteRtEvents, model: TfliteModel, *, with_times: bool = True
) -> Breakdown:
    entries = [
        _ran(step, tally, events.inferences, model) for step, tally in events.steps if step.kind != "runtime"
    ]
    groups = group_entries(entries if with_times else [replace(entry, time_us=None) for entry in entries])
    by_subgraph = defaultdict(list)
    for group in groups:
        by_subgraph[group.subgraph].append(group)
    for index, own in by_subgraph.items():
        if 0 <= index < len(model.subgraphs):
            _list_delegated(own, model.subgraphs[index])
    breakdown = breakdown_of(groups, backend)
    if not with_times:
        return replace(breakdown, level="off", ops=[])
    # The first `Invoke` is the outermost. The runtime's other events mostly time the profiler itself.
    invoked = (tally for step, tally in events.steps if (step.kind, step.tag) == ("runtime", "Invoke"))
    breakdown.inference_times_us = next((_each(tally, events.inferences) for tally in invoked), [])
    times_us = [op.time_us for op in breakdown.ops if op.time_us is not None]
    if sum(times_us) < _COARSE_BELOW_US * len(times_us):
        message = (
            "LiteRT times ops in whole µs, so these short ops' shares are rough, and 0 means under 1 µs."
        )
        breakdown.warnings.append(Notice(code="coarse_op_times", message=message))
    if events.capped:
        message = f"LiteRT keeps {BUFFER_EVENTS:,} events of an inference, so op times cover only its start."
        breakdown.warnings.append(Notice(code="profile_capped", message=message))
    return breakdown


def _each(tally: Tally, inferences: int) -> list[float]:
    return [tally.times_us.get(inference, 0.0) for inference in range(inferences)]


def _ran(step: Step, tally: Tally, inferences: int, model: TfliteModel) -> Ran:
    name = f"{step.tag} #{step.index}"
    details: dict[str, Any] = {}
    if step.kind == "node" and (found := _operator(step, model)):
        graph, operator = found
        name = _name(graph, step.index)
        for role, indexes in (("inputs", operator.inputs), ("outputs", operator.outputs)):
            details[role] = [_tensor(graph, index) for index in indexes]
    if tally.calls > len(tally.times_us):
        details["calls"] = round(tally.calls / len(tally.times_us))
    time_us: float | None = steady_median(_each(tally, inferences))
    if inferences > 1 and list(tally.times_us) == [0]:
        time_us, details["first_inference_us"] = None, tally.times_us[0]
    return Ran(step.subgraph, step.index, name, step.tag, time_us, step.kind == "kernel", details)


def _operator(step: Step, model: TfliteModel) -> tuple[Subgraph, Operator] | None:
    """Nodes that the runtime adds, for delegates and inlined composites, are numbered after the model's."""
    if not 0 <= step.subgraph < len(model.subgraphs):
        return None
    graph = model.subgraphs[step.subgraph]
    return (graph, graph.operators[step.index]) if 0 <= step.index < len(graph.operators) else None


def _tensor(graph: Subgraph, index: int) -> dict[str, Any]:
    tensor = graph.tensors[index]
    shape = [None if axis in tensor.dynamic_axes else size for axis, size in enumerate(tensor.shape)]
    return {"shape": shape, "dtype": tensor.dtype}


def _name(graph: Subgraph, index: int) -> str:
    """Operators have no names; LiteRT's own tools call one after its output."""
    operator = graph.operators[index]
    names = (graph.tensors[output].name for output in operator.outputs)
    return next(filter(None, names), f"{operator.type} #{index}")


def _list_delegated(groups: Sequence[Group], graph: Subgraph) -> None:
    """Give each delegate's partition the model's ops that it replaced, which no event names.

    They are the ops without an event, and LiteRT puts each in the first partition by which its inputs are
    ready. With two delegates, or with nodes inlined, that does not settle whose they are.
    """
    on_cpu = {entry.index for group in groups if group.backend == CPU for entry in group.entries}
    inlined = not on_cpu <= set(range(len(graph.operators)))
    if inlined or len({group.backend for group in groups} - {CPU}) != 1:
        return
    place = {e.index: position for position, g in enumerate(groups) if g.backend == CPU for e in g.entries}
    delegates = [position for position, group in enumerate(groups) if group.backend != CPU]
    made_in: dict[int, int] = {}
    for index, operator in enumerate(graph.operators):
        if index not in on_cpu:
            ready = max((made_in.get(tensor, 0) for tensor in operator.inputs), default=0)
            place[index] = next((position for position in delegates if position >= ready), delegates[-1])
            groups[place[index]].model_nodes.append(Node(name=_name(graph, index), type=operator.type))
        made_in.update(dict.fromkeys(operator.outputs, place[index]))
