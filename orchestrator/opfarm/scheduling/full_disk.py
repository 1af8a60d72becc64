"""Whether a full disk holds jobs back, and the webhook's word of it."""

import time

from sqlalchemy import select

from opfarm.errors import (
    ConnectionLost,
    DeviceError,
    DeviceRebooted,
    DiskFull,
    InfrastructureError,
    is_disk_full,
)
from opfarm.notifications.webhook import post_now
from opfarm.store.database import Store
from opfarm.store.tables import AttemptRow


def as_disk_full(store: Store, error: Exception) -> DiskFull | None:
    """A compiler, pip and the local device each fail in their own way when the home's disk is full."""
    if isinstance(error, DiskFull):
        return error
    if isinstance(error, OSError) and is_disk_full(error):
        return DiskFull(f"{error.strerror}: {error.filename or store.home}.")
    if isinstance(error, ConnectionLost | DeviceRebooted):
        return None
    return store.lack_of_room() if isinstance(error, OSError | InfrastructureError | DeviceError) else None


def full_disk(store: Store) -> str | None:
    """What is full: this home's disk, or one that an attempt on any host is waiting for."""
    if full := store.lack_of_room():
        return full.message
    with store.read() as session:
        going = select(AttemptRow.host, AttemptRow.error).where(AttemptRow.finished_at.is_(None))
        held = (f"On the host {host}: {error['message']}" for host, error in session.execute(going) if error)
        return next(held, None)


class DiskWatch:
    """Tells the webhook when a disk fills, and when it has room again. No row could hold these calls."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._told_full = False
        self._tries = 0
        self._next_try_at = float("-inf")

    def look(self) -> None:
        cause = full_disk(self._store)
        if bool(cause) == self._told_full or time.monotonic() < self._next_try_at:
            return
        self._tries += 1
        if cause:
            text = f"opfarm: jobs are waiting for room. {cause}"
            pause_s = post_now(text, {"event": "disk.full", "cause": cause}, self._tries)
        else:
            text = "opfarm: the disk has room again, and jobs go on."
            pause_s = post_now(text, {"event": "disk.recovered"}, self._tries)
        if pause_s is None:
            self._told_full, self._tries = bool(cause), 0
        else:
            self._next_try_at = time.monotonic() + pause_s
