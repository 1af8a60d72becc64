"""People keep jobs off a device: they reserve it for themselves, or drain it for maintenance."""

from collections.abc import Collection

from sqlalchemy.orm import Session

from opfarm.errors import SpecError
from opfarm.fleet.device import LOCAL, Device, holder_of
from opfarm.fleet.history import DeviceEvent, history_of, record
from opfarm.fleet.inventory import describe, find_device
from opfarm.fleet.matching import candidates, no_match
from opfarm.fleet.selectors import is_name
from opfarm.store.database import Store, moment, now
from opfarm.store.tables import DeviceRow, LeaseRow

LONGEST_RESERVATION_S = 30 * 24 * 3600


def obstacle(device: DeviceRow, owner: str, at: float, *, is_check: bool = False) -> str | None:
    """Why the device takes none of this owner's jobs, if it does not. Being busy is no obstacle."""
    if holder_of(device, at) not in (None, owner):
        return f"{device.name} is reserved by {device.reserved_by} {_terms(device)}"
    if is_check:
        return None
    if device.drained:
        return f"{device.name} is drained ({device.drained})"
    if device.health == "quarantined":
        return f"{device.name} is quarantined ({device.last_fault})"
    return None


def absence(device: DeviceRow, hosts: Collection[str]) -> str | None:
    """`hosts` have a worker. This machine needs none, since whoever waits for a job runs it."""
    if device.host in hosts or device.host == LOCAL:
        return None
    return f"{device.name}'s host {device.host} has no worker"


def reserve(store: Store, selector: str, duration_s: float, reason: str | None, user: str) -> Device:
    """One device: among a selector's matches, one that the user has already, else the best that is left."""
    if not 0 < duration_s <= LONGEST_RESERVATION_S:
        raise SpecError("A reservation lasts more than no time, and at most 30 days.", "Try --for 2h.")
    with store.write() as session:
        at = now(session)
        found = named_or_matching(session, selector)
        open_ones = [device for device in found if holder_of(device, at) in (None, user)]
        if not open_ones:
            raise SpecError(
                f"{'; '.join(obstacle(device, user, at) or '' for device in found[:3])}.",
                "Wait, or end that with `opfarm device release NAME --force`.",
            )

        def rank(device: DeviceRow) -> tuple[bool, ...]:
            busy = session.get(LeaseRow, device.id) is not None
            return holder_of(device, at) != user, bool(obstacle(device, user, at)), busy

        device = min(open_ones, key=rank)
        expire_reservation(session, device, at)
        device.reserved_by, device.reserved_until = user, at + duration_s
        device.reserved_for = reason or device.reserved_for
        record(session, device, "reserved", f"By {user} {_terms(device)}.", user=user)
        return describe(session, device)


def prolong(store: Store, name: str, duration_s: float, user: str) -> None:
    """Make the user's reservation last at least this much longer."""
    with store.write() as session:
        device, at = find_device(session, name), now(session)
        if device.reserved_by == user:
            device.reserved_until = max(device.reserved_until or at, at + duration_s)


def release(store: Store, name: str, force: bool, user: str, holder: str | None = None) -> Device:
    """With `holder`, only that user's reservation is ended."""
    with store.write() as session:
        device = find_device(session, name)
        expire_reservation(session, device, now(session))
        if holder is not None and device.reserved_by not in (None, holder):
            raise SpecError(
                f"{device.name} is now reserved by {device.reserved_by}, not by {holder}.",
                "Nothing was released.",
            )
        if device.reserved_by not in (None, user) and not force:
            raise SpecError(
                f"{device.name} is reserved by {device.reserved_by}, not by you.", "Add --force to end that."
            )
        if device.reserved_by:
            record(
                session, device, "released", f"{user} ended {device.reserved_by}'s reservation.", user=user
            )
            _unreserve(device)
        return describe(session, device)


def expire_reservation(session: Session, device: DeviceRow, at: float) -> None:
    """Only puts it on record: a reservation stops holding at its time, whether or not this has run."""
    if device.reserved_by and not holder_of(device, at):
        cause = f"{device.reserved_by}'s reservation ran out."
        record(session, device, "released", cause, at=device.reserved_until)
        _unreserve(device)


def drain(store: Store, selector: str, reason: str | None, user: str) -> list[Device]:
    """A running job goes on to its end."""
    with store.write() as session:
        found = named_or_matching(session, selector)
        for device in found:
            if reason or not device.drained:
                device.drained = f"{user}: {reason}" if reason else f"by {user}"
                record(session, device, "drained", reason or "No reason was given.", user=user)
        return [describe(session, device) for device in found]


def resume(store: Store, selector: str, user: str) -> list[Device]:
    """A quarantined device stays so until it passes a check. Its recovery starts again, now."""
    with store.write() as session:
        found = named_or_matching(session, selector)
        for device in found:
            if device.drained:
                record(session, device, "resumed", f"It was drained ({device.drained}).", user=user)
                device.drained = None
            device.rung = 0
            _hasten_recovery(device)
        return [describe(session, device) for device in found]


def device_history(store: Store, name: str, limit: int, before: int | None) -> list[DeviceEvent]:
    with store.write() as session:
        device = find_device(session, name)
        expire_reservation(session, device, now(session))
    with store.read() as session:
        return history_of(session, device, limit, before)


def named_or_matching(session: Session, selector: str) -> list[DeviceRow]:
    found = [find_device(session, selector)] if is_name(selector) else candidates(session, selector)
    if not found:
        raise no_match(session, selector)
    return found


def _terms(device: DeviceRow) -> str:
    reason = f" ({device.reserved_for})" if device.reserved_for else ""
    return f"until {moment(device.reserved_until or 0):%Y-%m-%d %H:%M} UTC{reason}"


def _unreserve(device: DeviceRow) -> None:
    device.reserved_by = device.reserved_until = device.reserved_for = None
    _hasten_recovery(device)


def _hasten_recovery(device: DeviceRow) -> None:
    if device.health == "quarantined":
        device.check_at = device.look_at = 0.0
