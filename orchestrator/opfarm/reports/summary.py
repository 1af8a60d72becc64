"""What the terminal and the pages say of a result: its figures, and a verdict in a sentence or two."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from opfarm.analysis.generation import by_phase
from opfarm.reports.generation import cache_and_ids, generation_figures, generation_speed
from opfarm.reports.text import counted
from opfarm.units import format_bytes, format_metric, format_us, total
from opfarm_protocol.metrics import LATENCY, METRICS, Metric, MetricValues, read_metrics
from opfarm_protocol.result import Fallback, Latency, Op, Result

if TYPE_CHECKING:
    from opfarm.sweeps.sentences import Tone

_WORDED_APART = ("latency", "peak_memory", "fallback", "output_error", "similarity")
"""A job's report tells more of these than their value. Any other metric gets a figure of its own."""
_DOMINANT_SHARE = 0.25
_HINDRANCES = {
    "throttled": "was throttled",
    "hot": "was hot",
    "busy": "was busy with other work",
    "low_battery": "was low on battery",
}


@dataclass(frozen=True)
class Verdict:
    tone: "Tone"
    sentence: str
    detail: str = ""


class OpGroup:
    """Ops that are shown as one row."""

    def __init__(self, name: str, backend: str, ops: Sequence[Op]) -> None:
        self.name, self.backend, self.ops = name, backend, ops
        self.time_us, self.cycles = total(op.time_us for op in ops), total(op.cycles for op in ops)
        self.share = sum(op.share or 0 for op in ops)


def op_types(result: Result, limit: int | None) -> list[OpGroup]:
    """By type and backend, the costliest first. The last of `limit` groups holds all that are left."""
    members: dict[tuple[str, str], list[Op]] = defaultdict(list)
    for op in result.ops:
        if op.share is not None:
            members[op.type, op.backend].append(op)
    ranked = sorted((OpGroup(*key, ops) for key, ops in members.items()), key=lambda group: -group.share)
    if limit and len(rest := ranked[limit - 1 :]) > 1:
        ranked[limit - 1 :] = [OpGroup(f"{len(rest)} other types", "", [op for g in rest for op in g.ops])]
    return ranked


def costliest_fallbacks(result: Result) -> list[Fallback]:
    return sorted(result.fallbacks, key=lambda one: (-(one.share or 0), -(one.time_us or 0)))


def job_figures(result: Result) -> dict[str, list[str]]:
    """By label, the phrases that tell a figure. The first phrase holds the figure itself."""
    load, values = result.load_us, read_metrics(result)
    peak = "peak, with the runner's Python" if result.runtime.runner == "python" else "peak"
    sizes = {peak: result.peak_memory_bytes, "in accelerator buffers": result.peak_dma_bytes}
    figures = generation_figures(result.generation) if result.generation else {}
    label, unit = ("Decode step", "step") if result.generation else ("Latency", "inference")
    figures |= _latency_figures(result.latency_us or Latency(), label, unit)
    for metric in METRICS.values():
        if metric.key not in _WORDED_APART and not metric.phase and values[metric.field] is not None:
            figures[metric.label.capitalize()] = [format_metric(metric, values[metric.field])]
    figures["Load"] = _times(cold=load.cold, warm=load.warm, compile=load.compile)
    figures["Load"] += _times(
        **{"first prefill" if result.generation else "first inference": result.first_inference_us}
    )
    figures["Memory"] = [f"{format_bytes(size)} {what}" for what, size in sizes.items() if size]
    figures |= cache_and_ids(result.generation) if result.generation else {}
    return {label: phrases for label, phrases in figures.items() if phrases}


def other_metrics(measured: Sequence[MetricValues] | None = None) -> list[Metric]:
    """The columns that follow a table's latency: every one, or those that some of `measured` have."""
    metrics = [metric for metric in METRICS.values() if metric is not LATENCY]
    return [m for m in metrics if measured is None or any(m in values.known() for values in measured)]


def metric_headers() -> list[str]:
    return [f">{metric.budget_key.replace('_', ' ')}" for metric in other_metrics()]


def metric_cells(values: MetricValues) -> list[str]:
    """A count of 0 is left blank, so that a table in which nothing fell back drops that column."""
    known = {metric: value for metric, value in values.known().items() if value or metric.unit != "count"}
    return [format_metric(metric, known[metric]) if metric in known else "" for metric in other_metrics()]


