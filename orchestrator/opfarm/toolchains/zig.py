"""Zig, whose clang builds C for any device: a copy that this host has, or else one that is fetched."""

import importlib.util
import os
import shutil
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from opfarm.bundles.binaries import version_key
from opfarm.bundles.wheels import find_host_package, host_package
from opfarm.errors import InfrastructureError
from opfarm.home import cache_folder
from opfarm.toolchains.compiler import Compiler, Progress

PACKAGE, FETCHED_VERSION = "ziglang", "0.17.1"
NO_HELPERS = ("-O2", "-rtlib=none", "-fno-sanitize=undefined")
"""Without these a first link spends half a minute on libraries that no 64-bit runner calls."""
_OLDEST_VERSION = (0, 13)

C = TypeVar("C", bound=Compiler)


def zig_compiler(kind: type[C], *words: str, link_flags: tuple[str, ...] = ()) -> C:
    """Fetches nothing: `Compiler.ready` does."""
    program = _installed() or _in_package()
    cache = str(cache_folder() / "zig")
    return kind(
        (str(program or "Zig"), *words),
        link_flags,
        {"ZIG_GLOBAL_CACHE_DIR": cache, "ZIG_LOCAL_CACHE_DIR": cache},
        None if program else _fetch,
    )


def with_zig(native: Compiler | None, zig: Compiler) -> list[Compiler]:
    """The order in which to try them. Zig is large, so it goes first only where the user installed it."""
    return [zig] if native is None or _installed() else [native, zig]


def clang_headers(program: Path) -> Path | None:
    """Found as Zig finds them: in `lib/zig` or `lib`, beside the program or above it."""
    folders = (above / name / "include" for above in program.resolve().parents for name in ("lib/zig", "lib"))
    return next((folder for folder in folders if os.path.isfile(folder / "stddef.h")), None)


def _installed() -> Path | None:
    if importlib.util.find_spec(PACKAGE):
        return _in_package()
    # A version manager's shim has no headers near it, and may mean another Zig in each folder.
    if (found := shutil.which("zig")) and clang_headers(program := Path(found).absolute()):
        with suppress(InfrastructureError):
            if version_key(Compiler((str(program),)).answer("version")) >= _OLDEST_VERSION:
                return program
    return None


def _in_package() -> Path | None:
    folder = find_host_package(PACKAGE, FETCHED_VERSION)
    return folder / "zig" if folder else None


def _fetch(progress: Progress) -> Path:
    progress("This host has no compiler for the device, so opfarm fetches Zig, once (400 MB on disk)")
    try:
        return host_package(PACKAGE, FETCHED_VERSION, progress) / "zig"
    except InfrastructureError as error:
        raise InfrastructureError(
            f"The device's runner is built with Zig, which could not be fetched. {error.message}",
            f"{error.hint} Or put `zig` on PATH, or add a runner from `opfarm bundle build-runner` "
            "on another host to the bundle.",
            retryable=error.retryable,
        ) from error
