"""Two stored jobs against each other, or the two sides of an interleaved one."""

from dataclasses import dataclass
from functools import lru_cache

from fastapi import APIRouter, Response
from sqlalchemy import select

from opfarm.analysis.comparison.model import Comparison, RatioGate
from opfarm.analysis.comparison.verdicts import gate_verdict
from opfarm.api.operations.comparisons import compare_jobs
from opfarm.api.operations.jobs import list_jobs
from opfarm.errors import SpecError
from opfarm.reports.html.pages import comparison_view
from opfarm.store.database import Store
from opfarm.store.jobs import find_job, full_result
from opfarm.store.tables import JobRow
from opfarm.store.tables.sweeps import SweepRow
from opfarm.web.dashboard.pages import PAGE_ROWS, PageRoute, Text, Visit
from opfarm.web.error_responses import Refusal
from opfarm_protocol.result import Result

router = APIRouter(route_class=PageRoute)


@dataclass(frozen=True)
class ListedComparison:
    result: Result
    baseline: str
    comparison: Comparison | None


@router.get("/comparisons")
def comparisons_page(visit: Visit, cursor: Text = None) -> Response:
    page = visit.call(list_jobs, interleaved=True, cursor=cursor, limit=PAGE_ROWS)
    names = select(JobRow.id, JobRow.spec["baseline", "model", "name"].as_string())
    with visit.store.read() as session:
        found = session.execute(names.where(JobRow.id.in_([one.id for one in page.items])))
        baselines: dict[str, str] = dict(found.all())
    rows = [
        ListedComparison(
            one, baselines[one.id], _without_ops(visit.store, one.id) if one.status == "succeeded" else None
        )
        for one in page.items
    ]
    return visit.show("comparisons.html", page=page, rows=rows)


@router.get("/compare")
def comparison_page(visit: Visit, a: Text = None, b: Text = None) -> Response:
    """Without `a`, the job `b` against the baseline that it was interleaved with."""
    if b is None:
        raise Refusal(400, "No job was given as B.", "Choose two jobs in Results.")
    comparison = visit.call(compare_jobs, b, a)
    if a is None:
        comparison.gate = _gate_of(visit.store, comparison)
    return visit.show("served_comparison.html", **comparison_view(comparison))


@lru_cache(maxsize=1024)
def _without_ops(store: Store, job: str) -> Comparison | None:
    """Kept, since the rounds lie in one document with all of the job's ops."""
    from opfarm.analysis.comparison.compare import compare_interleaved

    with store.read() as session:
        result = full_result(session, find_job(session, job), store.files)
    for side in (result, result.baseline.measurements) if result.baseline else ():
        side.ops, side.partitions = [], []
    try:
        comparison = compare_interleaved(result)
    except SpecError:  # Its own page says why.
        return None
    comparison.gate = _gate_of(store, comparison)
    return comparison


def _gate_of(store: Store, comparison: Comparison) -> RatioGate | None:
    """If a gate ran the job, what the job says against that gate's limit."""
    sweep = select(JobRow.sweep_id).filter_by(id=comparison.b.job).scalar_subquery()
    with store.read() as session:
        gate = session.scalar(select(SweepRow.gate).where(SweepRow.id == sweep))
    if not gate:
        return None
    return RatioGate(fail_above=gate["fail_above"], verdict=gate_verdict(comparison.ci95, gate["fail_above"]))
