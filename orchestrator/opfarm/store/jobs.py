"""Jobs as they are stored: their results, logs and raw files."""

import secrets
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import bindparam, select
from sqlalchemy.orm import Session, undefer

from opfarm.errors import NotFound, SpecError
from opfarm.store.database import moment, now
from opfarm.store.files import FileStore
from opfarm.store.tables import ArtifactRow, Document, EventRow, JobRow
from opfarm_protocol.base import FileRef
from opfarm_protocol.result import LONG_FIELDS, Artifact, InputInfo, Measurements, Result
from opfarm_protocol.spec import JobSpec

ENDED = ("succeeded", "failed", "cancelled")
_SHORTEST_PREFIX = 4
_BATCH = 500
_ONCE_LONG = ("fallbacks", "outputs")
_JOB = select(JobRow).where(JobRow.id == bindparam("id"))
_WHOLE_JOB = _JOB.options(undefer(JobRow.detail))
_ARTIFACTS = (
    select(ArtifactRow).filter_by(job_id=bindparam("job")).order_by(ArtifactRow.attempt, ArtifactRow.name)
)


@dataclass(frozen=True)
class Event:
    number: int
    at: datetime
    message: str


def new_job_id() -> str:
    return secrets.token_hex(6)


def find_job(session: Session, job_id: str, *, whole: bool = False) -> JobRow:
    """By its id, or by the start of it. `whole` saves a statement if its long fields will be read."""
    if job := session.scalar(_WHOLE_JOB if whole else _JOB, {"id": job_id}):
        return job
    # As a range, which unlike LIKE uses the index on every database.
    begun = select(JobRow).where(JobRow.id > job_id, JobRow.id < f"{job_id}g").limit(2)
    near = session.scalars(begun).all() if len(job_id) >= _SHORTEST_PREFIX else []
    found = [job for job in near if job.id.startswith(job_id)]
    if len(found) > 1:
        raise SpecError(f"More than one job's id starts with {job_id!r}.", "Give more of it.")
    if not found:
        raise NotFound(f"There is no job {job_id!r}.", "`opfarm job list` shows the newest.")
    return found[0]


def in_batches(ids: Sequence[str]) -> list[Sequence[str]]:
    """A statement takes only so many parameters."""
    return [ids[start : start + _BATCH] for start in range(0, len(ids), _BATCH)]


def find_jobs(session: Session, job_ids: Sequence[str]) -> list[JobRow]:
    """As `find_job` for each, in a few statements."""
    batches = (select(JobRow).where(JobRow.id.in_(batch)) for batch in in_batches(job_ids))
    whole = {job.id: job for batch in batches for job in session.scalars(batch)}
    return [whole.get(job_id) or find_job(session, job_id) for job_id in job_ids]


def summary_of_spec(spec: JobSpec) -> Document:
    """What a result says before anything is measured."""
    return {
        "model": {"name": spec.model.name, "sha256": spec.model.sha256},
        "runtime": {"name": spec.runtime, "backend": spec.backend, "bundle": spec.bundle},
        "level": {"requested": spec.level},
        "dims": spec.dims,
        "warnings": [notice.model_dump() for notice in spec.warnings],
    }


def note_summary(job: JobRow, fields: Mapping[str, object]) -> None:
    job.summary = {**(job.summary or {}), **fields}


def save_measurements(job: JobRow, measured: Measurements) -> None:
    fields = measured.model_dump(mode="json")
    job.detail = {name: fields.pop(name) for name in LONG_FIELDS if name in fields}
    if fields["latency_us"]:
        job.detail["samples"] = fields["latency_us"].pop("rounds")
    note_summary(job, fields)


def save_artifacts(session: Session, job: JobRow, attempt: int, files: Iterable[FileRef]) -> None:
    for file in {file.name: file for file in files}.values():
        session.add(ArtifactRow(job_id=job.id, attempt=attempt, **file.model_dump()))


def log_event(session: Session, job_id: str, message: str) -> None:
    session.add(EventRow(job_id=job_id, at=now(session), message=message.replace("\0", "")))


def events_of(session: Session, job_id: str, after: int = 0) -> list[Event]:
    rows = (
        select(EventRow).where(EventRow.job_id == job_id, EventRow.number > after).order_by(EventRow.number)
    )
    return [Event(row.number, moment(row.at), row.message) for row in session.scalars(rows)]


def short_result(job: JobRow) -> Result:
    """With the long fields left empty, and named in `omitted`."""
    fields = _short_fields(job)
    if job.finished_at and "fallbacks" not in fields:  # Release 0.1.0 kept these among the long ones.
        fields |= {name: value for name, value in (job.detail or {}).items() if name in _ONCE_LONG}
    return Result.model_validate({**fields, "omitted": [*LONG_FIELDS, "latency_us.rounds"]})


def full_result(session: Session, job: JobRow, files: FileStore) -> Result:
    fields = _short_fields(job) | (job.detail or {})
    if fields.get("latency_us"):
        fields["latency_us"] = {**fields["latency_us"], "rounds": fields.pop("samples", [])}
    fields["artifacts"] = artifacts_of(session, job, files)
    return Result.model_validate(fields)


def artifacts_of(session: Session, job: JobRow, files: FileStore) -> list[Artifact]:
    """An earlier attempt's files are under `attempt-N/`."""
    return [
        Artifact(
            name=row.name if row.attempt == job.attempts else f"attempt-{row.attempt}/{row.name}",
            sha256=row.sha256,
            size_bytes=row.size_bytes,
            path=str(files.path(row.sha256)) if files.has(row.sha256) else None,
        )
        for row in session.scalars(_ARTIFACTS, {"job": job.id})
    ]


def _short_fields(job: JobRow) -> Document:
    plain = ("id", "status", "attempts", "labels", "owner", "selector", "priority", "error")
    times = {name: getattr(job, name) for name in ("submitted_at", "started_at", "finished_at")}
    return {
        **(job.summary or {}),
        "inputs": [InputInfo.model_validate(given) for given in (job.spec or {}).get("inputs", [])],
        **{name: getattr(job, name) for name in plain},
        **{name: moment(seconds) for name, seconds in times.items() if seconds is not None},
    }
