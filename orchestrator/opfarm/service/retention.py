"""Retention: results stay, and the raw files and models of old jobs go."""

import logging
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from filelock import FileLock
from sqlalchemy import ColumnElement, Text, cast, delete, select
from sqlalchemy.orm import InstrumentedAttribute, Session

from opfarm.errors import DiskFull, SpecError
from opfarm.store.database import Store, now
from opfarm.store.files import FileStore
from opfarm.store.jobs import log_event
from opfarm.store.tables import (
    ArtifactRow,
    AttemptRow,
    BundleBuildRow,
    BundleRow,
    CompiledRow,
    EventRow,
    JobRow,
)
from opfarm_protocol.base import Message

GRACE_S = 3600
"""A file that was added or used this recently may be named by a row that is not committed yet."""
DAY_S = 86400
_BATCH = 500
_HASH = re.compile(r"[0-9a-f]{64}")
log = logging.getLogger(__name__)


class Pruned(Message):
    dry_run: bool
    files: int
    size_bytes: int
    kept_files: int
    kept_bytes: int


def prune(store: Store, older_than_s: float, dry_run: bool) -> Pruned:
    if not older_than_s >= 0:
        raise SpecError("An age cannot be negative.", "Give one such as 30 days.")
    with all_files_held(store):
        idle_since = time.time() - GRACE_S
        if not dry_run:
            store.files.clear_leftovers(time.time() - DAY_S)
        files = list(store.files.listing())
        with store.read(patient=True) as session:
            cutoff = now(session) - older_than_s
            in_use = _in_use(session, cutoff)
        going = [file for file in files if file.sha256 not in in_use and file.used_at < idle_since]
        if not dry_run:
            going = [file for file in going if store.files.remove_unless_used(file.sha256, idle_since)]
            with suppress(DiskFull):  # A row that outlives its file only lists it without a path.
                _forget_files(store, [file.sha256 for file in going], cutoff)
                _forget_checks(store, cutoff)
    size_bytes = sum(file.size_bytes for file in going)
    return Pruned(
        dry_run=dry_run,
        files=len(going),
        size_bytes=size_bytes,
        kept_files=len(files) - len(going),
        kept_bytes=sum(file.size_bytes for file in files) - size_bytes,
    )


def prune_daily(store: Store, older_than_s: float) -> None:
    while True:
        try:
            done = prune(store, older_than_s, dry_run=False)
            log.info("Pruned %d files, %d bytes.", done.files, done.size_bytes)
        except Exception:
            log.exception("Pruning failed; it will be tried again tomorrow.")
        time.sleep(DAY_S)


@contextmanager
def all_files_held(store: Store) -> Iterator[None]:
    """Pruning, backups and restores take turns, where the farm's files are."""
    if type(store.files) is not FileStore:
        raise SpecError(
            "OPFARM_WORKER_TOKEN is set, so this is a lab host, which has only a cache of the farm's files.",
            "Run this on the orchestrator.",
        )
    with FileLock(store.home / "files.lock"):
        yield


def _in_use(session: Session, cutoff: float) -> set[str]:
    """Whatever looks like a hash in a document counts, so a new field cannot be overlooked."""
    from opfarm.sweeps.retention import files_in_use

    recent = JobRow.finished_at.is_(None) | (JobRow.finished_at >= cutoff)
    unfinished = JobRow.finished_at.is_(None)
    sources = (
        select(cast(JobRow.spec, Text)).where(recent),
        select(cast(ArtifactRow.sha256, Text)).join(JobRow).where(recent),
        select(cast(AttemptRow.journal, Text)).join(JobRow).where(unfinished),
        select(cast(BundleRow.definition, Text)),
        select(cast(BundleBuildRow.manifest, Text)),
        select(cast(CompiledRow.round, Text)).where(CompiledRow.compiled_at >= cutoff),
    )
    hashes = set(files_in_use(session))
    for query in sources:
        for document in session.scalars(query.execution_options(yield_per=_BATCH)):
            hashes.update(_HASH.findall(document or ""))
    return hashes


def _forget_files(store: Store, gone: list[str], cutoff: float) -> None:
    """An old job stops listing the files that it lost, and its log says why."""
    told: set[str] = set()
    is_old = select(JobRow).where(JobRow.id == ArtifactRow.job_id, JobRow.finished_at < cutoff).exists()
    for hashes in _batches(gone):
        lost = ArtifactRow.sha256.in_(hashes) & is_old
        while jobs := _next_jobs(store, ArtifactRow.job_id, lost):
            with store.write() as session:
                session.execute(delete(ArtifactRow).where(lost, ArtifactRow.job_id.in_(jobs)))
                for job in set(jobs) - told:
                    log_event(session, job, "Its raw files were pruned.")
            told.update(jobs)
    old = CompiledRow.compiled_at < cutoff
    with store.read() as session:
        rounds = session.execute(select(CompiledRow.key, CompiledRow.round).where(old)).all()
    broken = [key for key, made in rounds if not all(store.files.has(f["sha256"]) for f in made["files"])]
    for keys in _batches(broken):
        with store.write() as session:
            session.execute(delete(CompiledRow).where(old, CompiledRow.key.in_(keys)))


def _forget_checks(store: Store, cutoff: float) -> None:
    """Health checks are jobs too, but nobody's results. A device's own history stays."""
    ended_long_ago = JobRow.finished_at < min(cutoff, time.time() - DAY_S)
    while jobs := _next_jobs(store, JobRow.id, (JobRow.kind != "run") & ended_long_ago):
        with store.write() as session:
            for table in (ArtifactRow, EventRow, AttemptRow):
                session.execute(delete(table).where(table.job_id.in_(jobs)))
            session.execute(delete(JobRow).where(JobRow.id.in_(jobs)))


def _next_jobs(store: Store, job_id: InstrumentedAttribute[str], condition: ColumnElement[bool]) -> list[str]:
    """A few at a time, so that other writers never wait long."""
    with store.read() as session:
        return list(session.scalars(select(job_id).where(condition).distinct().limit(_BATCH)))


def _batches(names: list[str]) -> Iterator[list[str]]:
    return (names[start : start + _BATCH] for start in range(0, len(names), _BATCH))
