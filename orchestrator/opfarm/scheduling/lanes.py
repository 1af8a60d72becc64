"""Lanes, and the routes from devices to them. Matching is done here once, so that dispatch does none."""

import hashlib
import json
from collections.abc import Iterable, Sequence
from functools import partial

from sqlalchemy import bindparam, delete, exists, insert, select, update
from sqlalchemy.orm import Session

from opfarm.fleet.matching import candidates, selects
from opfarm.store.tables import DeviceRow, JobRow, LaneRow, LeaseRow, RouteRow

LEASED = exists().where(LeaseRow.device_id == DeviceRow.id)
_TAKERS = select(RouteRow.device_id).where(RouteRow.lane_id == bindparam("lane"))
# A busy one is looked at on its release.
_LOOK_AT_TAKERS = update(DeviceRow).where(DeviceRow.id.in_(_TAKERS), ~LEASED).values(look_at=0.0)
_OTHER_JOB = (
    select(JobRow.number).filter_by(lane_id=bindparam("lane")).where(JobRow.id != bindparam("job")).limit(1)
)


def lane_for(job: JobRow, bundles: Sequence[str]) -> LaneRow:
    """The lane that a new job joins. It may not be open yet."""
    key = {"selector": job.selector, "owner": job.owner, "priority": job.priority, "kind": job.kind}
    digest = hashlib.sha256(json.dumps([key, bundles]).encode()).hexdigest()[:24]
    return LaneRow(id=digest, bundles=list(bundles), avoided=[], barred=[], **key)


def takers(session: Session, lane: LaneRow, among: Iterable[DeviceRow] | None = None) -> list[DeviceRow]:
    """The devices that could take a lane's jobs, free or not. `among` are known to match its selector."""
    matching = candidates(session, lane.selector) if among is None else among
    return list(filter(partial(_suits, session, lane), matching))


def open_lane(session: Session, lane: LaneRow, devices: Sequence[DeviceRow]) -> None:
    session.add(lane)
    session.flush()
    if devices:
        session.execute(insert(RouteRow), [{"device_id": row.id, "lane_id": lane.id} for row in devices])
    session.execute(_LOOK_AT_TAKERS, {"lane": lane.id})
    session.info["opened_lane"] = True


def has_opened_lane(session: Session) -> bool:
    return "opened_lane" in session.info


def leave_lane(session: Session, job: JobRow) -> None:
    """The last job to leave closes it."""
    lane_id, job.lane_id = job.lane_id, None
    if lane_id and session.scalar(_OTHER_JOB, {"lane": lane_id, "job": job.id}) is None:
        session.flush()
        session.execute(delete(LaneRow).filter_by(id=lane_id))


def devices_of(session: Session, lane_id: str) -> Sequence[DeviceRow]:
    routed = select(DeviceRow).join(RouteRow).where(RouteRow.lane_id == lane_id)
    return session.scalars(routed.order_by(DeviceRow.name)).all()


def reroute(session: Session, device: DeviceRow) -> None:
    """After a change to what selectors or bundles see of it."""
    session.execute(delete(RouteRow).filter_by(device_id=device.id))
    lanes = select(LaneRow).where((LaneRow.selector == device.name) | LaneRow.selector.regexp_match("[=<>]"))
    for lane in session.scalars(lanes).all():
        if selects(lane.selector, device) and _suits(session, lane, device):
            session.execute(insert(RouteRow).values(device_id=device.id, lane_id=lane.id))
    device.look_at = 0.0


def _suits(session: Session, lane: LaneRow, device: DeviceRow) -> bool:
    if not lane.bundles:
        return device.unit not in lane.barred
    from opfarm.scheduling.bundle_fit import misfit  # The bundle code is slow to import.

    return device.unit not in lane.barred and not misfit(session, lane.bundles, device)
