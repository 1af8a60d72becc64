"""A lab host's files: the orchestrator has them all, and this host keeps those that it used last."""

import os
import shutil
import threading
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Self
from weakref import WeakValueDictionary

from opfarm.errors import InfrastructureError, SpecError
from opfarm.settings import FILE_CACHE_GB
from opfarm.store.file_client import FileClient, connect
from opfarm.store.files import FileStore
from opfarm_protocol.base import FileRef

_IN_USE_S = 600
"""A file whose path was handed out this recently may be about to be opened, so it stays, quota or not."""
_TRIM_EVERY_S = 60


class FileCache(FileStore):
    def __init__(self, root: Path, server: FileClient, quota_bytes: float) -> None:
        super().__init__(root)
        self._server = server
        self._quota_bytes = quota_bytes
        self._lock = threading.Lock()
        self._transfers: WeakValueDictionary[str, threading.Lock] = WeakValueDictionary()
        self._trimmed_at = float("-inf")

    @classmethod
    def from_environment(cls, root: Path) -> Self:
        if not (url := os.environ.get("OPFARM_SERVER_URL")):
            raise SpecError(
                "OPFARM_WORKER_TOKEN is set, and OPFARM_SERVER_URL is not.",
                "Set it to the address that `opfarm status` shows on the orchestrator.",
            )
        quota_bytes = FILE_CACHE_GB.read() * 1e9
        return cls(root, FileClient(connect(url, os.environ["OPFARM_WORKER_TOKEN"])), quota_bytes)

    def path(self, sha256: str) -> Path:
        if not self._touch(sha256):
            with self._transfer(sha256), self.scratch() as folder:
                if not self._touch(sha256):
                    self._server.download(sha256, Path(folder, "partial"))
                    self.take(Path(folder, "partial"), sha256)
        return super().path(sha256)

    @property
    def is_transferring(self) -> bool:
        with self._lock:
            return any(turn.locked() for turn in self._transfers.values())

    def fetch_if_room(self, files: Collection[FileRef]) -> None:
        """For a job that may never come, so it takes at most half of the quota and of the free space."""
        absent = {file.sha256: file.size_bytes for file in files if not self._touch(file.sha256)}
        self.root.mkdir(exist_ok=True)
        if 2 * sum(absent.values()) <= min(self._quota_bytes, shutil.disk_usage(self.root).free):
            for sha256 in absent:
                self.path(sha256)

    def has(self, sha256: str) -> bool:
        """Whether the farm has it. A copy here proves nothing: the orchestrator's may have been pruned."""
        with _as_the_farms_fault():
            return self._server.has(sha256)

    def retain(self, sha256: str) -> bool:
        return self.has(sha256)

    def trim(self) -> None:
        """Down to the quota, the least recently used first."""
        idle_since = time.time() - _IN_USE_S
        self.clear_leftovers(time.time() - 86400)
        files = sorted(self.listing(), key=lambda file: file.used_at)
        excess = sum(file.size_bytes for file in files) - self._quota_bytes
        for file in files:
            if excess > 0 and self.remove_unless_used(file.sha256, idle_since):
                excess -= file.size_bytes

    def close(self) -> None:
        self._server.close()

    def _share(self, sha256: str) -> None:
        with self._transfer(sha256):
            self._server.upload(sha256, super().path(sha256))

    @contextmanager
    def _transfer(self, sha256: str) -> Iterator[None]:
        """One at a time for a file, since all of a host's devices often want the same model at once."""
        with self._lock:
            turn = self._transfers.setdefault(sha256, threading.Lock())
            if due := time.monotonic() - self._trimmed_at > _TRIM_EVERY_S:
                self._trimmed_at = time.monotonic()
        if due:
            self.trim()
        with turn, _as_the_farms_fault():
            yield


@contextmanager
def _as_the_farms_fault() -> Iterator[None]:
    """A refused token is no fault of the job that met it, which may well run on another host."""
    try:
        yield
    except SpecError as error:
        raise InfrastructureError(f"The server refused this host: {error.message}", error.hint) from error
