"""The ladder that a quarantined device climbs. Each rung runs on its host, under a lease, before a check."""

import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from opfarm.errors import DeviceError
from opfarm.fleet.device import holder_of
from opfarm.redaction import redact
from opfarm.settings import RECONNECT_S
from opfarm.store.tables import DeviceRow
from opfarm.transports import AdbAddress, Endpoint, connect, parse_url

LADDER = ("reconnect", "reboot", "power-cycle")
POWER_CYCLE_S = 120.0
_BOOT_ID = "/proc/sys/kernel/random/boot_id"
_REBOOT = "PATH=$PATH:/sbin:/usr/sbin; reboot || sudo -n reboot"
_POLL_S = 0.5

Check = Callable[[], None]
"""Raises if the work must stop."""


def next_rung(device: DeviceRow, moment: float) -> str | None:
    """Somebody may be at work on a reserved or drained device, so it is never restarted."""
    may_restart = not (device.drained or holder_of(device, moment))
    usable = {
        "reconnect": True,
        "reboot": may_restart and parse_url(device.url).scheme != "local",
        "power-cycle": may_restart and bool(device.power_cycle),
    }
    return next((rung for rung in LADDER[device.rung :] if usable[rung]), None)


def climb(rung: str, device: DeviceRow, endpoint: Endpoint, check: Check) -> None:
    """Returns once the device answers again. A `DeviceError` says why the rung did not work."""
    if rung == "reconnect":
        _reconnect(endpoint)
    elif rung == "reboot":
        _wait_for_boot(endpoint, _reboot(endpoint), check)
    else:
        _power_cycle(device)
        _wait_for_boot(endpoint, None, check)


def _reconnect(endpoint: Endpoint) -> None:
    """Each attempt opens its own ssh connection. Only an adb server keeps one, which can go stale."""
    address = parse_url(endpoint.url)
    if isinstance(address, AdbAddress):
        from opfarm.transports.adb.server import AdbServer

        name = f"usb:{address.usb}" if address.usb else address.serial
        if address.on_network:
            AdbServer(address.server).disconnect(name)
        else:
            AdbServer(address.server).ask(f"host-serial:{name}:reconnect")


def _reboot(endpoint: Endpoint) -> bytes | None:
    """Returns the id of the boot that is ending."""
    with connect(endpoint) as transport:
        boot = transport.run(f"cat {_BOOT_ID}").stdout.strip()
        if not boot or boot == _own_boot():
            raise DeviceError("It may be this host itself, or a container on it, so it was not rebooted.")
        try:
            done = transport.run(_REBOOT)
        except DeviceError:  # The link goes down with the device.
            return boot
    if 0 < done.code < 128:
        raise DeviceError(f"It refused to reboot: {done.stderr.decode(errors='replace').strip()[-200:]}")
    return boot


def _own_boot() -> bytes | None:
    with suppress(OSError):
        return Path(_BOOT_ID).read_bytes().strip()
    return None


def _power_cycle(device: DeviceRow) -> None:
    environment = {name: value for name, value in os.environ.items() if not name.startswith("OPFARM_")}
    with tempfile.TemporaryFile() as output:
        try:
            command = subprocess.Popen(
                device.power_cycle,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env=environment | {"OPFARM_DEVICE": device.name},
                start_new_session=True,
            )
        except OSError as error:
            raise DeviceError(f"Cannot run {device.power_cycle[0]}: {error.strerror}.") from error
        if code := _wait_for_exit(command):
            output.seek(max(0, output.seek(0, os.SEEK_END) - 200))
            said = redact(" ".join(output.read().decode(errors="replace").split()))
            raise DeviceError(f"The command ended with exit code {code}. {said}".strip())


def _wait_for_exit(command: "subprocess.Popen[bytes]") -> int:
    """Only its deadline cuts it short, since a command that is stopped halfway leaves the power off."""
    try:
        return command.wait(POWER_CYCLE_S)
    except subprocess.TimeoutExpired:
        os.killpg(command.pid, signal.SIGKILL)
        command.wait()
        raise DeviceError(f"The command did not end within {POWER_CYCLE_S:g} s.") from None


def _wait_for_boot(endpoint: Endpoint, old_boot: bytes | None, check: Check) -> None:
    patience_s = RECONNECT_S.read()
    deadline = time.monotonic() + patience_s
    while time.monotonic() < deadline:
        check()
        with suppress(DeviceError), connect(endpoint) as transport:
            if transport.run(f"cat {_BOOT_ID}").stdout.strip() != old_boot:
                return
        time.sleep(_POLL_S)
    raise DeviceError(f"It did not come back within {patience_s:g} s.")
