"""Checks that somebody asked for, and what they found."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

from sqlalchemy import select
from sqlalchemy.orm import Session

from opfarm.diagnostics.findings import CheckResult
from opfarm.errors import DeadlineExceeded
from opfarm.execution.context import Journal
from opfarm.fleet.reservations import absence, named_or_matching, obstacle
from opfarm.scheduling.health_checks import queue_check
from opfarm.scheduling.lanes import devices_of
from opfarm.scheduling.presence import live_hosts
from opfarm.scheduling.queue import cancel_job
from opfarm.scheduling.wait_reasons import waiting_reason
from opfarm.scheduling.waiting import Waiter
from opfarm.store.database import Store, now
from opfarm.store.jobs import find_jobs, short_result
from opfarm.store.tables import AttemptRow, JobRow


@dataclass(frozen=True)
class CheckedJob:
    backend: str
    finding: CheckResult
    journal: Journal
    """Of its last attempt; empty if it had none."""


def check_devices(store: Store, selector: str, patience_s: float, user: str) -> list[CheckResult]:
    return [checked.finding for checked in run_checks(store, selector, patience_s, user)]


def run_checks(
    store: Store, selector: str, patience_s: float, user: str, backend: str = "cpu"
) -> list[CheckedJob]:
    """One for each device. A check that has not started within `patience_s` is given up."""
    with store.write() as session:
        ids = [queue_check(session, row, user, backend).id for row in named_or_matching(session, selector)]
    unrun = _give_up(store, ids, hopeless_only=True)
    with Waiter(store, ids, None) as waiter:
        try:
            with suppress(DeadlineExceeded):
                waiter.wait(patience_s)
        finally:
            unrun |= _give_up(store, ids, hopeless_only=False)
        waiter.wait()
    with store.read() as session:
        return [
            CheckedJob(backend, _finding(job, backend, unrun.get(job.id)), _journal(session, job))
            for job in find_jobs(session, ids)
        ]


def _journal(session: Session, job: JobRow) -> Journal:
    last = select(AttemptRow.journal).filter_by(job_id=job.id).order_by(AttemptRow.number.desc()).limit(1)
    return Journal.model_validate(session.scalar(last) or {})


def _give_up(store: Store, ids: Sequence[str], *, hopeless_only: bool) -> dict[str, str | None]:
    """Returns what each of those that it cancelled was waiting for."""
    reasons = {}
    with store.write() as session:
        for job in find_jobs(session, ids):
            if job.status == "queued" and (not hopeless_only or _is_hopeless(session, job)):
                reasons[job.id] = waiting_reason(session, job)
                cancel_job(session, job)
    return reasons


def _is_hopeless(session: Session, job: JobRow) -> bool:
    return all(
        obstacle(device, job.owner, now(session), is_check=True) or absence(device, live_hosts(session))
        for device in devices_of(session, job.lane_id or "")
    )


def _finding(job: JobRow, backend: str, waited_for: str | None) -> CheckResult:
    def finding(
        status: Literal["ok", "warning", "failed"], message: str, hint: str | None = None
    ) -> CheckResult:
        check = f"a job on {backend}"
        return CheckResult(subject=job.selector or "", check=check, status=status, message=message, hint=hint)

    result = short_result(job)
    if result.status == "cancelled":
        why = f"it was waiting for {waited_for}" if waited_for else "it was cancelled"
        return finding("warning", f"Not run: {why}.", "Try again once it can take a job.")
    if result.error:
        return finding("failed", result.error.message, result.error.hint)
    if wrong := [n.message for n in result.warnings if n.code in ("output_mismatch", "non_finite_output")]:
        return finding("failed", wrong[0], "Use another bundle, or update the device's drivers.")
    ran = f"{result.runtime.name} {result.runtime.version} and the {result.runtime.runner} runner"
    return finding("ok" if result.latency_us else "warning", f"Job {job.id} {result.status}, with {ran}.")
