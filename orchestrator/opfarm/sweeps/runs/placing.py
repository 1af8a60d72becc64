"""Gives each cell one device, and keeps it there from night to night."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import select
from sqlalchemy.orm import Session

from opfarm.errors import SpecError
from opfarm.fleet.inventory import find_device
from opfarm.fleet.matching import candidates, no_match
from opfarm.fleet.selectors import is_name
from opfarm.scheduling.reasons import unavailability
from opfarm.store.tables.sweeps import SeriesRow
from opfarm.sweeps.plan import Cell, Hole


@dataclass
class Placed:
    cell: Cell
    device: str
    """The selector itself, where nothing matches it."""
    series: SeriesRow | None
    found: bool


def place_cells(session: Session, cells: Sequence[Cell], owner: str) -> list[Placed]:
    """Cells whose selectors lead to the same device become one, with the tighter budgets."""
    known: dict[tuple[str, str], dict[str, SeriesRow]] = defaultdict(dict)
    for row in session.scalars(select(SeriesRow).where(SeriesRow.model.in_({cell.model for cell in cells}))):
        known[row.model, row.configuration][row.device] = row
    matches = {selector: _matches(session, selector, owner) for selector in {cell.device for cell in cells}}
    placed: dict[tuple[str, str, str], Placed] = {}
    for cell in cells:
        histories, names = known[cell.model, cell.configuration], matches[cell.device]
        if isinstance(names, Hole):
            holed = cell if cell.hole else cell.model_copy(update={"spec": None, "hole": names})
            new = Placed(holed, cell.device, histories.get(cell.device), found=False)
        else:
            device = _keep_to(cell.device, names, histories)
            new = Placed(cell.model_copy(), device, histories.get(device), found=True)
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
