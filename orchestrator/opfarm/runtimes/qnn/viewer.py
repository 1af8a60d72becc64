"""qnn-profile-viewer, which turns an optrace log and a schematic into a trace and a QHAS summary."""

import json
from collections.abc import Sequence

from opfarm.bundles.bundle import Bundle
from opfarm.bundles.linking import check_loadable, with_dependencies
from opfarm.errors import ModelError, RuntimeFailure
from opfarm.runtimes.base import HeldDevice
from opfarm.runtimes.rounds import Command, Round
from opfarm_protocol.base import FileRef

PROGRAM = "qnn-profile-viewer"
READER = "libQnnHtpOptraceProfilingReader.so"
CONFIG = json.dumps({"features": {"qhas_json": True}}, separators=(",", ":"))
QNN_LOG = "*_qnn.log"
QHAS = "*_qnn_htp_analysis_summary.json"


def viewer_arguments(config: str, reader: str, log: str, schematic: str, output: str) -> list[str]:
    return [
        "--config",
        config,
        "--reader",
        reader,
        "--input_log",
        log,
        "--schematic",
        schematic,
        "--output",
        output,
    ]


def run_viewer(
    bundle: Bundle, device: HeldDevice, traced: Round, schematics: Sequence[FileRef]
) -> str | None:
    """Run it once per partition, if the bundle has it. Returns what went wrong, which fails no job."""
    program, reader, log = bundle.find(f"bin/{PROGRAM}"), bundle.find(f"lib/{READER}"), traced.find(QNN_LOG)
    if not (program and reader and log and schematics):
        return None
    config = device.files.add_bytes(CONFIG.encode(), "config.json")
    problem = None
    try:
        tool = with_dependencies(bundle, [program, reader])
        check_loadable(bundle, tool, device.facts)
    except RuntimeFailure as error:
        return f"{PROGRAM} cannot run on this device. {error.message}"
    tools = device.stage("libraries", tool)
    inputs = device.stage("inputs", [config, log, *schematics])
    for number, schematic in enumerate(schematics, 1):
        config_path, log_path, schematic_path = (f"{inputs}/{file.name}" for file in (config, log, schematic))
        words = viewer_arguments(
            config_path, f"{tools}/{reader.name}", log_path, schematic_path, "optrace.json"
        )
        command = Command([f"{tools}/{program.name}", *words], {}, [f"{tools}/lib"], writes_records=False)
        try:
            if device.run(f"viewer-{number}", "tool", command).find(QHAS) is None:
                problem = f"{PROGRAM} wrote no QHAS summary for {schematic.name}."
        except (RuntimeFailure, ModelError) as error:
            problem = f"{PROGRAM} failed on {schematic.name}. {error.message}"
    return problem
