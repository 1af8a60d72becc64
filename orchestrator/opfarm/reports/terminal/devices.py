"""Devices at the terminal."""

import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from rich.console import Group, RenderableType

from opfarm.fleet.device import LOCAL, Device
from opfarm.fleet.history import DeviceEvent
from opfarm.reports.terminal.console import Cell, fields, joined, plain, table
from opfarm.units import format_bytes
from opfarm_protocol.facts import CpuCluster, DeviceFacts

if TYPE_CHECKING:
    from opfarm.fleet.changes import Imported
    from opfarm.transports.adb.discovered import Discovered


def render_devices(devices: Sequence[Device]) -> RenderableType:
    if not devices:
        return plain("No devices. Add one with `opfarm device add NAME URL`; `local` is always there.")
    return table(["name", "state", "soc", "arch", "os", "host", "url", "tags"], map(_row, devices))


def render_device(device: Device) -> RenderableType:
    rows: list[tuple[str, Cell]] = [
        ("State", _state(device)),
        ("Health", joined(device.health, device.last_fault)),
        ("Drained", device.drained),
        ("Reserved", _reservation(device)),
        ("Unit", device.unit),
        ("URL", device.url),
        ("Host", device.host if device.host != LOCAL else None),
        ("Tags", _tags(device)),
        ("Power cycle", device.power_cycle[0] if device.power_cycle else None),
    ]
    facts = _facts(device.facts) if device.facts else [("Facts", "not read yet")]
    return Group(plain(device.name, "bold"), fields([*rows, *facts]), "", render_history(device.events))


def render_history(events: Sequence[DeviceEvent]) -> RenderableType:
    rows = [[f"{e.at.astimezone():%Y-%m-%d %H:%M:%S}", e.change, e.user, e.job, e.cause] for e in events]
    return table([">when", ">change", "by", ">job", "cause"], rows)


def render_holds(devices: Sequence[Device]) -> RenderableType:
    return plain("\n".join(" ".join(_hold(device)) for device in devices))


def render_import(report: "Sequence[Imported]", dry_run: bool) -> RenderableType:
    counts = Counter(line.action for line in report)
    total = f"{counts['added']} added, {counts['changed']} changed, {counts['unchanged']} unchanged."
    if dry_run:
        total += " This was a dry run, so nothing was saved."
    elif counts["added"]:
        total += " A farm that is up reads their facts now; without one, run `opfarm device check 'name=*'`."
    rows = [[line.name, line.action, "; ".join(line.changes)] for line in report]
    return Group(table(["device", "", "what"], rows), plain(total))


def render_discovered(found: "Sequence[Discovered]") -> RenderableType:
    if not found:
        return plain("adb sees no device. Turn on USB debugging and plug it in, or add adb://HOST:PORT.")
    rows: list[list[Cell]] = [
        [one.serial, one.state, one.model, one.usb, one.cure or _adding(one.url, one.also_at)]
        for one in found
    ]
    return table(["serial", "state", "model", "usb", "next step"], rows)


def _hold(device: Device) -> Iterator[str]:
    yield f"{device.name} is {device.state}."
    if device.reservation:
        yield f"It is held {_reservation(device)}."
    if device.job:
        yield f"The job {device.job} is still running there."
    if device.health == "quarantined":
        yield f"It takes no jobs until it passes `opfarm device check {shlex.quote(device.name)}`."


def _reservation(device: Device) -> str | None:
    held = device.reservation
    if held is None:
        return None
    reason = f" ({held.reason})" if held.reason else ""
    return f"by {held.holder} until {held.until.astimezone():%Y-%m-%d %H:%M}{reason}"


def _adding(url: str, others: Sequence[str]) -> str:
    return f"opfarm device add NAME {shlex.quote(url)}" + "".join(
        f"\n(the same unit as {other})" for other in others
    )


def _row(device: Device) -> list[Cell]:
    facts = device.facts
    about = [facts.soc, facts.arch + " (emulated)" * facts.emulated, facts.os] if facts else [None] * 3
    return [
        device.name,
        _state(device),
        *about,
        device.host if device.host != LOCAL else None,
        device.url,
        _tags(device),
    ]


def _state(device: Device) -> str:
    return joined(
        device.state,
        device.health == "suspect" and "suspect",
        device.reservation and device.reservation.holder,
        device.job and f"job {device.job}",
    )


def _tags(device: Device) -> str:
    return " ".join(f"{key}={value}" for key, value in device.tags.items())


def _facts(facts: DeviceFacts) -> Iterator[tuple[str, Cell]]:
    yield "Model", facts.model
    yield "SoC", joined(facts.soc or "unknown", facts.hexagon and f"Hexagon {facts.hexagon}")
    yield "CPU", joined(facts.arch + " (emulated)" * facts.emulated, *map(_cluster, facts.cpu_clusters))
    libc = facts.libc and f"{facts.libc} {facts.libc_version or ''}".strip()
    yield "OS", joined(f"{facts.os} {facts.os_version or ''}".strip(), facts.abi, libc)
    yield "Memory", format_bytes(facts.memory_bytes) if facts.memory_bytes else None
    yield (
        "Work folder",
        joined(facts.work_dir, facts.free_bytes is not None and f"{format_bytes(facts.free_bytes)} free"),
    )
    yield "Python", facts.python_version or "none, so it gets native runners"
    yield "QNN in the OS", ", ".join(facts.qnn_libraries)


def _cluster(cluster: CpuCluster) -> str:
    clock = f" at {cluster.max_frequency_khz / 1e6:.2f} GHz" if cluster.max_frequency_khz else ""
    return f"{len(cluster.cpus)} cores{clock}"
