"""Judges one metric of a night by its history: new steps, recoveries, and what open ones cost now."""

import math
from collections.abc import Sequence
from itertools import takewhile
from statistics import median

import numpy as np

from opfarm.analysis import nightly
from opfarm.analysis.nightly_series import Night, Series
from opfarm.analysis.regressions import SPIKE_SIGMAS, Change, find_changes, step_noise
from opfarm.sweeps.history.series import AcceptedFinding, OpenFinding, Point
from opfarm.sweeps.report import Finding
from opfarm.sweeps.sentences import describe_change
from opfarm.sweeps.verdicts.findings import worded
from opfarm.sweeps.verdicts.night import CellNight
from opfarm_protocol.metrics import LATENCY, Metric

_LEVEL_POINTS = 7


class MetricSteps:
    def __init__(self, night: CellNight, metric: Metric) -> None:
        self._night, self._standing, self._metric = night, night.standing, metric
        self._worded = worded(metric, night.point)

    @property
    def _points(self) -> list[Point]:
        """Those since its baseline that have a value, with tonight's last."""
        start = self._standing.baselines.get(self._metric.key, 0)
        points = (*self._night.past, self._night.point)
        return [point for point in points if point.number >= start and point.value(self._metric) is not None]

    def series(self) -> Series:
        metric, points, nights = self._metric, self._points, []
        for point, changed in zip(points, self._changed(points), strict=True):
            first, *reruns = point.runs.get(metric.key) or [point.value(metric) or 0.0]
            nights.append(Night(first, point.ci95 if metric is LATENCY else None, reruns, changed))

        def placed(steps: list[tuple[int, float]]) -> list[Change]:
            changes = (Change(sum(p.number < since for p in points), ratio) for since, ratio in steps)
            return [change for change in changes if change.index]

        opened = [(one.since, one.height) for one in self._standing.open_of(metric.key)]
        accepted = [(one.was.since, self._height(one)) for one in self._standing.in_force(metric.key)]
        return Series(nights, metric, placed(opened), placed(accepted))

    def judge(self, verdict: nightly.NightVerdict) -> None:
        night, metric, points = self._night, self._metric, self._points
        if verdict.state == "steady" and metric.timed:
            self._look_for_improvement()
        if verdict.state == "open":
            self._price_open()
        if verdict.index is None or verdict.state in ("steady", "open"):
            return
        finding = self._step(verdict.index)
        if verdict.state == "rerun":
            night.confirm(finding.summary, len(night.readings.runs) <= nightly.MAX_RERUNS)
        elif verdict.state == "worse":
            finding.ratio = verdict.ratio if metric.worse == "higher" else finding.ratio
            if metric.timed and not any(self._changed(points)[verdict.index :]):
                finding.cause = "device"
            night.open(
                OpenFinding(since=points[verdict.index].number, finding=finding, worse_by=verdict.ratio)
            )
        elif not any(opened.paired for opened in self._standing.open_of(metric.key)):
            self._recover(finding)
            self._standing.close(metric.key)
            self._standing.baselines[metric.key] = points[verdict.keep_from].number

    def usual(self) -> float | None:
        """The level before tonight, and before any open step."""
        opened = (one.since for one in self._standing.open_of(self._metric.key))
        level = self._level_before(min(opened, default=self._night.point.number))
        return median(level[-_LEVEL_POINTS:]) if level else None

    def _changed(self, points: Sequence[Point]) -> list[bool]:
        """For each point, whether what ran could explain a step from the point before it."""
        return [
            at > 0
            and _may_differ(points[at - 1], point)
            and not (point.files_cleared and self._metric is LATENCY)
            for at, point in enumerate(points)
        ]

    def _recover(self, finding: Finding) -> None:
        finding.state, finding.summary = "recovered", f"back to normal, {finding.summary}"
        self._night.cell.findings.append(finding)

    def _look_for_improvement(self) -> None:
        metric, points = self._metric, self._points
        changes = find_changes([metric.badness(value) for value in self._values(points)])
        if not changes or changes[-1].ratio * (1 + metric.least_change) > 1:
            return
        told = self._standing.gains_told
        if points[changes[-1].index].number > told.get(metric.key, self._standing.improvement_told):
            finding = self._step(changes[-1].index)
            finding.state, told[metric.key] = "improved", self._night.point.number
            self._night.cell.findings.append(finding)

    def _step(self, index: int) -> Finding:
        """The change at that point, against the level since the last open or accepted one."""
        points = self._points
        sides = self._level_before(points[index].number), self._values(points[index:])
        before, after = (median(side[-_LEVEL_POINTS:]) for side in sides)
        summary = describe_change(self._worded, before, after)
        figures = {"before": before, "after": after, "ratio": after / before if before else None}
        return self._night.finding(self._metric.key, summary, points[index - 1], points[index], **figures)

    def _price_open(self) -> None:
        """The latest open step costs what the figure is now. If it is gone, the one before it does."""
        metric, opened = self._metric, self._standing.open_of(self._metric.key)
        last = opened[-1]
        finding, values = last.finding, self._values([p for p in self._points if p.number >= last.since])
        if last.paired or finding.before is None or last.since < max(self._cuts()):
            return
        before, present = finding.before, median(values[-_LEVEL_POINTS:])
        if not metric.is_worse(present, before) and len(opened) > 1:
            self._standing.open.remove(last)
            summary = f"its later step is gone: {finding.summary}"
            self._night.cell.findings.append(
                finding.model_copy(update={"state": "recovered", "summary": summary})
            )
            self._price_open()
            return
        if not self._agree(values[-1], present) and metric.is_worse(present, values[-1]):
            agreeing = takewhile(lambda value: self._agree(value, values[-1]), reversed(values))
            present = median(list(agreeing)[:_LEVEL_POINTS])  # A spike is never for the better.
        if present != finding.after:
            doubt = "" if metric.is_worse(present, before) else ", but it is too early to call it mended"
            finding.summary = describe_change(self._worded, before, present) + doubt
            last.worse_by, last.as_of = last.height, self._night.point.number
            finding.after, finding.ratio = present, present / before if before else None

    def _height(self, one: AcceptedFinding) -> float:
        """A level that was accepted after a night or two is refined by the next nights that agree with it."""
        finding = one.was.finding
        if one.was.paired or finding.before is None or finding.after is None:
            return one.was.height
        end = min((cut for cut in self._cuts() if cut > one.was.since), default=self._night.point.number)
        level, seen = finding.after, [point for point in self._points if one.was.since <= point.number < end]
        later = self._values([point for point in seen if point.number > one.until])
        known = [level] * max(len(seen) - len(later), 1)
        known += takewhile(lambda value: self._agree(value, level), later)
        return self._metric.badness(median(known[:_LEVEL_POINTS])) / self._metric.badness(finding.before)

    def _agree(self, one: float, other: float) -> bool:
        """Whether two nights differ by no more than neighbours in this history do."""
        badness = self._metric.badness
        noise = step_noise(np.log([badness(value) for value in self._values(self._points[:-1])]))
        return abs(math.log(badness(one) / badness(other))) <= SPIKE_SIGMAS * math.sqrt(2) * noise

    def _cuts(self) -> list[int]:
        accepted = (one.was for one in self._standing.in_force(self._metric.key))
        return [one.since for one in (*self._standing.open_of(self._metric.key), *accepted)]

    def _level_before(self, number: int) -> list[float]:
        start = max((cut for cut in self._cuts() if cut < number), default=0)
        return self._values([point for point in self._points if start <= point.number < number])

    def _values(self, points: Sequence[Point]) -> list[float]:
        return [point.value(self._metric) or 0.0 for point in points]


def _may_differ(before: Point, after: Point) -> bool:
    old, new = ((p.workload, p.bundle, p.runtime_version, p.options) for p in (before, after))
    return before.workload is None or old != new
