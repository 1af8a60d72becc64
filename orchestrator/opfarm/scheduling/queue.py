"""Puts jobs into the queue, and takes them out unrun."""

import getpass
import hashlib
import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from sqlalchemy import exists, select
from sqlalchemy.orm import Session

from opfarm.bundles.bundle import SYSTEM
from opfarm.errors import SpecError, suggest
from opfarm.fleet.device import LOCAL, attributes_of
from opfarm.fleet.inventory import find_device
from opfarm.fleet.matching import candidates, no_match
from opfarm.fleet.selectors import is_name
from opfarm.scheduling.lanes import lane_for, leave_lane, open_lane, reroute, takers
from opfarm.store.database import Store, now
from opfarm.store.jobs import ENDED, find_job, find_jobs, log_event, new_job_id, summary_of_spec
from opfarm.store.tables import BlockRow, BundleRow, DeviceRow, JobRow, LaneRow, RouteRow, SubmissionRow
from opfarm_protocol.result import JobError, Status
from opfarm_protocol.spec import JobSpec

Each = Literal["device", "soc"]
MAX_PRIORITY = 1000
SWEEP_PRIORITY = -10
_LONGEST_KEY = 255


def current_user() -> str:
    try:
        return os.environ.get("OPFARM_USER") or getpass.getuser()
    except (KeyError, OSError):  # A container's uid may have no name.
        return "unknown"


@dataclass(frozen=True)
class Ticket:
    """Where a job goes in the queue, and whose it is."""

    selector: str = LOCAL
    each: Each | None = None
    priority: int = 0
    labels: Mapping[str, str] = field(default_factory=dict)
    owner: str = field(default_factory=current_user)
    sweep_id: str | None = None
    idempotency_key: str | None = None
    """The same owner and key give the same jobs again, and no new ones."""


def enqueue(session: Session, spec: JobSpec, ticket: Ticket) -> list[JobRow]:
    """One job, or with `each` one per match. A job that no device could ever run is refused."""
    (outcome,) = enqueue_many(session, [(spec, ticket)])
    if isinstance(outcome, SpecError):
        raise outcome
    return outcome


def enqueue_many(
    session: Session, entries: Sequence[tuple[JobSpec, Ticket]]
) -> list[list[JobRow] | SpecError]:
    """For each entry its jobs, or why it was refused. What entries share is looked up once."""
    intake = _Intake(session)
    outcomes: list[list[JobRow] | SpecError] = []
    for spec, ticket in entries:
        try:
            outcomes.append(intake.take(spec, ticket))
        except SpecError as refusal:
            outcomes.append(refusal)
    session.flush()
    return outcomes


def bundles_of(spec: JobSpec) -> list[str]:
    return sorted({side.bundle for side in (spec, spec.baseline) if side and side.bundle} - {SYSTEM})


def block_error(block: BlockRow) -> JobError:
    return JobError(
        kind="model",
        message=f"The model {block.model_name} is blocked: {block.cause}",
        hint=f"If the model is not at fault, run `opfarm job unblock {block.model_sha256[:12]}`.",
    )


def end_job(session: Session, job: JobRow, status: Status, error: JobError | None = None) -> None:
    job.status, job.finished_at = status, now(session)
    job.error = error.model_dump() if error else None
    if error and error.hint:
        job.error = {**error.model_dump(), "hint": error.hint.replace(" JOB`", f" {job.id}`")}
    log_event(session, job.id, f"Failed: {error.message}" if error else f"{status.capitalize()}.")
    leave_lane(session, job)


def cancel_job(session: Session, job: JobRow) -> None:
    """A queued job ends now; a running one once its runner has been stopped."""
    if job.status == "queued":
        end_job(session, job, "cancelled")
    elif job.status == "running":
        job.cancel_requested = True


def request_cancel(store: Store, job_id: str, *others: str) -> str:
    """Returns the whole id of the first."""
    with store.write() as session:
        jobs = find_jobs(session, [job_id, *others])
        for job in jobs:
            cancel_job(session, job)
        return jobs[0].id


def enqueue_again(session: Session, job_id: str, owner: str) -> JobRow:
    """A new job with an ended one's spec. The old one, and its result, stay as they are."""
    job = find_job(session, job_id)
    if job.kind != "run":
        raise SpecError(f"The job {job.id} is a health check.", "Run `opfarm device check NAME`.")
    if job.spec is None or job.selector is None:
        raise SpecError(f"The job {job.id} was imported, so there is nothing to run.")
    if job.status not in ENDED:
        raise SpecError(f"The job {job.id} is still {job.status}.", "Wait for it, or cancel it first.")
    ticket = Ticket(job.selector, None, job.priority, job.labels, owner)
    (again,) = enqueue(session, JobSpec.model_validate(job.spec), ticket)
    log_event(session, again.id, f"A retry of {job.id}.")
    return again


def follow_fleet(session: Session, changed: Sequence[DeviceRow]) -> None:
    """Once devices were added, changed or removed: end the queued jobs that none is left to run."""
    for device in changed:
        reroute(session, device)
    for lane in session.scalars(select(LaneRow).where(~exists().where(RouteRow.lane_id == LaneRow.id))).all():
        message = f"No device that matches {lane.selector} can run it any more."
        error = JobError(kind="device", message=message, hint="Submit it again.")
        for job in session.scalars(select(JobRow).filter_by(lane_id=lane.id)).all():
            end_job(session, job, "failed", error)


