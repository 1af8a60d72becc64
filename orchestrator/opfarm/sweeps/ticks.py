"""What Celery beat triggers every few seconds. A tick that is late, doubled or lost does no harm."""

from contextlib import suppress

from filelock import FileLock, Timeout

from opfarm.store.database import Store
from opfarm.sweeps.runs.progress import advance_sweeps
from opfarm.sweeps.schedules.timer import fire_due


def tick(store: Store) -> None:
    try:
        # Reading a night's models can outlast many ticks. The lock only spares them the same work.
        with suppress(Timeout), FileLock(store.home / "schedules.lock", timeout=0):
            fire_due(store)
    finally:
        advance_sweeps(store)
