"""Accepts what changed in a history, and undoes that."""

import re

from sqlalchemy.orm import Session

from opfarm.errors import NotFound, SpecError
from opfarm.store.database import Store, moment, now
from opfarm.store.tables.sweeps import PointRow, SeriesRow
from opfarm.sweeps.history.queries import SeriesFilter, check_names, matching
from opfarm.sweeps.history.series import AcceptedFinding, OpenFinding, Standing
from opfarm.sweeps.report import Accepted, Finding, Mark

_ID = re.compile(r"([0-9]{1,9})-(\w+)-([0-9]{1,9})-[0-9]{1,9}")


def accept_changes(store: Store, wanted: SeriesFilter, user: str) -> list[Finding]:
    """All that is open in the matching series."""
    with store.write() as session:
        rows = session.scalars(matching(wanted).where(SeriesRow.is_open)).all()
        if not rows:
            check_names(session, wanted)
        opened = [(row, one) for row in rows for one in Standing.model_validate(row.standing).open]
        return [_accept(session, row, one, user) for row, one in opened]


def accept_finding(store: Store, finding: str, user: str) -> Finding:
    """One, and only as it stood when it was given that id."""
    with store.write() as session:
        row, kind, since = _locate(session, finding)
        opened = next(
            (o for o in Standing.model_validate(row.standing).open_of(kind) if o.since == since), None
        )
        if opened is None:
            message = f"The finding {finding} is not open: it may have been mended or accepted."
            raise SpecError(message, f"`opfarm sweep history {row.number}` shows what is open.")
        if (present := opened.told(row.number)).id != finding:
            message = f"The finding has changed, so it was not accepted. It is now: {present.summary}"
            raise SpecError(message, f"To accept that, give its new id, {present.id}.")
        return _accept(session, row, opened, user)


def undo_acceptance(store: Store, finding: str) -> Finding:
    with store.write() as session:
        row, kind, since = _locate(session, finding)
        standing = Standing.model_validate(row.standing)
        undone = next((one for one in standing.in_force(kind) if one.was.since == since), None)
        if undone is None:
            message = f"The finding {finding} is not accepted, or a new baseline has started since."
            raise SpecError(message, f"`opfarm sweep history {row.number}` shows what can be undone.")
        standing.accepted.remove(undone)
        standing.open = sorted([*standing.open, undone.was], key=lambda opened: opened.since)
        point, mark = session.get_one(PointRow, (row.number, since)), _mark(undone)
        point.point = {**point.point, "marks": [one for one in point.point["marks"] if one != mark]}
        _save(row, standing)
        return undone.was.told(row.number, state="open")


def _locate(session: Session, finding: str) -> tuple[SeriesRow, str, int]:
    parts = _ID.fullmatch(finding)
    row = session.get(SeriesRow, int(parts[1])) if parts else None
    if parts is None or row is None:
        hint = "`opfarm sweep history SERIES` gives the id of each, such as 12-latency-9-14."
        raise NotFound(f"There is no finding {finding[:60]!r}.", hint)
    return row, parts[2], int(parts[3])


def _accept(session: Session, row: SeriesRow, opened: OpenFinding, user: str) -> Finding:
    standing, accepted = Standing.model_validate(row.standing), Accepted(by=user, at=moment(now(session)))
    standing.open.remove(opened)
    standing.accepted.append(AcceptedFinding(was=opened, accepted=accepted, until=row.last_sweep))
    point = session.get_one(PointRow, (row.number, opened.since))
    point.point = {**point.point, "marks": [*point.point.get("marks", []), _mark(standing.accepted[-1])]}
    _save(row, standing)
    return opened.told(row.number, accepted=accepted)


def _mark(one: AcceptedFinding) -> dict[str, str]:
    message = f"{one.accepted.by} accepted this: {one.was.finding.summary}"
    return Mark(kind="accepted", message=message).model_dump()


def _save(row: SeriesRow, standing: Standing) -> None:
    row.standing, row.is_open = standing.model_dump(mode="json"), bool(standing.open)
    row.revision += 1
