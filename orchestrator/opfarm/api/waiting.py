"""Waits for jobs: by the store's log of events on the farm's machine, and by asking the server elsewhere."""

import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import islice

from opfarm.api.farm_link import FarmLink
from opfarm.api.operations.jobs import cancel_job, job_progress
from opfarm.errors import DeadlineExceeded
from opfarm.scheduling.queue import request_cancel
from opfarm.scheduling.waiting import Update, Waiter
from opfarm.store.database import Store
from opfarm.store.jobs import find_jobs

OnUpdate = Callable[[Update], None]

_POLL_S = 0.2
_FOLLOWED_AT_ONCE = 10
_LEAVING = (KeyboardInterrupt, SystemExit, OSError)
"""Ctrl-C, and what `on_update` raises when its terminal or pipe has closed."""


def wait_for_jobs(
    link: FarmLink, jobs: Sequence[str], timeout_s: float | None, on_update: OnUpdate | None, cancel: bool
) -> None:
    """Ctrl-C or a closed output cancels the jobs if `cancel` says so, or if this process is running them."""
    leaving = threading.Event()

    def tell(update: Update) -> None:
        with suppress(*_LEAVING if leaving.is_set() else ()):
            if on_update:
                on_update(update)

    if link.store:
        return _wait_here(link.store, jobs, timeout_s, on_update and tell, cancel, leaving)
    poller = _Poller(link, jobs, tell)
    try:
        poller.wait(timeout_s)
    except _LEAVING:
        leaving.set()
        if cancel:
            for job in reversed(poller.open):  # The queued ones first, so that none starts meanwhile.
                link.call(cancel_job, job)
            poller.wait(None)
        raise


def _wait_here(
    store: Store,
    jobs: Sequence[str],
    timeout_s: float | None,
    on_update: OnUpdate | None,
    cancel: bool,
    leaving: threading.Event,
) -> None:
    with store.read() as session:
        ids = [row.id for row in find_jobs(session, jobs)]
    with Waiter(store, ids, on_update) as waiter:
        try:
            waiter.wait(timeout_s)
        except _LEAVING:
            leaving.set()
            if cancel or waiter.running_here:
                request_cancel(store, *ids)
                waiter.wait()
            raise


class _Poller:
    """Asks after the first few that are open, so that a thousand jobs load the server no more than ten."""

    def __init__(self, link: FarmLink, jobs: Sequence[str], on_update: OnUpdate | None) -> None:
        self._link = link
        self._on_update = on_update
        self.open = dict.fromkeys(jobs, 0)
        """The number of the last event that was seen of each."""

    def wait(self, timeout_s: float | None) -> None:
        started = time.monotonic()
        while self.open:
            followed = list(islice(self.open, _FOLLOWED_AT_ONCE))
            if sum(map(self._has_ended, followed)):
                continue
            if timeout_s is not None and time.monotonic() - started > timeout_s:
                named = ", ".join(followed) + ", …" * (len(self.open) > len(followed))
                raise DeadlineExceeded(f"Still not ended after {timeout_s:g} s: {named}.", "Wait again.")
            time.sleep(_POLL_S)

    def _has_ended(self, job: str) -> bool:
        progress = self._link.call(job_progress, job, after=self.open[job])
        if progress.activity is None:
            del self.open[job]
        elif progress.events:
            self.open[job] = progress.events[-1].number
        if self._on_update:
            self._on_update(Update(progress.job, progress.events, progress.activity, progress.waiting))
        return job not in self.open