def _as_released(spec: JobSpec) -> JobSpec:
    """Without the warning that 0.1.0 did not give, so that a key from before an upgrade still matches."""
    warnings = [notice for notice in spec.warnings if notice.code != "input_chose_workload"]
    baseline = spec.baseline and _as_released(spec.baseline)
    return spec.model_copy(update={"warnings": warnings, "baseline": baseline})


class _Intake:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._now = now(session)
        self._blocks = {block.model_sha256: block for block in session.scalars(select(BlockRow))}
        self._places: dict[tuple[object, ...], list[str]] = {}
        self._open: set[str] = set()

    def take(self, spec: JobSpec, ticket: Ticket) -> list[JobRow]:
        if ticket.idempotency_key is None:
            return self._queue(spec, ticket)
        if not 0 < len(ticket.idempotency_key) <= _LONGEST_KEY or not ticket.idempotency_key.isprintable():
            raise SpecError("That cannot be an idempotency key.", f"Use 1 to {_LONGEST_KEY} characters.")
        asked = [_as_released(spec).model_dump(mode="json"), vars(ticket) | {"labels": dict(ticket.labels)}]
        digest = hashlib.sha256(json.dumps(asked, sort_keys=True).encode()).hexdigest()
        key = {"owner": ticket.owner, "key": ticket.idempotency_key}
        earlier = self._session.get(SubmissionRow, key)
        named = select(JobRow).where(JobRow.id.in_(earlier.job_ids if earlier else ()))
        jobs = list(self._session.scalars(named.order_by(JobRow.number)))
        if not jobs:
            jobs = self._queue(spec, ticket)
            self._session.merge(
                SubmissionRow(**key, digest=digest, job_ids=[j.id for j in jobs], at=self._now)
            )
        elif earlier and earlier.digest != digest:
            raise SpecError(
                f"The idempotency key {earlier.key!r} was used for another request: the job {jobs[0].id}.",
                "Use a new key for each new request.",
            )
        return jobs

    def _queue(self, spec: JobSpec, ticket: Ticket) -> list[JobRow]:
        if abs(ticket.priority) > MAX_PRIORITY:
            raise SpecError(
                f"The priority {ticket.priority} is out of range.", f"Keep it within ±{MAX_PRIORITY}."
            )
        for side in filter(None, (spec, spec.baseline)):
            if block := self._blocks.get(side.model.sha256):
                raise SpecError(block_error(block).message, block_error(block).hint)
        bundles = bundles_of(spec)
        key = (ticket.selector, ticket.each, *bundles)
        if key not in self._places:
            self._places[key] = _selectors(self._session, ticket, bundles)
        return [self._add(spec, ticket, selector, bundles) for selector in self._places[key]]

    def _add(self, spec: JobSpec, ticket: Ticket, selector: str, bundles: list[str]) -> JobRow:
        job = JobRow(
            id=new_job_id(),
            kind="run",
            status="queued",
            owner=ticket.owner,
            sweep_id=ticket.sweep_id,
            selector=selector,
            device_name=selector if is_name(selector) else None,
            priority=ticket.priority,
            labels=dict(ticket.labels),
            model_name=spec.model.name,
            model_sha256=spec.model.sha256,
            spec=spec.model_dump(mode="json"),
            interleaved=spec.baseline is not None,
            summary=summary_of_spec(spec),
            submitted_at=self._now,
        )
        lane = lane_for(job, bundles)
        if lane.id not in self._open and self._session.get(LaneRow, lane.id) is None:
            open_lane(self._session, lane, takers(self._session, lane))
        self._open.add(lane.id)
        job.lane_id = lane.id
        self._session.add(job)
        return job


def _selectors(session: Session, ticket: Ticket, bundles: list[str]) -> list[str]:
    by_name = is_name(ticket.selector)
    found = [find_device(session, ticket.selector)] if by_name else candidates(session, ticket.selector)
    if not found:
        raise no_match(session, ticket.selector)
    if bundles:
        found = _fitting(session, bundles, found)
    if by_name or ticket.each == "device":
        return [row.name for row in found]
    return _one_per_soc(ticket.selector, found) if ticket.each else [ticket.selector]


def _fitting(session: Session, bundles: list[str], found: list[DeviceRow]) -> list[DeviceRow]:
    from opfarm.scheduling.bundle_fit import misfit  # The bundle code is slow to import.

    for name in bundles:
        if session.get(BundleRow, name) is None:
            names = [*session.scalars(select(BundleRow.name)), SYSTEM]
            raise SpecError(f"There is no bundle {name!r}.", suggest(name, names))
    fitting = [device for device in found if not misfit(session, bundles, device)]
    if not fitting and (failure := misfit(session, bundles, found[0])):
        others = " Nor does it fit any other match." if len(found) > 1 else ""
        raise SpecError(f"{found[0].name}: {failure.message}{others}", failure.hint)
    return fitting


def _one_per_soc(selector: str, found: Sequence[DeviceRow]) -> list[str]:
    """Any free device of each SoC will do. One whose SoC is unknown, or no plain word, stands for itself."""
    socs = ((attributes_of(row).get("soc", ""), row.name) for row in found)
    plain = ((soc if set(soc).isdisjoint(",|*?[=<>!") else "", name) for soc, name in socs)
    return list(dict.fromkeys(f"{selector},soc={soc}" if soc.strip() else name for soc, name in plain))
