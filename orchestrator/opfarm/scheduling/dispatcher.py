"""The loop in each worker that dispatches jobs and sends their tasks. Several may run at once."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from sqlalchemy.orm import Session

from opfarm.errors import InfrastructureError
from opfarm.fleet.device import LOCAL
from opfarm.notifications.webhook import deliver_next
from opfarm.scheduling import doorbell
from opfarm.scheduling.dispatch import dispatch, dispatch_freed, has_work
from opfarm.scheduling.full_disk import DiskWatch
from opfarm.scheduling.leases import due_for_sending
from opfarm.scheduling.outcome import recover_lapsed
from opfarm.scheduling.presence import announce, live_hosts, withdraw
from opfarm.settings import LEASE_S
from opfarm.store.database import Store, now
from opfarm.store.tables import AttemptRow, DeviceRow

_TICK_S = 0.1
_CHORES_S = 2.0
_OUTBOX_S = 1.0
log = logging.getLogger(__name__)


class Dispatcher:
    def __init__(self, store: Store, host: str, send: Callable[[AttemptRow], None]) -> None:
        self._store = store
        self._host = host
        self._send = send
        self._lenient_until = float("-inf")

    def run(self, stopping: threading.Event) -> None:
        threading.Thread(target=self._deliver, args=(stopping,), name="webhook", daemon=True).start()
        chores_at = float("-inf")
        with doorbell.listening(self._store.home, "queued") as sleep:
            while not stopping.is_set():
                try:
                    if time.monotonic() - chores_at > _CHORES_S:
                        self.chores()
                        chores_at = time.monotonic()
                    if not self.step():
                        sleep(_TICK_S)
                except Exception as error:  # The database or the broker is away, and this must outlast that.
                    unforeseen = not isinstance(error, InfrastructureError)
                    log.warning("Dispatch failed: %s", error, exc_info=unforeseen)
                    stopping.wait(1)
        with suppress(InfrastructureError), self._store.write() as session:
            withdraw(session)

    def step(self) -> bool:
        """Whether there is more to do at once."""
        with self._store.read() as session:  # Most ticks find nothing, and should not make writers wait.
            hosts = live_hosts(session)
            if not (self._has_work(session, hosts) or due_for_sending(session, hosts)):
                return False
        with self._store.write() as session:
            due = self._take_due(session)
            more = self._has_work(session, hosts)
        for attempt in due:
            self._send(attempt)
        return more

    def dispatch_to(self, session: Session, device: DeviceRow) -> AttemptRow | None:
        """The next attempt of a device that is free. Unless it is claimed, the loop will send its task."""
        return None if self._store.lack_of_room() else dispatch_freed(session, live_hosts(session), device)

    def _take_due(self, session: Session) -> list[AttemptRow]:
        """Dispatch to the devices that are due. Commit, then send what it returns."""
        hosts = live_hosts(session)
        if not self._store.lack_of_room():
            dispatch(session, hosts)
        due = due_for_sending(session, hosts)
        for attempt in due:
            attempt.sent_at = now(session)
        return due

    def _has_work(self, session: Session, hosts: set[str]) -> bool:
        return has_work(session, hosts) and not self._store.lack_of_room()

    def chores(self) -> None:
        try:
            with self._store.write() as session:
                announce(session, self._host)
                if time.monotonic() > self._lenient_until:
                    recover_lapsed(session, live_hosts(session))
        except InfrastructureError:
            # While the database was away nobody could renew a lease, so holders get the time to.
            self._lenient_until = time.monotonic() + 2 * _CHORES_S + LEASE_S.read() / 3
            raise

    def _deliver(self, stopping: threading.Event) -> None:
        disks = DiskWatch(self._store)
        while not stopping.wait(_OUTBOX_S):
            with suppress(InfrastructureError):
                if self._host == LOCAL:
                    disks.look()
                while deliver_next(self._store) and not stopping.is_set():
                    pass
