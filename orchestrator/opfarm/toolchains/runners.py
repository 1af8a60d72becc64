"""The native runner for a device: the bundle's own, else one built on first use."""

from contextlib import suppress
from functools import cache
from pathlib import Path

from opfarm.bundles.binaries import Binary, read_binary, version_key
from opfarm.bundles.bundle import Bundle
from opfarm.bundles.linking import check_loadable, own_loader, with_dependencies
from opfarm.errors import RuntimeFailure
from opfarm.store.files import FileStore
from opfarm.toolchains.android import android_compiler
from opfarm.toolchains.build import build, linked_files
from opfarm.toolchains.compiler import Compiler, Progress
from opfarm.toolchains.linux import how_to_get_one, linux_compilers
from opfarm.toolchains.macos import macos_compilers
from opfarm.toolchains.recipe import Recipe
from opfarm_protocol.base import FileRef
from opfarm_protocol.facts import DeviceFacts

__all__ = ["Recipe", "built_runner", "native_runner"]

_LINUX_LIBCS = ("glibc", "musl")


def native_runner(
    recipe: Recipe, bundle: Bundle, facts: DeviceFacts, files: FileStore, progress: Progress = lambda _: None
) -> FileRef:
    if prebuilt := bundle.find(recipe.program):
        check_loadable(bundle, with_dependencies(bundle, [prebuilt]), facts)
        return FileRef(name=prebuilt.name, sha256=prebuilt.sha256, size_bytes=prebuilt.size_bytes)
    return files.add(built_runner(recipe, bundle, facts, files, progress), recipe.program)


def built_runner(
    recipe: Recipe, bundle: Bundle, facts: DeviceFacts, files: FileStore, progress: Progress
) -> Path:
    """The program in the cache, from the first compiler that makes one which the device can load."""
    libraries = with_dependencies(bundle, linked_files(recipe, bundle))
    if own_loader(libraries):
        facts = facts.model_copy(update={"libc": "glibc", "libc_version": None})

    def build_with(compiler: Compiler) -> Path:
        program = build(recipe, compiler.ready(progress), bundle, files, progress)
        if facts.libc in _LINUX_LIBCS:
            _check_suits(program, recipe, facts)
        return program

    shared_libcxx = any(file.basename == "libc++_shared.so" for file in libraries)
    *earlier, last = _compilers(recipe, facts, shared_libcxx)
    for compiler in earlier:
        # The host's own may lack its libc's headers, or build for a newer glibc than the device has.
        with suppress(RuntimeFailure):
            return build_with(compiler)
    return build_with(last)


def _compilers(recipe: Recipe, facts: DeviceFacts, shared_libcxx: bool) -> list[Compiler]:
    """The libc chooses before the OS does: a container on a phone may run glibc."""
    if facts.libc == "bionic":
        return [android_compiler(recipe, facts, shared_libcxx=shared_libcxx)]
    if facts.libc in _LINUX_LIBCS:
        return linux_compilers(recipe, facts)
    if facts.os == "macos":
        return macos_compilers(recipe, facts)
    raise RuntimeFailure(
        f"This {facts.os} device has none of glibc, musl and bionic, so opfarm cannot build its runner.",
        f"Add a prebuilt {recipe.program} to the bundle.",
    )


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
