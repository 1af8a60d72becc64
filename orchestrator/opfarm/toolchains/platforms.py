"""Builds a runner for a named platform, with no device at hand."""

import os
import shutil
import tempfile
from pathlib import Path

from opfarm.bundles.binaries import read_binary
from opfarm.bundles.bundle import Bundle
from opfarm.errors import SpecError, suggest
from opfarm.store.files import FileStore
from opfarm.toolchains.compiler import Progress
from opfarm.toolchains.recipe import Recipe
from opfarm.toolchains.runners import built_runner
from opfarm_protocol.base import Message
from opfarm_protocol.facts import DeviceFacts

_ARCHES = {"arm64": "aarch64", "armv7": "armv7", "x86_64": "x86_64"}
PLATFORMS = {
    pattern.format(name): DeviceFacts(arch=arch, os=system, libc=libc, work_dir="/")
    for pattern, system, libc in (
        ("android-{}", "android", "bionic"),
        ("linux-{}", "linux", "glibc"),
        ("linux-{}-musl", "linux", "musl"),
        ("macos-{}", "macos", None),
    )
    for name, arch in _ARCHES.items()
    if (system, arch) != ("macos", "armv7")
}


class WrittenRunner(Message):
    runtime: str
    platform: str
    path: str
    name_in_bundle: str
    """A bundle's file of this name is used instead of a runner that opfarm would build."""
    min_glibc: str | None = None


def write_runner(
    recipe: Recipe, platform: str, output: Path, files: FileStore, progress: Progress
) -> WrittenRunner:
    if platform not in PLATFORMS:
        hint = suggest(platform.lower().replace("aarch64", "arm64"), PLATFORMS)
        raise SpecError(f"There is no platform {platform!r}.", hint)
    name = Path(recipe.program).name
    output = output / name if os.path.isdir(output) else output
    if not os.access(output.parent, os.W_OK) or not os.path.isdir(output.parent):
        raise SpecError(
            f"{output} cannot be written: {output.parent} is not a folder that you can write to.",
            "Make the folder, or choose another file.",
        )
    if os.path.exists(output) and not os.path.isfile(output):
        raise SpecError(f"{output} is not a regular file.", "Choose another file.")
    program = built_runner(recipe, Bundle(name="none"), PLATFORMS[platform], files, progress)
    try:
        # Not written in place, since a copy that is running cannot be.
        with tempfile.TemporaryDirectory(dir=output.parent) as scratch:
            os.replace(shutil.copy(program, scratch), output)
    except OSError as error:
        raise SpecError(f"{output} cannot be written: {error.strerror}.", "Choose another file.") from error
    binary = read_binary(program, name)
    return WrittenRunner(
        runtime=recipe.name,
        platform=platform,
        path=str(output.absolute()),
        name_in_bundle=recipe.program,
        min_glibc=binary.min_glibc if binary else None,
    )
