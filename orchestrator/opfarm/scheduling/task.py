"""The one task: run an attempt to its end. A Celery worker and `opfarm run` both call it."""

import logging
import threading
import traceback
from collections import deque
from collections.abc import Callable, Hashable, Iterator
from contextlib import closing, contextmanager, nullcontext, suppress
from functools import partial
from typing import TYPE_CHECKING

from sqlalchemy.orm import Session

from opfarm.errors import (
    ConnectionLost,
    DeviceError,
    DeviceRebooted,
    InfrastructureError,
    ModelError,
    OpfarmError,
)
from opfarm.execution.attempt import LeasedDevice, run_on_device
from opfarm.execution.collation import collate
from opfarm.execution.connections import Connections, KeptConnection
from opfarm.execution.context import JobCancelled, Journal, Superseded
from opfarm.execution.supervisor import Fence
from opfarm.fleet.device import attributes_of, device_info
from opfarm.fleet.history import record
from opfarm.fleet.inventory import endpoint_of, work_dir_of
from opfarm.fleet.recovery import LADDER, climb, next_rung
from opfarm.redaction import redact
from opfarm.scheduling import doorbell
from opfarm.scheduling.attempt_lease import AttemptLease
from opfarm.scheduling.bundle_fit import platform_of
from opfarm.scheduling.leases import offer_again, release_device
from opfarm.scheduling.outcome import Evidence, assign_blame, end_attempt
from opfarm.scheduling.queue import follow_fleet
from opfarm.store.database import Store, now
from opfarm.store.jobs import note_summary, save_artifacts, save_measurements
from opfarm.store.tables import AttemptRow, DeviceRow
from opfarm.transports import forget_host_key
from opfarm_protocol.base import FileRef
from opfarm_protocol.result import JobError, Measurements

if TYPE_CHECKING:
    from opfarm.scheduling.dispatcher import Dispatcher

_HEAD_START_S = 0.025
"""A job is collated this long after the next has been claimed, so that its launch has the CPU."""
log = logging.getLogger(__name__)


class _AfterRelease(Connections):
    """Passes an attempt's connection on only once its journal is committed.

    A kept connection soon removes the attempt's files, which a worker that takes over would still need.
    """

    def __init__(self, shared: Connections) -> None:
        super().__init__()
        self._shared = shared
        self._held: dict[Hashable, KeptConnection] = {}

    def take(self, key: Hashable) -> KeptConnection | None:
        return self._shared.take(key)

    def keep(self, key: Hashable, connection: KeptConnection) -> None:
        self._held[key] = connection

    def pass_on(self) -> None:
        while self._held:
            self._shared.keep(*self._held.popitem())

    def close(self) -> None:
        while self._held:
            self._held.popitem()[1].transport.close()


def run_attempt(
    store: Store,
    attempt_id: str,
    token: int,
    stopping: threading.Event,
    dispatcher: "Dispatcher | None" = None,
    connections: Connections | None = None,
) -> None:
    """Once `stopping` is set, the attempt is handed over with its runner still going.

    With a dispatcher, the device's next jobs follow, each in a thread, for as long as it has any.
    """
    successors: deque[threading.Thread] = deque()

    def run_successor(lease: AttemptLease) -> None:
        with letting_go(lease.attempt.id):
            _run(store, lease, stopping, dispatcher, connections, start)

    def start(lease: AttemptLease) -> None:
        thread = threading.Thread(target=run_successor, args=(lease,), name=f"attempt-{lease.attempt.id}")
        thread.start()
        successors.append(thread)

    try:
        if not stopping.is_set() and (lease := AttemptLease.claim(store, attempt_id, token, stopping)):
            _run(store, lease, stopping, dispatcher, connections, start)
    finally:
        while successors:
            successors.popleft().join()


@contextmanager
def letting_go(attempt_id: str) -> Iterator[None]:
    """After such a failure the attempt's lease will lapse, and it will be taken up again."""
    try:
        yield
    except InfrastructureError as error:
        job = attempt_id.partition("-")[0]
        log.warning("Let go of the attempt %s: %s", attempt_id, error, extra={"job": job})


def _run(
    store: Store,
    lease: AttemptLease,
    stopping: threading.Event,
    dispatcher: "Dispatcher | None",
    connections: Connections | None,
    start: Callable[[AttemptLease], None],
) -> None:
    own = _AfterRelease(connections) if connections else None
    with suppress(Superseded), closing(own) if own else nullcontext():
        try:
            with lease:
                if not lease.journal.released:
                    evidence = _measure(store, lease, own)
                    lease.journal.released = True
                    successor = lease.commit(partial(_pass_device_on, lease, evidence, dispatcher))
                    if own:
                        own.pass_on()
                    if successor:
                        start(successor)
                        stopping.wait(_HEAD_START_S)
                _conclude(store, lease)
                doorbell.ring(store.home, "ended")
        except Superseded:
            with lease.transaction() as (session, attempt):
                if stopping.is_set():
                    offer_again(session, attempt, "Its worker is stopping; the next one will take it up.")
                else:
                    attempt.expires_at = 0  # The device refused our token, so a newer one is needed.


def _measure(store: Store, lease: AttemptLease, connections: Connections | None) -> Evidence | None:
    """None for a job that was cancelled, which says nothing of its device."""
    journal = lease.journal
    try:
        device = lease.patiently(partial(_prepare, store, lease))
        fence = Fence(device.id, lease.attempt.token, lease.attempt.id)
        target = LeasedDevice(
            endpoint_of(store, device),
            work_dir_of(store, device),
            device.cache_quota_bytes,
            fence,
            connections if lease.attempt.job.kind == "run" else None,  # A check proves the login too.
        )
        # After an outage it goes on from the journal, as a worker that took the attempt up would.
        lease.patiently(lambda: run_on_device(store, lease.spec, target, lease))
    except Superseded:
        raise
    except JobCancelled:
        return None
    except Exception as error:
        _note_failure(store, lease, error)
        down = isinstance(error, ConnectionLost | DeviceRebooted)
        return Evidence(journal.error, journal.retry, bool(journal.facts), bool(journal.failed_rounds), down)
    return Evidence()


