"""A compiler for a Linux device: the user's choice, else GCC or, for C, Zig."""

import os
import platform
import shlex
import shutil
import sys

from opfarm.bundles.binaries import version_key
from opfarm.errors import InfrastructureError, SpecError
from opfarm.toolchains.compiler import Compiler
from opfarm.toolchains.recipe import Recipe
from opfarm.toolchains.zig import NO_HELPERS, with_zig, zig_compiler
from opfarm_protocol.facts import DeviceFacts

# How GCC names each processor, how Zig does, and what follows `gnu` or `musl` for both.
_ARCHES = {"armv7": ("arm", "arm", "eabihf"), "x86": ("i686", "x86", "")}
_ABIS = {"glibc": "gnu", "musl": "musl"}
# Nothing that the runners use changed after 2.34, and Zig cannot target a glibc newer than itself.
_NEWEST_GLIBC = (2, 34)
_OLDEST_GLIBC = (2, 17)


def linux_compilers(recipe: Recipe, facts: DeviceFacts) -> list[Compiler]:
    """In the order in which to try them."""
    if chosen := _chosen(recipe, facts):
        return [chosen]
    gcc = _gcc(recipe, facts)
    # Not Zig for C++: it brings libc++, and the runtimes' Linux libraries are built on libstdc++.
    if recipe.language == "c":
        return with_zig(gcc, _zig(facts))
    if gcc is None:
        raise InfrastructureError(
            f"Building the {recipe.name} runner for {facts.arch} {facts.libc} needs a C++ compiler, "
            "and this host has none for it.",
            how_to_get_one(recipe, facts),
            retryable=False,
        )
    return [gcc]


def linux_compiler(recipe: Recipe, facts: DeviceFacts) -> Compiler:
    """The one that is tried first."""
    return linux_compilers(recipe, facts)[0]


def how_to_get_one(recipe: Recipe, facts: DeviceFacts) -> str:
    variable = _variable(recipe, facts)
    if recipe.language == "c":
        install = f"Unset {variable} so that opfarm chooses a compiler"
    elif facts.libc == "glibc":
        package = "g++" if _is_like_host(facts) else f"g++-{_triple(facts).replace('_', '-')}"
        install = f"Install g++ for it, no newer than the device's system (`apt install {package}`)"
    else:
        install = f"Put {_triple(facts)}-g++ on PATH"
    return f"{install}, name a suitable one in {variable}, or add a prebuilt {recipe.program} to the bundle."


def _variable(recipe: Recipe, facts: DeviceFacts) -> str:
    return f"OPFARM_{'CC' if recipe.language == 'c' else 'CXX'}_{facts.arch}_{facts.libc}".upper()


def _chosen(recipe: Recipe, facts: DeviceFacts) -> Compiler | None:
    variable = _variable(recipe, facts)
    try:
        words = shlex.split(os.environ.get(variable, ""))
    except ValueError as error:
        raise SpecError(f"{variable} is not a command: {error}.", "Quote it as for a shell.") from error
    if not words:
        return None
    program = shutil.which(words[0])
    if program is None:
        raise SpecError(f"{variable} names {words[0]}, which is not a program.", "Correct it, or unset it.")
    return Compiler((os.path.abspath(program), *words[1:]))


def _zig(facts: DeviceFacts) -> Compiler:
    _, arch, suffix = _names(facts)
    target = f"{arch}-linux-{_ABIS[str(facts.libc)]}{suffix}"
    if facts.libc == "glibc":
        major, minor, *_ = *min(version_key(facts.libc_version or "") or _OLDEST_GLIBC, _NEWEST_GLIBC), 0
        target += f".{major}.{minor}"
    # For musl Zig links statically by default, and such a program cannot dlopen.
    dynamic = ("-dynamic",) if facts.libc == "musl" else ()
    link_flags = (*dynamic, *(NO_HELPERS if facts.arch in ("aarch64", "x86_64") else ()))
    return zig_compiler(Compiler, "cc", "-target", target, link_flags=link_flags)


def _gcc(recipe: Recipe, facts: DeviceFacts) -> Compiler | None:
    gcc, fallback = ("gcc", "cc") if recipe.language == "c" else ("g++", "c++")
    names = [f"{_triple(facts)}-{gcc}", *((gcc, fallback) if _is_like_host(facts) else ())]
    program = next(filter(None, map(shutil.which, names)), None)
    return Compiler((os.path.abspath(program),)) if program else None


def _names(facts: DeviceFacts) -> tuple[str, str, str]:
    return _ARCHES.get(facts.arch, (facts.arch, facts.arch, ""))


def _triple(facts: DeviceFacts) -> str:
    arch, _, suffix = _names(facts)
    return f"{arch}-linux-{_ABIS[str(facts.libc)]}{suffix}"


def _is_like_host(facts: DeviceFacts) -> bool:
    host_libc = "glibc" if platform.libc_ver()[0] == "glibc" else "musl"
    return sys.platform == "linux" and (platform.machine(), host_libc) == (facts.arch, facts.libc)
