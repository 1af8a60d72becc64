"""A compiler for a Mac: Apple's on a Mac that has it, or Zig."""

import subprocess
import sys
from collections.abc import Sequence

from opfarm.errors import RuntimeFailure
from opfarm.toolchains.compiler import Compiler
from opfarm.toolchains.recipe import Recipe
from opfarm.toolchains.zig import NO_HELPERS, with_zig, zig_compiler
from opfarm_protocol.facts import DeviceFacts

APPLE_CC, XCODE_SELECT = "/usr/bin/cc", "/usr/bin/xcode-select"
_APPLE_ARCHES = {"aarch64": "arm64", "x86_64": "x86_64"}
_OLDEST_MACOS = "11.0"


class MacCompiler(Compiler):
    def link_commands(
        self, objects: Sequence[str], libraries: Sequence[str], flags: Sequence[str], output: str
    ) -> list[list[str]]:
        """Apple's linker takes none of GNU's flags, and libSystem has threads and `dlopen`."""
        return [
            [*objects, *(f"lib/{library}" for library in libraries), "-o", output, *self.link_flags, *flags]
        ]


def macos_compilers(recipe: Recipe, facts: DeviceFacts) -> list[Compiler]:
    if recipe.language != "c" or facts.arch not in _APPLE_ARCHES:
        raise RuntimeFailure(
            f"opfarm cannot build the {recipe.name} runner for macOS on {facts.arch}.",
            f"Add a prebuilt {recipe.program} to the bundle.",
        )
    target = ("-arch", _APPLE_ARCHES[facts.arch], f"-mmacosx-version-min={_OLDEST_MACOS}")
    apples = MacCompiler((APPLE_CC, *target)) if _has_developer_tools() else None
    zig_target = f"{facts.arch}-macos.{_OLDEST_MACOS}"
    return with_zig(apples, zig_compiler(MacCompiler, "cc", "-target", zig_target, link_flags=NO_HELPERS))


def _has_developer_tools() -> bool:
    """Every Mac has a `cc`, but without these it only opens a window that offers them."""
    on_a_mac = sys.platform == "darwin"
    return on_a_mac and subprocess.run([XCODE_SELECT, "-p"], capture_output=True).returncode == 0
