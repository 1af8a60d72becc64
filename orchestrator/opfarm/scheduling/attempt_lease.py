"""The process that holds an attempt: it keeps the lease alive, and learns when it must stop."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Self, TypeVar

from sqlalchemy import bindparam, select
from sqlalchemy.orm import Session, joinedload

from opfarm.errors import DatabaseFailure, DiskFull, InfrastructureError
from opfarm.execution.context import JobCancelled, Journal, Superseded
from opfarm.execution.round_failure import out_of_time
from opfarm.scheduling.full_disk import as_disk_full
from opfarm.scheduling.health_checks import CHECK_TIMEOUT_S, spec_of_check
from opfarm.scheduling.presence import this_process
from opfarm.settings import LEASE_S
from opfarm.store.database import Store, now
from opfarm.store.jobs import log_event
from opfarm.store.tables import AttemptRow, DeviceRow, Document, JobRow
from opfarm_protocol.result import JobError
from opfarm_protocol.spec import JobSpec

T = TypeVar("T")
_BEAT_S = 0.3
_OUTAGE_PAUSE_S = 0.5
_OUTAGES_AT_MOST = 20
_LONGEST_ROOM_PAUSE_S = 30
_ATTEMPT = select(AttemptRow).where(AttemptRow.id == bindparam("id")).options(joinedload(AttemptRow.job))
log = logging.getLogger(__name__)


class AttemptLease:
    """The `Context` of an attempt. Use it as a context manager, which runs its heartbeat."""

    def __init__(
        self,
        store: Store,
        attempt: AttemptRow,
        device: DeviceRow | None,
        elapsed_s: float,
        stopping: threading.Event,
    ) -> None:
        self.attempt = attempt
        self.device = device
        """As it was at the claim. It can be gone only if the attempt has given it back."""
        self.is_adopted = elapsed_s > 0
        fresh: dict[str, object] = {"readings": []} if attempt.job.kind == "check" else {}
        self.journal = Journal.model_validate(attempt.journal or fresh)
        self._inherited: Journal | None = None
        """What was stored with the claim, for as long as nothing else has been."""
        self._store = store
        self._stopping = stopping
        self._deadline: float = (
            time.monotonic() + (attempt.job.spec or {}).get("timeout_s", CHECK_TIMEOUT_S) - elapsed_s
        )
        self._cancelled = attempt.job.cancel_requested
        self._lost = False
        self._outages = 0
        self._full: DiskFull | None = None
        self._rounds_when_full = 0
        self._progress: str | None = None
        self._lines: list[str] = []
        self._writing = threading.Lock()
        self._done = threading.Event()
        self._heart = threading.Thread(target=self._beat, name=f"lease-{attempt.id}", daemon=True)

    @classmethod
    def claim(cls, store: Store, attempt_id: str, token: int, stopping: threading.Event) -> Self | None:
        """None for a task that is late or doubled."""
        with store.write() as session:
            attempt = session.get(AttemptRow, attempt_id)
            if attempt is None or attempt.token != token or attempt.claimed_by or attempt.finished_at:
                return None
            return cls._take(store, session, attempt, stopping)

    def claim_successor(self, session: Session, attempt: AttemptRow) -> Self | None:
        """For the same process, in the transaction that dispatched it. Otherwise its task is sent.

        What is known of the device is stored with it, which spares a transaction at its launch.
        """
        if attempt.host != self.attempt.host or self._stopping.is_set():
            return None
        successor = self._take(self._store, session, attempt, self._stopping)
        if self.journal.sensors and not self.journal.error and attempt.job.kind == "run":
            successor._inherited = self.journal.of_device()
            attempt.journal = successor._inherited.model_dump(mode="json")
        return successor

    @classmethod
    def _take(cls, store: Store, session: Session, attempt: AttemptRow, stopping: threading.Event) -> Self:
        moment, device = now(session), session.get(DeviceRow, attempt.device_id)
        if attempt.started_at:
            log_event(session, attempt.job_id, f"Attempt {attempt.number} was taken up again.")
        attempt.claimed_by, attempt.expires_at = this_process(), moment + LEASE_S.read()
        attempt.started_at = attempt.started_at or moment
        attempt.error = None
        return cls(store, attempt, device, moment - attempt.started_at, stopping)

    def __enter__(self) -> Self:
        self._heart.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._heart.join()

    @cached_property
    def spec(self) -> JobSpec:
        job = self.attempt.job
        return JobSpec.model_validate(job.spec) if job.spec else spec_of_check(job, self._store.files)

    def patiently(self, action: Callable[[], T], *, even_if_cancelled: bool = False) -> T:
        """Do something that is safe to do twice.

        An outage of the database and a full disk are waited out, off the clock.
        """
        pause_s = _OUTAGE_PAUSE_S
        while True:
            failed, rounds = len(self.journal.failed_rounds), len(self.journal.rounds)
            deadline, began, was_cancelled = self._deadline, time.monotonic(), self._cancelled
            try:
                done = action()
            except DatabaseFailure as error:
                log.warning("Waiting for the database: %s", error, extra={"job": self.attempt.job_id})
                self._wait_for_database(error)
            except Exception as error:
                full = as_disk_full(self._store, error)
                if full is None or (was_cancelled and not even_if_cancelled):
                    self._full = None
                    raise
                del self.journal.failed_rounds[failed:]  # They failed only for want of room.
                if len(self.journal.rounds) > rounds:
                    began = time.monotonic()  # A try that got somewhere stays on the clock.
                self._wait_for_room(full, pause_s)
                self._deadline = deadline + time.monotonic() - began
                pause_s = min(2 * pause_s, _LONGEST_ROOM_PAUSE_S)
            else:
                self._full = None
                return done

    def commit(self, change: Callable[[Session, AttemptRow], T]) -> T:
        def once() -> T:
            with self.transaction() as (session, attempt):
                return change(session, attempt)

        return self.patiently(once, even_if_cancelled=True)

    @contextmanager
    def transaction(self) -> Iterator[tuple[Session, AttemptRow]]:
        """The only way to write: it raises `Superseded` if the attempt is no longer ours.

        The lines that were logged since the last one go with it.
        """
        with self._writing:
            with self._store.write() as session:
                attempt = session.scalar(_ATTEMPT, {"id": self.attempt.id})
                if attempt is None or attempt.token != self.attempt.token or attempt.finished_at:
                    self._lost = True
                    raise Superseded
                attempt.expires_at = now(session) + LEASE_S.read()
                attempt.error = self._hindrance()
                lines = list(self._lines)
                for message in lines:
                    log_event(session, attempt.job_id, message)
                yield session, attempt
            del self._lines[: len(lines)]

    @property
    def remaining_s(self) -> float:
        return max(1.0, self._deadline - time.monotonic())

    def check(self) -> None:
        if self._lost:
            raise Superseded
        if self._stopping.is_set():  # A job that was cancelled a moment ago must not be handed over.
            with suppress(InfrastructureError):
                self._read_cancel()
        if self._cancelled:
            raise JobCancelled
        if self._stopping.is_set():
            raise Superseded
        if time.monotonic() > self._deadline:
            raise out_of_time()

    def save(self) -> bool:
        if self._inherited is None or self.journal.adds_to(self._inherited):
            try:
                with self.transaction() as (_, attempt):
                    attempt.journal = self.journal.model_dump(mode="json")
            except InfrastructureError:  # A worker that takes over only follows finished rounds once more.
                return False
            self._inherited = None
        return True

    def log(self, message: str) -> None:
        log.info("%s", message, extra={"job": self.attempt.job_id})
        self._lines.append(message)

    def progress(self, message: str) -> None:
        self._progress = message

    def _wait_for_database(self, outage: DatabaseFailure) -> None:
        began = time.monotonic()
        self._outages += 1
        if self._outages > _OUTAGES_AT_MOST:  # It answers others, so the trouble is with this very statement.
            raise outage
        while not self._stopping.wait(_OUTAGE_PAUSE_S):
            with suppress(InfrastructureError), self.transaction():
                self._deadline += time.monotonic() - began
                return
        raise Superseded

    def _wait_for_room(self, full: DiskFull, pause_s: float) -> None:
        """Only another try shows whether there is enough, and the disk may be another machine's."""
        if self._hindrance() is None:
            self.log(f"Waiting for room. {full.message}")
        self._full, self._rounds_when_full = full, len(self.journal.rounds)
        self.progress("waiting for room on a disk")
        until, was_cancelled = time.monotonic() + pause_s, self._cancelled
        while self._cancelled == was_cancelled and (time.monotonic() < until or self._store.lack_of_room()):
            if self._stopping.wait(_BEAT_S) or self._lost:
                raise Superseded

    def _hindrance(self) -> Document | None:
        """An attempt that has not ended has an error only while it waits for room. `status` shows it."""
        if (full := self._full) is None or len(self.journal.rounds) > self._rounds_when_full:
            return None
        error = JobError(kind=full.kind, message=full.message, hint=full.hint)
        return {**error.model_dump(), "retryable": True}

    def _beat(self) -> None:
        shown, renewed_at = None, time.monotonic()
        while not self._done.wait(_BEAT_S) and not self._lost:
            with suppress(InfrastructureError, Superseded):
                is_due = time.monotonic() - renewed_at > LEASE_S.read() / 6
                if is_due or self._lines or self._progress != shown:
                    with self.transaction() as (_, attempt):
                        attempt.progress = shown = self._progress
                    renewed_at = time.monotonic()
            with suppress(InfrastructureError):
                self._read_cancel()

    def _read_cancel(self) -> None:
        with self._store.read() as session:
            asked = select(JobRow.cancel_requested).where(JobRow.id == self.attempt.job_id)
            self._cancelled |= bool(session.scalar(asked))
