"""Reads the runner's trace: each step, with where the scheduler put its ops and what they cost."""

import re
from bisect import bisect_left
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from opfarm.errors import RuntimeFailure
from opfarm.runtimes.llamacpp.accelerator_profiles import AcceleratorEvent, hexagon_event

_SPLIT = re.compile(r"## SPLIT #(\d+): (\S+) #")
_NODE = re.compile(r"node # *\d+ \(")


@dataclass
class TracedOp:
    name: str
    type: str
    occurrence: int
    """How many of this name and type came before it in its graph."""
    split: int
    device: str
    """The backend of its split, as llama.cpp names it."""
    time_us: float | None = None
    cycles: int | None = None
    details: dict[str, str] = field(default_factory=dict)

    def charge(self, event: AcceleratorEvent) -> None:
        self.time_us = (self.time_us or 0) + event.time_us
        self.cycles = event.cycles


@dataclass
class TracedStep:
    phase: str
    devices: set[str] = field(default_factory=set)
    """Those that got a split."""
    ops: list[TracedOp] = field(default_factory=list)
    """A long prompt runs in several batches, each with the graph's ops once more."""
    time_us: float = 0


def read_trace(lines: Iterable[str]) -> list[TracedStep]:
    """The scheduler prints a graph when it makes one, so a step that prints none has reused the last.

    It cuts names short, and a backend may reorder its own split. The runner's lines therefore say what an
    op is, and only its place among them says which split it lies in.
    """
    steps: list[TracedStep] = []
    splits: list[str] = []
    places: list[int] = []
    seen: Counter[tuple[str, str]] = Counter()
    events: list[AcceleratorEvent] = []
    step, position = TracedStep("other"), 0
    for line in lines:
        mark, *values = line.split("\t")
        if mark == "@step":
            step, events = TracedStep(values[0]), []
        elif mark == "@op":
            if not places:
                raise _unreadable()
            if position == 0:
                seen.clear()
            time_ns, kind, name, source, source_type = values
            op = TracedOp(name, kind, seen[name, kind], places[position], splits[places[position]])
            op.time_us = None if time_ns == "-1" else int(time_ns) / 1000
            if source.endswith(".weight"):
                op.details = {"weight": source, "weight_type": source_type}
            seen[name, kind] += 1
            step.ops.append(op)
            position = (position + 1) % len(places)
        elif mark == "@end":
            if position:
                raise _unreadable()
            step.time_us = int(values[0]) / 1000
            step.devices.update(splits)
            _add_hexagon_times(step, events)
            steps.append(step)
        elif split := _SPLIT.match(line):
            if split[1] == "0":
                if position:
                    raise _unreadable()
                splits, places = [], []
            splits.append(split[2])
            step.devices.add(split[2])
        elif _NODE.match(line) and splits:
            places.append(len(splits) - 1)
        elif event := hexagon_event(line):
            events.append(event)
    return steps


def _unreadable() -> RuntimeFailure:
    return RuntimeFailure(
        "The account of llama.cpp's scheduler does not match the ops that ran, so placement is unknown.",
        "Use another release of llama.cpp. The round's trace.txt has that account.",
    )


def _add_hexagon_times(step: TracedStep, events: Sequence[AcceleratorEvent]) -> None:
    """Fused ops are logged as one, under the name of the last. The others are then left without a time."""
    waiting: dict[str, deque[TracedOp]] = defaultdict(deque)
    for op in step.ops:
        if op.device.startswith("HTP"):
            waiting[op.name].append(op)
    for event in events:
        candidates = waiting[event.name]
        last_type = event.kind.rpartition("+")[2]
        fitting = next((op for op in candidates if op.type == last_type), None)
        if found := fitting or next(iter(candidates), None):
            candidates.remove(found)
            found.time_us = None
            found.charge(event)
            if event.kind != found.type:
                found.details["kernel"] = event.kind


def add_opencl_times(steps: Sequence[TracedStep], events: Sequence[AcceleratorEvent]) -> None:
    """The CSV has the kernels of the whole process in order, one or more for each op, under the op's name."""
    ops = [op for step in steps for op in step.ops if op.device == "OpenCL"]
    places = defaultdict(list)
    for place, op in enumerate(ops):
        places[op.name].append(place)
    at, kernels = 0, set[str]()
    for event in events:
        later = places[event.name]
        if (index := bisect_left(later, at)) == len(later):
            continue
        place = later[index]
        # Neighbours may share a name, as a projection and its rope do. The kernel's name tells them apart.
        following = ops[place + 1] if later[index + 1 : index + 2] == [place + 1] else None
        if following and following.type != ops[place].type and following.type.lower() in event.kind:
            place += 1
        if place != at:
            at, kernels = place, set()
        if not kernels:
            ops[at].time_us = None
        kernels.add(event.kind)
        ops[at].charge(event)
        ops[at].details["kernel"] = ", ".join(sorted(kernels))
