"""A result as a trace. A result holds durations and no start times, so most positions are laid out."""

from collections.abc import Sequence
from itertools import groupby
from statistics import median

from pydantic_core import to_json

from opfarm.reports.exports.timeline import Event, TrackGroup, to_ns
from opfarm.reports.exports.trace_phases import add_phases
from opfarm_protocol.conditions import Reading, RoundInfo
from opfarm_protocol.result import Measurements, Op, Result

_ACCELERATOR_PHASE = "Accelerator (execute)"


def perfetto_trace(result: Result) -> str:
    events: list[Event] = []
    emulated = result.runtime.emulated

    def group(number: int, title: str, position: str = "laid out") -> TrackGroup:
        marks = f"positions {position}{', emulated' * emulated}"
        return TrackGroup(events, number, f"{title} ({marks})", {"position": position, "emulated": emulated})

    _add_ops(group(1, f"One profiled inference of {result.model.name}"), result)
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
