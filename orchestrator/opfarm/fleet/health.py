"""A device's health: unknown, good, suspect or quarantined; and when it is next checked."""

import math

from sqlalchemy.orm import Session

from opfarm.fleet.history import record
from opfarm.fleet.recovery import next_rung
from opfarm.notifications.webhook import queue_webhook
from opfarm.settings import CHECK_INTERVAL_S
from opfarm.store.database import now
from opfarm.store.tables import DeviceRow

QUARANTINE_AFTER = 3
"""Faults in a row."""
_SUSPECT_CHECK_S = 10
_QUARANTINED_CHECK_S = 600


def _check_interval_s() -> float:
    """How long a device may go without a success before it is checked."""
    return CHECK_INTERVAL_S.read() or math.inf


def check_due_at(device: DeviceRow) -> float:
    return device.added_at + _check_interval_s() if device.check_at is None else device.check_at


def note_success(session: Session, device: DeviceRow, cause: str, job_id: str) -> None:
    before = device.health
    device.health, device.faults, device.last_fault, device.rung = "good", 0, None, 0
    interval_s = _check_interval_s()
    device.check_at = now(session) + interval_s if math.isfinite(interval_s) else None
    if before != "good":
        record(session, device, "good", cause, job_id=job_id)
    if before == "quarantined":
        _announce(session, device, "recovered", f"{device.name} is back in service. {cause}", cause)


def note_fault(session: Session, device: DeviceRow, cause: str, job_id: str, *, counts: bool) -> None:
    """One that the model may have caused does not count: the check that follows settles it."""
    moment, is_news = now(session), cause != device.last_fault
    device.faults, device.last_fault = device.faults + counts, cause
    if device.health == "quarantined":
        pause_s = 0 if next_rung(device, moment) else min(_QUARANTINED_CHECK_S, _check_interval_s())
        device.check_at = moment + pause_s
        if is_news:
            record(session, device, "recovery", f"A check failed: {cause}", job_id=job_id)
    elif device.faults >= QUARANTINE_AFTER:
        device.health, device.rung, device.check_at = "quarantined", 0, moment
        cause = f"{device.faults} faults in a row. The last: {cause}"
        record(session, device, "quarantined", cause, job_id=job_id)
        _announce(session, device, "quarantined", f"{device.name} is quarantined after {cause}", cause)
    else:
        check_soon(device, moment)
        if device.health != "suspect":
            device.health = "suspect"
            record(session, device, "suspect", cause, job_id=job_id)


def check_soon(device: DeviceRow, moment: float) -> None:
    device.check_at = min(check_due_at(device), moment + _SUSPECT_CHECK_S)


def _announce(session: Session, device: DeviceRow, event: str, text: str, cause: str) -> None:
    details = {"event": f"device.{event}", "device": device.name, "host": device.host, "cause": cause}
    queue_webhook(session, f"opfarm: {text}", details)
