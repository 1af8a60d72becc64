"""Builds C for 64-bit ARM Android with no NDK: Zig's clang and lld, and the files in `native/android`."""

from collections.abc import Sequence
from pathlib import Path

from opfarm.toolchains.compiler import Compiler
from opfarm.toolchains.zig import clang_headers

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
