"""A result in Chrome's Trace Event Format, which Perfetto reads. Times are whole ns, so slices nest exactly.

A result holds durations and no start times, so most positions are laid out.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from statistics import median
from typing import Any

from pydantic_core import to_json

from opfarm.analysis.generation import by_phase
from opfarm.reports.text import printable
from opfarm_protocol.conditions import Reading, RoundInfo
from opfarm_protocol.result import Measurements, Op, Phase, Result

Event = dict[str, Any]
_PROFILED_RUNS = {None: (1, "inference"), "prefill": (1, "prefill"), "decode": (7, "decode step")}
_ACCELERATOR_PHASE = "Accelerator (execute)"


def to_ns(time_us: float) -> int:
    return max(0, round(time_us * 1000))


class TrackGroup:
    """What the format calls a process. Its events all carry `marks`, which say how far to trust them."""

    def __init__(self, events: list[Event], number: int, title: str, marks: Mapping[str, object]) -> None:
        self._events, self._number, self._title, self._marks = events, number, title, marks
        self._tracks: dict[str, int] = {}
        self._announced = False

    def slice(self, track: str, name: str, start_ns: int, length_ns: int | None, **facts: object) -> None:
        """Without a length it is an instant."""
        args = {key: value for key, value in {**facts, **self._marks}.items() if value is not None}
        shape = {"ph": "i", "s": "t"} if length_ns is None else {"ph": "X", "dur": length_ns / 1000}
        self._add(name, tid=self._track(track), ts=start_ns / 1000, cat="opfarm", args=args, **shape)

    def count(self, name: str, unit: str, at_ns: int, value: float | None) -> None:
        if value is not None:
            self._add(name, ph="C", tid=self._number, ts=at_ns / 1000, args={unit: value})

    def _track(self, name: str) -> int:
        if name not in self._tracks:
            # A thread's number must be unique in the whole trace, and no process's.
            tid = self._tracks[name] = self._number * 1_000_000 + len(self._tracks)
            self._add("thread_name", ph="M", tid=tid, args={"name": printable(name)})
        return self._tracks[name]

    def _add(self, name: str, **event: object) -> None:
        if not self._announced:
            self._announced = True
            self._add("process_name", ph="M", tid=self._number, args={"name": printable(self._title)})
        self._events.append({"name": printable(name), "pid": self._number, **event})


@dataclass
class _Tree:
    phase: Phase
    steps: list["_Tree"] = field(default_factory=list)


def add_phases(tracks: TrackGroup, result: Result) -> None:
    firsts = {"cold load": result.load_us.cold, "first inference": result.first_inference_us}
    start = [Phase(name=name, time_us=time_us) for name, time_us in firsts.items() if time_us is not None]
    for title, phases in (("first round", start), ("profiled pass", result.phases)):
        lanes = _Lanes(tracks, title)
        for tree in _trees(phases):
            lanes.add(tree)


def _trees(phases: Sequence[Phase]) -> list[_Tree]:
    """A step follows its parent, and names repeat from one partition to the next."""
    roots: list[_Tree] = []
    latest: dict[tuple[str | None, int | None], _Tree] = {}
    for phase in phases:
        tree = _Tree(phase)
        parent = latest.get((phase.parent, phase.partition)) or latest.get((phase.parent, None))
        (parent.steps if parent else roots).append(tree)
        latest[phase.name, phase.partition] = tree
    return roots


class _Lanes:
    def __init__(self, tracks: TrackGroup, title: str) -> None:
        self._tracks, self._title = tracks, title
        self._ends_ns = [0]

    def add(self, tree: _Tree) -> None:
        self._place(tree, 0, max(self._ends_ns))

    def _place(self, tree: _Tree, lane: int, start_ns: int) -> None:
        phase = tree.phase
        end_ns = start_ns + to_ns(phase.time_us)
        self._ends_ns[lane] = max(self._ends_ns[lane], end_ns)
        track = f"{self._title}, overlapping steps {lane}" if lane else self._title
        facts = {"partition": phase.partition, "step_of": phase.parent, "duration": "measured"}
        self._tracks.slice(track, phase.name, start_ns, end_ns - start_ns, **facts)
        at_ns = start_ns
        for step in tree.steps:
            length_ns = to_ns(step.phase.time_us)
            if at_ns + length_ns <= end_ns:
                self._place(step, lane, at_ns)
                at_ns += length_ns
            else:
                self._place(step, self._free_lane(start_ns), start_ns)

    def _free_lane(self, from_ns: int) -> int:
        for lane, end_ns in enumerate(self._ends_ns):
            if lane and end_ns <= from_ns:
                return lane
        self._ends_ns.append(0)
        return len(self._ends_ns) - 1


def perfetto_trace(result: Result) -> str:
    events: list[Event] = []
    emulated = result.runtime.emulated

    def group(number: int, title: str, position: str = "laid out") -> TrackGroup:
        marks = f"positions {position}{', emulated' * emulated}"
        return TrackGroup(events, number, f"{title} ({marks})", {"position": position, "emulated": emulated})

    for phase, own in by_phase(result).items():
        number, what = _PROFILED_RUNS[phase]
        _add_ops(group(number, f"One profiled {what} of {result.model.name}"), own)
    add_phases(group(2, "Phases"), result)
    _add_overheads(group(3, "Overheads of one profiled inference"), result)
    _add_rounds(group(4, "Rounds, each one inference wide"), result)
    if result.baseline:
        _add_rounds(group(5, "The baseline's rounds"), result.baseline.measurements)
    _add_sustained(group(6, "Sustained run", "measured"), result)
    about = result.model_dump(mode="json", include={"id", "status", "model", "device", "runtime", "warnings"})
    trace = {"traceEvents": events, "displayTimeUnit": "ns", "metadata": {"opfarm": about}}
    return to_json(trace, inf_nan_mode="null").decode() + "\n"


def _add_ops(tracks: TrackGroup, result: Result) -> None:
    """End to end in the order of running, each on its backend's track and inside its partition."""
    whole_us = _op_time_us(result)
    fallen = {(fallback.partition, fallback.name) for fallback in result.fallbacks}
    at_ns = 0
    for (backend, partition), run in groupby(result.ops, key=lambda op: (op.backend, op.partition)):
        ops = list(run)
        lengths = [_length_ns(op, whole_us) for op in ops]
        if partition is not None and len(ops) > 1 and (sum_ns := sum(filter(None, lengths))):
            tracks.slice(backend, f"partition {partition}", at_ns, sum_ns, duration="the sum of its ops")
        for op, length_ns in zip(ops, lengths, strict=True):
            tracks.slice(
                backend,
                op.name,
                at_ns,
                length_ns,
                **op.model_dump(exclude={"name", "details"}),
                duration=_source_of_length(op, length_ns),
                fallback=(op.partition, op.name) in fallen,
                details=op.details or None,
            )
            tracks.count(f"{backend} op", "cycles", at_ns, op.cycles)
            at_ns += length_ns or 0
        if any(op.cycles for op in ops):
            tracks.count(f"{backend} op", "cycles", at_ns, 0)


