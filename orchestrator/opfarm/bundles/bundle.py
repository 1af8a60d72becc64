"""A bundle as one device gets it."""

from fnmatch import fnmatchcase
from typing import Any

from opfarm_protocol.base import FileRef, Message

SYSTEM = "system"
"""The name that stands for the device's own libraries. That bundle has no files."""


class BundleFile(FileRef):
    """Whatever the source's layout, `name` starts with `lib/`, `dsp/`, `bin/`, `include/` or `share/`.

    `lib/` and `dsp/` are flat, and hold a library under the name that others load it by.
    """

    arch: str | None = None
    """As `DeviceFacts.arch`, or `hexagon`. Null for a file that suits every device."""
    libc: str | None = None
    """As `DeviceFacts.libc`, or `darwin`. Null where it links to none."""
    min_glibc: str | None = None
    soname: str | None = None
    needed: tuple[str, ...] = ()
    """The libraries that it links to."""

    @property
    def basename(self) -> str:
        return self.name.rpartition("/")[2]


class Bundle(Message):
    name: str
    files: list[BundleFile] = []
    components: dict[str, str] = {}
    """Versions, by the names of the runtimes' components."""
    command: dict[str, Any] | None = None
    """The program that this bundle runs in place of opfarm's runner, as its `bundle.yaml` declares it."""

    def find(self, pattern: str) -> BundleFile | None:
        return next(iter(self.matching(pattern)), None)

    def matching(self, pattern: str) -> list[BundleFile]:
        return [file for file in self.files if fnmatchcase(file.name, pattern)]
