"""LiteRT's profiler events, which the runner writes one a line: summed, then collated with the model."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from opfarm.analysis.breakdown import Breakdown, steady_median
from opfarm.formats.source import Source
from opfarm.formats.tflite import Operator, Subgraph, TfliteModel
from opfarm.runtimes.litert.collation import CPU, Group, Ran, breakdown_of, group_entries
from opfarm_protocol.base import Node, Notice

HEADER = "inference\ttype\tsubgraph\tnode\tstart_us\telapsed_us\ttag"
BUFFER_EVENTS = 512 * 1024
"""LiteRT drops what one inference emits beyond this."""
MAX_STEPS = 200_000

Kind = Literal["node", "kernel", "runtime"]
"""A node of the graph, builtin or a delegate's; an op inside a delegate; the runtime's own work."""

_KINDS: dict[str, Kind] = {"1": "runtime", "2": "node", "4": "kernel", "8": "kernel"}
_EVENT = re.compile(
    r"([0-9]{1,9})\t([0-9]{1,9})\t(-?[0-9]{1,20})\t(-?[0-9]{1,20})\t[0-9]+\t([0-9]{1,20})\t(.*)"
)
_AGAIN = "Run the job again."
_COARSE_BELOW_US = 10
"""With less than this per op, the clock's step of 1 µs is over a tenth of all op time."""


@dataclass(frozen=True)
class Step:
    kind: Kind
    subgraph: int
    index: int
    """A node's in its subgraph; a kernel's in its partition."""
    tag: str


@dataclass
class Tally:
    times_us: defaultdict[int, float] = field(default_factory=lambda: defaultdict(float))
    """By inference. A step in a loop has the sum of its turns."""
    calls: int = 0


@dataclass
class LiteRtEvents:
    steps: list[tuple[Step, Tally]]
    """In the order that they first ran."""
    inferences: int
    capped: bool


def read_litert_events(source: Source) -> LiteRtEvents:
    lines = source.lines()
    if next(lines, "") != HEADER:
        raise source.error("is not a profile from opfarm's LiteRT runner", _AGAIN)
    tallies: dict[tuple[Step, int], Tally] = defaultdict(Tally)
    # Kernels are numbered anew in each partition, so equal ones are told apart by their turn in an `Invoke`.
    turns: dict[int, dict[Step, int]] = defaultdict(dict)
    inference, events, capped = -1, 0, False
    for number, line in enumerate(lines, 2):
        found = _EVENT.fullmatch(line)
        if not found or source.ends_mid_line or int(found[1]) - inference not in (0, 1):
            raise source.error(f"is damaged at line {number}", _AGAIN)
        events = events + 1 if int(found[1]) == inference else 1
        inference, capped = int(found[1]), capped or events >= BUFFER_EVENTS
        if kind := _KINDS.get(found[2]):
            step = Step(kind, int(found[3]), int(found[4]), found[6])
            if kind == "runtime" and step.tag == "Invoke":
                turns[step.subgraph].clear()
            turn = turns[step.subgraph][step] = turns[step.subgraph].get(step, -1) + 1
            tally = tallies[step, turn if kind == "kernel" else 0]
            tally.times_us[inference] += int(found[5])
            tally.calls += 1
        if len(tallies) > MAX_STEPS:
            raise source.error(f"has more than the limit of {MAX_STEPS:,} ops", "Use --level off.")
    if inference < 0:
        raise source.error("holds no event, so this LiteRT has no profiler", "Use another bundle.")
    return LiteRtEvents([(step, tally) for (step, _), tally in tallies.items()], inference + 1, capped)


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
