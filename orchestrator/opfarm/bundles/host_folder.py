"""A bundle as a folder on this host, for a compiler."""

import hashlib
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

from opfarm.bundles.bundle import Bundle
from opfarm.bundles.linking import with_dependencies
from opfarm.home import cache_folder
from opfarm.store.files import FileStore


def materialize(bundle: Bundle, store_files: FileStore) -> Path:
    """The folder is shared, so never write to it."""
    files = with_dependencies(bundle, bundle.files)
    digest = hashlib.sha256(repr(sorted((file.name, file.sha256) for file in files)).encode())
    folder = cache_folder() / "bundles" / "trees" / digest.hexdigest()[:32]
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_suffix(".lock")):
        if not folder.is_dir():
            with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
                partial = Path(scratch, "tree")
                partial.mkdir()
                for file in files:
                    _put(store_files.path(file.sha256), partial, file.name)
                partial.rename(folder)
    return folder


def _put(source: Path, folder: Path, name: str) -> None:
    target = folder / name
    target.parent.mkdir(parents=True, exist_ok=True)
    if not name.startswith("bin/"):  # A link shares its mode with the stored file.
        with suppress(OSError):
            target.hardlink_to(source)
            return
    shutil.copyfile(source, target)
    target.chmod(0o555)
