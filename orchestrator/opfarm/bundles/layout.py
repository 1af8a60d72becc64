"""Turns a source's own layout, such as a wheel's or the QAIRT SDK's, into a bundle's."""

import filecmp
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from email.parser import HeaderParser
from pathlib import Path, PurePosixPath

import msgspec
from packaging.utils import canonicalize_name

from opfarm.bundles.archives import DEB_CONTROL
from opfarm.bundles.binaries import Binary, read_binary
from opfarm.bundles.bundle import BundleFile
from opfarm.bundles.components import Package, all_components, find_versions, search_bytes
from opfarm.bundles.declaration_file import read_declaration
from opfarm.bundles.layers import BundleLayer
from opfarm.bundles.linking import LOADER
from opfarm.errors import SpecError
from opfarm.store.files import FileStore

Tree = dict[str, Path]
"""Real files, by their paths in a source."""

_MAX_HOPS = 40
_TARGET = r"(?P<target>(?:x86_64|aarch64|arm)-(?:android|(?:oe-)?linux|ubuntu)[^/]*)"
# The rest is converters, examples, SNPE, and builds for Windows and QNX: gigabytes that no job uses.
_WANTED = (
    rf"lib/{_TARGET}/lib(?!Snpe|SNPE|Py)[^/]*\.so[.\d]*",
    rf"bin/{_TARGET}/qnn-(?:profile-viewer|net-run|context-binary-generator)",
    r"lib/hexagon-v\d+/unsigned/libQnn\w+Skel\.so",
    r"include/QNN/.*",
)
DECLARATION = "bundle.yaml"
_PYTHON_MODULE = r"\.(cpython-|abi3\.|pypy)|^libpywrap|^_pywrap"
_IGNORED = r"(^|/)(gconv|\.build-id|[^/]+\.dSYM)/|\.debug$|4j_jni\.so$"
_WHEEL_METADATA = r"[^/]+\.dist-info/METADATA"


def list_tree(root: Path) -> Tree:
    """An unpacked system root's links never lead to this host's files, which would pass for its own."""
    root = root.resolve()
    confined = (root / "usr").is_dir()
    return dict(_walk(root, "", root if confined else None, frozenset([root])))


def without_wrappers(tree: Tree) -> Tree:
    """Drops the folders that only wrap the content, as in `qairt/2.40.0/lib/…`."""
    while len(tops := {name.partition("/")[0] for name in tree}) == 1:
        if tops & {"lib", "bin", "dsp", "include", "headers", "share", "jni"} or tops & tree.keys():
            break
        tree = {name.partition("/")[2]: path for name, path in tree.items()}
    return tree


def _walk(folder: Path, prefix: str, jail: Path | None, above: frozenset[Path]) -> Iterator[tuple[str, Path]]:
    for entry in sorted(folder.iterdir()):
        if entry.name.startswith((".git", "._", ".DS_Store", "__MACOSX", "__pycache__")):
            continue
        real = _follow(entry, jail)
        if real is None:
            continue
        if real.is_file():
            yield prefix + entry.name, real
        elif real.is_dir() and not any(walked.is_relative_to(real) for walked in above):
            yield from _walk(real, f"{prefix}{entry.name}/", jail, above | {real})


def _follow(path: Path, jail: Path | None) -> Path | None:
    for _ in range(_MAX_HOPS):
        if not path.is_symlink():
            return path if jail is None or path.is_relative_to(jail) else None
        target = path.readlink()
        path = jail / target.relative_to("/") if jail and target.is_absolute() else path.parent / target
        path = Path(os.path.normpath(Path(os.path.realpath(path.parent), path.name)))
    return None


def is_sdk(tree: Tree) -> bool:
    return any(re.fullmatch(r"lib/hexagon-v\d+/unsigned/.*", name) for name in tree) or (
        "sdk.yaml" in tree and any(re.fullmatch(rf"lib/{_TARGET}/libQnn.*", name) for name in tree)
    )


def sdk_targets(tree: Tree) -> dict[str, str | None]:
    """The files worth keeping, each with the target that it was built for, if it has one."""
    matches = (re.fullmatch(pattern, name) for name in tree for pattern in _WANTED)
    return {found[0]: found.groupdict().get("target") for found in matches if found}


def sdk_version(tree: Tree) -> str | None:
    text = tree["sdk.yaml"].read_text(errors="replace") if "sdk.yaml" in tree else ""
    found = re.search(r"^\s*version:\s*[\"']?v?(\d+\.\d+(?:\.\d+)?)", text, re.MULTILINE)
    return found[1] if found else None


@dataclass(frozen=True)
class _Placed:
    origin: str
    name: str
    path: Path
    binary: Binary | None = None
    target: str | None = None


def read_layer(source: str, tree: Tree, store: FileStore, package: Package | None = None) -> BundleLayer:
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
    layer = BundleLayer(source=source, components=versions)
    if is_sdk(tree) and (version := sdk_version(tree)):
        layer.components["qnn"] = version
    if DECLARATION in tree:
        label = source if source.endswith((".yaml", ".yml")) else f"{DECLARATION} in {source}"
        layer.command = read_declaration(tree[DECLARATION], label).model_dump(mode="json")
    for item in placed:
        files = layer.targets.setdefault(item.target, []) if item.target else layer.files
        files.append(_keep(item, store))
    return layer


def _place_all(tree: Tree) -> Iterator[_Placed]:
    targets = sdk_targets(tree) if is_sdk(tree) else dict.fromkeys(tree)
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


def _conda_package(tree: Tree) -> Package | None:
    """A package says what it is. An environment holds many, of which only a runtime's counts."""
    if "info/index.json" in tree:
        with suppress(msgspec.DecodeError):
            return msgspec.json.decode(tree["info/index.json"].read_bytes(), type=Package)
    listed = filter(None, (re.fullmatch(r"conda-meta/(.+)-([^-]+)-[^-]+\.json", name) for name in tree))
    runtimes = "|".join(component.package for component in all_components())
    packages = [Package(each[1], each[2]) for each in listed if re.fullmatch(runtimes, each[1])]
    return packages[0] if len(packages) == 1 else None


def _own_package(tree: Tree) -> Package | None:
    described = [name for name in tree if re.fullmatch(f"{_WHEEL_METADATA}|{DEB_CONTROL}/control", name)]
    if len(described) != 1:
        return _conda_package(tree)
    fields = HeaderParser().parsestr(tree[described[0]].read_text(errors="replace"))
    if fields["Name"] and fields["Version"]:
        return Package(canonicalize_name(fields["Name"]), fields["Version"])
    if fields["Package"] and fields["Version"]:
        return Package(fields["Package"], re.sub(r"^\d+:|-[^-]*$", "", fields["Version"]))
    return None
