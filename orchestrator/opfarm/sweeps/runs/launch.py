"""Starts, finds and resumes sweeps. A sweep is rows, so whoever looks at it next can carry it on."""

import hashlib
import json
import secrets
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from sqlalchemy import insert, select, update
from sqlalchemy.orm import Session

from opfarm.errors import SpecError
from opfarm.fleet.device import LOCAL
from opfarm.fleet.inventory import find_device
from opfarm.fleet.matching import candidates, no_match
from opfarm.fleet.selectors import is_name
from opfarm.scheduling.presence import has_ended, live_hosts
from opfarm.scheduling.wait_reasons import unavailability
from opfarm.store.database import Store, now
from opfarm.store.tables import Document
from opfarm.store.tables.sweeps import CellRow, MissedSlotRow, SeriesRow, SweepLabelRow, SweepRow
from opfarm.sweeps.history.baselines import on_inputs_of, stored_baseline
from opfarm.sweeps.history.figures import Readings, unmeasured
from opfarm.sweeps.history.series import Point
from opfarm.sweeps.plan import Cell, Hole, Plan
from opfarm.sweeps.report import Gate, SweepSummary
from opfarm.sweeps.runs.progress import cancel_sweep
from opfarm.sweeps.runs.report import find_sweep, summary_of
from opfarm_protocol.base import Message
from opfarm_protocol.result import JobError
from opfarm_protocol.spec import JobSpec


@dataclass
class PlacedCell:
    cell: Cell
    device: str
    """The selector itself, where nothing matches it."""
    series: SeriesRow | None
    found: bool


def place_cells(session: Session, cells: Sequence[Cell], owner: str) -> list[PlacedCell]:
    """Cells whose selectors lead to the same device become one, with the tighter budgets."""
    known: dict[tuple[str, str], dict[str, SeriesRow]] = defaultdict(dict)
    for row in session.scalars(select(SeriesRow).where(SeriesRow.model.in_({cell.model for cell in cells}))):
        known[row.model, row.configuration][row.device] = row
    matches = {selector: _matches(session, selector, owner) for selector in {cell.device for cell in cells}}
    placed: dict[tuple[str, str, str], PlacedCell] = {}
    for cell in cells:
        histories, names = known[cell.model, cell.configuration], matches[cell.device]
        if isinstance(names, Hole):
            holed = cell if cell.hole else cell.model_copy(update={"spec": None, "hole": names})
            new = PlacedCell(holed, cell.device, histories.get(cell.device), found=False)
        else:
            device = _keep_to(cell.device, names, histories)
            new = PlacedCell(cell.model_copy(), device, histories.get(device), found=True)
        first = placed.setdefault((cell.model, new.device, cell.configuration), new)
        if first is not new:
            first.cell.budgets = first.cell.budgets.tightened(cell.budgets)
    return list(placed.values())


def _keep_to(selector: str, names: Sequence[str], histories: dict[str, SeriesRow]) -> str:
    """The device that this selector chose before, else one with a history, else the best match."""
    used = [histories[name] for name in names if name in histories]
    return max(used, key=lambda row: (row.selector == selector, row.last_sweep)).device if used else names[0]


def _matches(session: Session, selector: str, owner: str) -> list[str] | Hole:
    """Best first: in service, and then known to this selector, so that its cells share one unit."""
    try:
        rows = [find_device(session, selector)] if is_name(selector) else candidates(session, selector)
        if not rows:
            raise no_match(session, selector)
    except SpecError as error:
        return Hole(kind="device", message=error.message, hint=error.hint)
    used = set(session.scalars(select(SeriesRow.device).filter_by(selector=selector).distinct()))
    rows.sort(key=lambda row: (unavailability(session, row, owner) is not None, row.name not in used))
    return [row.name for row in rows]


class Started(Message):
    sweep: SweepSummary
    resumed: bool = False
    superseded: list[str] = []
    """Interrupted sweeps of the same name, which were cancelled because their files or labels differ."""


def start_sweep(
    session: Session,
    plan: Plan,
    owner: str,
    *,
    slot: float | None = None,
    gate: Gate | None = None,
    is_stored: Callable[[str], bool] = lambda _: True,
) -> SweepRow:
    """Only inserts rows: `advance_sweeps` queues the jobs. What is wrong with a cell becomes its hole."""
    sweep = SweepRow(
        **plan.model_dump(exclude={"cells"}),
        id=secrets.token_hex(6),
        status="running",
        owner=owner,
        fingerprint=_fingerprint(plan),
        gate=gate.model_dump() if gate else None,
        slot=slot,
        started_at=now(session),
    )
    session.add(sweep)
    session.flush()
    placed = place_cells(session, plan.cells, owner)
    sweep.notes = [*plan.notes, *_dropped_models(session, sweep, plan)]
    if gate is None:
        _join_history(session, sweep, placed)
    baselines = [
        stored_baseline(session, one.series.number, gate, is_stored) if gate and one.series else None
        for one in placed
    ]
    if placed:
        session.execute(insert(CellRow), list(map(partial(_cell_fields, sweep), placed, baselines)))
    return sweep


