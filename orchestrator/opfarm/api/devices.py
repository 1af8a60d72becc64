"""`farm.devices`: what `opfarm device` does."""

import builtins
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from opfarm.api.farm_link import FarmLink
from opfarm.api.operations import devices
from opfarm.api.options import PathLike
from opfarm.diagnostics.findings import CheckResult
from opfarm.fleet.changes import Imported
from opfarm.fleet.device import LOCAL, Device
from opfarm.fleet.history import DeviceEvent
from opfarm.fleet.inventory import Prompts
from opfarm.scheduling.queue import current_user
from opfarm.transports.adb.discovered import Discovered


class Devices:
    def __init__(self, link: FarmLink) -> None:
        self._link = link

    def add(
        self,
        name: str,
        url: str,
        *,
        tags: Mapping[str, str] = {},
        key: PathLike | None = None,
        password_env: str | None = None,
        host: str = LOCAL,
        work_dir: str | None = None,
        cache_quota_bytes: int | None = None,
        power_cycle: Sequence[str] = (),
        check: bool = True,
        prompts: Prompts | None = None,
    ) -> Device:
        """With `check`, it pins the host key and reads the facts, and adds nothing if that fails."""
        new = devices.NewDevice.of(
            name=name,
            url=url,
            host=host,
            tags=tags,
            key_file=_text(key),
            password_env=password_env,
            work_dir=work_dir,
            cache_quota_bytes=cache_quota_bytes,
            power_cycle=power_cycle,
            check=check,
        )
        return self._link.call(devices.add_device, new, prompts=prompts)

    def import_file(self, file: PathLike, *, dry_run: bool = False) -> builtins.list[Imported]:
        """Add or change the devices that a YAML or CSV file lists: all of them, or none."""
        from opfarm.fleet.inventory_file import read_inventory

        listed = [{"where": entry.where, **vars(entry.device)} for entry in read_inventory(Path(file))]
        return self._link.call(devices.import_devices, devices.Inventory.of(devices=listed, dry_run=dry_run))

    def list(self, selector: str | None = None) -> builtins.list[Device]:
        return self._link.collect(devices.list_devices, selector=selector)

    def show(self, name: str) -> Device:
        return self._link.call(devices.show_device, name)

    def history(self, name: str, *, limit: int | None = None) -> builtins.list[DeviceEvent]:
        """Each change of its state, with the cause. Newest first."""
        return self._link.collect(devices.device_history, limit, device=name)

    def set(
        self,
        name: str,
        *,
        tags: Mapping[str, str] = {},
        untag: Sequence[str] = (),
        url: str | None = None,
        key: PathLike | None = None,
        password_env: str | None = None,
        host: str | None = None,
        work_dir: str | None = None,
        cache_quota_bytes: int | None = None,
        power_cycle: Sequence[str] | None = None,
    ) -> Device:
        """Change what is given. An empty value unsets a setting."""
        changes = devices.DeviceChanges.of(
            url=url,
            host=host,
            tags=tags,
            untag=untag,
            key_file=_text(key),
            password_env=password_env,
            work_dir=work_dir,
            cache_quota_bytes=cache_quota_bytes,
            power_cycle=power_cycle,
        )
        return self._link.call(devices.change_device, name, changes)

    def replace(
        self,
        name: str,
        url: str,
        *,
        key: PathLike | None = None,
        password_env: str | None = None,
        host: str | None = None,
        check: bool = True,
        prompts: Prompts | None = None,
    ) -> Device:
        """Other hardware takes over the name, the tags and the queue, as a new `unit`."""
        unit = devices.Replacement.of(
            url=url, host=host, key_file=_text(key), password_env=password_env, check=check
        )
        return self._link.call(devices.replace_device, name, unit, prompts=prompts)

    def remove(self, name: str) -> Device:
        """Its results stay. Its pinned host key is forgotten, and jobs that only it could run fail."""
        return self._link.call(devices.remove_device, name)

    def check(self, selector: str, *, patience_s: float = 300) -> builtins.list[CheckResult]:
        """Run a tiny job on each match, waiting that long for a busy one. A pass ends a quarantine."""
        return self._link.call(
            devices.check_devices, devices.NewCheck.of(device=selector, patience_s=patience_s)
        )

    def reserve(self, selector: str, *, duration_s: float = 3600, reason: str | None = None) -> Device:
        """One match runs only your jobs until then. A job that is running goes on to its end."""
        wanted = devices.NewReservation.of(device=selector, duration_s=duration_s, reason=reason)
        return self._link.call(devices.reserve_device, wanted)

    def release(self, name: str, *, force: bool = False) -> Device:
        """End your reservation, or with `force` anyone's."""
        return self._link.call(devices.release_device, name, force)

    def drain(self, selector: str, *, reason: str | None = None) -> builtins.list[Device]:
        """Each match ends its running job, and takes no more."""
        return self._link.call(devices.drain_devices, devices.NewDrain.of(device=selector, reason=reason))

    def resume(self, selector: str) -> builtins.list[Device]:
        return self._link.call(devices.resume_devices, devices.Selection.of(device=selector))

    def shell(
        self, name: str, command: str | None = None, *, on_wait: Callable[[str], None] = lambda _: None
    ) -> int:
        """A shell or a command on this process's standard streams, under a reservation. Gives its code."""
        from opfarm.scheduling.device_shell import visit

        return visit(self._link.own_store("Opening a shell"), name, command, current_user(), on_wait)

    def discover(self, server: str | None = None) -> builtins.list[Discovered]:
        """The devices that an adb server sees, by default the orchestrator's."""
        return self._link.call(devices.discover_devices, server)


def _text(path: PathLike | None) -> str | None:
    return None if path is None else os.fspath(path)
