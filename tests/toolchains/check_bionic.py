"""Checks `native/android` against bionic's own source: `python -m tests.toolchains.check_bionic CLONE REF...`

CLONE is a git clone of Android's platform/bionic. Name the oldest release, android-7.0.0_r1, and the newest.
No test can run this, since no package holds that source.
"""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

import ziglang

from opfarm.toolchains.android import API_LEVEL, SYSTEM_HEADERS
from opfarm.toolchains.build import SOURCES

OURS = SOURCES / "android"
ZIG = Path(ziglang.__file__).with_name("zig")
INCLUDES = ("include", "kernel/uapi", "kernel/uapi/asm-arm64", "kernel/android/uapi")
MAPS = {"LIBC": "libc/libc.map.txt", "LIBDL": "libdl/libdl.map.txt"}
# The start-up code alone calls it, and no public header declares it. Read libc_init_dynamic.cpp instead.
UNDECLARED = "__libc_init"
# Android 7 qualifies these results, which changes nothing in a call.
OLDER_RESULTS = {"__errno": "volatile int *", "dlerror": "const char *"}


def imports():
    lines = re.findall(r"^(LIBC|LIBDL)(?:_DATA)?\(([^,]+), (\w+)(?:, (.*))?\)$", read("imports.h"), re.M)
    assert len(lines) == len(re.findall(r"^LIB", read("imports.h"), re.M))
    return lines


def read(name):
    return (OURS / name).read_text()


def expressions():
    """Every size, offset, type and constant that bionic.h states."""
    header = read("bionic.h")
    yield from re.findall(r"^#define ([A-Z_]+) [\d(]", header, re.M)
    yield from (f"{name}[{i}]" for name in re.findall(r'^#define (\w+) "', header, re.M) for i in range(3))
    for name in re.findall(r"^typedef (?!struct).* (\w+);", header, re.M):
        yield from (f"sizeof({name})", f"({name})-1 < 0")
    for tag, body, name in re.findall(r"^(?:typedef )?(struct \w*) ?\{(.*?)^\} ?(\w*)", header, re.M | re.S):
        kind = tag if tag.strip() != "struct" else name
        yield from (f"sizeof({kind})", f"_Alignof({kind})")
        for field in re.findall(r"\b([a-z]\w*)(?:\[.*\])?[,;]", body):
            yield from (f"__builtin_offsetof({kind}, {field})", f"sizeof((({kind} *)0)->{field})")


def compiled(source, *flags):
    clang = [ZIG, "clang", f"--target=aarch64-linux-android{API_LEVEL}", "-nostdinc", "-D_GNU_SOURCE", "-w"]
    clang += [
        "-fno-builtin",
        "-isystem",
        ZIG.with_name("lib") / "include",
        *flags,
        "-S",
        "-emit-llvm",
        "-xc",
        "-",
        "-o",
        "-",
    ]
    return subprocess.run(clang, input=source, text=True, stdout=subprocess.PIPE, check=True).stdout


def values(preamble, *flags):
    asked = list(expressions())
    source = "".join(f"long value_{index} = {expression};\n" for index, expression in enumerate(asked))
    found = re.findall(r"^@value_\d+ = .* i64 (-?\d+)", compiled(preamble + source, *flags), re.M)
    return dict(zip(asked, found, strict=True))


def exported(version_script):
    """The names that an arm64 device of our API level has, leaving out the platform's private ones."""
    names = []
    for node, body in re.findall(r"^(\w+) \{(.*?)^\}", version_script, re.M | re.S):
        for name, tags in re.findall(r"^ +(\w+);(.*)", body, re.M) if node in ("LIBC", "LIBC_N") else ():
            arches = set(tags.split()) & {"arm", "arm64", "mips", "mips64", "x86", "x86_64", "riscv64"}
            since = re.findall(r"introduced(?:-arm64)?=(\d+)", tags)
            if (not arches or "arm64" in arches) and all(int(level) <= API_LEVEL for level in since):
                names.append(name)
    return names


def differences(tree):
    flags = [word for folder in INCLUDES for word in ("-isystem", tree / "libc" / folder)]
    theirs = "".join(f"#include <{name}.h>\n" for name in (*SYSTEM_HEADERS, "limits"))
    declared = ""
    for library, result, name, parameters in imports():
        # The runner asks for no version of a symbol, so there must be only one.
        if exported((tree / MAPS[library]).read_text()).count(name) != 1:
            yield f"{MAPS[library]} does not export {name} exactly once at API {API_LEVEL}"
        if name != UNDECLARED:
            results = filter(None, (result.removeprefix("_Noreturn"), OLDER_RESULTS.get(name)))
            same = " || ".join(
                f"__builtin_types_compatible_p(__typeof__({name}), {each} {parameters})" for each in results
            )
            declared += f'_Static_assert({same}, "{name} has another type");\n'
    ours, real = values('#include "bionic.h"\n', "-I", OURS), values(theirs + declared, *flags)
    yield from (f"{each} is {real[each]}, not {ours[each]}" for each in ours if ours[each] != real[each])
    print(f"Compared {len(imports())} symbols and {len(ours)} numbers.")


def main(clone, *references):
    wrong = []
    for reference in references:
        with tempfile.TemporaryDirectory() as tree:
            paths = ["libc/include", "libc/kernel", *MAPS.values()]
            archive = subprocess.check_output(["git", "-C", clone, "archive", reference, *paths])
            subprocess.run(["tar", "-x", "-C", tree], input=archive, check=True)
            wrong += [f"{reference}: {difference}" for difference in differences(Path(tree))]
    sys.exit("\n".join(wrong) or None)


if __name__ == "__main__":
    main(*sys.argv[1:])
