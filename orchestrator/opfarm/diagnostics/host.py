"""Checks of this machine."""

import shutil
from collections.abc import Callable
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import psutil

from opfarm.diagnostics.findings import CheckResult
from opfarm.errors import InfrastructureError, OpfarmError
from opfarm.service.control import farm_status
from opfarm.service.processes import commands
from opfarm.store.database import Store
from opfarm.toolchains.android import android_compiler
from opfarm.toolchains.linux import linux_compiler
from opfarm.toolchains.recipe import Recipe
from opfarm.units import format_bytes
from opfarm_protocol.facts import DeviceFacts

_LOW_BYTES = 2 * 10**9
_NETWORK_FILE_SYSTEMS = (
    *("nfs", "nfs4", "cifs", "smb3", "smbfs", "afpfs", "webdav", "afs", "9p", "vboxsf", "ceph", "lustre"),
    *("gpfs", "beegfs", "fuse.sshfs", "fuse.glusterfs", "fuse.ceph-fuse", "fuse.rclone", "fuse.s3fs"),
)
_A_C_RUNNER = Recipe("C", ())
_A_BOARD = DeviceFacts(arch="aarch64", os="linux", work_dir="/", libc="glibc", libc_version="2.28")
_A_PHONE = DeviceFacts(arch="aarch64", os="android", work_dir="/", libc="bionic", android_api=29)


def host_findings(store: Store) -> list[CheckResult]:
    """None of these stops `opfarm run` on this machine, so each is at worst a warning."""
    findings = []
    for name, check in _CHECKS.items():
        try:
            findings.append(CheckResult(subject="host", check=name, status="ok", message=check(store)))
        except OpfarmError as error:
            findings.append(
                CheckResult(
                    subject="host", check=name, status="warning", message=error.message, hint=error.hint
                )
            )
    return findings


def _disk(store: Store) -> str:
    free = shutil.disk_usage(store.home).free
    said = f"{format_bytes(free)} free in {store.home}."
    if free < _LOW_BYTES:
        raise InfrastructureError(f"Only {said}", "Free some space, or move OPFARM_HOME.")
    return said


def _database(store: Store) -> str:
    if not (path := Path(store.location)).is_file():
        return f"{store.location}."
    mounts = [m for m in psutil.disk_partitions(all=True) if path.resolve().is_relative_to(m.mountpoint)]
    nearest = max(reversed(mounts), key=lambda mount: len(mount.mountpoint), default=None)
    if nearest and nearest.fstype in _NETWORK_FILE_SYSTEMS:
        raise InfrastructureError(
            f"{path} is on a network file system ({nearest.fstype}), where SQLite's locks may fail "
            "and the database be damaged.",
            "Set OPFARM_HOME to a folder on a local disk, or use PostgreSQL (OPFARM_DATABASE_URL).",
        )
    return f"SQLite, in {path}."


def _farm(store: Store) -> str:
    if workers := farm_status(store).workers:
        return f"Up, with workers for: {', '.join(worker.host for worker in workers)}."
    commands(store.home)
    return "Down; `opfarm up` can start it."


def _qnn(_: Store) -> str:
    try:
        return f"onnxruntime-qnn {version('onnxruntime-qnn')} is installed."
    except PackageNotFoundError:
        return "Not installed. The first QNN job downloads it; the extra `qnn` installs it."


def _adb(_: Store) -> str:
    if program := shutil.which("adb"):
        return f"{program}."
    raise InfrastructureError(
        "adb is not on PATH, so phones need an adb server that is already running.",
        "Install it: `sudo apt install adb`, or `brew install android-platform-tools`.",
    )


def _board_compiler(_: Store) -> str:
    return f"Runners for aarch64 boards are built by {linux_compiler(_A_C_RUNNER, _A_BOARD).description}."


def _phone_compiler(_: Store) -> str:
    compiler = android_compiler(_A_C_RUNNER, _A_PHONE, shared_libcxx=False)
    return f"Runners for phones are built by {compiler.description}."


_CHECKS: dict[str, Callable[[Store], str]] = {
    "disk": _disk,
    "database": _database,
    "farm": _farm,
    "QNN": _qnn,
    "adb": _adb,
    "cross compiler": _board_compiler,
    "NDK": _phone_compiler,
}
