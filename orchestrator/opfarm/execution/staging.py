"""Puts trees of files into the device's cache, and keeps that cache within its quota."""

import hashlib
import re
import shlex
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

from opfarm.errors import DeviceError
from opfarm.execution.context import AttemptContext
from opfarm.execution.supervisor import Supervisor, disk_full, free_bytes
from opfarm.store.files import FileStore
from opfarm.transports.base import Transport
from opfarm.units import format_bytes
from opfarm_protocol.base import FileRef

DEFAULT_QUOTA_BYTES = 8 * 10**9
_HEADROOM_BYTES = 10**6
_SLOWEST_HASH_BYTES_PER_S = 2 * 10**6


@dataclass(frozen=True)
class CachedTree:
    name: str
    size_bytes: int
    last_used: int
    pinned: bool


def choose_evictions(trees: Sequence[CachedTree], shortfall_bytes: int) -> list[CachedTree] | None:
    """The least recently used idle trees that free enough; None if even all of them would not."""
    chosen = []
    for tree in sorted((t for t in trees if not t.pinned), key=lambda t: t.last_used):
        if shortfall_bytes <= 0:
            break
        chosen.append(tree)
        shortfall_bytes -= tree.size_bytes
    return chosen if shortfall_bytes <= 0 else None


def _sums(files: Sequence[FileRef]) -> str:
    return "\n".join(f"{file.sha256}  {file.name}" for file in files)


class Stager:
    def __init__(
        self, supervisor: Supervisor, files: FileStore, context: AttemptContext, quota_bytes: int
    ) -> None:
        self._supervisor = supervisor
        self._files = files
        self._context = context
        self._quota_bytes = quota_bytes
        self._planned: dict[str, tuple[str, Sequence[FileRef]]] = {}
        self._delivered: set[str] = set()

    def plan(self, role: str, files: Sequence[FileRef]) -> str:
        """The folder in which the files will be after `deliver`."""
        files = sorted({file.name: file for file in files}.values(), key=lambda file: file.name)
        tree = hashlib.sha256(_sums(files).encode()).hexdigest()[:32]
        self._context.journal.pushed_bytes.setdefault(role, 0)
        if files and tree not in self._delivered:
            self._planned.setdefault(tree, (role, files))
        return f"{self._supervisor.work_dir}/cache/{tree}"

    def deliver(self, on_device: Mapping[str, str]) -> None:
        """`on_device` gives, by hash, the paths of files that a round made there; those are not sent back."""
        planned, self._planned = self._planned, {}
        used = time.time_ns() // 1000  # The host's clock: the device's may be anything.
        # All are pinned before any is pushed, so that making room for one cannot evict another.
        cached = self._pin(used, list(planned)) if planned else []
        for tree, (role, files) in planned.items():
            if tree not in cached:
                size_bytes = sum(file.size_bytes for file in files)
                self._context.log(f"Pushing the {role}: {format_bytes(size_bytes)}.")
                self._make_room(self._supervisor.call("inventory"), role, size_bytes)
                self._send(role, files, on_device)
                timeout_s = 60 + size_bytes / _SLOWEST_HASH_BYTES_PER_S
                self._supervisor.call("commit", tree, used, size_bytes, _sums(files), timeout_s=timeout_s)
        self._delivered.update(planned)
        self._supervisor.cached.update(planned)

    def _pin(self, used: int, trees: list[str]) -> list[str]:
        """Returns those that are cached. A job like the last ones needs no call to find that out."""
        if self._supervisor.is_assuming and self._supervisor.cached.issuperset(trees):
            self._supervisor.assume(" ".join(trees), "pin", used, *trees)
            return trees
        return self._supervisor.call("pin", used, *trees).split()

    def _make_room(self, listing: str, role: str, size_bytes: int) -> None:
        trees = [
            CachedTree(name, int(size), int(used), state == "pinned")
            for name, size, used, state in re.findall(r"^tree (\w+) (\d+) (\d+) (\w+)$", listing, re.M)
        ]
        over_quota = sum(tree.size_bytes for tree in trees) + size_bytes - self._quota_bytes
        free = free_bytes(listing)
        over_disk = 0 if free is None else size_bytes + _HEADROOM_BYTES - free
        if choose_evictions(trees, over_disk) is None:
            detail = f" for the {role} ({format_bytes(size_bytes)} needed, {format_bytes(free or 0)} free)"
            raise disk_full(self._supervisor.work_dir, detail)
        evictions = choose_evictions(trees, max(over_quota, over_disk))
        if evictions is None:
            raise DeviceError(
                f"The job's files do not fit the device's cache quota of {format_bytes(self._quota_bytes)}.",
                "Add the device again with a larger --cache-quota.",
                retryable=False,
            )
        if names := [tree.name for tree in evictions]:
            self._supervisor.cached.difference_update(names)
            self._supervisor.call("evict", *names)

    def _send(self, role: str, files: Sequence[FileRef], on_device: Mapping[str, str]) -> None:
        incoming = PurePosixPath(self._supervisor.attempt_dir, "incoming")
        folders = {str((incoming / file.name).parent) for file in files}
        self._supervisor.shell(shlex.join(["mkdir", "-p", *sorted(folders)]))
        for file in files:
            target = str(incoming / file.name)
            if file.sha256 in on_device:
                self._supervisor.shell(shlex.join(["cp", on_device[file.sha256], target]), timeout_s=600)
            else:
                self._push(file, target)
                self._context.journal.pushed_bytes[role] += file.size_bytes

    def _push(self, file: FileRef, target: str) -> None:
        def push(transport: Transport) -> None:
            sent_bytes = 0

            def advance(count: int) -> None:
                nonlocal sent_bytes
                sent_bytes += count
                self._context.check()
                done = f"{format_bytes(sent_bytes)} of {format_bytes(file.size_bytes)}"
                self._context.progress(f"pushing {file.name}: {done}")

            transport.push(self._files.path(file.sha256), target, advance)

        self._supervisor.link.call(push)
