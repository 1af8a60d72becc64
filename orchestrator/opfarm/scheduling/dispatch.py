"""Binds jobs to free devices. Each function is one write transaction's work, which any process may do.

A device is looked at only when its `look_at` has come, and then only at the lanes that are routed to it. So
neither the length of the queue nor the size of the fleet is a cost.
"""

import secrets
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from sqlalchemy import bindparam, exists, func, select, update
from sqlalchemy.orm import Session

from opfarm.fleet.device import LOCAL, device_info, holder_of
from opfarm.fleet.health import check_due_at
from opfarm.fleet.reservations import expire_reservation, obstacle
from opfarm.scheduling.health_checks import FARM, new_check
from opfarm.scheduling.lanes import LEASED, devices_of, leave_lane
from opfarm.scheduling.leases import next_token
from opfarm.settings import LEASE_S
from opfarm.store.database import now
from opfarm.store.jobs import log_event, note_summary
from opfarm.store.tables import AttemptRow, DeviceRow, JobRow, LaneRow, LeaseRow, RouteRow

AGEING_S = 120
"""A lane that is being passed over gains one level of priority in this time."""
LONGEST_STREAK = 9
"""After so many turns at the cost of lower priorities, one of those gets a turn however low it is."""
_OWNERS_REMEMBERED = 100
_BATCH = 32
_LONGEST_REST_S = 300
_AVOIDED_REST_S = 2
_CHECK_AGAIN_S = 60
_ATTENDED_S = 2
_ROUTED = exists().where(RouteRow.device_id == DeviceRow.id)
# The statements on every job's path are built once, since building one costs more than running it.
_DUE = select(DeviceRow, LEASED, _ROUTED).where(
    DeviceRow.host.in_(bindparam("hosts")), DeviceRow.look_at <= bindparam("moment")
)
_ANY_DUE = _DUE.with_only_columns(DeviceRow.id).limit(1)
_FIRST_DUE = _DUE.order_by(DeviceRow.faults, DeviceRow.name).limit(_BATCH)
_HEADS = (
    select(LaneRow, select(func.min(JobRow.number)).where(JobRow.lane_id == LaneRow.id).scalar_subquery())
    .join(RouteRow)
    .where(RouteRow.device_id == bindparam("device"))
)


@dataclass(frozen=True)
class Head:
    lane: LaneRow
    number: int
    """Of the job at its front."""


def next_turn(device: DeviceRow, heads: Sequence[Head], moment: float) -> Head:
    """Highest aged priority; then the owner who has gone longest without this device; then the oldest job."""

    def rank(head: Head) -> tuple[float, float, int]:
        aged = head.lane.priority + (moment - (head.lane.passed_since or moment)) // AGEING_S
        return -aged, device.turns.get(head.lane.owner, 0), head.number

    best = min(heads, key=rank)
    lower = [head for head in heads if head.lane.priority < best.lane.priority]
    if lower and device.streak >= LONGEST_STREAK:
        return min(lower, key=lambda head: (head.lane.passed_since or moment, rank(head)))
    return best


def take_turn(device: DeviceRow, winner: Head, heads: Sequence[Head], moment: float) -> None:
    """Age starts when a lane is passed over, so a sweep gains nothing while its own jobs run."""
    priorities = [head.lane.priority for head in heads]
    at_the_top = min(priorities) < winner.lane.priority == max(priorities)
    device.streak = device.streak + 1 if at_the_top else 0
    turns = {**device.turns, winner.lane.owner: max(device.turns.values(), default=0) + 1}
    device.turns = dict(sorted(turns.items(), key=lambda turn: turn[1])[-_OWNERS_REMEMBERED:])
    for head in heads:
        if head is winner:
            head.lane.passed_since = None
        elif head.lane.passed_since is None:
            head.lane.passed_since = moment


def has_work(session: Session, hosts: Collection[str]) -> bool:
    return session.scalar(_ANY_DUE, {"hosts": list(hosts), "moment": now(session)}) is not None


def dispatch(session: Session, hosts: Collection[str]) -> list[AttemptRow]:
    """Look at some of these hosts' devices that are due."""
    moment = now(session)
    attempts: list[AttemptRow] = []
    for device, leased, routed in session.execute(_FIRST_DUE, {"hosts": list(hosts), "moment": moment}).all():
        _note_look(session, device, moment)
        if leased:
            continue
        if attempts:
            session.flush()  # The next device must see which jobs have gone.
        with session.no_autoflush:  # Otherwise each query would first write what the last step changed.
            heads = _heads(session, device, hosts, moment) if routed else []
            if attempt := _start_next(session, device, heads, moment):
                attempts.append(attempt)
    return attempts


def dispatch_freed(session: Session, hosts: Collection[str], device: DeviceRow) -> AttemptRow | None:
    """Look at a device that this transaction has freed. It reads only the queue, so it needs no flush."""
    if device.host not in hosts:
        return None
    moment = now(session)
    _note_look(session, device, moment)
    return _start_next(session, device, _heads(session, device, hosts, moment), moment)


