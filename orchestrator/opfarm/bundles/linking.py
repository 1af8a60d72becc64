"""Which of a bundle's files a program needs, and whether a device can load them."""

import posixpath
import re
import shlex
from collections.abc import Iterable

from opfarm.bundles.binaries import version_key
from opfarm.bundles.bundle import Bundle, BundleFile
from opfarm.errors import RuntimeFailure
from opfarm_protocol.facts import DeviceFacts

LOADER = r"ld-linux[\w-]*\.so\.\d"
"""The name of glibc's loader. A bundle keeps it in `bin/`, because it is run."""
LIBRARY_CURES = {
    "libcdsprpc.so": "Install the board's FastRPC package. If that brings only libcdsprpc.so.1, link "
    "libcdsprpc.so to it in the same folder. Or add the device's libcdsprpc.so to the bundle.",
    "libatomic.so.1": "Install it on the device (`sudo apt install libatomic1`), or add it to the bundle.",
}


def with_dependencies(bundle: Bundle, roots: Iterable[BundleFile]) -> list[BundleFile]:
    """The roots, then all that they link to in the bundle. The device must have the rest."""
    by_name = {file.name: file for file in bundle.files}
    by_soname = {f"{_folder(file)}/{file.soname}": file for file in bundle.files if file.soname}
    found = {file.name: file for file in roots}
    pending = list(found.values())
    for file in pending:
        for needed in file.needed:
            name = f"{'bin' if re.fullmatch(LOADER, needed) else _folder(file)}/{needed}"
            library = by_name.get(name) or by_soname.get(name)
            if library and name not in found and "/" not in needed:
                found[name] = library.model_copy(update={"name": name})
                pending.append(library)
    return list(found.values())


def own_loader(files: Iterable[BundleFile]) -> BundleFile | None:
    """The loader, if the files bring their own glibc."""
    by_name = {file.name: file for file in files}
    loaders = (file for name, file in by_name.items() if re.fullmatch(f"bin/{LOADER}", name))
    return next(loaders, None) if "lib/libc.so.6" in by_name else None


def loader_words(files: Iterable[BundleFile], folder: str) -> list[str]:
    """What goes before a program's path so that it runs on the files' own glibc; empty if they bring none.

    Such a `lib/` must stay off `LD_LIBRARY_PATH`, where it would break the device's own programs.
    """
    loader = own_loader(files)
    return [f"{folder}/{loader.name}", "--library-path", f"{folder}/lib"] if loader else []


def check_loadable(bundle: Bundle, files: Iterable[BundleFile], facts: DeviceFacts) -> None:
    files = list(files)
    if own_loader(files):
        facts = facts.model_copy(update={"libc": "glibc", "libc_version": None})
    for file in files:
        if not fits(file, facts):
            raise RuntimeFailure(
                f"{file.basename} in bundle {bundle.name} is built for {file_platform(file)}, "
                f"but the device is {device_platform(facts)}.",
                f"Add a bundle built for {device_platform(facts)}, or choose another device.",
            )
        if not glibc_suffices(file, facts):
            raise RuntimeFailure(
                f"{file.basename} in bundle {bundle.name} needs glibc {file.min_glibc}, "
                f"but the device has {facts.libc_version}.",
                "Use a build for an older system, or update the device.",
            )
    absent = set(facts.missing_libraries) - {file.basename for file in files}
    lacks = {name: file for file in files if file.arch != "hexagon" for name in file.needed if name in absent}
    if lacks:
        needs = "; ".join(f"{file.basename} needs {name}" for name, file in lacks.items())
        raise RuntimeFailure(
            f"The device lacks {' and '.join(lacks)}. In bundle {bundle.name}, {needs}.",
            " ".join(library_cure(name, facts) for name in lacks),
        )


def library_cure(name: str, facts: DeviceFacts) -> str:
    if name == "libcdsprpc.so" and (numbered := facts.fastrpc_library):
        link = shlex.join(["ln", "-s", numbered, posixpath.join(posixpath.dirname(numbered), name)])
        return (
            f"The device has it only under a numbered name. Run this there: `sudo {link} && sudo ldconfig`."
        )
    return LIBRARY_CURES.get(name, f"Install {name} on the device.")


def fits(file: BundleFile, facts: DeviceFacts) -> bool:
    """What is unknown of the device is not held against the file."""
    libc = _device_libc(facts)
    same_libc = file.libc in (None, libc) or (libc is None and file.libc != "darwin")
    return file.arch in (None, "hexagon", facts.arch) and same_libc


def glibc_suffices(file: BundleFile, facts: DeviceFacts) -> bool:
    if not (file.min_glibc and facts.libc_version):
        return True
    return version_key(file.min_glibc)[:2] <= version_key(facts.libc_version)[:2]


def file_platform(file: BundleFile) -> str:
    return " ".join(filter(None, (file.arch, file.libc)))


def device_platform(facts: DeviceFacts) -> str:
    return " ".join(filter(None, (facts.arch, _device_libc(facts))))


def _folder(file: BundleFile) -> str:
    """A Skel's `libc++.so.1` is the DSP's, never the processor's."""
    return "dsp" if file.arch == "hexagon" else "lib"


def _device_libc(facts: DeviceFacts) -> str | None:
    return "darwin" if facts.os == "macos" else facts.libc
