"""Jobs: submitting, reading, following, cancelling."""

from dataclasses import dataclass
from typing import Annotated

from pydantic import Field, NonNegativeInt
from sqlalchemy import select

from opfarm.access.tokens import Caller
from opfarm.api.operations.operation import Body, Limit, Page, check_owner, operation, page_of
from opfarm.errors import SpecError
from opfarm.fleet.device import LOCAL
from opfarm.scheduling import doorbell, model_blocks
from opfarm.scheduling.lanes import has_opened_lane
from opfarm.scheduling.model_blocks import Block
from opfarm.scheduling.queue import Each, Ticket, enqueue, enqueue_again, request_cancel
from opfarm.scheduling.wait_reasons import waiting_reason
from opfarm.store import jobs
from opfarm.store.database import Store, now
from opfarm.store.job_lists import newest_jobs
from opfarm.store.tables import AttemptRow
from opfarm_protocol.base import Message
from opfarm_protocol.result import Result, Status
from opfarm_protocol.spec import JobSpec

_QUIET_S = 2


class NewJob(Body):
    spec: JobSpec = Field(description="As `POST /specs` makes it. Its files must have been uploaded.")
    device: str = Field(default=LOCAL, description="A name, or a selector.")
    each: Each | None = None
    priority: int = 0
    labels: dict[str, str] = {}
    idempotency_key: str | None = Field(
        default=None, description="The same user, key and request give the same jobs again, and no new ones."
    )


class JobProgress(Message):
    job: str
    status: Status
    events: list[jobs.Event]
    activity: str | None
    """What is going on, or what the job is waiting for. Null once it has ended."""
    waiting: bool
    """It has been queued for a while."""


@dataclass(frozen=True)
class Logs:
    events: list[jobs.Event]
    runners: dict[str, str]
    """What each round's runner printed, by the artifact's name."""


@operation("POST", "/jobs", "user", repeatable=True)
def submit_jobs(store: Store, caller: Caller, body: NewJob) -> list[Result]:
    """Queue one job, or with `each` one for each match."""
    from opfarm.api.spec_checks import Vetting, check_labels, check_priority

    check_priority(caller, body.priority)
    check_labels(body.labels)
    Vetting(store, caller).check_spec(body.spec)
    ticket = Ticket(
        body.device, body.each, body.priority, body.labels, caller.name, idempotency_key=body.idempotency_key
    )
    with store.write() as session:
        queued = enqueue(session, body.spec, ticket)
    if has_opened_lane(session):  # The dispatcher knows of every other lane.
        doorbell.ring(store.home, "queued")
    return [show_job(store, caller, job.id) for job in queued]


@operation("GET", "/jobs", "viewer")
def list_jobs(
    store: Store,
    caller: Caller,
    status: tuple[Status, ...] = (),
    model: str | None = None,
    device: str | None = None,
    owner: str | None = None,
    sweep: str | None = None,
    label: tuple[Annotated[str, Field(pattern=r"^[^=]+=")], ...] = (),
    interleaved: bool | None = None,
    cursor: str | None = None,
    limit: Limit = 50,
) -> Page[Result]:
    """Newest first, without the long fields. A `label` is KEY=VALUE; `interleaved` jobs have a baseline."""
    labels = dict(pair.split("=", 1) for pair in label)
    with store.read() as session:
        rows = newest_jobs(
            session,
            limit=limit + 1,
            statuses=status,
            model=model,
            device=device,
            owner=owner,
            sweep=sweep,
            labels=labels,
            interleaved=interleaved,
            before=cursor,
        )
        results = [jobs.short_result(row) for row in rows]
        for row, result in zip(rows, results, strict=True):
            result.waiting_for = waiting_reason(session, row)
    return page_of(results, limit, lambda result: result.id)


@operation("GET", "/jobs/{job}", "viewer")
def show_job(store: Store, caller: Caller, job: str) -> Result:
    """By its id, or the start of it."""
    with store.read() as session:
        row = jobs.find_job(session, job, whole=True)
        result = jobs.full_result(session, row, store.files)
        result.waiting_for = waiting_reason(session, row)
        return result


@operation("GET", "/jobs/{job}/events", "viewer")
def job_progress(store: Store, caller: Caller, job: str, after: NonNegativeInt = 0) -> JobProgress:
    """Its events whose number is above `after`, and what it is doing now. Cheap enough to poll."""
    with store.read() as session:
        row = jobs.find_job(session, job)
        waited = row.status == "queued" and now(session) - row.submitted_at >= _QUIET_S
        reason = waiting_reason(session, row) if waited else None
        progress = session.scalar(select(AttemptRow.progress).filter_by(job_id=row.id, finished_at=None))
        activity = f"Waiting for {reason}." if reason else progress or "starting"
        return JobProgress(
            job=row.id,
            status=row.status,
            events=jobs.events_of(session, row.id, after),
            activity=None if row.status in jobs.ENDED else activity,
            waiting=bool(reason),
        )


@operation("GET", "/jobs/{job}/logs", "viewer")
def job_logs(store: Store, caller: Caller, job: str) -> Logs:
    from opfarm.runtimes.rounds import LOG

    with store.read() as session:
        row = jobs.find_job(session, job)
        events = jobs.events_of(session, row.id)
        artifacts = jobs.artifacts_of(session, row, store.files)
    logs = (a for a in artifacts if a.name.endswith(f"/{LOG}") and a.size_bytes)
    return Logs(events, {a.name: store.files.path(a.sha256).read_text(errors="replace") for a in logs})


@operation("GET", "/jobs/{job}/spec", "viewer")
def job_spec(store: Store, caller: Caller, job: str) -> JobSpec:
    """What it ran, to run again or as a baseline."""
    with store.read() as session:
        row = jobs.find_job(session, job)
    if row.spec is None:
        raise SpecError(
            f"The job {row.id} was imported, so it cannot run again.", "Profile the model with `opfarm run`."
        )
    return JobSpec.model_validate(row.spec)


@operation("POST", "/jobs/{job}/cancel", "user", repeatable=True)
def cancel_job(store: Store, caller: Caller, job: str) -> Result:
    """Its owner's or an admin's to do. A running job ends once its runner has been stopped."""
    with store.read() as session:
        row = jobs.find_job(session, job)
    check_owner(caller, row.owner, f"The job {row.id}")
    return show_job(store, caller, request_cancel(store, row.id))


@operation("POST", "/jobs/{job}/retry", "user")
def retry_job(store: Store, caller: Caller, job: str) -> Result:
    """Queue a new job with an ended one's files and options. Its owner's or an admin's to do."""
    from opfarm.api.spec_checks import Vetting, check_priority

    with store.read() as session:
        row = jobs.find_job(session, job)
    check_owner(caller, row.owner, f"The job {row.id}")
    check_priority(caller, row.priority)
    if row.spec and row.kind == "run":
        Vetting(store, caller).check_spec(JobSpec.model_validate(row.spec))
    with store.write() as session:
        again = enqueue_again(session, row.id, caller.name)
    return show_job(store, caller, again.id)


@operation("GET", "/blocks", "viewer")
def list_blocks(store: Store, caller: Caller) -> list[Block]:
    """The models that are kept off the fleet, because devices went down under them."""
    return model_blocks.list_blocks(store)


@operation("DELETE", "/blocks/{model}", "admin")
def unblock_model(store: Store, caller: Caller, model: str) -> list[Block]:
    """By the model's name, or the start of its hash."""
    return model_blocks.unblock(store, model)
