"""Sources on this host: a folder, an archive, or a single library or program."""

from pathlib import Path

from opfarm.bundles.archives import is_archive, unpack
from opfarm.bundles.components import Package
from opfarm.bundles.layers import BundleLayer
from opfarm.bundles.layout import DECLARATION, list_tree, read_layer
from opfarm.errors import SpecError
from opfarm.store.files import FileStore


def read_local(source: str, path: Path, store: FileStore, package: Package | None = None) -> BundleLayer:
    try:
        if path.is_dir():
            return read_layer(source, list_tree(path), store)
        if not path.is_file():
            raise SpecError(f"{source} is neither a file nor a folder.", "Save it as a file first.")
        if not is_archive(path):
            name = DECLARATION if path.suffix in (".yaml", ".yml") else path.name
            return read_layer(source, {name: path.resolve()}, store)
        with store.scratch() as scratch:
            unpack(path, Path(scratch))
            return read_layer(source, list_tree(Path(scratch)), store, package)
    except PermissionError as error:
        raise SpecError(
            f"Cannot use {error.filename}: {error.strerror}.", "Check its permissions."
        ) from error
