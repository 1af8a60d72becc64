"""Why a job is waiting."""

from collections import deque

from sqlalchemy import bindparam, func, select
from sqlalchemy.orm import Session

from opfarm.fleet.device import LOCAL
from opfarm.fleet.reservations import absence, obstacle
from opfarm.scheduling.dispatch import Head, next_turn, take_turn
from opfarm.scheduling.presence import live_hosts
from opfarm.store.database import now
from opfarm.store.tables import AttemptRow, DeviceRow, JobRow, LaneRow, LeaseRow, RouteRow

_NAMED_AT_MOST = 3
_COUNTED_AT_MOST = 1000
# Every submission asks, so these are built once.
_NAMED = (
    select(DeviceRow)
    .join(RouteRow)
    .where(RouteRow.lane_id == bindparam("lane"))
    .order_by(DeviceRow.name)
    .limit(_NAMED_AT_MOST)
)
_RUNNING = (
    select(JobRow.id, JobRow.owner, JobRow.kind)
    .join(AttemptRow)
    .join(LeaseRow)
    .where(LeaseRow.device_id == bindparam("device"))
)
_ROUTED = select(LaneRow).join(RouteRow).where(RouteRow.device_id == bindparam("device"))
_OLDEST = (
    select(JobRow.number)
    .filter_by(lane_id=bindparam("lane"))
    .order_by(JobRow.number)
    .limit(_COUNTED_AT_MOST + 1)
)


def waiting_reason(session: Session, job: JobRow) -> str | None:
    """It continues "Waiting for"."""
    if job.status == "running":
        attempt = session.scalar(
            select(AttemptRow).filter_by(job_id=job.id, finished_at=None, claimed_by=None)
        )
        return f"a worker on the host {attempt.host} to take it up" if attempt else None
    lane = session.get(LaneRow, job.lane_id) if job.lane_id else None
    if lane is None:
        return None
    if lane.not_before > now(session):
        return "a pause before its next attempt"
    named = session.scalars(_NAMED, {"lane": lane.id}).all()
    hosts = live_hosts(session)
    parts = [_state(session, lane, device, hosts) for device in named]
    if len(named) == _NAMED_AT_MOST:
        more = (session.scalar(select(func.count()).where(RouteRow.lane_id == lane.id)) or 0) - len(named)
        parts += [f"and {more:,} more"] if more else []
    at = now(session)
    device = min(
        named, key=lambda one: bool(obstacle(one, lane.owner, at) or absence(one, hosts)), default=None
    )
    if device and (ahead := _jobs_ahead(session, job, lane, device)):
        count = f"over {_COUNTED_AT_MOST:,}" if ahead > _COUNTED_AT_MOST else f"{ahead:,}"
        parts.append(f"{count} {'job is' if ahead == 1 else 'jobs are'} ahead of it")
    return f"a device: {'; '.join(parts)}"


def unavailability(session: Session, device: DeviceRow, owner: str) -> str | None:
    """Why the device takes none of the owner's jobs: reserved, drained, quarantined, or with no worker."""
    return obstacle(device, owner, now(session)) or absence(device, live_hosts(session))


def _state(session: Session, lane: LaneRow, device: DeviceRow, hosts: set[str]) -> str:
    is_check = lane.kind != "run"
    if held := obstacle(device, lane.owner, now(session), is_check=is_check) or absence(device, hosts):
        return held
    if job := session.execute(_RUNNING, {"device": device.id}).first():
        what = f"{job.owner}'s job {job.id}" if job.kind == "run" else "a health check"
        return f"{device.name} is running {what}"
    if device.unit in lane.avoided:
        return f"{device.name} has failed it once"
    if device.host in hosts or (device.host == LOCAL and lane.attended_until > now(session)):
        return f"{device.name} is about to take its next job"
    return f"{device.name} is free, but no farm is up (`opfarm up`, or `opfarm job wait`)"


def _jobs_ahead(session: Session, job: JobRow, lane: LaneRow, device: DeviceRow) -> int:
    """A job that is held back waits with all the others. One that is not passes those that are."""
    held = _is_held(session, lane, device)
    orders = session.info.setdefault("orders", {})  # A list asks about many jobs of one device.
    if (device.id, held) not in orders:
        routed = session.scalars(_ROUTED, {"device": device.id})
        rivals = [one for one in routed.all() if held or not _is_held(session, one, device)]
        orders[device.id, held] = _coming_order(session, device, rivals)
    order: list[int] = orders[device.id, held]
    return order.index(job.number) if job.number in order else len(order)


def _is_held(session: Session, lane: LaneRow, device: DeviceRow) -> bool:
    return bool(obstacle(device, lane.owner, now(session), is_check=lane.kind != "run"))


def _coming_order(session: Session, device: DeviceRow, lanes: list[LaneRow]) -> list[int]:
    """Dispatch's own rules, played out on copies, as if no time passed and no other device took a job."""
    moment, order = now(session), list[int]()
    stand_in = DeviceRow(turns=device.turns, streak=device.streak)
    left = {
        LaneRow(owner=lane.owner, priority=lane.priority, passed_since=lane.passed_since): deque(
            session.scalars(_OLDEST, {"lane": lane.id})
        )
        for lane in lanes
    }
    while len(order) <= _COUNTED_AT_MOST and any(left.values()):
        heads = [Head(lane, numbers[0]) for lane, numbers in left.items() if numbers]
        if len(heads) == 1:
            return [*order, *left[heads[0].lane]][: _COUNTED_AT_MOST + 1]
        winner = next_turn(stand_in, heads, moment)
        take_turn(stand_in, winner, heads, moment)
        order.append(left[winner.lane].popleft())
    return order
