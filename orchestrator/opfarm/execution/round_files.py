"""Brings the files that rounds left on a device into the store."""

from collections.abc import Callable
from pathlib import Path

from pydantic import ValidationError

from opfarm.errors import DeviceError
from opfarm.execution.context import AttemptContext
from opfarm.execution.playing import folder_of
from opfarm.execution.supervisor import Supervisor
from opfarm.execution.transcript import RoundListing
from opfarm.store.files import FileStore
from opfarm.transports.base import Transport
from opfarm.units import format_bytes
from opfarm_protocol.base import FileRef

MAX_ROUND_BYTES = 32 * 10**9


class RoundFiles:
    def __init__(self, supervisor: Supervisor, files: FileStore, context: AttemptContext) -> None:
        self.on_device: dict[str, str] = {}
        """By hash, where the device still has each file that was collected."""
        self._supervisor = supervisor
        self._files = files
        self._context = context
        self._pulled_bytes = 0

    def collect(self, name: str, after: RoundListing) -> list[FileRef]:
        """Those that did not come with the round are fetched."""
        self._pulled_bytes = 0
        files = []
        for path, content in after.files.items():
            try:
                FileRef(name=path, sha256="0" * 64, size_bytes=0)
            except ValidationError:
                self._context.log(f"Left out {path!r}, whose name cannot be kept.")
                continue
            if content is not None:
                files.append(self._files.add_bytes(content, path))
            else:
                self._context.progress(f"{name}: fetching {path}")
                files.append(self._supervisor.link.call(self._puller(name, path, self._count_pulled)))
            self.on_device[files[-1].sha256] = self._path_of(name, path)
        return files

    def salvage(self, name: str, path: str) -> FileRef:
        """One try, which is made even for a job that is cancelled or out of time."""
        return self._supervisor.link.once(self._puller(name, path))

    def _path_of(self, name: str, path: str) -> str:
        return f"{self._supervisor.attempt_dir}/rounds/{folder_of(name)}/{path}"

    def _puller(
        self, name: str, path: str, progress: Callable[[int], None] | None = None
    ) -> Callable[[Transport], FileRef]:
        def pull(transport: Transport) -> FileRef:
            with self._files.scratch() as folder:
                transport.pull(self._path_of(name, path), Path(folder, "pulled"), progress)
                return self._files.add(Path(folder, "pulled"), path)

        return pull

    def _count_pulled(self, count: int) -> None:
        self._context.check()
        self._pulled_bytes += count
        if self._pulled_bytes > MAX_ROUND_BYTES:
            raise DeviceError(f"The runner left more than {format_bytes(MAX_ROUND_BYTES)}.", retryable=False)
