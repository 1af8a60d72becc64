"""Compiles a DLC into a context binary, with the generator of the user's own SDK."""

import hashlib
import json
import zipfile
from pathlib import Path

from opfarm.bundles.bundle import Bundle
from opfarm.bundles.linking import check_loadable, with_dependencies
from opfarm.errors import ModelError, RuntimeFailure
from opfarm.runtimes.base import HeldDevice
from opfarm.runtimes.qnn.libraries import qnn_environment, qnn_files
from opfarm.runtimes.rounds import Command, Round
from opfarm_protocol.base import FileRef

ZIP = b"PK\3\4"
_GENERATOR = "qnn-context-binary-generator"
_LOADER = "libQnnModelDlc.so"
_STEM = "compiled"
_BY_HAND = (
    f"`{_GENERATOR} --backend libQnnHtp.so --model {_LOADER} --dlc_path MODEL.dlc --binary_file MODEL`, "
    "with a --config_file that names the device's SoC, and run the MODEL.bin that it writes"
)


def check_archive(path: Path) -> None:
    """A DLC and a binary for several SoCs are both zip files, so only the name tells them apart."""
    if not zipfile.is_zipfile(path):
        raise ModelError(f"{path} is cut off: it is the start of a zip archive.", "Copy it again.")
    if path.suffix.lower() != ".dlc":
        raise ModelError(
            f"{path} is a zip archive, such as a binary for several SoCs, and not one QNN context binary.",
            f"If it is a DLC, name it .dlc. Otherwise compile the model for one SoC, with {_BY_HAND}.",
        )


def compile_dlc(dlc: FileRef, name: str, backend: str, bundle: Bundle, device: HeldDevice) -> FileRef:
    """On the device, and so for its own SoC. The farm does it once for each DLC, SoC and SDK."""
    facts, generator = device.facts, bundle.find(f"bin/{_GENERATOR}")
    if generator is None:
        raise RuntimeFailure(
            f"{name} is a DLC, and the bundle {bundle.name} has no {_GENERATOR} to compile it with.",
            f"Add a bundle that has the QAIRT SDK as its last source. Or convert it with {_BY_HAND}.",
        )
    libraries, loader = qnn_files(bundle, backend, facts), bundle.matching(f"lib/{_LOADER}")
    tool = with_dependencies(bundle, [generator, *loader, *libraries])
    check_loadable(bundle, tool, facts)
    chip = [facts.arch, facts.soc or facts.hardware_id or facts.model, facts.hexagon]
    seen = [dlc.sha256, backend, chip, sorted((file.name, file.sha256) for file in tool)]
    folder = device.stage("libraries", tool)
    words = [
        *(f"{folder}/{generator.name}", "--backend", f"{folder}/{libraries[0].name}"),
        *(word for file in loader for word in ("--model", f"{folder}/{file.name}")),
        *("--dlc_path", f"{device.stage('model', [dlc])}/{dlc.name}"),
        *("--binary_file", _STEM, "--output_dir", "."),
    ]
    command = Command(words, qnn_environment(folder, facts), [f"{folder}/lib"], writes_records=False)

    def verify(done: Round) -> None:
        if not any(file.size_bytes for file in done.matching(f"{_STEM}.bin")):
            raise ModelError(
                f"{_GENERATOR} wrote no context binary for {name}.", "`opfarm job fetch JOB` gives its log."
            )

    key = hashlib.sha256(json.dumps(seen).encode()).hexdigest()
    return device.compile(key, f"dlc-{dlc.sha256[:8]}", command, verify).matching(f"{_STEM}.bin")[0]
