"""Reads histories, a page at a time, and accepts what changed in them."""

from sqlalchemy import Select, select
from sqlalchemy.orm import Session

from opfarm.errors import NotFound, suggest
from opfarm.store.database import Store
from opfarm.store.tables.sweeps import PointRow, SeriesRow
from opfarm.sweeps.history.series import Point, Standing, points_of
from opfarm.sweeps.report import Finding, Mark
from opfarm_protocol.base import Message

_NAMES = ("model", "device", "configuration")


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
    latest: Point


class History(SeriesInfo):
    points: list[Point]
    """Oldest first."""
    earlier: int | None
    """Give this as `before` for the page before. Null on the first."""


def list_series(
    store: Store, wanted: SeriesFilter, open_only: bool, after: int | None, limit: int
) -> list[SeriesInfo]:
    query = _matching(wanted).where(SeriesRow.number > (after or 0)).limit(max(limit, 0))
    with store.read() as session:
        rows = session.scalars(query.where(SeriesRow.is_open) if open_only else query).all()
        if not rows:
            _check_names(session, wanted)
        return [_info(session, row) for row in rows]


def read_history(store: Store, series: int, before: int | None, limit: int) -> History:
    limit, wanted = max(limit, 1), SeriesFilter(series=series)
    with store.read() as session:
        found = session.scalar(_matching(wanted))
        if found is None:
            raise _no_history(session, wanted)
        query = points_of(found.number).limit(limit + 1)
        rows = session.scalars(query if before is None else query.where(PointRow.sweep < before)).all()
        return History(
            **dict(_info(session, found)),
            points=[Point.model_validate(row.point) for row in reversed(rows[:limit])],
            earlier=rows[limit - 1].sweep if len(rows) > limit else None,
        )


def accept_changes(store: Store, wanted: SeriesFilter, user: str) -> list[Finding]:
    """What is open in the matching series becomes their baseline."""
    with store.write() as session:
        rows = session.scalars(_matching(wanted).where(SeriesRow.is_open)).all()
        if not rows:
            _check_names(session, wanted)
        return [finding for row in rows for finding in _accept(session, row, user)]


def _accept(session: Session, row: SeriesRow, user: str) -> list[Finding]:
    standing = Standing.model_validate(row.standing)
    accepted, standing.open = standing.open, []
    for opened in accepted:
        standing.baselines[opened.finding.kind] = opened.since
        point = session.get_one(PointRow, (row.number, opened.since))
        mark = Mark(kind="accepted", message=f"{user} accepted this: {opened.finding.summary}")
        point.point = {**point.point, "marks": [*point.point.get("marks", []), mark.model_dump()]}
    row.standing, row.is_open, row.revision = standing.model_dump(mode="json"), False, row.revision + 1
    return [opened.finding for opened in accepted]


def _matching(wanted: SeriesFilter) -> Select[SeriesRow]:
    names = wanted.model_dump(exclude_none=True, include=set(_NAMES))
    query = select(SeriesRow).filter_by(**names).where(SeriesRow.last_sweep > 0).order_by(SeriesRow.number)
    return query if wanted.series is None else query.filter_by(number=wanted.series)


def _info(session: Session, row: SeriesRow) -> SeriesInfo:
    opened = Standing.model_validate(row.standing).open
    return SeriesInfo(
        id=row.number,
        **{name: getattr(row, name) for name in _NAMES},
        open=[one.finding.model_copy(update={"state": "open"}) for one in opened],
        latest=Point.model_validate(session.get_one(PointRow, (row.number, row.last_sweep)).point),
    )


def _check_names(session: Session, wanted: SeriesFilter) -> None:
    if wanted != SeriesFilter() and session.scalar(_matching(wanted).limit(1)) is None:
        raise _no_history(session, wanted)


def _no_history(session: Session, wanted: SeriesFilter) -> NotFound:
    for name in _NAMES:
        known = session.scalars(select(getattr(SeriesRow, name)).distinct().limit(1000)).all()
        if (value := getattr(wanted, name)) is not None and known and value not in known:
            return NotFound(f"No history has the {name} {value!r}.", suggest(value, known))
    return NotFound("There is no such history.", "`opfarm sweep history` lists those that sweeps have made.")