def _op_time_us(result: Result) -> float | None:
    """What the shares are shares of."""
    timed = [(op.time_us, op.share) for op in result.ops if op.time_us and op.share]
    if timed:
        return sum(time_us for time_us, _ in timed) / sum(share for _, share in timed)
    on_accelerator_us = sum(phase.time_us for phase in result.phases if phase.name == _ACCELERATOR_PHASE)
    return on_accelerator_us or (result.latency_us.typical if result.latency_us else None)


def _length_ns(op: Op, whole_us: float | None) -> int | None:
    if op.time_us is not None:
        return to_ns(op.time_us)
    return to_ns(op.share * whole_us) if op.share and whole_us else None


def _source_of_length(op: Op, length_ns: int | None) -> str:
    if length_ns is None:
        return "not measured"
    return "estimated from its share" if op.time_us is None else "measured"


def _add_overheads(tracks: TrackGroup, result: Result) -> None:
    """They overlap one another, so each kind has a track."""
    ends: dict[str, int] = {}
    for overhead in result.overheads:
        start_ns, length_ns = ends.get(overhead.name, 0), to_ns(overhead.time_us)
        facts = {"partition": overhead.partition, "duration": "measured"}
        tracks.slice(overhead.name, overhead.name, start_ns, length_ns, **facts)
        ends[overhead.name] = start_ns + length_ns


def _add_rounds(tracks: TrackGroup, measured: Measurements) -> None:
    """At their real length of seconds, rounds would leave the ops too narrow to see."""
    at_ns = 0
    for info in _rounds_of(measured):
        length_ns = None if info.median_us is None else to_ns(info.median_us)
        name = f"round {info.number}{'' if info.counted else ' (not counted)'}"
        tracks.slice("rounds", name, at_ns, length_ns, duration="its median inference", **info.model_dump())
        _count_state(tracks, at_ns, info.median_us, info)
        at_ns += length_ns or 0


def _rounds_of(measured: Measurements) -> Sequence[RoundInfo]:
    """An imported result has only the samples."""
    samples = measured.latency_us.rounds if measured.latency_us else []
    return measured.rounds or [
        RoundInfo(number=number, median_us=median(times)) for number, times in enumerate(samples, 1) if times
    ]


def _add_sustained(tracks: TrackGroup, result: Result) -> None:
    start_ns = 0
    for point in result.sustained:
        _count_state(tracks, start_ns, point.median_us, point)
        start_ns = to_ns((point.time_s or 0) * 1e6)


def _count_state(
    tracks: TrackGroup, at_ns: int, latency_us: float | None, state: RoundInfo | Reading
) -> None:
    tracks.count("latency", "us", at_ns, latency_us)
    tracks.count("temperature", "C", at_ns, state.temperature_c)
    tracks.count("CPU clock", "MHz", at_ns, state.clock_khz and state.clock_khz / 1000)
