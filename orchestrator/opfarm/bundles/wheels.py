"""pip requirements: pinned when they are added, and fetched for each device's platform or for this host."""

import hashlib
import importlib.util
import re
import shutil
import sysconfig
from collections.abc import Callable
from importlib import metadata
from pathlib import Path

from packaging import tags
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from opfarm.bundles.binaries import version_key
from opfarm.bundles.cache import cached_layer, sole_fetcher
from opfarm.bundles.components import all_components
from opfarm.bundles.layers import BundleLayer
from opfarm.bundles.layout import read_layer
from opfarm.bundles.linking import device_platform
from opfarm.bundles.local import read_local
from opfarm.bundles.pip_client import run_pip
from opfarm.errors import InfrastructureError, RuntimeFailure, SpecError
from opfarm.home import cache_folder
from opfarm.store.files import FileStore
from opfarm_protocol.facts import DeviceFacts

_NEWEST_GLIBC_MINOR = 45
_NEWEST_ANDROID_API = 36
_NEWEST_MACOS = (26, 0)
_ANDROID_ABIS = {"aarch64": "arm64_v8a", "armv7": "armeabi_v7a"}


def pin(requirement: Requirement) -> str:
    """`name==version`, for the newest version that has a wheel for some device."""
    name = canonicalize_name(requirement.name)
    exact = next(
        (s.version for s in requirement.specifier if s.operator == "==" and "*" not in s.version), None
    )
    if exact and (installed := _installed(name, exact)) and installed.version in requirement.specifier:
        return _pinned(name, installed.version)
    offered: set[str] = set()
    for output in run_pip(["index", "versions", "--pre", name], _every_platform()):
        listed = re.search(r"Available versions: (.*)", output)
        offered.update(listed[1].strip().split(", ") if listed else ())
        if matching := list(requirement.specifier.filter(offered)):
            return _pinned(name, max(matching, key=Version))
    if offered:
        newest = ", ".join(sorted(offered, key=Version, reverse=True)[:8])
        raise SpecError(f"No wheel matches {requirement}.", f"The newest versions of {name} are {newest}.")
    raise SpecError(
        f"{requirement} is neither a file here nor a package with wheels in pip's index.",
        "Check the spelling, and pip's configuration (`pip config list`).",
    )


def _pinned(name: str, version: str) -> str:
    first = next((component.first_wheel for component in all_components() if component.name == name), None)
    if first and Version(version) < Version(first):
        raise SpecError(
            f"The wheels of {name} {version} hold no library that a runner can load.",
            f"Use {first} or later, or add that release's own archive or AAR as a file.",
        )
    return f"{name}=={version}"


def wheel_layer(
    pinned: str, facts: DeviceFacts, store: FileStore, progress: Callable[[str], None]
) -> BundleLayer:
    platforms = _platform_tags(facts)
    name, _, version = pinned.partition("==")
    installed = _installed(name, version)
    built_for = re.findall(r"^Tag: .*-(\S+)", installed.read_text("WHEEL") or "", re.M) if installed else []
    if installed and {tag for line in built_for for tag in line.split(".")} & set(platforms):
        record = hashlib.sha256((installed.read_text("RECORD") or "").encode()).hexdigest()
        return cached_layer(
            f"{pinned} {record}", store, lambda cache: _read_installed(installed, cache), progress
        )

    def download(cache: FileStore) -> BundleLayer:
        progress(f"Fetching {pinned} for {device_platform(facts)}")
        with cache.scratch() as scratch:
            for _ in run_pip(["download", "--no-deps", "--dest", scratch, pinned], platforms, progress):
                return read_local(pinned, next(Path(scratch).glob("*.whl")), cache)
        raise RuntimeFailure(
            f"{pinned} has no wheel for {device_platform(facts)} {facts.libc_version or ''}".strip() + ".",
            "Add a bundle of another version, your own build or an AAR, and name it with --bundle.",
        )

    return cached_layer(f"{pinned} {platforms}", store, download, progress)


