"""Devices. Settings name files and commands on lab hosts, so only an admin changes them."""

from typing import Annotated

from pydantic import Field, NonNegativeFloat

from opfarm.access.tokens import Caller
from opfarm.api.operations.operation import (
    Body,
    Limit,
    Page,
    check_owner,
    operation,
    page_by_name,
    page_of,
)
from opfarm.diagnostics.findings import CheckResult
from opfarm.fleet import changes, inventory, reservations
from opfarm.fleet.device import LOCAL, Device
from opfarm.fleet.history import DeviceEvent
from opfarm.fleet.inventory import Prompts
from opfarm.scheduling.queue import follow_fleet
from opfarm.store.database import Store
from opfarm.transports.adb.discovered import Discovered

Quota = Annotated[int, Field(ge=0, lt=2**63)]


class _Settings(Body):
    name: str
    url: str
    host: str = Field(default=LOCAL, description="The lab host that it is attached to.")
    tags: dict[str, str] = {}
    key_file: str | None = Field(default=None, description="A path on that host.")
    password_env: str | None = Field(default=None, description="A variable on that host.")
    work_dir: str | None = None
    cache_quota_bytes: Quota | None = None
    power_cycle: list[str] = Field(default=[], description="A program on that host, and its arguments.")

    def as_new(self) -> inventory.DeviceDefinition:
        return inventory.DeviceDefinition(**self.model_dump(include=set(_Settings.model_fields)))


class NewDevice(_Settings):
    check: bool = Field(
        default=True,
        description="Connect now, pin its host key and read its facts. If that fails, nothing is added.",
    )


class ListedDevice(_Settings):
    where: str | None = Field(default=None, description="What an error calls it, such as a file and a line.")


class Inventory(Body):
    devices: list[ListedDevice]
    dry_run: bool = False


class DeviceChanges(Body):
    """Null leaves a setting as it is, and an empty value unsets it."""

    url: str | None = None
    host: str | None = None
    tags: dict[str, str] = {}
    untag: list[str] = []
    key_file: str | None = None
    password_env: str | None = None
    work_dir: str | None = None
    cache_quota_bytes: Quota | None = None
    power_cycle: list[str] | None = None


class Replacement(Body):
    url: str
    host: str | None = None
    key_file: str | None = None
    password_env: str | None = None
    check: bool = True


class Selection(Body):
    device: str = Field(description="A name, or a selector.")


class NewDrain(Selection):
    reason: str | None = None


class NewReservation(Selection):
    duration_s: float = 3600
    reason: str | None = None


class NewCheck(Selection):
    patience_s: NonNegativeFloat = Field(default=300, description="How long to wait for a busy device.")


@operation("GET", "/devices", "viewer")
def list_devices(
    store: Store, caller: Caller, selector: str | None = None, cursor: str | None = None, limit: Limit = 50
) -> Page[Device]:
    """By name, without their events."""
    return page_by_name(inventory.list_devices(store, selector), limit, cursor, lambda device: device.name)


@operation("GET", "/devices/{device}", "viewer")
def show_device(store: Store, caller: Caller, device: str) -> Device:
    return inventory.show_device(store, device)


@operation("GET", "/devices/{device}/events", "viewer")
def device_history(
    store: Store,
    caller: Caller,
    device: str,
    cursor: Annotated[str, Field(pattern=r"^[0-9]{1,9}$")] | None = None,
    limit: Limit = 50,
) -> Page[DeviceEvent]:
    """Each change of its state, with the cause. Newest first."""
    events = reservations.device_history(store, device, limit + 1, int(cursor) if cursor else None)
    return page_of(events, limit, lambda event: str(event.number))


@operation("POST", "/devices", "admin")
def add_device(store: Store, caller: Caller, body: NewDevice, *, prompts: Prompts | None = None) -> Device:
    return inventory.add_device(
        store, body.as_new(), check=body.check, prompts=prompts, user=caller.name, then=follow_fleet
    )


@operation("POST", "/devices/import", "admin", repeatable=True)
def import_devices(store: Store, caller: Caller, body: Inventory) -> list[changes.Imported]:
    """Add or change the listed devices: all of them, or none. Those that are not listed stay."""
    entries = [
        changes.InventoryEntry(listed.where or f"Entry {number}", listed.as_new())
        for number, listed in enumerate(body.devices, 1)
    ]
    return changes.import_devices(store, entries, body.dry_run, caller.name, follow_fleet)


@operation("POST", "/devices/{device}/settings", "admin")
def change_device(store: Store, caller: Caller, device: str, body: DeviceChanges) -> Device:
    """It stays the same unit, so its history goes on."""
    return changes.change_device(store, device, changes.Changes(**vars(body)), caller.name, follow_fleet)


@operation("POST", "/devices/{device}/replace", "admin")
def replace_device(
    store: Store, caller: Caller, device: str, body: Replacement, *, prompts: Prompts | None = None
) -> Device:
    """Other hardware takes over the name, the tags and the queue, as a new `unit`."""
    wanted = changes.Changes(**body.model_dump(exclude={"check"}))
    return changes.replace_device(store, device, wanted, body.check, prompts, caller.name, follow_fleet)


@operation("DELETE", "/devices/{device}", "admin")
def remove_device(store: Store, caller: Caller, device: str) -> Device:
    """Its results stay. Its pinned host key is forgotten, and jobs that only it could run fail."""
    return inventory.remove_device(store, device, follow_fleet)


@operation("POST", "/devices/reserve", "user", repeatable=True)
def reserve_device(store: Store, caller: Caller, body: NewReservation) -> Device:
    """One match runs only the caller's jobs until then. Asking again sets a new end."""
    return reservations.reserve(store, body.device, body.duration_s, body.reason, caller.name)


@operation("POST", "/devices/{device}/release", "user", repeatable=True)
def release_device(
    store: Store, caller: Caller, device: str, force: bool = False, holder: str | None = None
) -> Device:
    """End the caller's reservation. With `force`, an admin ends anyone's, or only that of `holder`."""
    found = inventory.show_device(store, device)
    if found.reservation:
        check_owner(caller, found.reservation.holder, f"The reservation of {found.name}")
    return reservations.release(store, device, force and caller.may("admin"), caller.name, holder)


@operation("POST", "/devices/drain", "admin", repeatable=True)
def drain_devices(store: Store, caller: Caller, body: NewDrain) -> list[Device]:
    """Each match ends its running job, and takes no more."""
    return reservations.drain(store, body.device, body.reason, caller.name)


@operation("POST", "/devices/resume", "admin", repeatable=True)
def resume_devices(store: Store, caller: Caller, body: Selection) -> list[Device]:
    return reservations.resume(store, body.device, caller.name)


@operation("POST", "/devices/check", "user")
def check_devices(store: Store, caller: Caller, body: NewCheck) -> list[CheckResult]:
    """Run a tiny job on each match, and answer when all have ended. A pass ends a quarantine."""
    from opfarm.diagnostics import device_checks

    return device_checks.check_devices(store, body.device, body.patience_s, caller.name)


@operation("GET", "/discovered", "admin")
def discover_devices(store: Store, caller: Caller, server: str | None = None) -> list[Discovered]:
    """The devices that an adb server sees, by default the orchestrator's."""
    from opfarm.transports.adb.discovery import discover

    return discover(server)
