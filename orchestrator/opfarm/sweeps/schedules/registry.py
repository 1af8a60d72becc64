"""Adds, lists and removes schedules. One names a path on the orchestrator, so only an admin may add it."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Literal

from sqlalchemy import delete, func, select
from sqlalchemy.orm import Session

from opfarm.bundles.catalog import list_bundles
from opfarm.errors import NotFound, SpecError, suggest
from opfarm.fleet.inventory import list_devices
from opfarm.store.database import Store, moment, now
from opfarm.store.tables.sweeps import ScheduleRow, SlotRow
from opfarm.sweeps.cron import Cron, parse_cron, parse_timezone
from opfarm.sweeps.runs.launch import is_running
from opfarm.sweeps.schedules.slots import Outcome, due_slots, record_unrun
from opfarm_protocol.base import Message

DEFAULT_GRACE_S = 6 * 3600
_GRACES_S = (60, 366 * 86400)
_SLOTS_SHOWN = 40


@dataclass(frozen=True)
class NewSchedule:
    """What is None comes from the file's `schedule`."""

    path: Path
    cron: str | None
    timezone: str | None
    grace_s: float | None
    labels: Mapping[str, str]


class PastSlot(Message):
    at: datetime
    outcome: Outcome
    reason: str | None
    sweep_id: str | None
    late_s: float
    count: int
    """After a long downtime, one stands for this many slots from `at` on."""


class Schedule(Message):
    name: str
    path: str
    cron: str
    timezone: str
    grace_s: float
    """How late a slot may still start."""
    labels: dict[str, str]
    owner: str
    next_at: datetime
    state: Literal["scheduled", "due", "waiting"]
    """`due`: the next slot has come, and no farm has taken it. `waiting`: for the sweep before it to end."""
    slots: list[PastSlot]
    """The latest, newest first."""
    warnings: list[str] = []
    """When it is added: the holes that a sweep would have now."""


def add_schedule(store: Store, new: NewSchedule, user: str) -> Schedule:
    """Reads the orchestrator's disk. Scheduling a file again changes its schedule, and keeps its slots."""
    from opfarm.sweeps.expansion.file_check import check_sweep
    from opfarm.sweeps.file.labels import checked_labels
    from opfarm.sweeps.file.parser import read_sweep
    from opfarm.sweeps.file.problems import Problems, located

    problems = Problems(str(new.path))
    definition = read_sweep(new.path, problems)
    problems.raise_fatal()
    timing = definition.timing
    if (expression := timing.cron if new.cron is None else new.cron) is None:
        raise SpecError(f"{new.path} has no `schedule`.", 'Add one, or pass --cron "0 2 * * *".')
    cron = Cron(parse_cron(expression), parse_timezone(new.timezone or timing.timezone or "UTC"))
    grace_s = next(each for each in (new.grace_s, timing.grace_s, DEFAULT_GRACE_S) if each is not None)
    if not _GRACES_S[0] <= grace_s <= _GRACES_S[1]:
        raise SpecError(f"A grace of {grace_s:g} s is out of range.", "Give between a minute and a year.")
    check = check_sweep(new.path, list_devices(store), list_bundles(store), new.labels)
    for problem in check.problems:
        problems.add(problem.severity, problem.line, problem.message, problem.hint)
    problems.raise_fatal()
    warnings = [located(new.path.name, problem) for problem in check.problems]
    with store.write() as session:
        row = _row_for(session, definition.name, str(new.path))
        _set_cron(session, row, cron)
        row.grace_s, row.owner, row.changed_at = grace_s, user, now(session)
        row.labels = checked_labels(new.labels)
        session.add(row)
        return _shown(session, row).model_copy(update={"warnings": warnings})


def list_schedules(store: Store) -> list[Schedule]:
    with store.read() as session:
        return [_shown(session, row) for row in session.scalars(select(ScheduleRow).order_by("name")).all()]


def remove_schedule(store: Store, name: str) -> Schedule:
    """Its sweeps and their history stay."""
    with store.write() as session:
        row = session.get(ScheduleRow, name)
        if row is None:
            names = session.scalars(select(ScheduleRow.name)).all()
            raise NotFound(f"There is no schedule {name!r}.", suggest(name, names))
        removed = _shown(session, row)
        session.execute(delete(SlotRow).where(SlotRow.schedule == name))
        session.delete(row)
    return removed


def _row_for(session: Session, name: str, path: str) -> ScheduleRow:
    same_file = session.scalar(select(ScheduleRow).where(ScheduleRow.path == path))
    if same_file is None and (other := session.get(ScheduleRow, name)):
        raise SpecError(
            f"The schedule {name} already runs {other.path}.",
            f"Give this file another `name`, or first run `opfarm sweep schedule --remove {name}`.",
        )
    row = same_file or ScheduleRow(name=name, path=path)
    row.sweep_name = name
    return row


def _set_cron(session: Session, row: ScheduleRow, cron: Cron) -> None:
    if (row.cron, row.timezone) == (cron.expression, cron.timezone):
        return
    at = now(session)
    if row.cron:
        record_unrun(session, row, due_slots(row, at), "missed", "Its schedule was changed first.", at)
    # The clock may have been set back since the last slot.
    last = session.scalar(select(func.max(SlotRow.at)).where(SlotRow.schedule == row.name)) or 0
    row.cron, row.timezone, row.next_at = cron.expression, cron.timezone, cron.next_after(max(at, last))


def _shown(session: Session, row: ScheduleRow) -> Schedule:
    past = select(SlotRow).where(SlotRow.schedule == row.name).order_by(SlotRow.at.desc())
    slots = [
        PastSlot.model_validate(vars(slot) | {"at": moment(slot.at), "late_s": slot.settled_at - slot.at})
        for slot in session.scalars(past.limit(_SLOTS_SHOWN))
    ]
    state = "scheduled"
    if row.next_at <= now(session):
        state = "waiting" if is_running(session, row.sweep_name) else "due"
    stored = {name: getattr(row, name) for name in Schedule.model_fields if hasattr(row, name)}
    return Schedule.model_validate(stored | {"next_at": moment(row.next_at), "state": state, "slots": slots})