def begin_sweep(store: Store, plan: Plan, gate: Gate | None, user: str) -> Started:
    """Starts a sweep, unless this user has the very same one under way."""
    fingerprint, gated = _fingerprint(plan), gate.model_dump() if gate else None
    with store.write() as session:
        own = select(SweepRow).filter_by(status="running", name=plan.name, owner=user)
        running = [sweep for sweep in session.scalars(own) if sweep.gate == gated]
        for sweep in running:
            if (sweep.fingerprint, sweep.labels) == (fingerprint, plan.labels):
                return Started(sweep=summary_of(session, sweep), resumed=True)
        stale = [] if LOCAL in live_hosts(session) else [sweep for sweep in running if _interrupted(sweep)]
        for sweep in stale:
            cancel_sweep(session, sweep)
        new = start_sweep(session, plan, user, gate=gate, is_stored=store.files.retain)
        return Started(sweep=summary_of(session, new), superseded=[sweep.id for sweep in stale])


def resume_sweep(store: Store, sweep_id: str, plan: Plan | None) -> Started:
    """With a plan, refuses if that is not what the sweep began with."""
    with store.read() as session:
        sweep = find_sweep(session, sweep_id)
        if sweep.status == "cancelled":
            raise SpecError(f"The sweep {sweep.id} was cancelled.", "Start a new one, without --resume.")
        if plan and _fingerprint(plan) != sweep.fingerprint:
            raise SpecError(
                f"The model files, the sweep file or its devices have changed since {sweep.id} began.",
                "Start a new sweep, without --resume; or leave the file out to finish with the stored files.",
            )
        return Started(sweep=summary_of(session, sweep), resumed=True)


def is_running(session: Session, name: str) -> bool:
    """Gates do not count."""
    running = select(SweepRow.gate).filter_by(status="running", name=name)
    return any(gate is None for gate in session.scalars(running))


def note_missed(session: Session, name: str, slot: float, reason: str) -> None:
    """The next sweep of this name reports it."""
    session.add(MissedSlotRow(name=name, slot=slot, reason=reason))


def _interrupted(sweep: SweepRow) -> bool:
    return sweep.follower is not None and (not sweep.follower or has_ended(sweep.follower))


def _fingerprint(plan: Plan) -> str:
    cells = [cell.model_dump(mode="json", exclude={"spec": {"warnings"}}) for cell in plan.cells]
    return hashlib.sha256(json.dumps(cells, sort_keys=True).encode()).hexdigest()


def _dropped_models(session: Session, sweep: SweepRow, plan: Plan) -> list[str]:
    """A file that no longer matches a glob has no cell, and would vanish without a word."""
    earlier = select(SweepRow.number).filter_by(name=sweep.name, status="finished", gate=None)
    last = session.scalar(earlier.order_by(SweepRow.number.desc()).limit(1))
    models = set(session.scalars(select(CellRow.model).filter_by(sweep=last).distinct()))
    dropped = sorted(models - {cell.model for cell in plan.cells})
    return (
        [f"The last sweep ran these models, and this one does not: {', '.join(dropped)}."] if dropped else []
    )


def _join_history(session: Session, sweep: SweepRow, placed: list[PlacedCell]) -> None:
    session.add_all(SweepLabelRow(key=k, value=v, sweep=sweep.number) for k, v in sweep.labels.items())
    session.execute(update(MissedSlotRow).filter_by(sweep=None, name=sweep.name).values(sweep=sweep.number))
    for one in placed:
        if one.found and one.series is None:
            names = {"model": one.cell.model, "configuration": one.cell.configuration, "device": one.device}
            one.series = SeriesRow(**names, last_sweep=0, standing={})
            session.add(one.series)
        if one.series:
            one.series.selector = one.cell.device
    session.flush()


def _cell_fields(sweep: SweepRow, placed: PlacedCell, found: tuple[Point, JobSpec] | None) -> Document:
    cell, spec, baseline = placed.cell, placed.cell.spec, None
    if spec and found:
        baseline = found[0].model_dump(mode="json")
        spec = spec.model_copy(update={"baseline": on_inputs_of(spec, found[1])})
    budgets = cell.budgets
    if spec:
        budgets = budgets.on(spec.backend, reference=spec.reference is not None, gate=sweep.gate is not None)
    runs = [unmeasured(JobError(**cell.hole.model_dump()))] if cell.hole else []
    return {
        "sweep": sweep.number,
        "model": cell.model,
        "device": placed.device,
        "configuration": cell.configuration,
        "series": placed.series.number if placed.series else None,
        "state": "pending" if spec else "measured",
        "spec": spec.model_dump(mode="json") if spec else None,
        "budgets": budgets.model_dump(),
        "baseline": baseline,
        "readings": Readings(runs=runs).model_dump(mode="json"),
    }
