"""Moves a sweep on to its end. Many processes may do so at once: each write checks what it rests on."""

import logging
from collections.abc import Callable
from contextlib import suppress

from sqlalchemy import select
from sqlalchemy.orm import Session

from opfarm.errors import DeadlineExceeded
from opfarm.notifications.webhook import queue_webhook
from opfarm.scheduling.presence import this_process
from opfarm.scheduling.queue import cancel_job
from opfarm.scheduling.waiting import Waiter
from opfarm.store.database import Store, now
from opfarm.store.tables.sweeps import CellRow, SweepRow
from opfarm.sweeps.report import SweepStatus, SweepSummary
from opfarm.sweeps.runs.cell_jobs import feed, under_way
from opfarm.sweeps.runs.report import find_sweep, report_of, summary_of
from opfarm.sweeps.sentences import digest
from opfarm_protocol.base import Message

_FINDINGS_SENT = 20
log = logging.getLogger(__name__)
_STEP_S = 1.0


class Cancelled(Message):
    sweep: SweepSummary
    stopping: list[str]
    """The jobs whose runners have yet to be stopped."""


def end_sweep(session: Session, sweep: SweepRow, status: SweepStatus) -> None:
    sweep.status, sweep.finished_at = status, now(session)
    report = report_of(session, sweep)
    sweep.ending = report.model_dump(include={"counts", "headline", "exit_code"})
    # A gate answers its pull request. Whoever cancels knows, unless something had been found by then.
    if report.gate is None and (status == "finished" or report.regressions):
        details = report.model_dump(mode="json", include=set(SweepSummary.model_fields))
        findings = [finding.model_dump(mode="json") for finding in report.regressions[:_FINDINGS_SENT]]
        queue_webhook(session, digest(report), {"event": "sweep", **details, "regressions": findings})


def cancel_sweep(session: Session, sweep: SweepRow) -> list[str]:
    """Returns the jobs that are still running. A sweep that has ended stays as it is."""
    jobs = [job for _, job in under_way(session, sweep.number) if job]
    if sweep.status == "running":
        for job in jobs:
            cancel_job(session, job)
        end_sweep(session, sweep, "cancelled")
    return [job.id for job in jobs if job.status == "running"]


def request_sweep_cancel(store: Store, sweep_id: str) -> Cancelled:
    with store.write() as session:
        sweep = find_sweep(session, sweep_id)
        stopping = cancel_sweep(session, sweep)
        return Cancelled(sweep=summary_of(session, sweep), stopping=stopping)


def advance_sweeps(store: Store) -> None:
    with store.read() as session:
        running = session.scalars(select(SweepRow).filter_by(status="running").order_by(SweepRow.number))
        sweeps = running.all()
    for sweep in sweeps:
        try:
            advance_sweep(store, sweep.number)
        except Exception:  # One sweep's trouble must not stop the others.
            log.exception("The sweep %s could not be advanced.", sweep.id)


def advance_sweep(store: Store, number: int) -> None:
    feed(store, number)
    with store.read() as session:
        sweep = session.get_one(SweepRow, number)
        busy = _has(session, number, "pending", "running")
        due = _has(session, number, "measured") and (sweep.gate is not None or not busy)
    if sweep.status != "running" or (busy and not due):
        return
    if due:
        from opfarm.sweeps.runs.cell_verdicts import judge_measured  # Brings NumPy in.

        judge_measured(store, sweep)
        feed(store, number)
    with store.write() as session:
        sweep = session.get_one(SweepRow, number)
        if sweep.status == "running" and not _has(session, number, "pending", "running", "measured"):
            end_sweep(session, sweep, "finished")


def _has(session: Session, number: int, *states: str) -> bool:
    cells = select(CellRow.number).where(CellRow.sweep == number, CellRow.state.in_(states))
    return session.scalar(cells.limit(1)) is not None


def follow_sweep(store: Store, sweep_id: str, still_running: Callable[[SweepSummary], None]) -> None:
    """Waits for it, and runs its jobs where no farm is up. Left early, the sweep stays running."""
    with store.write() as session:
        sweep = find_sweep(session, sweep_id)
        sweep.follower = this_process()
    try:
        with Waiter(store, [], None) as waiter:
            _follow(store, sweep.number, waiter, still_running)
    finally:
        with store.write() as session:
            session.get_one(SweepRow, sweep.number).follower = ""


def _follow(store: Store, number: int, waiter: Waiter, still_running: Callable[[SweepSummary], None]) -> None:
    while True:
        advance_sweep(store, number)
        with store.read() as session:
            summary = summary_of(session, session.get_one(SweepRow, number))
            jobs = [job.id for _, job in under_way(session, number) if job]
        if summary.status != "running":
            return
        still_running(summary)
        waiter.watch(jobs)
        with suppress(DeadlineExceeded):
            waiter.wait(_STEP_S)
