"""The fleet, and one device."""

from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache

from fastapi import APIRouter, Response
from sqlalchemy import select
from sqlalchemy.orm import Session

from opfarm.api.operations.devices import device_history, list_devices, show_device
from opfarm.execution.readiness import MAX_TEMPERATURE_C
from opfarm.fleet.device import Device
from opfarm.fleet.inventory import count_states
from opfarm.scheduling.presence import live_hosts
from opfarm.store.database import Store, moment
from opfarm.store.tables import JobRow
from opfarm.web.dashboard.pages import PAGE_ROWS, Digits, PageRoute, Text, Visit
from opfarm.web.dashboard.results import ResultFilter, find_results

_RECENT_JOBS = 10
router = APIRouter(route_class=PageRoute)


@dataclass(frozen=True)
class Member:
    device: Device
    has_worker: bool
    job_kind: str | None
    job_owner: str | None
    job_model: str | None
    temperature_c: float | None
    read_at: datetime | None

    @property
    def is_hot(self) -> bool:
        """By the limit that a job has unless it sets its own."""
        return (self.temperature_c or 0) >= MAX_TEMPERATURE_C


@router.get("/")
def fleet_page(visit: Visit, selector: Text = None, cursor: Text = None) -> Response:
    page, nothing = visit.search(list_devices, selector, cursor, PAGE_ROWS)
    with visit.store.read() as session:
        hosts, states = live_hosts(session), count_states(session)
        members = [_member(visit.store, session, device, hosts) for device in page.items]
    return visit.show("fleet.html", members=members, states=states, page=page, nothing=nothing)


@router.get("/devices/{name}")
def device_page(visit: Visit, name: str, cursor: Digits = None) -> Response:
    device = visit.call(show_device, name)
    with visit.store.read() as session:
        member = _member(visit.store, session, device, live_hosts(session))
    return visit.show(
        "device.html",
        member=member,
        events=visit.call(device_history, device.name, cursor, PAGE_ROWS),
        results=visit.call(find_results, ResultFilter(device=device.name, exact=True), _RECENT_JOBS).items,
    )


def _member(store: Store, session: Session, device: Device, hosts: set[str]) -> Member:
    holding = select(JobRow.kind, JobRow.owner, JobRow.model_name).filter_by(id=device.job)
    kind, owner, model = session.execute(holding).one() if device.job else (None, None, None)
    temperature_c, read_at = _last_reading(store, session, device.name)
    return Member(device, device.host in hosts, kind, owner, model, temperature_c, read_at)


def _last_reading(store: Store, session: Session, device: str) -> tuple[float | None, datetime | None]:
    """An imported result has no selector, and says nothing of how the device is now."""
    jobs = select(JobRow.id, JobRow.selector, JobRow.finished_at)
    newest = jobs.filter_by(device_name=device, status="succeeded", kind="run").order_by(JobRow.number.desc())
    for job in session.execute(newest.limit(_RECENT_JOBS)).all():
        if job.selector and job.finished_at:
            return _last_temperature_c(store, job.id), moment(job.finished_at)
    return None, None


@lru_cache(maxsize=4096)
def _last_temperature_c(store: Store, job_id: str) -> float | None:
    """Kept, since the readings lie in one document with all of the job's ops."""
    with store.read() as session:
        detail = session.scalar(select(JobRow.detail).filter_by(id=job_id)) or {}
    readings = [
        one.get("temperature_c")
        for key in ("rounds", "conditions", "sustained")
        for one in detail.get(key, [])
    ]
    return next((value for value in reversed(readings) if value is not None), None)
