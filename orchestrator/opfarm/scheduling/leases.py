"""A lease's terms: how long it lasts, its fencing token, and what happens when it runs out."""

from collections.abc import Collection

from sqlalchemy import bindparam, select
from sqlalchemy.orm import Session

from opfarm.scheduling.presence import has_ended
from opfarm.settings import LEASE_S
from opfarm.store.database import now
from opfarm.store.jobs import log_event
from opfarm.store.tables import AttemptRow, DeviceRow, LeaseRow

_RESEND_S = 3
_TOKEN_EPOCH_S = 1_750_000_000
_UNCLAIMED = select(AttemptRow).where(AttemptRow.finished_at.is_(None), AttemptRow.claimed_by.is_(None))
_HELD = (
    select(LeaseRow, DeviceRow)
    .join(DeviceRow)
    .where(LeaseRow.attempt_id == bindparam("attempt"))
    .execution_options(autoflush=False)  # No attempt ends in the transaction that began it.
)


def next_token(device: DeviceRow, moment: float) -> int:
    """It follows the clock, so a restored backup cannot rewind it. It fits 32 bits until 2093."""
    device.token = max(device.token + 1, int(moment) - _TOKEN_EPOCH_S)
    return device.token


def release_device(session: Session, attempt: AttemptRow) -> DeviceRow | None:
    """Returns it, or None if the attempt had given it back already."""
    held = session.execute(_HELD, {"attempt": attempt.id}).first()
    if held is None:
        return None
    lease, device = held
    device.look_at = 0.0
    session.delete(lease)
    return device


def lapsed(session: Session) -> list[AttemptRow]:
    """The attempts whose holder has died or gone silent."""
    held = AttemptRow.finished_at.is_(None), AttemptRow.claimed_by.is_not(None)
    holders = session.scalars(select(AttemptRow.claimed_by).where(*held).distinct())
    dead = [process for process in holders if has_ended(process or "")]
    over = (AttemptRow.expires_at < now(session)) | AttemptRow.claimed_by.in_(dead)
    return list(session.scalars(select(AttemptRow).where(*held, over)))


def offer_again(session: Session, attempt: AttemptRow, why: str) -> None:
    """Put a live attempt up for adoption. The new token shuts its last holder out, here and on the device."""
    moment = now(session)
    lease = session.scalar(select(LeaseRow).where(LeaseRow.attempt_id == attempt.id))
    device = session.get(DeviceRow, attempt.device_id) if lease else None
    attempt.token = next_token(device, moment) if device else attempt.token + 1
    attempt.claimed_by = attempt.sent_at = None
    attempt.expires_at = moment + LEASE_S.read()
    log_event(session, attempt.job_id, why)


def unclaimed(session: Session) -> list[AttemptRow]:
    return list(session.scalars(_UNCLAIMED))


def due_for_sending(session: Session, hosts: Collection[str]) -> list[AttemptRow]:
    """A task may be lost with the broker, so it is sent until it is claimed."""
    before = now(session) - _RESEND_S
    return [a for a in unclaimed(session) if a.host in hosts and (a.sent_at is None or a.sent_at < before)]
