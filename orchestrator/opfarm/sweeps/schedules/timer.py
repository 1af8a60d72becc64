"""Starts the sweeps whose slots have come. Any number of processes may do so at once."""

import logging
from collections.abc import Callable
from pathlib import Path

from sqlalchemy import select
from sqlalchemy.orm import Session

from opfarm.bundles.catalog import list_bundles
from opfarm.errors import InfrastructureError, OpfarmError
from opfarm.fleet.inventory import list_devices
from opfarm.store.database import Store, now
from opfarm.store.tables.sweeps import ScheduleRow
from opfarm.sweeps.plan import Plan
from opfarm.sweeps.runs.launch import is_running, start_sweep
from opfarm.sweeps.schedules.slots import Slot, cron_of, due_slots, record_started, record_unrun

_DOWN = "The farm was not running."
_BUSY = "The sweep before it was still running."
log = logging.getLogger(__name__)


def fire_due(store: Store, clock: Callable[[Session], float] = now) -> None:
    with store.read() as session:
        due = select(ScheduleRow).where(ScheduleRow.next_at <= clock(session))
        names = [row.name for row in session.scalars(due.order_by(ScheduleRow.next_at))]
    for name in names:
        try:
            _fire(store, name, clock)
        except InfrastructureError:  # The database is away: the slot stays due.
            raise
        except Exception as error:  # A full disk, or a fault of opfarm's own: the night must not vanish.
            log.exception("The schedule %s could not fire.", name)
            _fire(store, name, clock, f"It could not be started: {type(error).__name__}: {error}")


def _fire(store: Store, name: str, clock: Callable[[Session], float], failure: str | None = None) -> None:
    with store.read() as session:
        seen, at = session.get(ScheduleRow, name), clock(session)
        if seen is None or seen.next_at > at:
            return
        busy = is_running(session, seen.sweep_name)
    slots = due_slots(seen, at)
    latest = slots[-1]
    in_time = at - latest.at <= seen.grace_s
    if busy and in_time and seen.held_at == seen.next_at == latest.at:
        return
    plan = (failure or _plan(store, seen)) if in_time and not busy else None
    with store.write() as session:
        row = session.get(ScheduleRow, name)
        if row is None or (row.next_at, row.changed_at) != (seen.next_at, seen.changed_at):
            return  # Another process was quicker, or the schedule was changed meanwhile.
        _record_missed(session, row, slots[:-1] if in_time else slots, at)
        row.next_at = cron_of(row).next_after(latest.at)
        if in_time:
            _settle(session, row, latest, plan, at)


def _record_missed(session: Session, row: ScheduleRow, slots: list[Slot], at: float) -> None:
    held = [slot for slot in slots if slot == Slot(row.held_at or 0)]
    record_unrun(session, row, held, "missed", _BUSY, at)
    record_unrun(session, row, [slot for slot in slots if slot not in held], "missed", _DOWN, at)


def _settle(session: Session, row: ScheduleRow, slot: Slot, plan: Plan | str | None, at: float) -> None:
    if isinstance(plan, str):
        record_unrun(session, row, [slot], "failed", plan, at)
        return
    if plan:
        row.sweep_name = plan.name
    if plan is None or is_running(session, plan.name):
        row.next_at = row.held_at = slot.at
    else:
        record_started(session, row, slot, start_sweep(session, plan, row.owner, slot=slot.at).id, at)


def _plan(store: Store, row: ScheduleRow) -> Plan | str:
    """The plan, or why there is none."""
    # This brings NumPy in, which an idle tick does without.
    from opfarm.sweeps.expansion.planner import plan_sweep

    devices, bundles = list_devices(store), list_bundles(store)
    try:
        return plan_sweep(Path(row.path), devices, bundles, store.files, row.labels)
    except OpfarmError as error:
        return f"{error.message} {error.hint or ''}".strip()
