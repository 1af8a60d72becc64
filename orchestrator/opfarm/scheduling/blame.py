"""What the end of an attempt says about its device, and about its model."""

from dataclasses import dataclass

from sqlalchemy.orm import Session

from opfarm.fleet.health import check_soon, note_fault, note_success
from opfarm.scheduling.takedowns import acquit, has_succeeded, note_takedown
from opfarm.store.database import now
from opfarm.store.tables import DeviceRow, JobRow
from opfarm_protocol.result import JobError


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
