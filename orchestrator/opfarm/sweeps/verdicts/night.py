"""One cell's night beside its history, and what judging it finds. No I/O."""

from collections.abc import Sequence
from typing import Any

from opfarm.sweeps.history.figures import Readings
from opfarm.sweeps.history.marks import changes_between, environment_change, environment_of, new_marks
from opfarm.sweeps.history.series import OpenFinding, Point, Standing
from opfarm.sweeps.report import CellReport, Finding, FindingKind, Origin
from opfarm.sweeps.sentences import describe_change
from opfarm_protocol.metrics import LATENCY, METRICS, Metric


class CellNight:
    """Once it is judged, either it wants another job, or `cell`, `point` and `standing` are to be stored."""

    def __init__(
        self,
        cell: CellReport,
        readings: Readings,
        number: int,
        origin: Origin,
        past: Sequence[Point],
        standing: Standing,
    ) -> None:
        self.cell, self.readings, self.standing = cell, readings, standing
        self.wants_rerun = False
        self.opened: list[OpenFinding] = []
        self.point = Point(**dict(readings.typical) | {"outputs": []}, number=number, origin=origin)
        self.metrics = [metric for metric in self.point.known() if metric.least_change]
        if len(readings.measured) > 1:
            self.point.runs = {metric.key: self._runs(metric) for metric in self.metrics}
        self.overtaken = bool(past) and past[-1].number > number
        if not self.overtaken:
            self._mark(past)
        self.past = [point for point in past if point.number >= standing.environment_since]
        self.last_measured = next((p for p in reversed(self.past) if p.status == "measured"), None)

    def confirm(self, suspicion: str, allowed: bool) -> None:
        if allowed and self.readings.can_rerun:
            self.wants_rerun = True
        else:
            self.cell.notes.append(f"No rerun could confirm this, so the next sweep looks again: {suspicion}")

    def open(self, opened: OpenFinding) -> None:
        self.standing.open.append(opened)
        self.opened.append(opened)
        self.point.findings.append(opened.finding.kind)

    def tell_open(self) -> None:
        """Last of all, since until then a rule may add to what is known of a finding."""
        for one in () if self.overtaken else self.standing.open:
            self.cell.findings.append(
                one.told(self.cell.series, state="new" if one in self.opened else "open")
            )

    def finding(
        self, kind: FindingKind, summary: str, last: Point | None, first: Point, **more: Any
    ) -> Finding:
        names = self.cell.model_dump(include={"model", "device", "configuration", "emulated"})
        if last:
            names |= {
                "previous": last.origin,
                "previous_job": last.job,
                "marks": changes_between(last, first),
            }
        fields = names | {"state": "new", "job": self.point.job} | more
        return Finding(**fields, kind=kind, summary=summary, since=first.origin)

    def _mark(self, past: Sequence[Point]) -> None:
        environment = environment_of(self.point, self.standing.environment)
        self.point.marks = new_marks(past, self.point)
        if mark := environment_change(self.standing.environment, environment):
            self.point.marks.append(mark)
            dropped = (opened.finding.summary for opened in self.standing.open)
            self.cell.notes += [f"Open until the environment changed: {summary}" for summary in dropped]
            self.standing.environment_since, self.standing.open = self.point.number, []
            self._note_shift(past)
        if any(mark.kind == "reference" for mark in self.point.marks):
            for key in (metric.key for metric in METRICS.values() if metric.against_cpu):
                self.standing.baselines[key] = self.point.number
                self.standing.close(key)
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
        return [value for run in self.readings.measured if (value := run.value(metric)) is not None]
