"""Sweeps, their reports, histories and schedules. The client expands a sweep file, and sends the plan.

A schedule names files on the orchestrator, so it is added there, and no route does that.
"""

from pathlib import Path
from typing import Annotated

from pydantic import Field

from opfarm.access.tokens import Caller
from opfarm.api.operations.operation import Body, Limit, Page, check_owner, operation, page_by_name, page_of
from opfarm.errors import SpecError
from opfarm.store.database import Store
from opfarm.sweeps.history import accepting, queries
from opfarm.sweeps.history.queries import History, SeriesFilter, SeriesInfo
from opfarm.sweeps.plan import Plan
from opfarm.sweeps.report import Finding, Gate, SweepReport, SweepSummary
from opfarm.sweeps.runs import launch
from opfarm.sweeps.runs import report as reporting
from opfarm.sweeps.runs.launch import Started
from opfarm.sweeps.runs.progress import Cancelled, request_sweep_cancel
from opfarm.sweeps.schedules import registry
from opfarm.sweeps.schedules.registry import Schedule

_Number = Annotated[int, Field(ge=0, lt=2**31)]


class NewSweep(Body):
    plan: Plan = Field(description="Its files must have been uploaded.")
    gate: Gate | None = None


class Resumption(Body):
    plan: Plan | None = Field(default=None, description="If given, it must be what the sweep began with.")


class Acceptance(Body):
    """Either `all`, or at least one of the others."""

    series: _Number | None = None
    model: str | None = None
    device: str | None = None
    configuration: str | None = None
    all: bool = False


@operation("POST", "/sweeps", "user", repeatable=True)
def start_sweep(store: Store, caller: Caller, body: NewSweep) -> Started:
    """If the caller has the very same sweep under way, that one is returned."""
    from opfarm.api.spec_checks import Vetting, check_labels, check_priority

    check_priority(caller, body.plan.priority)
    check_labels(body.plan.labels)
    vetting = Vetting(store, caller)
    for cell in body.plan.cells:
        try:
            if cell.spec:
                vetting.check_spec(cell.spec)
        except SpecError as error:
            error.message = f"{cell.model} ({cell.configuration}): {error.message}"
            raise
    return launch.begin_sweep(store, body.plan, body.gate, caller.name)


@operation("GET", "/sweeps", "viewer")
def list_sweeps(
    store: Store,
    caller: Caller,
    name: str | None = None,
    gate: bool | None = None,
    cursor: str | None = None,
    limit: Limit = 50,
    partial: bool = False,
) -> Page[SweepSummary]:
    """Newest first. `gate` keeps only the gates, or only the others. `partial` matches part of the name."""
    found = reporting.list_sweeps(store, name, cursor, limit + 1, gate=gate, partial=partial)
    return page_of(found, limit, lambda sweep: sweep.id)


@operation("GET", "/sweeps/{sweep}", "viewer")
def show_sweep(store: Store, caller: Caller, sweep: str) -> SweepSummary:
    """By its id, the start of it, or its name, which means the newest that is no gate. Cheap to poll."""
    with store.read() as session:
        return reporting.summary_of(session, reporting.find_sweep(session, sweep))


@operation("GET", "/sweeps/{sweep}/report", "viewer")
def sweep_report(store: Store, caller: Caller, sweep: str) -> SweepReport:
    return reporting.sweep_report(store, sweep)


@operation("POST", "/sweeps/{sweep}/resume", "user", repeatable=True)
def resume_sweep(store: Store, caller: Caller, sweep: str, body: Resumption) -> Started:
    """Refused if it was cancelled, or began with another plan."""
    return launch.resume_sweep(store, sweep, body.plan)


@operation("POST", "/sweeps/{sweep}/cancel", "user", repeatable=True)
def cancel_sweep(store: Store, caller: Caller, sweep: str) -> Cancelled:
    """Its owner's or an admin's to do. A sweep that has ended stays as it is."""
    found = show_sweep(store, caller, sweep)
    check_owner(caller, found.owner, f"The sweep {found.id}")
    return request_sweep_cancel(store, found.id)


@operation("GET", "/series", "viewer")
def list_series(
    store: Store,
    caller: Caller,
    model: str | None = None,
    device: str | None = None,
    configuration: str | None = None,
    open_only: bool = False,
    cursor: Annotated[str, Field(pattern=r"^[0-9]{1,9}$")] | None = None,
    limit: Limit = 50,
    partial: bool = False,
) -> Page[SeriesInfo]:
    """The histories, each with its latest point and open regressions. `partial` matches parts of names."""
    wanted = SeriesFilter(model=model, device=device, configuration=configuration)
    found = queries.list_series(store, wanted, open_only, int(cursor or 0), limit + 1, partial=partial)
    return page_of(found, limit, lambda series: str(series.id))


@operation("GET", "/series/{series}", "viewer")
def series_history(
    store: Store, caller: Caller, series: _Number, before: _Number | None = None, limit: Limit = 60
) -> History:
    """Its latest points, or those before the point with the number `before`."""
    return queries.read_history(store, series, before, limit)


@operation("POST", "/series/accept", "user")
def accept_changes(store: Store, caller: Caller, body: Acceptance) -> list[Finding]:
    """Make the open regressions of the matching histories their baselines, and return them."""
    names = body.model_dump(exclude={"all"}, exclude_none=True)
    if body.all == bool(names):
        raise SpecError(
            "Say what to accept.",
            "Give either a series, a model, a device or a configuration, or else `all`.",
        )
    return accepting.accept_changes(store, SeriesFilter(**names), caller.name)


@operation("POST", "/findings/{finding}/accept", "user")
def accept_finding(store: Store, caller: Caller, finding: str) -> Finding:
    """Accept one open finding by its `id`. Refused if it has changed since it was given that id."""
    return accepting.accept_finding(store, finding, caller.name)


@operation("POST", "/findings/{finding}/undo", "user")
def undo_acceptance(store: Store, caller: Caller, finding: str) -> Finding:
    """Open an accepted finding again."""
    return accepting.undo_acceptance(store, finding)


@operation("GET", "/schedules", "viewer")
def list_schedules(
    store: Store, caller: Caller, cursor: str | None = None, limit: Limit = 50
) -> Page[Schedule]:
    """Each with its next slot and its latest ones. Only an admin is shown the folder of its file."""
    schedules = registry.list_schedules(store)
    for schedule in () if caller.may("admin") else schedules:
        schedule.path = Path(schedule.path).name
    return page_by_name(schedules, limit, cursor, lambda schedule: schedule.name)


@operation("DELETE", "/schedules/{schedule}", "admin")
def remove_schedule(store: Store, caller: Caller, schedule: str) -> Schedule:
    """Its sweeps and their history stay, and one that is running runs on."""
    return registry.remove_schedule(store, schedule)
