"""The queue, and one job with its live log."""

from typing import Annotated

from fastapi import APIRouter, Query, Response
from sqlalchemy import select
from sqlalchemy.orm import Session

from opfarm.api.operations.jobs import job_progress, show_job
from opfarm.api.operations.operation import page_of
from opfarm.reports.html.pages import job_view
from opfarm.runtimes.rounds import LOG
from opfarm.scheduling.wait_reasons import waiting_reason
from opfarm.store.jobs import find_job
from opfarm.store.tables import AttemptRow, JobRow
from opfarm.web.api.private_fields import without_paths
from opfarm.web.dashboard.pages import PAGE_ROWS, PageRoute, Visit
from opfarm.web.dashboard.results import listed_jobs
from opfarm_protocol.result import Artifact

_LIVE_EVENTS = 200
_LOG_TAIL_BYTES = 20_000
_LOGS_SHOWN = 20
_QUEUE_ORDER = ("running", "queued")
_QueueCursor = Annotated[str, Query(pattern=r"^(running|queued)-[0-9]{1,9}$")]
router = APIRouter(route_class=PageRoute)


@router.get("/queue")
def queue_page(visit: Visit, cursor: _QueueCursor = "running-0") -> Response:
    """Running jobs, then the queued ones from the oldest."""
    first, _, after = cursor.partition("-")
    with visit.store.read() as session:
        found: list[JobRow] = []
        for status in _QUEUE_ORDER[_QUEUE_ORDER.index(first) :]:
            oldest = select(JobRow).filter_by(status=status, kind="run").order_by(JobRow.number)
            oldest = oldest.where(JobRow.number > (int(after) if status == first else 0))
            found += session.scalars(oldest.limit(PAGE_ROWS + 1 - len(found)))
        page = page_of(found, PAGE_ROWS, lambda row: f"{row.status}-{row.number}")
        entries = [
            (job, _activity(session, row), row.cancel_requested)
            for job, row in zip(listed_jobs(session, page.items), page.items, strict=True)
        ]
    return visit.show("queue.html", entries=visit.concealed(entries), page=page)


@router.get("/jobs/{job}")
def job_page(visit: Visit, job: str) -> Response:
    result = visit.call(show_job, job)
    progress = visit.call(job_progress, result.id)
    with visit.store.read() as session:
        cancelling = result.status == "running" and find_job(session, result.id).cancel_requested
    return visit.show(
        "served_job.html",
        **job_view(result),
        events=progress.events[-_LIVE_EVENTS:],
        activity=progress.activity if result.status == "running" else None,
        cancelling=cancelling,
    )


@router.get("/jobs/{job}/log")
def log_page(visit: Visit, job: str) -> Response:
    result = visit.call(show_job, job)
    kept = [one for one in result.artifacts if visit.store.files.has(one.sha256)]
    logs = [one for one in kept if one.name.endswith(f"/{LOG}") and one.size_bytes]
    return visit.show(
        "log.html",
        result=result,
        events=visit.call(job_progress, result.id).events,
        artifacts=kept,
        tails={log.name: _tail(visit, log) for log in logs[-_LOGS_SHOWN:]},
    )


def _tail(visit: Visit, log: Artifact) -> str:
    with visit.store.files.path(log.sha256).open("rb") as file:
        skipped = file.seek(max(0, log.size_bytes - _LOG_TAIL_BYTES))
        return "…" * bool(skipped) + without_paths(file.read().decode(errors="replace"), visit.store)


def _activity(session: Session, row: JobRow) -> str | None:
    if reason := waiting_reason(session, row):
        return f"Waiting for {reason}"
    return session.scalar(select(AttemptRow.progress).filter_by(job_id=row.id, finished_at=None))
