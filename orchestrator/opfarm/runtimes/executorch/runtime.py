"""ExecuTorch as the rest of opfarm sees it."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from opfarm.analysis.breakdown import Breakdown
from opfarm.bundles.bundle import Bundle
from opfarm.bundles.components import Component
from opfarm.models.description import ModelDescription, ModelOutline
from opfarm.runtimes.base import Driver, HeldDevice, Request, Runtime
from opfarm.runtimes.executorch import pte
from opfarm.runtimes.executorch.failures import FAILURES
from opfarm.runtimes.options import check_options
from opfarm.runtimes.qnn.libraries import BACKEND_LIBRARIES, QNN
from opfarm.runtimes.rounds import Round
from opfarm.store.files import FileStore
from opfarm_protocol.facts import DeviceFacts
from opfarm_protocol.spec import JobSpec

WHEEL = "executorch==1.6.0"
QNN_WHEEL = "onnxruntime-qnn==2.7.0"


class ExecuTorch(Runtime):
    name = "executorch"
    title = "ExecuTorch"
    suffixes = (".pte",)
    backends = ("cpu", "xnnpack", *BACKEND_LIBRARIES, "vulkan", "coreml", "mps")
    default_backend = None
    formats = "opfarm.runtimes.executorch.importers:FORMATS"
    components = (
        Component(
            "executorch",
            library=r"lib/libexecutorch\..*",
            members=r"lib/libexecutorch.*|include/executorch/.*",
            package=r"executorch.*",
        ),
        QNN,
    )
    failures = FAILURES
    user_options = ("method", "dump_tensors", "online_prepare", "shared_buffer", "performance_mode")

    def accepts(self, path: Path, head: bytes) -> bool:
        return head[4:8] == pte.IDENTIFIER

    def describe(self, request: Request) -> ModelDescription:
        from opfarm.runtimes.executorch.model import describe_program

        return describe_program(request)

    def outline(self, request: Request) -> ModelOutline:
        from opfarm.runtimes.executorch.model import outline_program

        return outline_program(request)

    def compiled_for(self, request: Request) -> Sequence[str]:
        options = {key: value for key, value in request.options.items() if key in ("method", "weights")}
        return [self.describe(replace(request, options=options)).backend]

    def check_option(self, key: str, value: str, backend: str) -> None:
        from opfarm.runtimes.executorch.model import OPTIONS
        from opfarm.runtimes.executorch.qnn import QNN_OPTIONS

        check_options(
            {key: value}, OPTIONS | (QNN_OPTIONS if backend in BACKEND_LIBRARIES else {}), self.title
        )

    def check_confined(self, spec: JobSpec, files: FileStore) -> None:
        from opfarm.runtimes.executorch.model import check_program_confined

        check_program_confined(spec, files)

    def default_sources(self, backend: str, facts: DeviceFacts) -> list[str]:
        if facts.os == "macos" or facts.libc in ("bionic", "musl"):
            return []
        if backend.startswith("qnn"):  # Only the x86 wheel has the QNN delegate.
            return [WHEEL, QNN_WHEEL] if facts.arch == "x86_64" else []
        return [WHEEL]

    def start(self, spec: JobSpec, bundle: Bundle, device: HeldDevice) -> Driver:
        from opfarm.runtimes.executorch.driver import ExecuTorchDriver

        return ExecuTorchDriver(spec, bundle, device)

    def collate(self, spec: JobSpec, rounds: Sequence[Round], files: FileStore) -> Breakdown:
        from opfarm.runtimes.executorch.driver import collate_rounds

        return collate_rounds(spec, rounds, files)
