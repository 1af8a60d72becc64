"""Turns cells into jobs, a few for each device at a time, and takes their results back."""

from collections import Counter
from collections.abc import Mapping, Sequence

from sqlalchemy import select
from sqlalchemy.orm import Session, undefer

from opfarm.errors import SpecError
from opfarm.fleet.device import LOCAL
from opfarm.scheduling.presence import live_hosts
from opfarm.scheduling.queue import Ticket, cancel_job, enqueue_many
from opfarm.scheduling.wait_reasons import unavailability
from opfarm.store.database import Store, now
from opfarm.store.jobs import ENDED, full_result
from opfarm.store.tables import DeviceRow, JobRow
from opfarm.store.tables.sweeps import CellRow, SweepRow
from opfarm.sweeps.history.figures import JobFigures, Readings, reading_of, unmeasured, workload_of
from opfarm_protocol.result import JobError
from opfarm_protocol.spec import JobSpec

JOBS_PER_DEVICE = 8
"""Enough to keep a device busy between two ticks, and few enough that a step costs little."""


def feed(store: Store, number: int) -> None:
    with store.read() as session:
        ended = {
            cell.job_id: reading_of(full_result(session, job, store.files)) if job else _lost()
            for cell, job in under_way(session, number)
            if job is None or job.status in ENDED
        }
    with store.write() as session:
        sweep = session.get_one(SweepRow, number)
        if sweep.status == "running":
            _collect(session, sweep, ended)
            _queue_more(session, sweep)
            _give_up_on_absent(session, sweep)


def under_way(session: Session, number: int) -> Sequence[tuple[CellRow, JobRow | None]]:
    cells = select(CellRow, JobRow).outerjoin(JobRow, JobRow.id == CellRow.job_id)
    rows = session.execute(cells.where(CellRow.sweep == number, CellRow.state == "running"))
    return [(cell, job) for cell, job in rows]


def _collect(session: Session, sweep: SweepRow, ended: Mapping[str | None, JobFigures]) -> None:
    for cell, _ in under_way(session, sweep.number) if ended else ():
        if cell.job_id in ended:
            _record(cell, ended[cell.job_id])


def _queue_more(session: Session, sweep: SweepRow) -> None:
    busy = Counter(session.scalars(select(CellRow.device).filter_by(sweep=sweep.number, state="running")))
    devices = select(CellRow.device).filter_by(sweep=sweep.number, state="pending").distinct()
    pending = select(CellRow).filter_by(sweep=sweep.number, state="pending").options(undefer(CellRow.spec))
    cells: list[CellRow] = []
    for device in session.scalars(devices).all():
        if (room := JOBS_PER_DEVICE - busy[device]) > 0:
            cells += session.scalars(pending.filter_by(device=device).order_by(CellRow.number).limit(room))
    entries = [(_next_spec(cell), _ticket(sweep, cell)) for cell in cells]
    for cell, outcome in zip(cells, enqueue_many(session, entries) if entries else [], strict=True):
        if isinstance(outcome, SpecError):
            _record(cell, unmeasured(JobError(kind="device", message=outcome.message, hint=outcome.hint)))
        else:
            cell.state, cell.job_id = "running", outcome[0].id


def _next_spec(cell: CellRow) -> JobSpec:
    spec, other = JobSpec.model_validate(cell.spec), Readings.model_validate(cell.readings).pair_with
    return spec.model_copy(update={"baseline": other}) if other else spec


def _ticket(sweep: SweepRow, cell: CellRow) -> Ticket:
    return Ticket(cell.device, None, sweep.priority, sweep.labels, sweep.owner, sweep_id=sweep.id)


def _give_up_on_absent(session: Session, sweep: SweepRow) -> None:
    """Only a farm brings a device back, so without one there is nothing to wait for."""
    moment = now(session)
    patience_s = sweep.device_wait_s if LOCAL in live_hosts(session) else 0
    queued: dict[str, list[tuple[CellRow, JobRow]]] = {}
    for cell, job in under_way(session, sweep.number):
        if job and job.status == "queued":
            queued.setdefault(cell.device, []).append((cell, job))
    absent = {}
    for device in session.scalars(select(DeviceRow).where(DeviceRow.name.in_(queued))).all():
        if reason := unavailability(session, device, sweep.owner):
            absent[device.name] = sweep.absent.get(device.name, moment)
            if moment - absent[device.name] >= patience_s:
                _leave_holes(session, sweep, queued[device.name], reason)
    if absent != sweep.absent:
        sweep.absent = absent


def _leave_holes(
    session: Session, sweep: SweepRow, waiting: Sequence[tuple[CellRow, JobRow]], reason: str
) -> None:
    device = waiting[0][0].device
    hint = f"`opfarm device show {device}` tells more."
    hole = unmeasured(JobError(kind="device", message=f"{reason}.", hint=hint))
    for cell, job in waiting:
        cancel_job(session, job)
        _record(cell, hole)
    pending = select(CellRow).filter_by(sweep=sweep.number, state="pending", device=device)
    for cell in session.scalars(pending).all():
        _record(cell, hole)


def _record(cell: CellRow, reading: JobFigures) -> None:
    readings = Readings.model_validate(cell.readings)
    if reading.status == "measured":
        reading.workload = workload_of(JobSpec.model_validate(cell.spec))
    readings.add(reading)
    cell.state, cell.job_id, cell.readings = "measured", None, readings.model_dump(mode="json")


def _lost() -> JobFigures:
    return unmeasured(JobError(kind="infrastructure", message="Its job was deleted before it was read."))
