"""Records what became of a schedule's slots, and tells of each that did not run."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Literal

from sqlalchemy.orm import Session

from opfarm.notifications.webhook import queue_webhook
from opfarm.store.database import moment
from opfarm.store.tables.sweeps import ScheduleRow, SlotRow
from opfarm.sweeps.cron import Cron
from opfarm.sweeps.runs.launch import note_missed

Outcome = Literal["started", "missed", "failed"]
_LISTED = 30


@dataclass(frozen=True)
class Slot:
    at: float
    count: int = 1


def cron_of(row: ScheduleRow) -> Cron:
    return Cron(row.cron, row.timezone)


def due_slots(row: ScheduleRow, at: float) -> list[Slot]:
    """Oldest first. Past a few dozen, the first stands for all the oldest."""
    if row.next_at > at:
        return []
    later = takewhile(lambda slot: slot <= at, cron_of(row).slots_after(row.next_at))
    latest = deque(enumerate(later, 1), maxlen=_LISTED)
    return [Slot(row.next_at, latest[0][0] if latest else 1), *(Slot(slot) for _, slot in latest)]


def record_started(session: Session, row: ScheduleRow, slot: Slot, sweep_id: str, at: float) -> None:
    reason = "It waited for the sweep before it to end." if row.held_at == slot.at else None
    _record(session, row, slot, "started", reason, at).sweep_id = sweep_id


def record_unrun(
    session: Session, row: ScheduleRow, slots: Sequence[Slot], outcome: Outcome, reason: str, at: float
) -> None:
    """For the listing, the next report and, in one call, the webhook."""
    if not slots:
        return
    for slot in slots:
        said = reason if slot.count == 1 else f"{reason} This stands for {slot.count:,} slots in a row."
        _record(session, row, slot, outcome, said, at)
        note_missed(session, row.sweep_name, slot.at, said)
    count, cron = sum(slot.count for slot in slots), cron_of(row)
    when = f"at {cron.shown(slots[0].at)}"
    if count > 1:
        when = f"{count:,} times from {cron.shown(slots[0].at)} to {cron.shown(slots[-1].at)}"
    details = {"event": f"slot_{outcome}", "schedule": row.name, "count": count, "reason": reason}
    text = f"The sweep {row.sweep_name} did not run {when}. {reason}"
    queue_webhook(session, text, details | {"slots": [moment(slot.at).isoformat() for slot in slots]})


def _record(
    session: Session, row: ScheduleRow, slot: Slot, outcome: Outcome, reason: str | None, at: float
) -> SlotRow:
    made = SlotRow(
        schedule=row.name, at=slot.at, count=slot.count, outcome=outcome, reason=reason, settled_at=at
    )
    session.add(made)
    return made
