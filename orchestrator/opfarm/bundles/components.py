"""Which runtimes a source holds, and their versions."""

import mmap
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from opfarm.bundles.binaries import Binary
from opfarm.runtimes.registry import all_runtimes


@dataclass(frozen=True)
class Package:
    name: str
    version: str


@dataclass(frozen=True)
class Component:
    """Every field but `name` and `first_wheel` is a regular expression."""

    name: str
    library: str
    """A source with a file of this name holds the component."""
    members: str
    """All the files of one release."""
    package: str
    """A package of this name has the component's version."""
    stamp: bytes | None = None
    """Finds the version among the bytes of any member."""
    symbol_version: str | None = None
    """Finds the version among the library's symbol versions."""
    spellings: str | None = None
    """The file names that its library comes under. A bundle keeps any of them as `lib/lib<name>.so`."""
    first_wheel: str | None = None
    """Its earlier wheels link the library into their Python module, which no runner can load."""


def all_components() -> list[Component]:
    return list(dict.fromkeys(component for runtime in all_runtimes() for component in runtime.components))


def find_versions(
    names: Sequence[str], binaries: Mapping[str, tuple[Path, Binary]], package: Package | None
) -> dict[str, str | None]:
    """A component whose version cannot be told is listed with None, so that it hides an earlier layer's."""
    versions: dict[str, str | None] = {}
    claimed = False
    for component in all_components():
        telling = component.members if component.stamp else component.library
        libraries = [found for name, found in sorted(binaries.items()) if re.fullmatch(telling, name)]
        held = any(re.fullmatch(component.members, name) for name in names)
        if held and package and re.fullmatch(component.package, package.name):
            versions[component.name], claimed = package.version, True
        elif libraries:
            told = (_own_version(component, path, binary) for path, binary in libraries)
            versions[component.name] = next(filter(None, told), None)
    if package and not claimed:
        versions.setdefault(package.name, package.version)
    return versions


def search_bytes(path: Path, pattern: bytes) -> str | None:
    """The first group of the pattern's first match in a file that is not empty."""
    with path.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as content:
        found = re.search(pattern, content)
        return found[1].decode() if found else None


def _own_version(component: Component, path: Path, binary: Binary) -> str | None:
    if component.stamp:
        return search_bytes(path, component.stamp)
    found = re.search(r"\.(\d+\.[\d.]*\d)(\.dylib)?$", path.name)
    if not found and component.symbol_version:
        found = re.search(component.symbol_version, " ".join(binary.defined_versions))
    return found[1] if found else None
