"""Keeps what was downloaded and read, so that a new store takes it by hard links."""

import hashlib
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from opfarm.bundles.layers import BundleLayer
from opfarm.home import cache_folder
from opfarm.store.files import FileStore
from opfarm.units import format_bytes

_LAYOUT = 1
"""Raise it when a source would be read differently."""
_FIRST_REPORT_S = 3.0
_LONGEST_SILENCE_S = 20.0


class DownloadMeter:
    """Says how far a download has come: not at all if it is quick, and less often as it goes on."""

    def __init__(self, what: str, progress: Callable[[str], None]) -> None:
        self._what = what
        self._progress = progress
        self._pause_s = _FIRST_REPORT_S
        self._due = time.monotonic() + self._pause_s

    def is_due(self) -> bool:
        return time.monotonic() >= self._due

    def show(self, done_bytes: int, total_bytes: int | None) -> None:
        if not done_bytes:
            self._say(f"Still fetching {self._what}")
        else:
            of = f" of {format_bytes(total_bytes)}" if total_bytes else ""
            self._say(f"Fetching {self._what}: {format_bytes(done_bytes)}{of}")

    def show_unpacking(self) -> None:
        self._say(f"Unpacking {self._what}")

    def _say(self, message: str) -> None:
        self._progress(message)
        self._pause_s = min(self._pause_s * 1.25, _LONGEST_SILENCE_S)
        self._due = time.monotonic() + self._pause_s


@contextmanager
def sole_fetcher(lock_file: Path, progress: Callable[[str], None]) -> Iterator[None]:
    """Lets one thread or process at a time fill an entry of the cache."""
    lock_file.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(lock_file)
    try:
        held = lock.acquire(timeout=_FIRST_REPORT_S)
    except Timeout:
        progress("Waiting for another job or command, which is fetching the same files")
        held = lock.acquire()
    with held:
        yield


def cached_layer(
    key: str, store: FileStore, read: Callable[[FileStore], BundleLayer], progress: Callable[[str], None]
) -> BundleLayer:
    """`key` names content that never changes. The layer's files end up in `store`."""
    root = cache_folder() / "bundles"
    cache = FileStore(root / "files")
    entry = root / "layers" / f"{hashlib.sha256(f'{_LAYOUT} {key}'.encode()).hexdigest()[:32]}.json"
    with sole_fetcher(entry.with_suffix(".lock"), progress):
        layer = None
        with suppress(FileNotFoundError, ValueError):
            layer = BundleLayer.model_validate_json(entry.read_bytes())
        if not layer or not all(cache.has(file.sha256) for file in layer.all_files()):
            layer = read(cache)
            entry.write_text(layer.model_dump_json())
    for file in layer.all_files():
        store.adopt(cache, file)
    return layer
