"""The native runner for a device: the bundle's own, else one built on first use."""

from collections.abc import Callable
from functools import cache
from pathlib import Path

from opfarm.bundles.binaries import Binary, read_binary, version_key
from opfarm.bundles.bundle import Bundle
from opfarm.bundles.linking import check_loadable, own_loader, with_dependencies
from opfarm.errors import RuntimeFailure
from opfarm.store.files import FileStore
from opfarm.toolchains.android import android_compiler
from opfarm.toolchains.building import build, linked_files
from opfarm.toolchains.linux import how_to_get_one, linux_compiler
from opfarm.toolchains.recipe import ONNXRUNTIME, Recipe
from opfarm_protocol.base import FileRef
from opfarm_protocol.facts import DeviceFacts

__all__ = ["ONNXRUNTIME", "Recipe", "native_runner"]


def native_runner(
    recipe: Recipe,
    bundle: Bundle,
    facts: DeviceFacts,
    files: FileStore,
    progress: Callable[[str], None] = lambda _: None,
) -> FileRef:
    """The device's libc chooses the compiler, never its OS: a container on a phone may run glibc."""
    if prebuilt := bundle.find(recipe.program):
        check_loadable(bundle, with_dependencies(bundle, [prebuilt]), facts)
        return FileRef(name=prebuilt.name, sha256=prebuilt.sha256, size_bytes=prebuilt.size_bytes)
    libraries = with_dependencies(bundle, linked_files(recipe, bundle))
    if own_loader(libraries):
        facts = facts.model_copy(update={"libc": "glibc", "libc_version": None})
    if facts.libc == "bionic":
        shared_libcxx = any(file.basename == "libc++_shared.so" for file in libraries)
        program = build(recipe, android_compiler(recipe, facts, shared_libcxx=shared_libcxx), bundle, files)
    elif facts.libc in ("glibc", "musl"):
        program = build(recipe, linux_compiler(recipe, facts), bundle, files)
        _check_suits(program, recipe, facts)
    else:
        raise RuntimeFailure(
            f"This {facts.os} device has none of glibc, musl and bionic, so opfarm cannot build its runner.",
            f"Add a prebuilt {recipe.program} to the bundle.",
        )
    return files.add(program, recipe.program)


@cache
def _read_built(program: Path) -> Binary | None:
    """Its name is a hash of all that went into it."""
    return read_binary(program, program.name)


def _check_suits(program: Path, recipe: Recipe, facts: DeviceFacts) -> None:
    """GCC builds for the system that it came with, which may not be the device's."""
    binary = _read_built(program)
    if binary is None or not binary.needed:
        flaw = "is not a dynamically linked program"
    elif (binary.arch, binary.libc) != (facts.arch, facts.libc):
        flaw = f"is for {binary.arch} {binary.libc}, but the device is {facts.arch} {facts.libc}"
    elif facts.libc_version and version_key(binary.min_glibc or "") > version_key(facts.libc_version):
        flaw = f"needs glibc {binary.min_glibc}, but the device has {facts.libc_version}"
    else:
        return
    raise RuntimeFailure(
        f"The {recipe.name} runner that this host's compiler built {flaw}.", how_to_get_one(recipe, facts)
    )
