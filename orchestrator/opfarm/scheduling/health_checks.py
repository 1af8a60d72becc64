"""A health check is a job: a tiny model, run from end to end under a lease."""

from pathlib import Path

from sqlalchemy.orm import Session

from opfarm.runtimes.registry import DEFAULT_RUNTIME
from opfarm.scheduling.lanes import lane_for, open_lane
from opfarm.scheduling.queue import MAX_PRIORITY
from opfarm.store.database import now
from opfarm.store.files import FileStore
from opfarm.store.jobs import new_job_id
from opfarm.store.tables import DeviceRow, JobRow, LaneRow
from opfarm_protocol.spec import JobSpec

FARM = "opfarm"
"""The owner of the checks that nobody asked for."""
CHECK_TIMEOUT_S = 600
_MODEL = "probe.onnx"


def new_check(session: Session, device: DeviceRow, kind: str, owner: str, backend: str = "cpu") -> JobRow:
    """It has no spec: the process that runs it makes the model, so dispatch need write no file."""
    job = JobRow(
        id=new_job_id(),
        kind=kind,
        status="queued",
        owner=owner,
        selector=device.name,
        priority=MAX_PRIORITY,
        labels={},
        model_name=_MODEL,
        summary={"model": {"name": _MODEL}, "runtime": {"name": DEFAULT_RUNTIME, "backend": backend}},
        submitted_at=now(session),
    )
    session.add(job)
    session.flush()
    return job


def queue_check(session: Session, device: DeviceRow, owner: str, backend: str = "cpu") -> JobRow:
    """It goes ahead of other jobs, and also to a device that is drained or quarantined."""
    job = new_check(session, device, "check", owner, backend)
    lane = lane_for(job, [])
    if session.get(LaneRow, lane.id) is None:
        open_lane(session, lane, [device])
    job.lane_id = lane.id
    return job


def spec_of_check(job: JobRow, files: FileStore) -> JobSpec:
    from opfarm.models.demo import probe
    from opfarm.scheduling.request import RunRequest, build_spec

    backend = (job.summary or {})["runtime"]["backend"]
    with files.scratch() as folder:
        request = RunRequest(
            probe(Path(folder)),
            backend=backend,
            iterations=2,
            warmup=0,
            rounds=1,
            timeout_s=CHECK_TIMEOUT_S,
            max_wait_s=0,
        )
        return build_spec(request, files)
