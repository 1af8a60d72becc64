"""What a native runner is built from."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Recipe:
    name: str
    sources: tuple[str, ...]
    """Files in `opfarm_agent/native`. The shared core (`runner.h`) is always added, and compiled as C."""
    language: Literal["c", "c++"] = "c"
    """C is C11. C++ is C++17, with libstdc++ on Linux and a static libc++ on Android."""
    defines: tuple[str, ...] = ()
    """`NAME` or `NAME=VALUE`."""
    include_folders: tuple[str, ...] = ()
    """Folders of the bundle, such as `include`."""
    libraries: tuple[str, ...] = ()
    """Patterns for files of the bundle, such as `lib/libname.so*`. Each must match.

    They are linked whole, even if no symbol is used, since kernels and backends register themselves.
    """
    flags: tuple[str, ...] = ()
    """For the compiler, after opfarm's own."""

    @property
    def program(self) -> str:
        return f"bin/opfarm-{self.name}-runner"
