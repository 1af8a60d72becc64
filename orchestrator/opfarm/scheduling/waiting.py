"""Waits for jobs. It follows the log of events, so thousands of jobs cost no more than those that move."""

import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple, Self

from sqlalchemy import bindparam, func, select
from sqlalchemy.orm import Session

from opfarm.errors import DeadlineExceeded, InfrastructureError
from opfarm.scheduling import doorbell
from opfarm.scheduling.foreground_jobs import OwnJobs
from opfarm.scheduling.wait_reasons import waiting_reason
from opfarm.store.database import Store, moment, now
from opfarm.store.jobs import ENDED, Event, in_batches
from opfarm.store.tables import AttemptRow, EventRow, JobRow

_POLL_S = 0.05
_EAGER_S = 0.5
"""Then it looks less often, since a job on this very machine is timed beside it."""
_STEP_S = 0.25
_QUIET_S = 2
_OUTAGE_S = 120
_SHOWN_AT_MOST = 10
_LAST_EVENT = select(func.max(EventRow.number))
_EVENTS = select(EventRow.number, EventRow.job_id, EventRow.at, EventRow.message).order_by(EventRow.number)
_EVENTS_AFTER = _EVENTS.where(EventRow.number > bindparam("seen"), EventRow.number <= bindparam("last"))
_PLACES = (
    select(JobRow.id, JobRow.status, JobRow.number, JobRow.lane_id)
    .where(JobRow.id.in_(bindparam("ids")))
    .order_by(JobRow.number)
)
_Reason = Callable[[Session, JobRow], str | None]


@dataclass(frozen=True)
class Update:
    job: str
    events: Sequence[Event]
    """Those that are new."""
    activity: str | None
    """What is going on, or what the job is waiting for. None once it has ended."""
    waiting: bool = False
    """It has been queued for a while, so `activity` is worth a line in a log."""


class _Place(NamedTuple):
    number: int
    lane_id: str | None


class Waiter:
    """Use it as a context manager: leaving hands over whatever this process still runs."""

    def __init__(
        self, store: Store, job_ids: Sequence[str], on_update: Callable[[Update], None] | None
    ) -> None:
        self._store = store
        self._on_update = on_update
        self._own = OwnJobs(store)
        self._new = list(job_ids)
        self._open: dict[str, _Place] = {}
        self._has_stepped = False
        self._seen: int | None = None
        """The number of the last event."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._own.close()

    @property
    def running_here(self) -> list[str]:
        return self._own.running

    def watch(self, job_ids: Iterable[str]) -> None:
        """Wait for these too."""
        self._new += [job_id for job_id in job_ids if job_id not in self._open]

    def wait(self, timeout_s: float | None = None) -> None:
        with doorbell.listening(self._store.home, "ended") as sleep:
            self._wait(timeout_s, sleep)

    def _wait(self, timeout_s: float | None, sleep: Callable[[float], None]) -> None:
        started = stepped = answered = moved_at = time.monotonic()
        moved = True
        while True:
            try:
                is_stale = time.monotonic() - stepped > _STEP_S
                due = moved or is_stale
                moved = self._look(explain=due)
                if not self._open:
                    return
                moved_at = time.monotonic() if moved else moved_at
                if is_stale or ((due or moved) and not self._own.has_worker):
                    self._own.step(self._open, self._queued())
                    stepped, self._has_stepped = time.monotonic(), True
                answered = time.monotonic()
            except InfrastructureError:  # The jobs outlast a restart of the database, and so does the wait.
                if time.monotonic() - answered > _OUTAGE_S:
                    raise
                time.sleep(_STEP_S)
            if timeout_s is not None and time.monotonic() - started > timeout_s:
                left = [*self._open, *self._new]
                named = ", ".join(left[:_SHOWN_AT_MOST]) + ", …" * (len(left) > _SHOWN_AT_MOST)
                raise DeadlineExceeded(f"Still not ended after {timeout_s:g} s: {named}.", "Wait again.")
            sleep(_POLL_S if time.monotonic() - moved_at < _EAGER_S else _STEP_S)

    def _queued(self) -> dict[str, list[int]]:
        queued: dict[str, list[int]] = {}
        for number, lane_id in self._open.values():
            if lane_id:
                queued.setdefault(lane_id, []).append(number)
        return queued

    def _look(self, *, explain: bool) -> bool:
        """Whether any job moved. Each change of a job's status comes with an event."""
        with self._store.read() as session:
            seen = session.scalar(_LAST_EVENT) or 0
            news = self._news(session, seen)
            places = dict(self._open) if news else self._open
            for batch in in_batches(list(news)):
                found = session.execute(_PLACES, {"ids": batch})
                going = {row.id: _Place(row.number, row.lane_id) for row in found if row.status not in ENDED}
                places |= going
                for job_id in set(batch) - going.keys():
                    places.pop(job_id, None)
            updates = _updates(session, news, places, explain, self._reason) if self._on_update else []
        self._open, self._new, self._seen = places, [], seen
        for update in updates:
            if self._on_update:
                self._on_update(update)
        return bool(news)

    def _reason(self, session: Session, job: JobRow) -> str | None:
        if full := self._store.lack_of_room():
            return f"room. {full.message.rstrip('.')}"
        # Until this process has offered to run the job, it would seem that nobody will.
        return waiting_reason(session, job) if self._has_stepped else None

    def _news(self, session: Session, last: int) -> dict[str, list[Event]]:
        news: dict[str, list[Event]] = {job_id: [] for job_id in self._new}
        rows = [
            row
            for batch in in_batches(list(news))
            for row in session.execute(_EVENTS.where(EventRow.job_id.in_(batch), EventRow.number <= last))
        ]
        if self._seen is not None and self._seen != last:
            fresh = session.execute(_EVENTS_AFTER, {"seen": self._seen, "last": last})
            rows += [row for row in fresh if row.job_id in self._open]
        for row in rows:
            news.setdefault(row.job_id, []).append(Event(row.number, moment(row.at), row.message))
        return news


def _updates(
    session: Session, news: dict[str, list[Event]], places: dict[str, _Place], explain: bool, why: _Reason
) -> list[Update]:
    """For each job that moved or runs, and now and then for the first few that are queued."""
    claimed = select(AttemptRow.job_id, AttemptRow.progress).where(
        AttemptRow.finished_at.is_(None), AttemptRow.claimed_by.is_not(None)
    )
    progress = {job_id: text for job_id, text in session.execute(claimed) if job_id in places}
    idle = (job_id for job_id in places if job_id not in progress)
    explained = list(islice(idle, _SHOWN_AT_MOST if explain else 0))
    updates = []
    for job_id in dict.fromkeys([*news, *progress, *explained]):
        events = news.get(job_id, [])
        if job_id in explained:
            updates.append(_explained(session, session.get_one(JobRow, places[job_id].number), events, why))
        elif job_id not in places:
            updates.append(Update(job_id, events, None))
        elif events or job_id in progress:
            updates.append(Update(job_id, events, progress.get(job_id) or "starting"))
    return updates


def _explained(session: Session, job: JobRow, events: Sequence[Event], why: _Reason) -> Update:
    last_event = session.scalar(select(func.max(EventRow.at)).filter_by(job_id=job.id))
    settled = now(session) - (last_event or job.submitted_at) >= _QUIET_S
    reason = why(session, job) if settled else None
    return Update(job.id, events, f"Waiting for {reason}." if reason else "starting", bool(reason))
