"""Why a job is waiting."""

from collections.abc import Sequence

from sqlalchemy import Select, func, select
from sqlalchemy.orm import Session

from opfarm.fleet.reservations import absence, obstacle
from opfarm.scheduling.presence import live_hosts
from opfarm.store.database import now
from opfarm.store.tables import AttemptRow, DeviceRow, JobRow, LaneRow, LeaseRow, RouteRow

_NAMED_AT_MOST = 3
_COUNTED_AT_MOST = 1000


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
    routed = select(DeviceRow).join(RouteRow).where(RouteRow.lane_id == lane.id)
    named = session.scalars(routed.order_by(DeviceRow.name).limit(_NAMED_AT_MOST)).all()
    hosts = live_hosts(session)
    parts = [_state(session, lane, device, hosts) for device in named]
    if len(named) == _NAMED_AT_MOST:
        more = (session.scalar(select(func.count()).where(RouteRow.lane_id == lane.id)) or 0) - len(named)
        parts += [f"and {more:,} more"] if more else []
    if ahead := _jobs_ahead(session, job, lane, named):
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
    if lease := session.get(LeaseRow, device.id):
        job = lease.attempt.job
        what = f"{job.owner}'s job {job.id}" if job.kind == "run" else "a health check"
        return f"{device.name} is running {what}"
    if device.unit in lane.avoided:
        return f"{device.name} has failed it once"
    if device.host in hosts:
        return f"{device.name} is about to take its next job"
    return f"{device.name} is free, but no farm is up (`opfarm up`, or `opfarm job wait`)"


def _jobs_ahead(session: Session, job: JobRow, lane: LaneRow, devices: Sequence[DeviceRow]) -> int:
    """Those before it in its lane, and those of a higher priority that want its first device."""
    rivals = select(LaneRow.id).join(RouteRow).where(RouteRow.device_id.in_([d.id for d in devices[:1]]))
    higher = select(JobRow.number).where(JobRow.lane_id.in_(rivals.where(LaneRow.priority > lane.priority)))
    earlier = select(JobRow.number).where(JobRow.lane_id == lane.id, JobRow.number < job.number)
    return _count(session, higher) + _count(session, earlier)


def _count(session: Session, query: Select[int]) -> int:
    return session.scalar(select(func.count()).select_from(query.limit(_COUNTED_AT_MOST + 1).subquery())) or 0
