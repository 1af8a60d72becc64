"""ExecuTorch as the rest of opfarm sees it."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from opfarm.analysis.breakdown import Breakdown
from opfarm.analysis.executorch.collation import collate_executorch
from opfarm.bundles.bundle import Bundle
from opfarm.formats import pte
from opfarm.formats.etdump import ETDump, read_etdump
from opfarm.models.description import ModelDescription
from opfarm.runtimes.base import Bench, Driver, Request, Runtime
from opfarm.runtimes.executorch.driver import ExecuTorchDriver
from opfarm.runtimes.executorch.failures import FAILURES, NO_TRACER
from opfarm.runtimes.executorch.program import check_program_confined, describe_program, stored_method
from opfarm.runtimes.rounds import Round
from opfarm.store.files import FileStore
from opfarm_protocol.facts import DeviceFacts
from opfarm_protocol.spec import JobSpec

WHEEL = "executorch==1.6.0"
QNN_WHEEL = "onnxruntime-qnn==2.7.0"


class ExecuTorch(Runtime):
    name = "executorch"
    failures = FAILURES
    user_options = ("method", "dump_tensors", "online_prepare", "shared_buffer", "performance_mode")

    def accepts(self, path: Path, head: bytes) -> bool:
        return head[4:8] == pte.IDENTIFIER

    def describe(self, request: Request) -> ModelDescription:
        return describe_program(request)

    def check_confined(self, spec: JobSpec, files: FileStore) -> None:
        check_program_confined(spec, files)

    def default_sources(self, backend: str, facts: DeviceFacts) -> list[str]:
        if facts.os == "macos" or facts.libc in ("bionic", "musl"):
            return []
        if backend.startswith("qnn"):  # Only the x86 wheel has the QNN delegate.
            return [WHEEL, QNN_WHEEL] if facts.arch == "x86_64" else []
        return [WHEEL]

    def start(self, spec: JobSpec, bundle: Bundle, bench: Bench) -> Driver:
        return ExecuTorchDriver(spec, bundle, bench)

    def collate(self, spec: JobSpec, rounds: Sequence[Round], files: FileStore) -> Breakdown:
        breakdown = collate_executorch(stored_method(spec, files), _dump(rounds, "profile.etdump", files))
        if (dump := _dump(rounds, "tensors.etdump", files)) and dump.tensors:
            breakdown.accelerator["tensors"] = [asdict(tensor) for tensor in dump.tensors]
        untimed = spec.level != "off" and not breakdown.inference_times_us
        if untimed or (spec.options.get("dump_tensors") == "true" and not (dump and dump.blocks)):
            breakdown.warnings.append(NO_TRACER)
        return breakdown


def _dump(rounds: Sequence[Round], name: str, files: FileStore) -> ETDump | None:
    source = next(filter(None, (each.source(files, name) for each in rounds)), None)
    return read_etdump(source) if source else None
