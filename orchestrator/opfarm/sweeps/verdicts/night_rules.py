"""Puts one cell's night to each rule in turn. No I/O."""

from collections.abc import Sequence

from opfarm.analysis import nightly
from opfarm.analysis.comparison.model import Comparison
from opfarm.analysis.nightly_series import Series, SweepNoise
from opfarm.sweeps.verdicts.faults import judge_fault, judge_outputs
from opfarm.sweeps.verdicts.findings import FAULT_KINDS
from opfarm.sweeps.verdicts.night import CellNight
from opfarm.sweeps.verdicts.pairs import acquit_files, files_changed, judge_pairs
from opfarm.sweeps.verdicts.steps import MetricSteps
from opfarm_protocol.metrics import LATENCY

TREND_POINTS = 14


def series_of(night: CellNight) -> list[Series]:
    """Of the metrics that were measured tonight."""
    return [] if night.overtaken else [MetricSteps(night, metric).series() for metric in night.metrics]


def judge_night(night: CellNight, noise: SweepNoise, pairs: Sequence[Comparison | None]) -> None:
    if night.overtaken:
        night.cell.notes.append("A later sweep has been judged already, so this one is not.")
        return
    is_decided = files_changed(night) and judge_pairs(night, pairs)
    for metric in night.metrics:
        if metric.phase == "decode" and LATENCY in night.metrics:
            continue  # The latency is that of a decode step, so one slowdown would be told twice.
        if metric.key in noise.metrics and not (is_decided and metric is LATENCY):
            steps = MetricSteps(night, metric)
            steps.judge(nightly.judge(steps.series(), noise))
    if pairs and pairs[-1] and not is_decided:
        acquit_files(night, pairs[-1])
    for kind in FAULT_KINDS:
        judge_fault(night, kind)
    judge_outputs(night)
    _confirm_budgets(night)
    _draw_trend(night)


def _confirm_budgets(night: CellNight) -> None:
    """A spike must not break a budget. One that was broken last night too needs no second run."""
    broken = {check.name: check.limit for check in night.cell.budgets if check.state == "broken"}
    for metric in night.metrics:
        if metric.timed and metric.field in broken and len(night.readings.runs) == 1:
            last = next(filter(None, (point.value(metric) for point in reversed(night.past))), None)
            night.wants_rerun |= last is None or not metric.is_worse(last, broken[metric.field])


def _draw_trend(night: CellNight) -> None:
    night.cell.trend = [point.latency_us for point in (*night.past, night.point)][-TREND_POINTS:]
    if night.point.latency_us and (usual := MetricSteps(night, LATENCY).usual()):
        night.cell.ratio = night.point.latency_us / usual
