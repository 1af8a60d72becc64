"""A device as users and selectors see it."""

import math
from datetime import datetime
from typing import Annotated, Literal

from pydantic import Field

from opfarm.fleet.history import DeviceEvent
from opfarm.store.database import moment
from opfarm.store.tables import DeviceRow
from opfarm_protocol.base import Message, ShownTo
from opfarm_protocol.facts import DeviceFacts
from opfarm_protocol.result import DeviceInfo

LOCAL = "local"
"""The name of the orchestrator's own machine, as a device and as a host."""

_FACT_KEYS = (
    *("arch", "os", "os_version", "model", "abi", "android_api", "libc", "libc_version", "soc", "hexagon"),
    *("python_version", "emulated"),
)
SELECTOR_KEYS = ("name", "host", "transport", "memory_gb", "cpus", *_FACT_KEYS)


State = Literal["idle", "busy", "reserved", "drained", "quarantined"]


class Reservation(Message):
    holder: str
    until: datetime
    reason: str | None = None


class Device(Message):
    name: str
    unit: str
    """The piece of hardware behind the name. `device replace` changes it."""
    url: str
    host: str
    state: State
    health: Literal["unknown", "good", "suspect", "quarantined"]
    last_fault: str | None = None
    drained: str | None = None
    """By whom, and why."""
    reservation: Reservation | None = None
    job: str | None = None
    """The job that holds it."""
    tags: dict[str, str]
    facts: DeviceFacts | None = Field(repr=False)
    key_file: Annotated[str | None, ShownTo.ADMIN]
    password_env: Annotated[str | None, ShownTo.ADMIN]
    work_dir: Annotated[str | None, ShownTo.ADMIN]
    cache_quota_bytes: int | None
    power_cycle: Annotated[list[str], ShownTo.ADMIN] = []
    added_at: datetime
    events: list[DeviceEvent] = []
    """The latest, newest first. A list of devices leaves them out."""


def holder_of(row: DeviceRow, at: float) -> str | None:
    """Who has it reserved."""
    return row.reserved_by if (row.reserved_until or 0) > at else None


def state_of(row: DeviceRow, busy: bool, at: float) -> State:
    if row.drained:
        return "drained"
    if row.health == "quarantined":
        return "quarantined"
    return "reserved" if holder_of(row, at) else "busy" if busy else "idle"


def device_of(row: DeviceRow, job: str | None, at: float) -> Device:
    stored = {name: getattr(row, name) for name in Device.model_fields if hasattr(row, name)}
    shown = {"state": state_of(row, bool(job), at), "job": job, "added_at": moment(row.added_at)}
    device = Device.model_validate(stored | shown)
    if holder := holder_of(row, at):
        until = moment(row.reserved_until or 0)
        device.reservation = Reservation(holder=holder, until=until, reason=row.reserved_for)
    return device


def device_info(row: DeviceRow) -> DeviceInfo:
    return DeviceInfo.model_validate({**(row.facts or {}), "name": row.name, "unit": row.unit})


def attributes_of(row: DeviceRow) -> dict[str, str]:
    """What selectors look at. A tag overrides the fact of its name, which mends one that was misread."""
    facts = row.facts or {}
    values = {key: facts.get(key) for key in _FACT_KEYS}
    if memory_bytes := facts.get("memory_bytes"):
        values["memory_gb"] = math.ceil(memory_bytes / 2**30)  # The kernel hides some: 8 GB shows as 7.3.
    values["cpus"] = sum(len(cluster["cpus"]) for cluster in facts.get("cpu_clusters", [])) or None
    values |= {**row.tags, "name": row.name, "host": row.host, "transport": row.url.partition(":")[0]}
    return {key.lower(): str(value).lower() for key, value in values.items() if value is not None}