def dispatch_own(session: Session, own: Mapping[str, list[int]], hosts: Collection[str]) -> None:
    """For a process that runs its own jobs, given by lane, because no worker will.

    Such processes take turns as a farm's jobs do. A job that nobody waits for holds up none of them.
    """
    moment = now(session)
    left = {lane_id: sorted(numbers, reverse=True) for lane_id, numbers in own.items()}
    session.execute(update(LaneRow).where(LaneRow.id.in_(own)).values(attended_until=moment + _ATTENDED_S))
    routed = select(RouteRow.device_id).where(RouteRow.lane_id.in_(own))
    free = select(DeviceRow).where(DeviceRow.host == LOCAL, DeviceRow.id.in_(routed), ~LEASED)
    for device in session.scalars(free.order_by(DeviceRow.faults, DeviceRow.name)).all():
        heads = [
            head
            for head in _heads(session, device, {*hosts, LOCAL}, moment)
            if left.get(head.lane.id, head.lane.attended_until > moment)
        ]
        if heads and (numbers := left.get((winner := next_turn(device, heads, moment)).lane.id)):
            job = session.get_one(JobRow, numbers.pop())
            if job.lane_id == winner.lane.id:
                take_turn(device, winner, heads, moment)
                _bind(session, job, device, moment)


def busy_devices(session: Session, host: str) -> Sequence[DeviceRow]:
    return session.scalars(select(DeviceRow).where(DeviceRow.host == host, LEASED)).all()


def likely_next(session: Session, device: DeviceRow) -> int | None:
    """The number of the job that the device would get if it were free now. This one only reads."""
    session.expunge(device)
    moment = now(session)
    heads = _heads(session, device, {device.host}, moment)
    return next_turn(device, heads, moment).number if heads else None


def _note_look(session: Session, device: DeviceRow, moment: float) -> None:
    expire_reservation(session, device, moment)
    device.look_at = min(moment + _LONGEST_REST_S, device.reserved_until or float("inf"))


def _heads(session: Session, device: DeviceRow, hosts: Collection[str], moment: float) -> list[Head]:
    """The lanes that it may serve now. It is looked at again when one that is held back may be ready."""
    heads = []
    for lane, number in session.execute(_HEADS, {"device": device.id}).all():
        if number is None or obstacle(device, lane.owner, moment, is_check=lane.kind != "run"):
            continue
        if lane.not_before > moment:
            device.look_at = min(device.look_at, lane.not_before)
        elif device.unit in lane.avoided and has_other_taker(session, lane, hosts, moment):
            device.look_at = min(device.look_at, moment + _AVOIDED_REST_S)
        else:
            heads.append(Head(lane, number))
    return heads


def has_other_taker(session: Session, lane: LaneRow, hosts: Collection[str], moment: float) -> bool:
    """Whether a device on which a retried job has not failed is in service, busy or not."""
    return any(
        device.unit not in lane.avoided and device.host in hosts and not obstacle(device, lane.owner, moment)
        for device in devices_of(session, lane.id)
    )


def _start_next(session: Session, device: DeviceRow, heads: list[Head], moment: float) -> AttemptRow | None:
    """A check is due only if no job has succeeded for a while. One that a person asked for will do."""
    quarantined = device.health == "quarantined"
    left_alone = device.drained or (holder_of(device, moment) and not quarantined)
    check_at = float("inf") if left_alone else check_due_at(device)
    if check_at <= moment and all(head.lane.kind == "run" for head in heads):
        device.check_at = moment + _CHECK_AGAIN_S  # Should it end with no verdict.
        check = new_check(session, device, "recovery" if quarantined else "check", FARM)
        return _bind(session, check, device, moment)
    if not heads:
        device.look_at = min(device.look_at, check_at)
        return None
    winner = next_turn(device, heads, moment)
    take_turn(device, winner, heads, moment)
    return _bind(session, session.get_one(JobRow, winner.number), device, moment)


def _bind(session: Session, job: JobRow, device: DeviceRow, moment: float) -> AttemptRow:
    job.status, job.attempts, job.device_name = "running", job.attempts + 1, device.name
    job.started_at = job.started_at or moment
    attempt = AttemptRow(
        id=f"{job.id}-{job.attempts}-{secrets.token_hex(2)}",
        job=job,
        number=job.attempts,
        device_id=device.id,
        host=device.host,
        device=device_info(device).model_dump(),
        token=next_token(device, moment),
        expires_at=moment + LEASE_S.read(),
    )
    session.add_all([attempt, LeaseRow(device_id=device.id, attempt=attempt)])
    note_summary(job, {"device": attempt.device})
    log_event(session, job.id, f"Attempt {job.attempts} on {device.name}.")
    leave_lane(session, job)
    return attempt
