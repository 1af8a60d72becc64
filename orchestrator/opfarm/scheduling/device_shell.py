"""`device shell`: a person has a device to themselves for as long as their shell is open."""

import os
import shlex
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from sqlalchemy import select

from opfarm.errors import OpfarmError, SpecError
from opfarm.fleet import reservations
from opfarm.fleet.device import LOCAL
from opfarm.fleet.interactive_shell import open_terminal
from opfarm.fleet.inventory import endpoint_of, find_device, show_device
from opfarm.scheduling.outcome import abandon_orphans, recover_lapsed
from opfarm.scheduling.presence import live_hosts, runs_here
from opfarm.store.database import Store
from opfarm.store.tables import WorkerRow

_HOLD_S = 600
"""Renewed while the shell is open, so that one that is killed frees the device soon."""
_POLL_S = 0.5


def visit(store: Store, name: str, command: str | None, user: str, say: Callable[[str], None]) -> int:
    device = show_device(store, name)
    if not _is_this_host(store, device.host):
        place = "the orchestrator" if device.host == LOCAL else f"the host {device.host}"
        raise SpecError(
            f"{device.name} is attached to {place}, which has its credentials.",
            f"Run `opfarm device shell {shlex.quote(device.name)}` there.",
        )
    held = device.reservation is not None and device.reservation.holder == user
    with _reserved(store, device.name, user, held):
        if job := show_device(store, device.name).job:
            say(f"Waiting for the job {job} to end. `opfarm job cancel {job}` ends it now.")
            _wait_until_free(store, device.name, job)
        with store.read() as session:
            endpoint = endpoint_of(store, find_device(session, device.name))
        return open_terminal(endpoint, command)


def _is_this_host(store: Store, host: str) -> bool:
    if host == LOCAL:
        return not os.environ.get("OPFARM_WORKER_TOKEN")
    with store.read() as session:
        return any(map(runs_here, session.scalars(select(WorkerRow.id).filter_by(host=host))))


@contextmanager
def _reserved(store: Store, name: str, user: str, held: bool) -> Iterator[None]:
    """A reservation that the user had before stays afterwards."""
    if held:
        reservations.prolong(store, name, _HOLD_S / 5, user)
    else:
        reservations.reserve(store, name, _HOLD_S, "a shell", user)
    closed = threading.Event()

    def renew() -> None:
        while not closed.wait(_HOLD_S / 10):
            with suppress(OpfarmError):
                reservations.prolong(store, name, _HOLD_S, user)

    threading.Thread(target=renew, daemon=True).start()
    try:
        yield
    finally:
        closed.set()
        if not held:
            with suppress(SpecError):  # Somebody has taken it over.
                reservations.release(store, name, False, user)


def _wait_until_free(store: Store, name: str, job: str) -> None:
    while show_device(store, name).job == job:
        with store.write() as session:
            if LOCAL not in (hosts := live_hosts(session)):
                recover_lapsed(session, {*hosts, LOCAL})
                abandon_orphans(session, but=())
        time.sleep(_POLL_S)
