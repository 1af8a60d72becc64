"""What a history is made of, and the part of it that tonight is judged against."""

from typing import Literal

from sqlalchemy import Select, select
from sqlalchemy.orm import Session

from opfarm.store.tables.sweeps import PointRow
from opfarm.sweeps.history.figures import Environment, JobFigures
from opfarm.sweeps.report import Accepted, Finding, FindingKind, Mark, Origin
from opfarm_protocol.base import Message
from opfarm_protocol.metrics import MetricKey
from opfarm_protocol.result import OutputCheck

RECENT_POINTS = 60
_AROUND_A_CHANGE = 15


class Point(JobFigures):
    """One sweep's result in a history. Its own figures are those of the night's typical run."""

    number: int
    """Orders the points of a history, and pages through them."""
    origin: Origin
    runs: dict[MetricKey, list[float]] = {}
    """Where it was run again: every run's value, in order."""
    marks: list[Mark] = []
    findings: list[FindingKind] = []
    """What was reported as worse on this night."""
    files_cleared: bool = False
    """Its model or bundle was new, and a pair showed that the earlier files were no faster."""


class OpenFinding(Message):
    since: int
    """The number of its first point."""
    finding: Finding
    tolerated: dict[str, int] = {}
    """For a fault that is counted and not measured: how many of each there were before it."""
    worse_by: float | None = None
    """For a metric: the ratio of its badness. Release 0.1.0 kept this as the finding's ratio."""
    as_of: int = 0
    """The number of the last point that changed its figures, if one has."""
    paired: bool = False
    """Its figures come from a pair, and hold for as long as the files that it was found in."""
    outputs: list[OutputCheck] = []
    """For changed outputs: what they were before."""

    @property
    def height(self) -> float:
        return self.worse_by or self.finding.ratio or 1

    def told(self, series: int | None, **changes: object) -> Finding:
        name = f"{series}-{self.finding.kind}-{self.since}-{self.as_of or self.since}"
        return self.finding.model_copy(update={"id": name, **changes})


class AcceptedFinding(Message):
    was: OpenFinding
    accepted: Accepted
    until: int
    """The number of the history's latest point when it was accepted."""


class Standing(Message):
    """Where a history stands. Its numbers are points' numbers."""

    environment: Environment | None = None
    environment_since: int = 0
    baselines: dict[FindingKind, int] = {}
    """Each metric is judged on the points from here on."""
    open: list[OpenFinding] = []
    accepted: list[AcceptedFinding] = []
    outputs: list[OutputCheck] = []
    """What the present model gives on the present inputs."""
    gains_told: dict[str, int] = {}
    improvement_told: int = 0
    """What release 0.1.0 kept in place of `gains_told`."""

    def open_of(self, kind: FindingKind) -> list[OpenFinding]:
        return [opened for opened in self.open if opened.finding.kind == kind]

    def in_force(self, kind: FindingKind | None = None) -> list[AcceptedFinding]:
        """The accepted changes that tonight is still judged by."""
        return [
            one
            for one in self.accepted
            if kind in (None, one.was.finding.kind)
            and one.was.since >= max(self.environment_since, self.baselines.get(one.was.finding.kind, 0))
        ]

    def close(self, kind: FindingKind) -> None:
        self.open = [opened for opened in self.open if opened.finding.kind != kind]


def points_of(series: int, order: Literal["newest", "oldest"] = "newest") -> Select[PointRow]:
    by = PointRow.sweep.desc() if order == "newest" else PointRow.sweep.asc()
    return select(PointRow).where(PointRow.series == series).order_by(by)


def past_points(session: Session, series: int, standing: Standing) -> list[Point]:
    """Oldest first: the recent ones, and those on both sides of each older change that is still open."""
    rows = list(session.scalars(points_of(series).limit(RECENT_POINTS)))
    if len(rows) == RECENT_POINTS:
        margin = rows[-_AROUND_A_CHANGE].sweep
        for since in {opened.since for opened in standing.open if opened.since < margin}:
            before = points_of(series).where(PointRow.sweep < since, PointRow.succeeded)
            after = points_of(series, "oldest").where(PointRow.sweep >= since)
            for side in (before, after):
                rows += session.scalars(side.limit(_AROUND_A_CHANGE))
    by_number = {row.sweep: row.point for row in rows}
    return [Point.model_validate(by_number[number]) for number in sorted(by_number)]
