"""Judges one cell's night against its history. No I/O."""

from collections import Counter
from collections.abc import Mapping, Sequence
from statistics import median
from typing import Any

from opfarm.analysis import nightly, nightly_series
from opfarm.analysis.nightly_series import Series, SweepNoise
from opfarm.analysis.regressions import Change, find_changes
from opfarm.sweeps.history.figures import Readings
from opfarm.sweeps.history.marks import changes_between, environment_change, environment_of, new_marks
from opfarm.sweeps.history.series import OpenFinding, Point, Standing
from opfarm.sweeps.report import CellReport, Finding, FindingKind, Origin
from opfarm.sweeps.sentences import describe_change
from opfarm.sweeps.verdicts.findings import FAULT_KINDS, MENDED, added_faults, describe_fault, faults_of
from opfarm_protocol.metrics import LATENCY, Metric

TREND_POINTS = 14
_LEVEL_POINTS = 7
_UNKNOWN: Mapping[FindingKind, dict[str, Any]] = {
    "failure": {"status": "hole"},
    "fallback": {"fallbacks": None, "fallback_ops": None},
    "wrong_output": {"wrong_outputs": None},
}


class CellNight:
    """After `judge`, either `wants_rerun`, or `cell`, `point` and `standing` are what is to be stored."""

    def __init__(
        self,
        cell: CellReport,
        readings: Readings,
        number: int,
        origin: Origin,
        past: Sequence[Point],
        standing: Standing,
    ) -> None:
        self.cell, self.standing, self.wants_rerun = cell, standing, False
        self._readings = readings
        self.point = Point(**dict(readings.typical), number=number, origin=origin)
        self._metrics = [metric for metric in self.point.known() if metric.least_change]
        if len(readings.measured) > 1:
            self.point.runs = {metric.key: self._runs(metric) for metric in self._metrics}
        self._overtaken = bool(past) and past[-1].number > number
        if not self._overtaken:
            self._mark(past)
        self._past = [point for point in past if point.number >= standing.environment_since]

    def series(self) -> list[Series]:
        """Of the metrics that were measured tonight."""
        return [] if self._overtaken else [self._series(metric) for metric in self._metrics]

    def judge(self, noise: SweepNoise) -> None:
        if self._overtaken:
            self.cell.notes.append("A later sweep has been judged already, so this one is not.")
            return
        for series in self.series():
            if series.metric.key in noise.metrics:
                self._judge_metric(series.metric, nightly.judge(series, noise))
        for kind in FAULT_KINDS:
            self._judge_fault(kind)
        self._confirm_budgets()
        told = [opened.finding for opened in self.standing.open if opened.finding not in self.cell.findings]
        self.cell.findings += [finding.model_copy(update={"state": "open"}) for finding in told]
        self._draw_trend()

    def _mark(self, past: Sequence[Point]) -> None:
        environment = environment_of(self.point, self.standing.environment)
        self.point.marks = new_marks(past, self.point)
        if mark := environment_change(self.standing.environment, environment):
            self.point.marks.append(mark)
            dropped = (opened.finding.summary for opened in self.standing.open)
            self.cell.notes += [f"Open until the environment changed: {summary}" for summary in dropped]
            self.standing.environment_since, self.standing.open = self.point.number, []
            self._note_shift(past)
        self.standing.environment = self.point.environment = environment
        self.cell.marks = self.point.marks

    def _note_shift(self, past: Sequence[Point]) -> None:
        """An OS update is nobody's regression, but its cost is worth knowing."""
        old, new = next((p for p in reversed(past) if p.latency_us), None), self.point
        if old is None or not old.latency_us or not new.latency_us:
            return
        was, now = old.environment, new.environment
        if (was.runner, was.emulated) == (now.runner, now.emulated):
            shift = describe_change(LATENCY, old.latency_us, new.latency_us)
            self.cell.notes.append(f"Across the change of environment, in one run each: {shift}.")

    def _runs(self, metric: Metric) -> list[float]:
        return [value for run in self._readings.measured if (value := run.value(metric)) is not None]

    def _points(self, metric: Metric) -> list[Point]:
        """Those since its baseline that have a value, with tonight's last."""
        start = self.standing.baselines.get(metric.key, 0)
        points = (*self._past, self.point)
        return [point for point in points if point.number >= start and point.value(metric) is not None]

    def _series(self, metric: Metric) -> Series:
        points, nights = self._points(metric), []
        for point in points:
            first, *reruns = point.runs.get(metric.key) or [point.value(metric) or 0.0]
            nights.append(nightly_series.Night(first, point.ci95 if metric is LATENCY else None, reruns))
        changes = [
            Change(sum(point.number < one.since for point in points), one.worse_by or one.finding.ratio or 1)
            for one in self.standing.open_of(metric.key)
        ]
        return Series(nights, metric, [change for change in changes if change.index])

    def _judge_metric(self, metric: Metric, verdict: nightly.NightVerdict) -> None:
        points = self._points(metric)
        if verdict.state == "steady" and metric.timed:
            self._look_for_improvement(metric, points)
        if verdict.index is None or verdict.state in ("steady", "open"):
            return
        finding = self._step(metric, points, verdict.index)
        if verdict.state == "rerun":
            self._confirm(finding.summary, len(self._readings.runs) <= nightly.MAX_RERUNS)
        elif verdict.state == "worse":
            finding.ratio = verdict.ratio if metric.worse == "higher" else finding.ratio
            since = points[verdict.index].number
            self._open(OpenFinding(since=since, finding=finding, worse_by=verdict.ratio))
        else:
            finding.state, finding.summary = "recovered", f"back to normal, {finding.summary}"
            self.cell.findings.append(finding)
            self.standing.close(metric.key)
            self.standing.baselines[metric.key] = points[verdict.keep_from].number

    def _look_for_improvement(self, metric: Metric, points: Sequence[Point]) -> None:
        changes = find_changes([metric.badness(point.value(metric) or 0) for point in points])
        if not changes or changes[-1].ratio * (1 + metric.least_change) > 1:
            return
        told = self.standing.gains_told
        if points[changes[-1].index].number > told.get(metric.key, self.standing.improvement_told):
            finding = self._step(metric, points, changes[-1].index)
            finding.state, told[metric.key] = "improved", self.point.number
            self.cell.findings.append(finding)

    def _step(self, metric: Metric, points: Sequence[Point], index: int) -> Finding:
        """The change at `points[index]`, against the level since the last open one."""
        start = max((opened.since for opened in self.standing.open_of(metric.key)), default=0)
        level = [point for point in points[:index] if point.number >= start] or points[:index]
        before, after = _level(metric, level), _level(metric, points[index:])
        finding = self._finding(metric.key, describe_change(metric, before, after), *points[index - 1 :][:2])
        finding.before, finding.after, finding.ratio = before, after, after / before if before else None
        return finding

    def _judge_fault(self, kind: FindingKind) -> None:
        faults = faults_of(kind, self.point)
        last = next((point for point in reversed(self._past) if faults_of(kind, point) is not None), None)
        if faults is None or last is None:
            return
        opened = self.standing.open_of(kind)
        if opened and not faults - Counter(opened[0].tolerated):
            self.cell.findings.append(self._finding(kind, MENDED[kind], last, self.point, state="recovered"))
            self.standing.close(kind)
        elif added_faults(kind, last, self.point):
            summary, culprits = describe_fault(kind, last, self.point)
            # A file that cannot even be read made no job, and there is nothing to run again.
            if self.point.job and sum(run.status == self.point.status for run in self._readings.runs) < 2:
                self._confirm(summary, len(self._readings.runs) == 1)
                # Stored as a fact, it would be tomorrow's normal and never be told.
                self.point = self.point.model_copy(update=_UNKNOWN[kind])
                return
            finding = self._finding(kind, summary, last, self.point, culprits=culprits)
            tolerated = dict(faults_of(kind, last) or {})
            self._open(OpenFinding(since=self.point.number, finding=finding, tolerated=tolerated))

    def _confirm_budgets(self) -> None:
        """A spike must not break a budget. One that was broken last night too needs no second run."""
        broken = {check.name: check.limit for check in self.cell.budgets if check.state == "broken"}
        for metric in self._metrics:
            if metric.timed and metric.field in broken and len(self._readings.runs) == 1:
                last = next(filter(None, (point.value(metric) for point in reversed(self._past))), None)
                self.wants_rerun |= last is None or not metric.is_worse(last, broken[metric.field])

    def _confirm(self, suspicion: str, allowed: bool) -> None:
        if allowed and self._readings.can_rerun:
            self.wants_rerun = True
        else:
            self.cell.notes.append(f"No rerun could confirm this, so the next sweep looks again: {suspicion}")

    def _open(self, opened: OpenFinding) -> None:
        self.standing.open.append(opened)
        self.cell.findings.append(opened.finding)
        self.point.findings.append(opened.finding.kind)

    def _finding(self, kind: FindingKind, summary: str, last: Point, first: Point, **more: Any) -> Finding:
        names = self.cell.model_dump(include={"model", "device", "configuration", "emulated"})
        return Finding(
            **names | {"state": "new"} | more,
            kind=kind,
            summary=summary,
            since=first.origin,
            previous=last.origin,
            marks=changes_between(last, first),
            job=self.point.job,
            previous_job=last.job,
        )

    def _draw_trend(self) -> None:
        self.cell.trend = [point.latency_us for point in (*self._past, self.point)][-TREND_POINTS:]
        opened = min((o.since for o in self.standing.open_of(LATENCY.key)), default=self.point.number)
        usual = [point for point in self._points(LATENCY) if point.number < opened]
        if usual and self.point.latency_us:
            self.cell.ratio = self.point.latency_us / _level(LATENCY, usual)


def _level(metric: Metric, points: Sequence[Point]) -> float:
    return median(point.value(metric) or 0.0 for point in points[-_LEVEL_POINTS:])