def job_verdict(result: Result) -> Verdict:
    if result.error:
        ending = "Cancelled" if result.status == "cancelled" else f"Failed ({result.error.kind})"
        return Verdict("bad", f"{ending}: {result.error.message}", result.error.hint or "")
    if result.status != "succeeded":
        waiting = f", waiting for {result.waiting_for}" if result.waiting_for else ""
        return Verdict("plain", f"{result.status.capitalize()}{waiting}.")
    costliest = [
        f"In {p}: {_costliest(own)}" if p else _costliest(own) for p, own in by_phase(result).items()
    ]
    speed, detail = _speed(result), " ".join(filter(None, [*costliest, *_hindrances(result)]))
    if wrong := [check.name for check in result.wrong_outputs]:
        return Verdict("bad", f"{speed}, but the output is wrong: {', '.join(wrong)}.", detail)
    if result.fallbacks:
        return Verdict("warn", f"{speed}, and {_fallbacks_by_phase(result)}.", detail)
    return Verdict("warn" if _hindrances(result) else "plain", f"{speed}{_placement(result)}.", detail)


def _headline(latency: Latency) -> tuple[str, str] | None:
    """The best statistic that a profile holds, and its value."""
    known = {"median": latency.median, "mean": latency.mean, "minimum": latency.min}
    return next(((kind, format_us(value)) for kind, value in known.items() if value is not None), None)


def _latency_figures(latency: Latency, label: str, unit: str) -> Iterator[tuple[str, list[str]]]:
    kind, value = _headline(latency) or (None, None)
    phrases, rounds = [f"{value} {kind}"] if kind else [], counted(len(latency.rounds), "round")
    if latency.ci95:
        phrases.append(f"95% interval {' to '.join(map(format_us, latency.ci95))} over {rounds}")
    elif latency.rounds:
        phrases.append(f"{rounds}, too few for an interval")
    yield label, phrases + ["profiler on"] * latency.profiled
    least, mean = None if kind == "minimum" else latency.min, None if kind == "mean" else latency.mean
    count = [counted(latency.count, unit)] if latency.count else []
    yield "Spread", _times(min=least, mean=mean, p90=latency.p90, p99=latency.p99) + count


def _times(**values: float | None) -> list[str]:
    return [f"{name} {format_us(value)}" for name, value in values.items() if value is not None]


def _speed(result: Result) -> str:
    if result.generation and (speed := generation_speed(result.generation)):
        return speed + " (emulated)" * result.runtime.emulated
    if not (headline := _headline(result.latency_us or Latency())):
        return "Latency was not measured"
    kind, value = headline
    remarks = f" ({kind})" * (kind != "median") + " (emulated)" * result.runtime.emulated
    return f"{value} per inference{remarks}"


def _placement(result: Result) -> str:
    backends = {part.backend for part in result.partitions}
    if len(backends) == 1:
        return f", all on {backends.pop()}"
    return f", and no op fell off {result.runtime.backend}" if result.runtime.backend in backends else ""


def _fallbacks_by_phase(result: Result) -> str:
    fallen = {phase: own for phase, own in by_phase(result).items() if own.fallbacks}
    return "; ".join(f"in {p} {_fallbacks(own)}" if p else _fallbacks(own) for p, own in fallen.items())


def _fallbacks(result: Result) -> str:
    fallbacks = costliest_fallbacks(result)
    subject = f"{fallbacks[0].name} ({fallbacks[0].type})"
    if len(fallbacks) > 1:
        subject += f" and {counted(len(fallbacks) - 1, 'other op')}"
    backends = " and ".join(sorted({one.backend for one in fallbacks}))
    text = f"{subject} fell off {result.runtime.backend or 'the accelerator'} to {backends}"
    shares = [one.share for one in fallbacks if one.share is not None]
    effects = ["splitting the graph"] if any(one.splits_graph for one in fallbacks) else []
    effects += [f"taking {sum(shares):.1%} of op time"] if shares else []
    return f"{text}, {' and '.join(effects)}" if effects else text


def _hindrances(result: Result) -> list[str]:
    """Only of the rounds that the latency rests on."""
    rounds = [one for one in result.rounds if one.counted]
    return [
        f"The device {words} in {count} of {counted(len(rounds), 'round')}."
        for flag, words in _HINDRANCES.items()
        if (count := sum(flag in one.flags for one in rounds))
    ]


def _costliest(result: Result) -> str:
    by_type: dict[str, list[float]] = defaultdict(list)
    for op in result.ops:
        if op.share is not None:
            by_type[op.type].append(op.share)
    if not by_type:
        return "" if result.ops else "There are no op times, so this result cannot say where the time goes."
    kind, shares = max(by_type.items(), key=lambda item: sum(item[1]))
    op = max(result.ops, key=lambda op: op.share or 0)
    share = op.share or 0
    if len(shares) == 1 and op.type == kind:
        return f"The costliest op is {op.name} ({kind}), with {share:.0%} of op time."
    single = f"{op.name} alone takes" if share >= _DOMINANT_SHARE else f"the costliest op, {op.name}, takes"
    return f"{kind} takes {sum(shares):.0%} of op time in {counted(len(shares), 'op')}; {single} {share:.0%}."
