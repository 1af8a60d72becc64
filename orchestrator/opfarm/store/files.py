"""Content-addressed files: models, inputs, libraries and raw results, each kept once."""

import hashlib
import io
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from opfarm.errors import InfrastructureError, writing_to
from opfarm_protocol.base import FileRef

_CHUNK_BYTES = 1 << 20


@dataclass(frozen=True)
class StoredFile:
    sha256: str
    size_bytes: int
    used_at: float
    """When it was last added or retained."""


class FileStore:
    def __init__(self, root: Path) -> None:
        self.root = root

    def path(self, sha256: str) -> Path:
        """Where the file is on this host. It is read-only."""
        path = self._place(sha256)
        if not path.is_file():
            raise missing_file(sha256, str(self.root))
        return path

    def has(self, sha256: str) -> bool:
        return self._place(sha256).is_file()

    def retain(self, sha256: str) -> bool:
        """`has`, for a caller about to name the file in a row: pruning spares it in the meantime."""
        return self._touch(sha256)

    def add(self, source: Path, name: str) -> FileRef:
        with source.open("rb") as stream:
            sha256 = hashlib.file_digest(stream, "sha256").hexdigest()
            if self._touch(sha256):
                self._share(sha256)
                return FileRef(name=name, sha256=sha256, size_bytes=stream.tell())
            stream.seek(0)
            return self.add_stream(stream, name)

    def add_bytes(self, content: bytes, name: str) -> FileRef:
        sha256 = hashlib.sha256(content).hexdigest()
        if not self._touch(sha256):
            return self.add_stream(io.BytesIO(content), name)
        self._share(sha256)
        return FileRef(name=name, sha256=sha256, size_bytes=len(content))

    def add_stream(self, stream: IO[bytes], name: str) -> FileRef:
        """The name comes from the bytes that were written, so a source may change meanwhile."""
        digest = hashlib.sha256()
        partial = self._scratch_root() / uuid.uuid4().hex  # A folder would take longer than a small file.
        with writing_to(self.root):
            try:
                with partial.open("xb") as out:
                    while chunk := stream.read(_CHUNK_BYTES):
                        digest.update(chunk)
                        out.write(chunk)
                    ref = FileRef(name=name, sha256=digest.hexdigest(), size_bytes=out.tell())
                self.take(partial, ref.sha256)
            finally:
                partial.unlink(missing_ok=True)
        self._share(ref.sha256)
        return ref

    def take(self, partial: Path, sha256: str) -> None:
        """Move in a file from a `scratch` folder, whose hash the caller has checked."""
        if self._touch(sha256):
            return
        with partial.open("r+b") as written:
            os.fsync(written.fileno())
        partial.chmod(0o444)
        self._place(sha256).parent.mkdir(exist_ok=True)
        partial.replace(self._place(sha256))

    def adopt(self, other: "FileStore", file: FileRef) -> None:
        """Take a file from another store: by a hard link where the disk allows, as neither changes it."""
        if not self._touch(file.sha256):
            other.retain(file.sha256)  # A link has its source's age.
            source, place = other.path(file.sha256), self._place(file.sha256)
            place.parent.mkdir(parents=True, exist_ok=True)
            try:
                place.hardlink_to(source)
            except OSError:
                self.add(source, file.name)
        self._share(file.sha256)

    @contextmanager
    def scratch(self) -> Iterator[str]:
        """A temporary folder on the store's own disk, since the system's may be small."""
        root = self._scratch_root()
        with writing_to(self.root), tempfile.TemporaryDirectory(dir=root) as folder:
            yield folder

    def listing(self) -> Iterator[StoredFile]:
        """The files on this host."""
        for path in self.root.glob("??/" + "?" * 64):
            with suppress(FileNotFoundError):
                found = path.stat()
                yield StoredFile(path.name, found.st_size, found.st_mtime)

    def remove_unless_used(self, sha256: str, since: float) -> bool:
        """Whoever retains the file at this very moment either keeps it, or is told that it is gone."""
        place = self._place(sha256)
        aside = place.with_suffix(".leaving")
        with suppress(FileNotFoundError):
            if place.stat().st_mtime < since:
                place.replace(aside)
                if aside.stat().st_mtime < since:
                    aside.unlink()
                    return True
                aside.replace(place)
        return False

    def clear_leftovers(self, before: float) -> None:
        """Mend what processes that were killed left half done."""
        for aside in self.root.glob("??/*.leaving"):
            with suppress(FileNotFoundError):
                aside.replace(aside.with_suffix(""))
        for left in self.root.glob("scratch/*"):
            with suppress(FileNotFoundError):
                if any(path.lstat().st_mtime >= before for path in (left, *left.rglob("*"))):
                    continue
                if left.is_dir():
                    shutil.rmtree(left, ignore_errors=True)
                else:
                    left.unlink()

    def close(self) -> None:
        """Files on this host's own disk hold nothing open."""

    def _share(self, sha256: str) -> None:
        """Make a file that is here available to the farm. The orchestrator's own files already are."""

    def _touch(self, sha256: str) -> bool:
        try:
            os.utime(self._place(sha256))
        except OSError:  # It is absent, or a link to another user's file.
            return self._place(sha256).is_file()
        return True

    def _scratch_root(self) -> Path:
        (root := self.root / "scratch").mkdir(parents=True, exist_ok=True)
        return root

    def _place(self, sha256: str) -> Path:
        return self.root / sha256[:2] / sha256


def missing_file(sha256: str, where: str) -> InfrastructureError:
    return InfrastructureError(
        f"The stored file {sha256[:12]} is missing from {where}.",
        "It may have been pruned. Submit the job or add the bundle again, or restore a backup.",
        retryable=False,
    )
