"""Reads histories, a page at a time."""

from typing import Literal

from sqlalchemy import Select, SQLColumnExpression, select
from sqlalchemy.orm import Session

from opfarm.errors import NotFound, suggest
from opfarm.store.database import Store
from opfarm.store.tables.sweeps import PointRow, SeriesRow
from opfarm.sweeps.history.series import Point, Standing, points_of
from opfarm.sweeps.report import Finding, Origin
from opfarm_protocol.base import Message

_NAMES = ("model", "device", "configuration")
LatestNight = Literal["measured", "failed", "never_ran", "hole", "only_holes"]
_UNMEASURED = {
    "failed": "Its latest night failed",
    "never_ran": "It has never run, and its latest night failed",
    "hole": "Its latest night was a hole",
    "only_holes": "It has had only holes",
}


class SeriesFilter(Message):
    """Null matches any."""

    series: int | None = None
    model: str | None = None
    device: str | None = None
    configuration: str | None = None


class SeriesInfo(Message):
    id: int
    model: str
    device: str
    configuration: str
    open: list[Finding]
    accepted: list[Finding] = []
    """Those whose acceptance can be undone."""
    latest: Point
    latest_night: LatestNight = "measured"
    """`never_ran`: it failed, and no night has measured it."""
    last_measured: Origin | None = None
    headline: str = ""


class History(SeriesInfo):
    points: list[Point]
    """Oldest first."""
    earlier: int | None
    """Give this as `before` for the page before. Null on the first."""


def list_series(
    store: Store,
    wanted: SeriesFilter,
    open_only: bool,
    after: int | None,
    limit: int,
    *,
    partial: bool = False,
) -> list[SeriesInfo]:
    query = matching(wanted, partial=partial).where(SeriesRow.number > (after or 0)).limit(max(limit, 0))
    with store.read() as session:
        rows = session.scalars(query.where(SeriesRow.is_open) if open_only else query).all()
        if not (rows or partial):
            check_names(session, wanted)
        return [_info(session, row) for row in rows]


def read_history(store: Store, series: int, before: int | None, limit: int) -> History:
    limit, wanted = max(limit, 1), SeriesFilter(series=series)
    with store.read() as session:
        found = session.scalar(matching(wanted))
        if found is None:
            raise _no_history(session, wanted)
        query = points_of(found.number).limit(limit + 1)
        rows = session.scalars(query if before is None else query.where(PointRow.sweep < before)).all()
        return History(
            **dict(_info(session, found)),
            points=[Point.model_validate(row.point) for row in reversed(rows[:limit])],
            earlier=rows[limit - 1].sweep if len(rows) > limit else None,
        )


def matching(wanted: SeriesFilter, *, partial: bool = False) -> Select[SeriesRow]:
    query = select(SeriesRow).where(SeriesRow.last_sweep > 0).order_by(SeriesRow.number)
    for name, text in wanted.model_dump(exclude_none=True, include=set(_NAMES)).items():
        column = getattr(SeriesRow, name)
        query = query.where(column.icontains(text, autoescape=True) if partial else column == text)
    return query if wanted.series is None else query.filter_by(number=wanted.series)


def _info(session: Session, row: SeriesRow) -> SeriesInfo:
    standing = Standing.model_validate(row.standing)
    latest = Point.model_validate(session.get_one(PointRow, (row.number, row.last_sweep)).point)
    measured = latest if latest.status == "measured" else _newest(session, row, PointRow.succeeded)
    night: LatestNight = latest.status
    if measured is None and latest.status == "failed":
        night = "never_ran"
    elif measured is None and not _newest(session, row, PointRow.point["status"].as_string() == "failed"):
        night = "only_holes"
    return SeriesInfo(
        id=row.number,
        **{name: getattr(row, name) for name in _NAMES},
        open=[one.told(row.number, state="open") for one in standing.open],
        accepted=[one.was.told(row.number, accepted=one.accepted) for one in standing.in_force()],
        latest=latest,
        latest_night=night,
        last_measured=measured.origin if measured else None,
        headline=_headline(len(standing.open), night, latest),
    )


def _newest(session: Session, row: SeriesRow, condition: SQLColumnExpression[bool]) -> Point | None:
    found = session.scalar(points_of(row.number).where(condition).limit(1))
    return Point.model_validate(found.point) if found else None


def _headline(opened: int, night: LatestNight, latest: Point) -> str:
    changes = {0: "No change is open.", 1: "1 change is open."}.get(opened, f"{opened} changes are open.")
    if night == "measured":
        return f"{changes} Its latest outputs were wrong." if latest.wrong_outputs else changes
    said = f"{_UNMEASURED[night]}: {latest.error.message}" if latest.error else f"{_UNMEASURED[night]}."
    return f"{changes} {said}" if opened else said


def check_names(session: Session, wanted: SeriesFilter) -> None:
    if wanted != SeriesFilter() and session.scalar(matching(wanted).limit(1)) is None:
        raise _no_history(session, wanted)


def _no_history(session: Session, wanted: SeriesFilter) -> NotFound:
    for name in _NAMES:
        known = session.scalars(select(getattr(SeriesRow, name)).distinct().limit(1000)).all()
        if (value := getattr(wanted, name)) is not None and known and value not in known:
            return NotFound(f"No history has the {name} {value!r}.", suggest(value, known))
    return NotFound("There is no such history.", "`opfarm sweep history` lists those that sweeps have made.")