def _prepare(store: Store, lease: AttemptLease) -> DeviceRow:
    device = lease.device
    assert device
    if device.repin:  # It was replaced from another machine, which cannot reach this host's pinned keys.
        forget_host_key(endpoint_of(store, device))
        with lease.transaction() as (session, _):
            session.get_one(DeviceRow, device.id).repin = False
    if lease.attempt.job.kind == "recovery" and not lease.is_adopted and (rung := lease.commit(_take_rung)):
        try:
            climb(rung, device, endpoint_of(store, device), lease.check)
        except DeviceError as error:
            lease.commit(partial(_note_recovery, f"The {rung} did not work: {error.message}"))
    return device


def _take_rung(session: Session, attempt: AttemptRow) -> str | None:
    """Chosen at the last moment, since the device may have been reserved after it was dispatched."""
    device = session.get_one(DeviceRow, attempt.device_id)
    if rung := next_rung(device, now(session)):
        device.rung = LADDER.index(rung) + 1
        _note_recovery(f"Trying a {rung}.", session, attempt)
    return rung


def _note_recovery(cause: str, session: Session, attempt: AttemptRow) -> None:
    record(session, session.get_one(DeviceRow, attempt.device_id), "recovery", cause, job_id=attempt.job_id)


def _pass_device_on(
    lease: AttemptLease,
    evidence: Evidence | None,
    dispatcher: "Dispatcher | None",
    session: Session,
    attempt: AttemptRow,
) -> AttemptLease | None:
    """One transaction frees the device, gives it its next job and claims that, so it needs no broker."""
    device = _release(lease.journal, evidence, session, attempt)
    with session.no_autoflush:  # The device is waiting, so what has changed is written once, at the end.
        following = dispatcher.dispatch_to(session, device) if dispatcher and device else None
        return lease.claim_successor(session, following) if following else None


def _release(
    journal: Journal, evidence: Evidence | None, session: Session, attempt: AttemptRow
) -> DeviceRow | None:
    """Free the device before collating, which needs none. Its health is settled before it gets more work."""
    attempt.journal = journal.model_dump(mode="json")
    device = release_device(session, attempt)
    if device is None:
        return None
    if journal.facts and attempt.journal["facts"] != device.facts:
        before = attributes_of(device), platform_of(device)
        device.facts = attempt.journal["facts"]
        attempt.device = device_info(device).model_dump()
        if before != (attributes_of(device), platform_of(device)):
            follow_fleet(session, [device])
    if evidence:
        assign_blame(session, attempt.job, device, evidence)
    return device


def _conclude(store: Store, lease: AttemptLease) -> None:
    journal = lease.journal
    lease.progress("collating")
    measured = None
    try:
        measured = lease.patiently(partial(_collate, store, lease))
    except Superseded:
        raise
    except Exception as error:
        _note_failure(store, lease, error)

    def end(session: Session, attempt: AttemptRow) -> None:
        attempt.journal = journal.model_dump(mode="json")
        note_summary(attempt.job, {"device": attempt.device, "pushed_bytes": journal.pushed_bytes})
        if measured:
            save_measurements(attempt.job, measured)
        save_artifacts(session, attempt.job, attempt.number, _artifacts(journal))
        end_attempt(session, attempt, journal.error, retry=journal.retry)

    lease.commit(end)


def _collate(store: Store, lease: AttemptLease) -> Measurements | None:
    measured = collate(lease.spec, lease.journal, store.files)
    warnings = measured.warnings if measured else []
    fallback = next((notice for notice in warnings if notice.code == "cpu_fallback"), None)
    if fallback and lease.spec.fail_on_fallback:
        hint = "Replace those ops, or leave --fail-on-fallback out."
        _note_failure(store, lease, ModelError(fallback.message, hint))
    return measured


def _note_failure(store: Store, lease: AttemptLease, error: Exception) -> None:
    """The first failure is the cause. One that opfarm did not foresee keeps its traceback as a file."""
    journal = lease.journal
    if isinstance(error, OSError):
        error = InfrastructureError(f"The host failed: {error}.", "Check the disk that OPFARM_HOME is on.")
    elif not isinstance(error, OpfarmError):
        log.info("An attempt broke.", exc_info=error, extra={"job": lease.attempt.job_id})
        trace = redact("".join(traceback.format_exception(error)))
        with suppress(InfrastructureError):
            journal.logs.append(store.files.add_bytes(trace.encode(errors="replace"), "traceback.txt"))
        hint = "This is a bug in opfarm. Report it with traceback.txt from `opfarm job fetch JOB`."
        error = InfrastructureError(f"opfarm broke: {error!r}", hint, retryable=False)
    if journal.error is None:
        message = redact(f"{lease.attempt.device['name']}: {error.message}").replace("\0", "")
        journal.error = JobError(kind=error.kind, message=message, hint=error.hint)
        journal.retry = error.retryable


def _artifacts(journal: Journal) -> list[FileRef]:
    rounds = [*journal.rounds, *journal.failed_rounds]
    of_rounds = [
        f.model_copy(update={"name": f"{done.name}/{f.name}"}) for done in rounds for f in done.files
    ]
    return [*of_rounds, *journal.logs]
