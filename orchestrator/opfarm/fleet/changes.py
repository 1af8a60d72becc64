"""Changes devices that are there: one setting, the hardware behind a name, or a whole inventory."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Literal

from sqlalchemy import select
from sqlalchemy.orm import Session

from opfarm.errors import SpecError, suggest
from opfarm.fleet import inventory
from opfarm.fleet.device import LOCAL, Device
from opfarm.fleet.history import record
from opfarm.fleet.inventory import (
    DeviceDefinition,
    Prompts,
    Then,
    describe,
    endpoint_of,
    find_device,
    new_row,
)
from opfarm.store.database import Store
from opfarm.store.tables import DeviceRow, LeaseRow
from opfarm.store.tables.fleet import new_unit
from opfarm.transports import LocalAddress, forget_host_key, parse_url
from opfarm_protocol.base import Message

_SETTINGS = [setting.name for setting in fields(DeviceDefinition) if setting.name != "name"]
_PLACE = ("url", "host", "work_dir")
"""A running job relies on these."""
_PRIVATE = ("key_file", "password_env", "work_dir", "power_cycle")
"""Only an admin sees their values, while everyone reads the history."""


@dataclass(frozen=True)
class Changes:
    """Null leaves a setting as it is, and an empty value unsets it."""

    url: str | None = None
    host: str | None = None
    tags: Mapping[str, str] = field(default_factory=dict)
    untag: Sequence[str] = ()
    key_file: str | None = None
    password_env: str | None = None
    work_dir: str | None = None
    cache_quota_bytes: int | None = None
    power_cycle: list[str] | None = None


@dataclass(frozen=True)
class InventoryEntry:
    where: str
    """The file and the line, for errors."""
    device: DeviceDefinition


class Imported(Message):
    name: str
    action: Literal["added", "changed", "unchanged"]
    changes: list[str] = []


def change_device(store: Store, name: str, changes: Changes, user: str, then: Then) -> Device:
    """It stays the same unit, so its history goes on."""
    with store.write() as session:
        row = find_device(session, name)
        wanted = _changed(row, changes)
        if _moves(row, wanted):
            _refuse_shared_address(session, wanted)
        if _update(session, row, wanted, user):
            then(session, [row])
        return describe(session, row)


def replace_device(
    store: Store, name: str, changes: Changes, check: bool, prompts: Prompts | None, user: str, then: Then
) -> Device:
    """Other hardware takes over the name, the tags and the queue."""
    with store.write() as session:
        row = find_device(session, name)
        inventory.refuse_busy(session, row)
        wanted, old = _changed(row, changes), endpoint_of(store, row)
        wanted.id = row.id
        _refuse_shared_address(session, wanted)
    if wanted.host == LOCAL:
        forget_host_key(endpoint_of(store, wanted))
        if check:
            inventory.first_contact(store, wanted, prompts)
    with store.write() as session:
        row = find_device(session, name)
        inventory.refuse_busy(session, row)
        inventory.refuse_twin(session, wanted)
        cause = f"The unit {row.unit} at {old.url} gave way to one at {wanted.url}."
        for setting in (*_SETTINGS, "facts"):
            setattr(row, setting, getattr(wanted, setting))
        row.unit, row.repin = new_unit(), row.host != LOCAL
        row.health, row.faults, row.last_fault, row.rung = "unknown", 0, None, 0
        row.check_at = None if row.facts else 0.0
        record(session, row, "replaced", cause, user=user)
        if row.facts:  # Until they are read, the queue stays as it is.
            then(session, [row])
        return describe(session, row)


def import_devices(
    store: Store, entries: Sequence[InventoryEntry], dry_run: bool, user: str, then: Then
) -> list[Imported]:
    """Each listed device becomes what its entry says. Others stay. One mistake, and nothing changes."""
    wanted = [(entry, _row_of(entry)) for entry in entries]
    with store.read() if dry_run else store.write() as session:
        known = {row.name.lower(): row for row in session.scalars(select(DeviceRow))}
        _refuse_repeats(wanted, known)
        report = [_foresee(session, entry, row, known.get(row.name.lower())) for entry, row in wanted]
        if not dry_run:
            applied = (_apply(session, row, known.get(row.name.lower()), user) for _, row in wanted)
            then(session, [row for row in applied if row])
    return report


def _row_of(entry: InventoryEntry) -> DeviceRow:
    try:
        return new_row(entry.device)
    except SpecError as error:
        raise SpecError(f"{entry.where}: {error.message}", error.hint) from error


def _refuse_repeats(
    wanted: Sequence[tuple[InventoryEntry, DeviceRow]], known: Mapping[str, DeviceRow]
) -> None:
    listed = {row.name.lower() for _, row in wanted}
    users = {_address(row): row.name for name, row in known.items() if name not in listed}
    places: dict[str, str] = {}
    for entry, row in wanted:
        if first := places.get(row.name.lower()):
            raise SpecError(f"{entry.where}: {row.name} is already listed, at {first}.", "Keep one of them.")
        places[row.name.lower()] = entry.where
        if (other := users.setdefault(_address(row), row.name)) != row.name:
            raise SpecError(f"{entry.where}: {row.url} is the address of {other}.", "One unit is one device.")


def _foresee(session: Session, entry: InventoryEntry, wanted: DeviceRow, row: DeviceRow | None) -> Imported:
    if row is None:
        tags = [f"tag {key}: {value}" for key, value in wanted.tags.items()]
        host = [] if wanted.host == LOCAL else [f"host: {wanted.host}"]
        return Imported(name=wanted.name, action="added", changes=[f"url: {wanted.url}", *host, *tags])
    lease = session.get(LeaseRow, row.id) if _moves(row, wanted) else None
    if lease and lease.attempt.job.kind == "run":
        raise SpecError(
            f"{entry.where}: {row.name} cannot move while it runs the job {lease.attempt.job_id}.",
            "Drain it, and import again when that has ended.",
        )
    differences = _differences(row, wanted)
    return Imported(name=row.name, action="changed" if differences else "unchanged", changes=differences)


def _apply(session: Session, wanted: DeviceRow, row: DeviceRow | None, user: str) -> DeviceRow | None:
    if row is None:
        wanted.check_at = 0.0
        inventory.insert_device(session, wanted, user)
        return wanted
    return row if _update(session, row, wanted, user) else None


def _changed(row: DeviceRow, changes: Changes) -> DeviceRow:
    tags = {key.lower(): (key, value) for key, value in [*row.tags.items(), *changes.tags.items()]}
    for key in changes.untag:
        if tags.pop(key.lower(), None) is None:
            raise SpecError(f"{row.name} has no tag {key!r}.", suggest(key, row.tags))
    given = {key: value for key in _SETTINGS if (value := getattr(changes, key)) is not None}
    current = DeviceDefinition(row.name, **{setting: getattr(row, setting) for setting in _SETTINGS})
    return new_row(replace(replace(current, **given), tags=dict(tags.values())))


def _update(session: Session, row: DeviceRow, wanted: DeviceRow, user: str) -> bool:
    differences = _differences(row, wanted)
    if _moves(row, wanted):
        inventory.refuse_busy(session, row)
        row.check_at = 0.0
    for setting in _SETTINGS:
        setattr(row, setting, getattr(wanted, setting))
    if differences:
        record(session, row, "changed", f"{'; '.join(differences)}.", user=user)
    return bool(differences)


def _moves(row: DeviceRow, wanted: DeviceRow) -> bool:
    return any(getattr(row, setting) != getattr(wanted, setting) for setting in _PLACE)


def _differences(row: DeviceRow, wanted: DeviceRow) -> list[str]:
    def settings(device: DeviceRow) -> dict[str, object]:
        own = {name: getattr(device, name) for name in _SETTINGS if name != "tags"}
        return own | {f"tag {key}": value for key, value in device.tags.items()}

    old, new = settings(row), settings(wanted)
    differing = [key for key in old | new if old.get(key) != new.get(key)]
    return [
        f"{key} changed" if key in _PRIVATE else f"{key}: {old.get(key) or 'none'} → {new.get(key) or 'none'}"
        for key in differing
    ]


def _address(row: DeviceRow) -> tuple[object, ...]:
    """`local://` may come twice, with a work folder each."""
    address = parse_url(row.url)
    return (row.host, row.name if isinstance(address, LocalAddress) else address)


def _refuse_shared_address(session: Session, row: DeviceRow) -> None:
    others = select(DeviceRow).where(DeviceRow.name != row.name, DeviceRow.host == row.host)
    for other in session.scalars(others):
        if _address(other) == _address(row):
            raise SpecError(f"{row.url} is the address of {other.name}.", "One unit is one device.")
