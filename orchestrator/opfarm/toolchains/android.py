"""A compiler for Android: the NDK where there is one, or else Zig with opfarm's own view of bionic."""

import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from opfarm.bundles.binaries import version_key
from opfarm.errors import InfrastructureError, RuntimeFailure
from opfarm.toolchains.compiler import Compiler
from opfarm.toolchains.recipe import Recipe
from opfarm.toolchains.zig import clang_headers, zig_compiler
from opfarm_protocol.facts import DeviceFacts

API_LEVEL = 24
SYSTEM_HEADERS = (
    *("dirent", "dlfcn", "errno", "fcntl", "inttypes", "poll", "sched", "stdio", "stdlib", "string"),
    *("strings", "sys/stat", "sys/types", "sys/wait", "time", "unistd"),
)
"""Each is an empty file, since `bionic.h` comes before every source."""

_OWN = "native/android"
_CLANG = (
    *("clang", f"--target=aarch64-linux-android{API_LEVEL}", "-nostdinc", "-isystem", "clang"),
    # Otherwise clang adds calls of its own choice, to libc and to the NDK's helper library.
    *("-fno-builtin", "-fno-stack-protector", "-mno-outline-atomics"),
)
_LLD = (
    *("ld.lld", "-pie", "--dynamic-linker=/system/bin/linker64", "--hash-style=both", "--eh-frame-hdr", "-s"),
    *("-z", "max-page-size=16384", "-z", "common-page-size=16384"),
    # Android's linker refuses text and copy relocations, and binds every symbol at the start.
    *("-z", "text", "-z", "nocopyreloc", "-z", "now", "-z", "relro", "-z", "noexecstack"),
    "--fix-cortex-a53-843419",
)
NDK_VARIABLES = ("ANDROID_NDK_HOME", "ANDROID_NDK_ROOT", "ANDROID_NDK")
SDK_VARIABLES = ("ANDROID_HOME", "ANDROID_SDK_ROOT")
SDK_FOLDERS = ("~/Android/Sdk", "~/Library/Android/sdk", "/usr/lib/android-sdk", "/opt/android-sdk")
NDK_FOLDERS = (
    "/usr/lib/android-ndk",
    "/opt/android-ndk",
    "/opt/homebrew/share/android-ndk",
    "/usr/local/share/android-ndk",
)

_TRIPLES = {
    "aarch64": "aarch64-linux-android",
    "armv7": "armv7a-linux-androideabi",
    "x86_64": "x86_64-linux-android",
    "x86": "i686-linux-android",
}
# The runners use nothing newer than API 24, so one build serves every phone from Android 7 on.
_OLDEST_API, _NEWEST_API = 21, API_LEVEL
# Android 15 may have 16 KB pages, and then refuses a program that is aligned to 4 KB.
_LINK_FLAGS = ("-pie", "-Wl,-z,max-page-size=16384")
_HOW_TO_GET_IT = (
    'Run `sdkmanager "ndk;27.2.12479018"` and set ANDROID_HOME to the SDK, or unpack an NDK from '
    "https://developer.android.com/ndk/downloads and set ANDROID_NDK_HOME to its folder."
)


class ZigForAndroid(Compiler):
    """`zig cc` has no libc for Android, so clang and lld are called one by one."""

    def version(self) -> str:
        return self.answer("version")

    def prepare(self, folder: Path) -> None:
        for name in SYSTEM_HEADERS:
            header = folder / "system" / f"{name}.h"
            header.parent.mkdir(parents=True, exist_ok=True)
            header.touch()
        (folder / "clang").symlink_to(clang_headers(Path(self.command[0])) or "absent")

    def compile_command(self, source: str, flags: Sequence[str], output: str) -> list[str]:
        libc = ("-isystem", "system", "-include", f"{_OWN}/bionic.h", "-Werror=implicit-function-declaration")
        return [*_CLANG, *libc, *flags, "-c", source, "-o", output]

    def link_commands(
        self, objects: Sequence[str], libraries: Sequence[str], flags: Sequence[str], output: str
    ) -> list[list[str]]:
        commands = [[*_CLANG, "-c", f"{_OWN}/start.S", "-o", "start.o"]]
        stubs = {"libc.so": "-DFOR_LIBC", "libdl.so": "-DFOR_LIBDL"}
        for stub, choice in stubs.items():
            commands.append([*_CLANG, choice, "-fPIC", "-w", "-c", f"{_OWN}/stub.c", "-o", f"{stub}.o"])
            commands.append(["ld.lld", "-shared", f"--soname={stub}", f"{stub}.o", "-o", stub])
        linked = ("--allow-shlib-undefined", "-Llib", *(f"-l:{library}" for library in libraries))
        return [*commands, [*_LLD, "start.o", *objects, *linked, *stubs, "-o", output]]


def android_compiler(recipe: Recipe, facts: DeviceFacts, *, shared_libcxx: bool) -> Compiler:
    if facts.arch not in _TRIPLES:
        raise RuntimeFailure(
            f"opfarm cannot build a runner for Android on {facts.arch}.",
            f"Add a prebuilt {recipe.program} to the bundle.",
        )
    api = max(_OLDEST_API, min(facts.android_api or _NEWEST_API, _NEWEST_API))
    clang = _find_clang()
    if clang is None:
        if (recipe.language, facts.arch, api) == ("c", "aarch64", API_LEVEL):
            return zig_compiler(ZigForAndroid)
        raise InfrastructureError(
            f"Building the {recipe.name} runner for this Android device needs the NDK, and this host has "
            "none. Without it, opfarm builds only runners in C, for 64-bit ARM and Android 7 or later.",
            f"{_HOW_TO_GET_IT} Or add a prebuilt {recipe.program} to the bundle.",
            retryable=False,
        )
    target = f"--target={_TRIPLES[facts.arch]}{api}"
    if recipe.language == "c":
        return Compiler((str(clang), target), _LINK_FLAGS)
    # Android has no C++ library for programs, and two copies of one must not meet in a process.
    libcxx = () if shared_libcxx else ("-static-libstdc++",)
    return Compiler((f"{clang}++", target), (*_LINK_FLAGS, *libcxx))


def _find_clang() -> Path | None:
    for variable in NDK_VARIABLES:
        if folder := os.environ.get(variable):
            if clang := _clang_in(Path(folder).expanduser()):
                return clang
            message = f"{variable} is {folder}, which holds no Android NDK for this host."
            raise InfrastructureError(message, f"Unset it, or get one. {_HOW_TO_GET_IT}", retryable=False)
    return next(filter(None, map(_clang_in, _usual_folders())), None)


def _usual_folders() -> Iterator[Path]:
    for name in (*filter(None, map(os.environ.get, SDK_VARIABLES)), *SDK_FOLDERS):
        sdk = Path(os.path.expanduser(name))
        yield from sorted(sdk.glob("ndk/*"), key=lambda folder: version_key(folder.name), reverse=True)
        yield sdk / "ndk-bundle"
    yield from map(Path, NDK_FOLDERS)


def _clang_in(ndk: Path) -> Path | None:
    return next(ndk.absolute().glob(f"toolchains/llvm/prebuilt/{sys.platform}-*/bin/clang"), None)
