"""Asks QNN's System library about a context binary, on this host or on a device. Only QNN parses the file."""

import json
import logging
import os
import platform
import posixpath
import subprocess
import sys
from pathlib import Path

from opfarm.bundles.bundle import SYSTEM, Bundle
from opfarm.bundles.linking import check_loadable, with_dependencies
from opfarm.errors import ModelError, OpfarmError, RuntimeFailure, SpecError
from opfarm.runtimes.base import HeldDevice
from opfarm.runtimes.qnn import system_api
from opfarm.runtimes.qnn.context_binary import ContextBinary
from opfarm.runtimes.qnn.libraries import SYSTEM_LIBRARY, WHEEL_VERSION
from opfarm.runtimes.rounds import Command
from opfarm.toolchains.recipe import Recipe
from opfarm_protocol.base import FileRef

RECIPE = Recipe("qnn-binary", ("qnn/read_binary.c",))
VARIABLE = "OPFARM_QNN_SYSTEM_LIBRARY"
_PACKAGE = "onnxruntime_qnn"
_TIMEOUT_S = 120
_log = logging.getLogger(__name__)


class UnusableSystemLibrary(RuntimeFailure):
    """The library is at fault, so nothing is known of the binary."""


def host_library(*, fetch: bool) -> Path | None:
    """None where the device has to be asked."""
    from opfarm.bundles.wheels import find_host_package, host_package  # Slow to import, and rarely needed.

    if chosen := os.environ.get(VARIABLE):
        return None if chosen == "device" else Path(os.path.expanduser(chosen)).absolute()
    if sys.platform != "linux" or platform.machine() not in ("x86_64", "aarch64"):
        return None
    folder = find_host_package(_PACKAGE, WHEEL_VERSION)
    if folder is None and fetch:
        try:
            folder = host_package(_PACKAGE, WHEEL_VERSION, _log.warning)
        except OpfarmError as error:
            _log.warning("%s The device will read the binary instead.", error.message)
    return folder / SYSTEM_LIBRARY if folder else None


def read_on_host(path: Path, *, fetch: bool = True) -> ContextBinary | None:
    """None where this host has no library that loads."""
    if (library := host_library(fetch=fetch)) is None:
        return None
    words = [sys.executable, "-I", "-S", system_api.__file__, str(library), str(path.absolute())]
    # The file may be a stranger's, so the process that parses it gets none of this one's secrets.
    environment = {"LD_LIBRARY_PATH": os.environ.get("LD_LIBRARY_PATH") or str(library.parent)}
    try:
        said = subprocess.run(
            words, stdin=subprocess.DEVNULL, capture_output=True, env=environment, timeout=_TIMEOUT_S
        ).stdout
    except subprocess.TimeoutExpired:
        said = b""
    newer = f"set {VARIABLE} to that SDK's {SYSTEM_LIBRARY}, or to `device`"
    try:
        return parse_answer(said.decode(errors="replace"), str(path), path.stat().st_size, newer)
    except UnusableSystemLibrary as error:
        if os.environ.get(VARIABLE):
            raise SpecError(error.message, f"Correct {VARIABLE}, or unset it.") from error
        return None


def read_on_device(
    binary: FileRef, name: str, round_name: str, bundle: Bundle, device: HeldDevice
) -> ContextBinary:
    """With the bundle's library. The round's log keeps the answer."""
    facts = device.facts
    if bundle.name == SYSTEM:
        own = (path for path in facts.qnn_libraries if posixpath.basename(path) == SYSTEM_LIBRARY)
        library, folders = next(own, SYSTEM_LIBRARY), []
    else:
        needed = with_dependencies(bundle, bundle.matching(f"lib/{SYSTEM_LIBRARY}"))
        if not needed:
            raise RuntimeFailure(
                f"The bundle {bundle.name} has no {SYSTEM_LIBRARY}, which a context binary needs.",
                "Add a bundle with a whole QNN SDK.",
            )
        check_loadable(bundle, needed, facts)
        folders = [f"{device.stage('libraries', needed)}/lib"]
        library = f"{folders[0]}/{SYSTEM_LIBRARY}"
    words = [
        device.stage_runner(RECIPE, bundle),
        library,
        f"{device.stage('model', [binary])}/{binary.name}",
    ]
    said = device.overhear(round_name, Command(words, {}, folders, writes_records=False))
    return parse_answer(said, name, binary.size_bytes, "name a bundle of that SDK with --bundle")


def parse_answer(said: str, name: str, size_bytes: int | None = None, newer: str = "") -> ContextBinary:
    """A reader that crashed leaves no answer, or half of one."""
    line = said.partition(f"\n{system_api.MARK}")[2].partition("\n")[0]
    try:
        answer = json.loads(line)
        if "unusable" in answer:
            raise UnusableSystemLibrary(
                f"{SYSTEM_LIBRARY} cannot be used to read {name}: {answer['unusable']}.",
                "Use the libraries of another QNN SDK.",
            )
        binary = ContextBinary.model_validate(answer)
    except ValueError:
        raise ModelError(
            f"QNN cannot read {name} as a context binary: it is cut off, damaged or another kind of file.",
            "Copy it again. If it holds another model's weights, run that model. "
            f"If it comes from a newer QNN SDK, {newer}.",
        ) from None
    if size_bytes is not None and size_bytes < binary.least_bytes:
        raise ModelError(
            f"{name} is cut off: it has {size_bytes} of at least {binary.least_bytes} bytes.",
            "Copy it again.",
        )
    return binary