def find_host_package(name: str, version: str) -> Path | None:
    """What `host_package` would give, if that needs no download."""
    installed = importlib.util.find_spec(name)
    if installed and installed.origin:
        return Path(installed.origin).parent
    fetched = _host_folder(name, version) / name
    return fetched if fetched.is_dir() else None


def host_package(name: str, version: str, progress: Callable[[str], None]) -> Path:
    """The folder of a package that is imported by its wheel's name, built for this host.

    It is an installed copy of any version, or else `version`, which is fetched once into the cache.
    """
    if found := find_host_package(name, version):
        return found
    folder, pinned = _host_folder(name, version), f"{name}=={version}"
    with sole_fetcher(Path(f"{folder}.lock"), progress):
        if not (folder / name).is_dir():
            progress(f"Fetching {pinned} for this host")
            partial = Path(f"{folder}.partial")
            for leftover in partial, folder:
                shutil.rmtree(leftover, ignore_errors=True)
            install = ["install", "--no-deps", "--no-compile", f"--target={partial}", pinned]
            if next(run_pip(install, (), progress), None) is None:
                raise InfrastructureError(
                    f"{pinned} has no wheel for this host ({sysconfig.get_platform()}).",
                    f"Install another version with `pip install {name}`, or check `pip config list`.",
                    retryable=False,
                )
            partial.rename(folder)
    return folder / name


def _host_folder(name: str, version: str) -> Path:
    return cache_folder() / "packages" / f"{name}-{version}-{sysconfig.get_platform()}"


def _installed(name: str, version: str) -> metadata.Distribution | None:
    found = metadata.distributions(name=name)
    return next((each for each in found if Version(each.version) == Version(version)), None)


def _read_installed(distribution: metadata.Distribution, store: FileStore) -> BundleLayer:
    listed = {file.as_posix(): Path(str(file.locate())) for file in distribution.files or ()}
    tree = {name: path for name, path in listed.items() if not name.startswith("..") and path.is_file()}
    return read_layer(f"{canonicalize_name(distribution.name)}=={distribution.version}", tree, store)


def _platform_tags(facts: DeviceFacts) -> list[str]:
    """Best first. pip takes a manylinux tag as it is given, so each older one is spelt out."""
    if facts.os == "macos":
        major, minor, *_ = (*version_key(facts.os_version or ""), 0, 0)
        release = (major, minor) if major else _NEWEST_MACOS
        return list(tags.mac_platforms(release, facts.arch.replace("aarch64", "arm64")))
    if facts.libc == "bionic":
        abi = _ANDROID_ABIS.get(facts.arch, facts.arch)
        return [f"android_{api}_{abi}" for api in range(facts.android_api or _NEWEST_ANDROID_API, 20, -1)]
    arch = facts.arch.replace("armv7", "armv7l")
    if facts.libc == "musl":
        return [f"musllinux_1_{minor}_{arch}" for minor in (2, 1)]
    _, newest, *_ = (*version_key(facts.libc_version or ""), _NEWEST_GLIBC_MINOR, _NEWEST_GLIBC_MINOR)
    return [
        *(f"manylinux_2_{n}_{arch}" for n in range(newest, 16, -1)),
        f"manylinux2014_{arch}",
        f"linux_{arch}",
    ]


def _every_platform() -> list[str]:
    systems = [("linux", "glibc"), ("linux", "musl"), ("android", "bionic"), ("macos", None)]
    devices = [
        DeviceFacts(arch=arch, os=system, libc=libc, work_dir="/")
        for arch in ("x86_64", "aarch64", "armv7")
        for system, libc in systems
    ]
    # pip itself adds the older macOS and Android tags, once for each that it is given.
    return [tag for facts in devices for tag in _platform_tags(facts)[: None if facts.os == "linux" else 1]]
