"""Which devices a selector means."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from opfarm.errors import SpecError, suggest
from opfarm.fleet.device import LOCAL, SELECTOR_KEYS, attributes_of
from opfarm.fleet.selectors import is_name, matches, parse_selector
from opfarm.store.tables import DeviceRow


def selects(selector: str, row: DeviceRow) -> bool:
    """The orchestrator's own machine takes only jobs that name it, or `os=linux` would land there."""
    if row.name == LOCAL and not is_name(selector):
        return any(
            term.key == "name" and term.value == LOCAL for term in parse_selector(selector)
        ) and matches(selector, attributes_of(row))
    return matches(selector, attributes_of(row))


def candidates(session: Session, selector: str) -> list[DeviceRow]:
    """Every match, free or not."""
    query = select(DeviceRow).order_by(DeviceRow.name)
    if is_name(selector):
        return list(session.scalars(query.where(DeviceRow.name == selector)))
    parse_selector(selector)
    return [row for row in session.scalars(query) if selects(selector, row)]


def no_match(session: Session, selector: str) -> SpecError:
    """Names the first term that leaves no device."""
    left = [attributes_of(row) for row in session.scalars(select(DeviceRow).where(DeviceRow.name != LOCAL))]
    keys = {key for attributes in left for key in attributes} | set(SELECTOR_KEYS)
    hint = "Add one with `opfarm device add NAME URL`."
    for term in parse_selector(selector) if left else ():
        values = sorted({attributes[term.key] for attributes in left if term.key in attributes})
        left = [attributes for attributes in left if term.holds(attributes)]
        if not left:
            if term.key not in keys:
                hint = f"No device has a fact or tag {term.key!r}. {suggest(term.key, keys)}"
            else:
                hint = (
                    f"{term} leaves none: {term.key} is {', '.join(values[:20]) or 'unknown'} on the devices."
                )
            break
    unread = select(DeviceRow.name).where(DeviceRow.facts.is_(None), DeviceRow.name != LOCAL).limit(1)
    if name := session.scalar(unread):
        hint += f" The facts of {name} are not read yet: `opfarm device check {name}` reads them."
    return SpecError(f"No device matches {selector}.", hint)
