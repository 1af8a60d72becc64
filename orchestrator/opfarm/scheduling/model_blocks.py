"""Stops a model that takes devices down, before it takes the fleet."""

import re
from datetime import datetime

from sqlalchemy import bindparam, delete, select
from sqlalchemy.orm import Session

from opfarm.errors import SpecError, suggest
from opfarm.notifications.webhook import queue_webhook
from opfarm.scheduling.queue import block_error, end_job
from opfarm.store.database import Store, moment, now
from opfarm.store.tables import BlockRow, JobRow, TakedownRow
from opfarm_protocol.base import Message

_REMEMBERED_S = 24 * 3600
_LIMITS = {False: (2, 3), True: (3, 6)}
"""By whether the model has succeeded elsewhere: so many devices, or so many takedowns, block it."""
_ACQUIT = (
    delete(TakedownRow)
    .filter_by(model_sha256=bindparam("model"), device_name=bindparam("device"), backend=bindparam("on"))
    .execution_options(synchronize_session=False, autoflush=False)
)


class Block(Message):
    model: str
    sha256: str
    cause: str
    at: datetime


def has_succeeded(session: Session, job: JobRow, device_name: str | None = None) -> bool:
    """Whether the job's model has, on the same backend."""
    query = select(JobRow.number).filter_by(model_sha256=job.model_sha256, status="succeeded")
    query = query.where(JobRow.spec["backend"].as_string() == _backend(job))
    if device_name is not None:
        query = query.filter_by(device_name=device_name)
    return session.scalar(query.limit(1)) is not None


def note_takedown(session: Session, job: JobRow, device_name: str) -> None:
    at, model = now(session), {"model_sha256": job.model_sha256}
    session.execute(delete(TakedownRow).where(TakedownRow.at < at - _REMEMBERED_S))
    session.add(TakedownRow(**model, device_name=device_name, backend=_backend(job), at=at))
    names = session.scalars(select(TakedownRow.device_name).filter_by(**model)).all()
    devices, takedowns = _LIMITS[has_succeeded(session, job)]
    if (len(set(names)) >= devices or len(names) >= takedowns) and not session.get(BlockRow, model):
        cause = f"{', '.join(sorted(set(names)))} rebooted or vanished under it, {len(names)} times in all."
        _block(session, BlockRow(**model, model_name=job.model_name, cause=cause, at=at))


def acquit(session: Session, job: JobRow, device_name: str) -> None:
    """It has now run there, so what took that device down was something else."""
    session.execute(_ACQUIT, {"model": job.model_sha256, "device": device_name, "on": _backend(job)})


def list_blocks(store: Store) -> list[Block]:
    with store.read() as session:
        return [_shown(row) for row in session.scalars(select(BlockRow).order_by(BlockRow.at))]


def unblock(store: Store, model: str) -> list[Block]:
    """By the model's name, or the start of its hash."""
    is_hash = re.fullmatch("[0-9a-f]{4,64}", model)
    with store.write() as session:
        blocks = session.scalars(select(BlockRow)).all()
        lifted = [
            b for b in blocks if b.model_name == model or (is_hash and b.model_sha256.startswith(model))
        ]
        if not lifted:
            raise SpecError(f"No model {model!r} is blocked.", suggest(model, [b.model_name for b in blocks]))
        for block in lifted:
            session.execute(delete(TakedownRow).filter_by(model_sha256=block.model_sha256))
            session.delete(block)
        return [_shown(block) for block in lifted]


def _block(session: Session, block: BlockRow) -> None:
    session.add(block)
    error = block_error(block)
    unfinished = select(JobRow).where(JobRow.status.in_(("queued", "running")))
    for job in session.scalars(unfinished.filter_by(model_sha256=block.model_sha256)).all():
        if job.status == "queued":
            end_job(session, job, "failed", error)
        elif not job.cancel_requested:
            job.cancel_requested, job.error = True, error.model_dump()
    details = {"event": "model.blocked", **_shown(block).model_dump(mode="json")}
    queue_webhook(session, f"opfarm: {error.message} {error.hint}", details)


def _backend(job: JobRow) -> str:
    return str((job.spec or {})["backend"])


def _shown(row: BlockRow) -> Block:
    return Block(model=row.model_name, sha256=row.model_sha256, cause=row.cause, at=moment(row.at))
