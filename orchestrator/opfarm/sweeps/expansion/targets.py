"""What the `devices` of a sweep mean in today's fleet."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache

from opfarm.errors import suggest
from opfarm.fleet.device import LOCAL, SELECTOR_KEYS, Device, attributes_of
from opfarm.fleet.matching import selects
from opfarm.fleet.selectors import is_name, parse_selector
from opfarm.fleet.socs import find_soc
from opfarm.store.tables import DeviceRow
from opfarm.sweeps.file.definition import DeviceEntry
from opfarm.sweeps.file.problems import Problems
from opfarm.sweeps.plan import Hole

_SELECTED_BY = {"name", "host", "url", "tags", "facts"}


@dataclass(frozen=True)
class SweepTarget:
    """A cell's device: a name, or a selector from whose matches the sweep picks one."""

    name: str
    line: int
    candidates: list[dict[str, str]] = field(default_factory=list)
    """The attributes of each device that it may turn out to be."""
    hole: Hole | None = None

    def socs(self) -> set[str | None]:
        return {soc_name(each["soc"]) if "soc" in each else None for each in self.candidates}


def soc_name(text: str) -> str:
    known = find_soc(text)
    return known.name if known else text.upper()


class Fleet:
    def __init__(self, devices: Sequence[Device], problems: Problems) -> None:
        self._problems = problems
        # The orchestrator's own machine is in the inventory only from its first job on.
        rows = {LOCAL: DeviceRow(name=LOCAL, host=LOCAL, url="local://", tags={})}
        for device in devices:
            rows[device.name.lower()] = DeviceRow(**device.model_dump(include=_SELECTED_BY))
        self._rows = [row for _, row in sorted(rows.items())]
        self.targets = cache(self._targets)

    def _targets(self, entry: DeviceEntry) -> list[SweepTarget]:
        rows = [row for row in self._rows if selects(entry.selector, row)]
        if not rows:
            return [self._absent(entry)]
        if entry.each == "device" or is_name(entry.selector):
            return [SweepTarget(row.name, entry.line, [attributes_of(row)]) for row in rows]
        groups: dict[str, list[dict[str, str]]] = {}
        for row in rows:
            attributes, name = attributes_of(row), entry.selector
            if entry.each == "soc":
                name = _for_soc(entry.selector, attributes["soc"]) if "soc" in attributes else row.name
            groups.setdefault(name, []).append(attributes)
        return [SweepTarget(name, entry.line, candidates) for name, candidates in groups.items()]

    def _absent(self, entry: DeviceEntry) -> SweepTarget:
        """It keeps what its selector tells of it, so that the rules which matched it still do."""
        if is_name(entry.selector):
            told = {"name": entry.selector.lower()}
            message = f"There is no device {entry.selector!r}."
            hint = suggest(entry.selector, [row.name for row in self._rows])
        else:
            terms = parse_selector(entry.selector)
            told = {"name": ""} | {term.key: term.value for term in terms if term.relation in ("=", "==")}
            message, hint = f"No device matches {entry.selector}.", self._why_none(entry.selector)
        self._problems.add("error", entry.line, message, hint)
        return SweepTarget(
            entry.selector, entry.line, [told], Hole(kind="device", message=message, hint=hint)
        )

    def _why_none(self, selector: str) -> str:
        fleet = [attributes_of(row) for row in self._rows if row.name != LOCAL]
        keys = {key for attributes in fleet for key in attributes} | set(SELECTOR_KEYS)
        for term in parse_selector(selector) if fleet else ():
            if term.key not in keys:
                return f"No device has a fact or tag {term.key!r}. {suggest(term.key, keys)}"
            values = {attributes[term.key] for attributes in fleet if term.key in attributes}
            fleet = [attributes for attributes in fleet if term.holds(attributes)]
            if not fleet:
                return f"{term} leaves none. {suggest(term.value, values)}"
        return "Add one with `opfarm device add NAME URL`."


def _for_soc(selector: str, soc: str) -> str:
    """Without the selector's own list of SoCs, so that adding one to it renames no other's history."""
    others = [term for term in selector.split(",") if parse_selector(term)[0].key != "soc"]
    return ",".join(sorted([*others, f"soc={soc.upper()}"]))
