"""Sweeps, and the histories that they write."""

from itertools import islice
from typing import Annotated

from fastapi import APIRouter, Path, Query, Response
from sqlalchemy import func, select

from opfarm.api.operations.operation import MAX_PAGE
from opfarm.api.operations.sweeps import list_series, list_sweeps, series_history, sweep_report
from opfarm.reports.html.sweep import sweep_view
from opfarm.scheduling.wait_reasons import waiting_reason
from opfarm.store.tables import JobRow
from opfarm.sweeps.history.queries import History
from opfarm.sweeps.sentences import finding_entry
from opfarm.web.dashboard.history_chart import history_chart
from opfarm.web.dashboard.pages import PAGE_ROWS, Digits, PageRoute, Text, Visit

_WAITS_SHOWN = 20
_BEFORE_A_STEP = 5
router = APIRouter(route_class=PageRoute)


@router.get("/sweeps")
def sweeps_page(visit: Visit, name: Text = None, cursor: Text = None) -> Response:
    page = visit.call(list_sweeps, name=name, partial=True, cursor=cursor, limit=PAGE_ROWS)
    return visit.show("sweeps.html", page=page)


@router.get("/sweeps/{sweep}")
def sweep_page(visit: Visit, sweep: str) -> Response:
    report = visit.call(sweep_report, sweep)
    waits = _waits(visit, report.id) if report.status == "running" else []
    return visit.show("served_sweep.html", **sweep_view(report), waits=visit.concealed(waits))


@router.get("/history")
def histories_page(
    visit: Visit,
    model: Text = None,
    device: Text = None,
    open_only: Annotated[bool, Query(alias="open")] = False,
    exact: bool = False,
    cursor: Digits = None,
) -> Response:
    page, nothing = visit.search(
        list_series,
        model=model,
        device=device,
        open_only=open_only,
        partial=not exact,
        cursor=cursor,
        limit=PAGE_ROWS,
    )
    return visit.show("histories.html", page=page, nothing=nothing)


@router.get("/history/{series}")
def history_page(
    visit: Visit, series: Annotated[int, Path(ge=0, lt=2**31)], cursor: Digits = None
) -> Response:
    history = visit.call(series_history, series, int(cursor) if cursor else None, PAGE_ROWS)
    findings = [(finding, finding_entry(finding)) for finding in history.open]
    chart = history_chart(history if cursor else _back_to_open_steps(visit, history))
    return visit.show("history.html", history=history, findings=findings, chart=chart)


def _waits(visit: Visit, sweep: str) -> list[tuple[str | None, str, str | None]]:
    """For each device that runs none of the sweep's jobs now: its next job, and what that waits for."""
    jobs = select(func.min(JobRow.number)).filter_by(sweep_id=sweep, kind="run").group_by(JobRow.selector)
    oldest = select(JobRow).where(JobRow.number.in_(jobs.where(JobRow.status.in_(("queued", "running")))))
    with visit.store.read() as session:
        rows = session.scalars(oldest.order_by(JobRow.selector)).all()
        waits = ((row.selector, row.id, waiting_reason(session, row)) for row in rows)
        return list(islice((wait for wait in waits if wait[2]), _WAITS_SHOWN))


def _back_to_open_steps(visit: Visit, history: History) -> History:
    """With enough earlier points to show what each open change rose from."""
    starts = [finding.since.at for finding in history.open if finding.since]
    if not starts:
        return history
    points, earlier = history.points, history.earlier
    while earlier and sum(point.origin.at < min(starts) for point in points) < _BEFORE_A_STEP:
        more = visit.call(series_history, history.id, earlier, min(len(points), MAX_PAGE))
        points, earlier = [*more.points, *points], more.earlier
    return history.model_copy(update={"points": points})
