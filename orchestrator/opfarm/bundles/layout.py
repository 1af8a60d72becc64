"""Turns a source's own layout into a bundle's."""

import filecmp
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from email.parser import HeaderParser
from pathlib import Path, PurePosixPath

from packaging.utils import canonicalize_name

from opfarm.bundles import qairt
from opfarm.bundles.archives import DEB_CONTROL
from opfarm.bundles.binaries import Binary, read_binary
from opfarm.bundles.bundle import BundleFile
from opfarm.bundles.components import Package, all_components, find_versions, search_bytes
from opfarm.bundles.declaration_file import read_declaration
from opfarm.bundles.layers import Layer
from opfarm.bundles.linking import LOADER
from opfarm.bundles.trees import Tree, without_wrappers
from opfarm.errors import SpecError
from opfarm.store.files import FileStore

DECLARATION = "bundle.yaml"
_PYTHON_MODULE = r"\.(cpython-|abi3\.|pypy)|^libpywrap|^_pywrap"
_IGNORED = r"(^|/)(gconv|\.build-id|[^/]+\.dSYM)/|\.debug$|4j_jni\.so$"
_WHEEL_METADATA = r"[^/]+\.dist-info/METADATA"


@dataclass(frozen=True)
class _Placed:
    origin: str
    name: str
    path: Path
    binary: Binary | None = None
    target: str | None = None


def read_layer(source: str, tree: Tree, store: FileStore, package: Package | None = None) -> Layer:
    """Copies what is worth keeping into `store`."""
    tree = without_wrappers(tree)
    tree = {DECLARATION if name == "bundle.yml" else name: path for name, path in tree.items()}
    placed = _one_per_name(source, list(_place_all(tree)))
    if not placed and DECLARATION not in tree:
        raise SpecError(
            f"{source} holds no shared library, program or header for Linux, Android or macOS.",
            "Name a wheel, an AAR, an SDK, or a folder or archive with .so files or a program in it.",
        )
    binaries = {item.name: (item.path, item.binary) for item in placed if item.binary}
    versions = find_versions([item.name for item in placed], binaries, package or _own_package(tree))
    layer = Layer(source=source, components=versions)
    if qairt.is_sdk(tree) and (version := qairt.sdk_version(tree)):
        layer.components["qnn"] = version
    if DECLARATION in tree:
        label = source if source.endswith((".yaml", ".yml")) else f"{DECLARATION} in {source}"
        layer.command = read_declaration(tree[DECLARATION], label).model_dump(mode="json")
    for item in placed:
        files = layer.targets.setdefault(item.target, []) if item.target else layer.files
        files.append(_keep(item, store))
    return layer


def _place_all(tree: Tree) -> Iterator[_Placed]:
    targets = qairt.sdk_targets(tree) if qairt.is_sdk(tree) else dict.fromkeys(tree)
    is_wheel = any(re.fullmatch(_WHEEL_METADATA, origin) for origin in tree)
    for origin, target in targets.items():
        path, basename = tree[origin], PurePosixPath(origin).name
        if re.search(_IGNORED, origin) or re.search(_PYTHON_MODULE, basename) or not origin.isprintable():
            continue
        if binary := read_binary(path, origin):
            if binary.arch != "hexagon" and (origin.startswith("jni/") or "android" in (target or "")):
                binary = replace(binary, libc=binary.libc if binary.libc == "glibc" else "bionic")
            if not _serves_python(basename, binary, is_wheel):
                yield _Placed(origin, _binary_name(basename, binary), path, binary, target)
        elif name := _plain_name(origin, path, is_wheel, DECLARATION in tree):
            yield _Placed(origin, name, path)


def _serves_python(basename: str, binary: Binary, is_wheel: bool) -> bool:
    if is_wheel and binary.is_library and not basename.startswith("lib"):
        return True
    return any(re.search(_PYTHON_MODULE, needed) for needed in binary.needed)


def _binary_name(basename: str, binary: Binary) -> str:
    for component in all_components():
        if component.spellings and re.fullmatch(component.spellings, basename):
            return f"lib/lib{component.name}.so"
    if binary.arch == "hexagon":
        return f"dsp/{basename}"
    if not binary.is_library:
        return f"bin/{basename}"
    soname = PurePosixPath(binary.soname or basename).name
    if re.fullmatch(LOADER, soname):
        return f"bin/{soname}"
    # A library that was renamed is opened by its new name: QNN's libHtpPrepare.so calls itself libSnpeHtp.so.
    same_library = soname.partition(".so")[0] == basename.partition(".so")[0]
    return f"lib/{soname if same_library and soname.isprintable() else basename}"


def _plain_name(origin: str, path: Path, is_wheel: bool, has_declaration: bool) -> str | None:
    if header := re.search(r"(?:^headers|(?:^|/)include)/(.+)", origin):
        return f"include/{header[1]}"
    if is_wheel or origin == DECLARATION:
        return None
    if re.fullmatch(r"[^/]+\.(h|hpp)", origin):
        return f"include/{origin}"
    if re.fullmatch(r"(bin/)?[^/]+", origin):
        with path.open("rb") as stream:
            if stream.read(2) == b"#!":
                return f"bin/{origin.removeprefix('bin/')}"
    return (
        f"share/{origin.removeprefix('share/')}" if has_declaration or origin.startswith("share/") else None
    )


def _one_per_name(source: str, placed: list[_Placed]) -> list[_Placed]:
    """The file nearest the top wins its name. Between libraries at one depth, the user must choose."""
    kept: dict[tuple[object, ...], _Placed] = {}
    for item in sorted(placed, key=lambda item: item.origin.count("/")):
        platform = (item.binary.arch, item.binary.libc) if item.binary else ()
        first = kept.setdefault((item.name, item.target, *platform), item)
        rivals = first.origin.count("/") == item.origin.count("/") and item.name.startswith("lib/lib")
        if rivals and first.path != item.path and not filecmp.cmp(first.path, item.path, shallow=False):
            raise SpecError(
                f"{source} holds two different builds of {item.name}: {first.origin} and {item.origin}.",
                "Add a folder that holds only the one that you mean.",
            )
    return list(kept.values())


def _keep(item: _Placed, store: FileStore) -> BundleFile:
    ref = store.add(item.path, item.name).model_dump()
    if not (binary := item.binary):
        return BundleFile(**ref)
    needed = binary.needed
    # An emulator that opens its graph compiler at run time names it only in a string.
    if item.name == "lib/libQnnHtp.so" and (compiler := search_bytes(item.path, rb"(libHtpPrepare\.so)")):
        needed = (*needed, compiler)
    libc = None if binary.arch == "hexagon" else binary.libc
    return BundleFile(
        **ref, arch=binary.arch, libc=libc, min_glibc=binary.min_glibc, soname=binary.soname, needed=needed
    )


def _own_package(tree: Tree) -> Package | None:
    described = [name for name in tree if re.fullmatch(f"{_WHEEL_METADATA}|{DEB_CONTROL}/control", name)]
    if len(described) != 1:
        return None
    fields = HeaderParser().parsestr(tree[described[0]].read_text(errors="replace"))
    if fields["Name"] and fields["Version"]:
        return Package(canonicalize_name(fields["Name"]), fields["Version"])
    if fields["Package"] and fields["Version"]:
        return Package(fields["Package"], re.sub(r"^\d+:|-[^-]*$", "", fields["Version"]))
    return None
