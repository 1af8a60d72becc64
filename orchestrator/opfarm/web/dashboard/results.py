"""The list of results, with its filters."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Literal, get_args

from fastapi import APIRouter, Depends, Response
from sqlalchemy import select
from sqlalchemy.orm import Session

from opfarm.access.tokens import Caller
from opfarm.api.operations.operation import Page, page_of
from opfarm.errors import SpecError
from opfarm.store.database import Store
from opfarm.store.job_lists import Names, names_containing, newest_jobs
from opfarm.store.jobs import short_result
from opfarm.store.tables import JobRow
from opfarm.store.tables.sweeps import CellRow, SweepRow
from opfarm.web.dashboard.pages import PAGE_ROWS, PageRoute, Text, Visit
from opfarm_protocol.result import Result, Status

router = APIRouter(route_class=PageRoute)


@dataclass(frozen=True)
class ResultFilter:
    status: Status | Literal[""] = ""
    model: Text = None
    device: Text = None
    owner: Text = None
    label: Text = None
    sweep: Text = None
    exact: bool = False
    """The names are whole, as in a link from a device's page."""
    cursor: Text = None


@dataclass(frozen=True)
class ListedJob:
    result: Result
    threads: int | None
    sweep_model: str | None
    """What its sweep calls its model."""


@router.get("/jobs")
def results_page(visit: Visit, wanted: Annotated[ResultFilter, Depends()]) -> Response:
    page, nothing = visit.search(find_results, wanted, PAGE_ROWS)
    return visit.show("results.html", page=page, nothing=nothing, statuses=get_args(Status))


def find_results(store: Store, caller: Caller, wanted: ResultFilter, limit: int) -> Page[ListedJob]:
    key, equals, value = map(str.strip, (wanted.label or "").partition("="))
    if wanted.label and not (key and equals):
        raise SpecError(f"The label {wanted.label!r} is not KEY=VALUE.", "Give one such as commit=4f2a9c1.")
    with store.read() as session:
        model: Names | None = wanted.model
        device: Names | None = wanted.device
        if wanted.model and not wanted.exact:
            model = names_containing(session, JobRow.model_name, wanted.model)
        if wanted.device and not wanted.exact:
            device = names_containing(session, JobRow.device_name, wanted.device)
        rows = newest_jobs(
            session,
            limit=limit + 1,
            statuses=[wanted.status] if wanted.status else [],
            model=model,
            device=device,
            owner=wanted.owner,
            sweep=wanted.sweep and _sweep_ids(session, wanted.sweep),
            labels={key: value} if key else {},
            before=wanted.cursor,
        )
        return page_of(listed_jobs(session, rows), limit, lambda job: job.result.id)


def listed_jobs(session: Session, rows: Sequence[JobRow]) -> list[ListedJob]:
    names = _sweep_models(session, rows)
    return [ListedJob(short_result(row), (row.spec or {}).get("threads"), names.get(row.id)) for row in rows]


def _sweep_ids(session: Session, text: str) -> Names:
    """A sweep's id, or part of a name."""
    if session.scalar(select(SweepRow.id).filter_by(id=text)):
        return text
    named = SweepRow.name.in_(names_containing(session, SweepRow.name, text))
    return list(session.scalars(select(SweepRow.id).where(named)))


def _sweep_models(session: Session, rows: Sequence[JobRow]) -> dict[str | None, str]:
    cells = select(CellRow.model, CellRow.job_id, CellRow.readings).join(SweepRow)
    cells = cells.where(SweepRow.id.in_({row.sweep_id for row in rows if row.sweep_id}))
    return {
        job: model
        for model, running, readings in session.execute(
            cells.where(CellRow.device.in_({row.selector for row in rows}))
        )
        for job in (running, *(run.get("job") for run in readings.get("runs", [])))
    }
