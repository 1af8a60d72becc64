"""Makes a table's rows from what became of its sides, and marks those that no other beats."""

from collections.abc import Sequence
from statistics import median

from opfarm.analysis.comparison.model import Comparison, RatioGate, Side
from opfarm.analysis.comparison.table import Label, Limits, SideOutcome, SideRow, SideTable
from opfarm.analysis.comparison.verdicts import (
    gate_verdict,
    lowest_cosine,
    similarity_gate,
    verdict_of,
)
from opfarm.analysis.generation import parting_notice, parting_token
from opfarm.analysis.latency import Ratio, ratio_in_turns, ratio_interval
from opfarm_protocol.metrics import LATENCY, METRICS, read_metrics
from opfarm_protocol.result import JobError, Measurements, Result

_SAME_SIMILARITY = 1e-4
_CANCELLED = JobError(kind="spec", message="The job was cancelled.")


def rows_of(groups: Sequence[tuple[Label, Sequence[SideOutcome]]], limits: Limits) -> list[SideRow]:
    among = sum(map(_has_ratio, (side for _, sides in groups for side in sides)))
    made = []
    for across, sides in groups:
        first, *others = rows = [_row(across, side, first=side is sides[0]) for side in sides]
        for row, side in zip(others, sides[1:], strict=True):
            if not row.error:
                _judge(row, side, limits, among)
        if not first.error:
            first.ratio = 1.0
            first.similarity = 1.0 if any(row.similarity is not None for row in others) else None
        _mark_best(rows, limits.margin)
        made += rows
    return made


def table_of(made: Comparison) -> SideTable:
    """The two sides of a comparison, as rows."""

    def row(side: Side, *, first: bool) -> SideRow:
        figures = side.model_dump(include={"job", *(metric.field for metric in METRICS.values())})
        return SideRow(
            **figures | {"similarity": 1 if first and made.similarity is not None else made.similarity},
            across={},
            side={"side": side.name},
            first=first,
            device=side.device.name if side.device else None,
            latency_ci95=side.ci95,
            ratio=1 if first else made.ratio,
            fallbacks=side.fallback_ops,
            emulated=side.runtime.emulated,
        )

    judged = {
        name: getattr(made, name) for name in ("ci95", "verdict", "gate", "similarity_gate", "warnings")
    }
    judged["outputs_differ"] = any(notice.code == "outputs_differ" for notice in made.warnings)
    judged["tokens_part_at"] = made.tokens_part_at
    rows = [row(made.a, first=True), row(made.b, first=False).model_copy(update=judged)]
    if all(notice.code != "wrong_outputs" for notice in made.warnings):
        _mark_best(rows, made.margin)
    return SideTable(margin=made.margin, interleaved=made.interleaved, rows=rows)


def _mark_best(rows: Sequence[SideRow], margin: float) -> None:
    """An emulator's times rank nothing, and neither a wrong answer nor a missed similarity can win."""
    rivals = [
        row
        for row in rows
        if row.latency_us
        and not (row.emulated or row.wrong_outputs)
        and not (row.similarity_gate and row.similarity_gate.verdict == "outputs_differ")
    ]
    for row in rivals:
        row.best = not any(_beats(other, row, margin) for other in rivals)


def _beats(one: SideRow, other: SideRow, margin: float) -> bool:
    """It is clearly better in latency, memory or similarity, and worse in none."""
    (time, reach), (other_time, other_reach) = _times(one, other), _times(other, one)
    leads = [_lead(time, other_time, margin)]
    if leads[0] > 0 and not (reach and other_reach and reach[1] < other_reach[0]):
        leads[0] = 0
    if one.peak_memory_bytes and other.peak_memory_bytes:
        least = METRICS["peak_memory"].least_change
        leads.append(_lead(one.peak_memory_bytes, other.peak_memory_bytes, least))
    if one.similarity is not None and other.similarity is not None:
        leads.append(_lead(2 - one.similarity, 2 - other.similarity, _SAME_SIMILARITY))
    for metric in METRICS.values():  # Such as a prefill rate. With no interval here, it can only hold back.
        own, others = one.value(metric), other.value(metric)
        if metric.timed and metric.least_change and metric is not LATENCY and own and others:
            leads.append(min(0, _lead(metric.badness(own), metric.badness(others), metric.least_change)))
    return max(leads) > 0 and min(leads) >= 0


def _lead(cost: float, other_cost: float, margin: float) -> int:
    return (cost * (1 + margin) < other_cost) - (other_cost * (1 + margin) < cost)


def _times(row: SideRow, rival: SideRow) -> tuple[float, tuple[float, float] | None]:
    """Ratios where both have one, since those are free of the device's drift between two jobs."""
    if row.ratio and rival.ratio:
        return row.ratio, (1, 1) if row.first else row.ci95
    return row.latency_us or 0, row.latency_ci95


def _row(across: Label, side: SideOutcome, *, first: bool) -> SideRow:
    job, about = side.ended, {"across": across, "side": side.label, "first": first}
    if isinstance(job, JobError):
        return SideRow.model_validate({**about, "error": job})
    about |= {"job": job.id, "device": job.device and job.device.name}
    if job.status != "succeeded":
        return SideRow.model_validate({**about, "error": job.error or _CANCELLED})
    measured = job.baseline.measurements if job.baseline and side.role == "baseline" else job
    values = read_metrics(measured) | {"similarity": None}
    return SideRow(
        **about,
        **values,
        latency_ci95=measured.latency_us.ci95 if measured.latency_us else None,
        wrong_outputs=bool(measured.wrong_outputs),
        fallbacks=values["fallback_ops"],
        emulated=measured.runtime.emulated,
        warnings=measured.warnings,
    )


def _judge(row: SideRow, side: SideOutcome, limits: Limits, among: int) -> None:
    row.similarity = lowest_cosine(side.outputs)
    row.outputs_differ = any(check.wrong for check in side.outputs)
    if side.against and isinstance(side.ended, Result):
        row.tokens_part_at = parting_token(side.against.generation, side.ended.generation)
        if parted := parting_notice(side.against, side.ended):
            row.outputs_differ, row.warnings = True, [*row.warnings, *parted]
        ratio = _ratio(side.against, side.ended, among) if _has_ratio(side) else None
        row.ratio, row.ci95 = (ratio.value, ratio.ci95) if ratio else (None, None)
        row.verdict = verdict_of(row.ci95, limits.margin) if ratio else "not_compared"
    if limits.fail_above is not None:
        verdict = gate_verdict(row.ci95, limits.fail_above) if row.ratio else "not_compared"
        row.gate = RatioGate(fail_above=limits.fail_above, verdict=verdict)
    if limits.min_similarity is not None:
        row.similarity_gate = similarity_gate(side.outputs, limits.min_similarity)


def _has_ratio(side: SideOutcome) -> bool:
    if not (side.against and isinstance(side.ended, Result)):
        return False
    return side.ended.runtime.emulated == side.against.runtime.emulated


def _ratio(first: Measurements, job: Result, among: int) -> Ratio | None:
    if not (first.latency_us and first.latency_us.typical and job.latency_us and job.latency_us.typical):
        return None
    paired = bool(job.baseline and job.baseline.measurements is first)
    if paired and (in_turns := ratio_in_turns(job.rounds, among)):
        return in_turns
    old, new = ([median(one) for one in side.rounds if one] for side in (first.latency_us, job.latency_us))
    of_rounds = ratio_interval(old, new, paired=paired and len(old) == len(new), among=among)
    return of_rounds or Ratio(job.latency_us.typical / first.latency_us.typical, None)
