"""Two stored jobs against each other, or the two sides of an interleaved one."""

from fastapi import APIRouter, Response
from sqlalchemy import select

from opfarm.api.operations.comparisons import compare_jobs
from opfarm.api.operations.jobs import list_jobs
from opfarm.reports.html.pages import comparison_view
from opfarm.store.tables import JobRow
from opfarm.web.dashboard.pages import PAGE_ROWS, PageRoute, Text, Visit
from opfarm.web.error_responses import Refusal

router = APIRouter(route_class=PageRoute)


@router.get("/comparisons")
def comparisons_page(visit: Visit, cursor: Text = None) -> Response:
    page = visit.call(list_jobs, interleaved=True, cursor=cursor, limit=PAGE_ROWS)
    sides = select(
        JobRow.id,
        JobRow.spec["baseline", "model", "name"].as_string(),
        JobRow.detail["baseline", "measurements", "latency_us", "median"].as_float(),
    ).where(JobRow.id.in_([one.id for one in page.items]))
    with visit.store.read() as session:
        baselines = {job: (model, median_us) for job, model, median_us in session.execute(sides)}
    return visit.show("comparisons.html", page=page, baselines=baselines)


@router.get("/compare")
def comparison_page(visit: Visit, a: Text = None, b: Text = None) -> Response:
    """Without `a`, the job `b` against the baseline that it was interleaved with."""
    if b is None:
        raise Refusal(400, "No job was given as B.", "Choose two jobs in Results.")
    return visit.show("served_comparison.html", **comparison_view(visit.call(compare_jobs, b, a)))
