"""Ends an attempt: what that says of its device and its model, and whether the job is tried again."""

from collections.abc import Collection
from dataclasses import dataclass

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from opfarm.fleet.device import LOCAL
from opfarm.fleet.health import check_soon, note_fault, note_success
from opfarm.fleet.reservations import absence, obstacle
from opfarm.scheduling.lanes import lane_for, open_lane, takers
from opfarm.scheduling.leases import lapsed, offer_again, release_device, unclaimed
from opfarm.scheduling.model_blocks import acquit, has_succeeded, note_takedown
from opfarm.scheduling.presence import live_hosts
from opfarm.scheduling.queue import bundles_of, end_job
from opfarm.store.database import now
from opfarm.store.jobs import log_event
from opfarm.store.tables import AttemptRow, DeviceRow, JobRow
from opfarm_protocol.result import JobError
from opfarm_protocol.spec import JobSpec

MAX_ATTEMPTS = 3
MAX_ADOPTIONS = 5
DESERTED_AFTER_S = 120
"""How long past its lease a run waits for a worker to come back to its host."""
_BACKOFF_S = 1.0


@dataclass(frozen=True)
class Evidence:
    error: JobError | None = None
    retryable: bool = False
    reached: bool = True
    """The device answered, and told its facts."""
    in_round: bool = False
    """A runner was running when it went wrong."""
    went_down: bool = False
    """The device rebooted, or vanished for good."""


def assign_blame(session: Session, job: JobRow, device: DeviceRow, evidence: Evidence) -> None:
    error = evidence.error
    if error is None:
        note_success(session, device, "A job succeeded." if job.kind == "run" else "A check passed.", job.id)
        if job.kind == "run":
            acquit(session, job, device.name)
        return
    cause = error.message.removeprefix(f"{device.name}: ")
    if job.kind != "run":
        _judge_check(session, job, device, evidence, error, cause)
    elif error.kind == "device":
        suspect_model = evidence.in_round and not has_succeeded(session, job, device.name)
        # What no retry can mend, such as a full disk, may only be a model that is too large.
        note_fault(session, device, cause, job.id, counts=evidence.retryable and not suspect_model)
        if suspect_model and evidence.went_down:
            note_takedown(session, job, device.name)
    elif error.kind == "timeout":  # A slow model, or a device that hangs: a check tells which.
        check_soon(device, now(session))


def _judge_check(
    session: Session, job: JobRow, device: DeviceRow, evidence: Evidence, error: JobError, cause: str
) -> None:
    """A device for which the default runtime has no build may serve the others well, so that is no fault."""
    if error.kind == "device" or (error.kind == "timeout" and evidence.in_round):
        note_fault(session, device, cause, job.id, counts=True)
    elif evidence.reached and error.kind != "timeout" and not evidence.retryable:
        note_success(session, device, f"It answers, though the check's model cannot run: {cause}", job.id)


def end_attempt(
    session: Session, attempt: AttemptRow, error: JobError | None, *, retry: bool = False
) -> None:
    """Without `retry`, a device's fault is still worth a try on another device."""
    job = attempt.job
    attempt.finished_at, attempt.progress = now(session), None
    attempt.error = {**error.model_dump(), "retryable": retry} if error else None
    release_device(session, attempt)
    if job.cancel_requested and job.error:  # The farm stopped it, not its owner.
        end_job(session, job, "failed", JobError.model_validate(job.error))
    elif job.cancel_requested:
        end_job(session, job, "cancelled")
    elif error is None:
        end_job(session, job, "succeeded")
    elif (retry or error.kind == "device") and _queue_again(session, attempt, anywhere=retry):
        log_event(session, job.id, f"Attempt {attempt.number} failed, and will be retried: {error.message}")
    else:
        end_job(session, job, "failed", error)


def abandon(session: Session, attempt: AttemptRow, why: str) -> None:
    """The next attempt on that device, be it only a check, stops whatever this one left running."""
    if attempt.started_at and (device := session.get(DeviceRow, attempt.device_id)):
        check_soon(device, now(session))
    error = JobError(
        kind="infrastructure", message=why, hint="`opfarm status` shows the workers and their logs."
    )
    end_attempt(session, attempt, error, retry=True)


def recover_lapsed(session: Session, hosts: Collection[str]) -> None:
    """`hosts` are those on which somebody can take an attempt up."""
    for attempt in lapsed(session):
        attempt.adoptions += 1
        if attempt.adoptions > MAX_ADOPTIONS:
            abandon(session, attempt, "Its worker died again and again.")
        else:
            offer_again(session, attempt, "Its worker died or went silent; another may take it up.")
    moment = now(session)
    for attempt in unclaimed(session):
        if attempt.host not in hosts:
            overdue = moment > attempt.expires_at + (DESERTED_AFTER_S if attempt.started_at else 0)
            if overdue or attempt.job.cancel_requested:
                abandon(session, attempt, f"The host {attempt.host} has no worker.")


def abandon_orphans(session: Session, but: Collection[str]) -> None:
    """With no farm up, nobody will come for an attempt whose process ended. `but` are jobs' ids."""
    for attempt in unclaimed(session):
        orphaned = attempt.started_at or attempt.expires_at < now(session)
        if orphaned and attempt.host == LOCAL and attempt.job_id not in but:
            abandon(session, attempt, "The process that ran it ended, and no farm is up.")


def _queue_again(session: Session, attempt: AttemptRow, *, anywhere: bool) -> bool:
    """In a lane of its own, which remembers where it failed."""
    job, moment = attempt.job, now(session)
    started = select(func.count(AttemptRow.started_at)).filter_by(job_id=job.id)
    if job.kind != "run" or (session.scalar(started) or 0) >= MAX_ATTEMPTS:
        return False
    lane = lane_for(job, bundles_of(JobSpec.model_validate(job.spec)))
    lane.id, lane.not_before = attempt.id, moment + _BACKOFF_S * min(job.attempts, MAX_ATTEMPTS)
    for failed in session.scalars(select(AttemptRow).filter_by(job_id=job.id)):
        (lane.avoided if (failed.error or {}).get("retryable") else lane.barred).append(failed.device["unit"])
    devices, hosts = takers(session, lane), live_hosts(session)
    in_service = (not (obstacle(d, job.owner, moment) or absence(d, hosts)) for d in devices)
    if not (devices and (anywhere or any(in_service))):
        return False
    open_lane(session, lane, devices)
    job.status, job.lane_id = "queued", lane.id
    return True
