"""Arm NN as the rest of opfarm sees it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from opfarm.analysis.breakdown import Breakdown
from opfarm.bundles.bundle import Bundle
from opfarm.bundles.components import Component
from opfarm.errors import ModelError
from opfarm.formats.source import Source
from opfarm.formats.tflite import Subgraph, is_tflite, read_tflite
from opfarm.models.description import ModelDescription
from opfarm.models.tflite import MODEL_FILE, input_slots
from opfarm.runtimes.armnn.placement import NATIVE_BACKENDS
from opfarm.runtimes.base import Driver, HeldDevice, Request, Runtime
from opfarm.runtimes.diagnosis import Signature
from opfarm.runtimes.options import check_options
from opfarm.runtimes.rounds import Round
from opfarm.store.files import FileStore
from opfarm.toolchains.recipe import Recipe
from opfarm_protocol.base import Notice
from opfarm_protocol.spec import JobSpec

RECIPE = Recipe(
    "armnn",
    ("armnn/runner.cpp",),
    language="c++",
    include_folders=("include",),
    libraries=("lib/libarmnn.so*", "lib/libarmnnTfLiteParser.so*"),
)
_USE_LITERT = "Convert the model without it, or run it with --runtime litert."


class ArmNN(Runtime):
    name = "armnn"
    title = "Arm NN"
    suffixes = (".tflite",)
    backends = NATIVE_BACKENDS
    default_backend = "cpuref"
    options = {"fast_math": ("true", "false"), "fp16": ("true", "false")}
    formats = "opfarm.runtimes.armnn.importers:FORMATS"
    components = (
        Component(
            "armnn",
            library=r"lib/libarmnn\.so.*",
            members=r"lib/(libarmnn|Arm_\w+_backend).*|include/armnn.*",
            package=r"libarmnn.*",
        ),
    )
    user_options = options
    failures = (
        Signature(
            r"Operator not supported|Custom Operator not supported",
            "Arm NN's parser lacks one of the model's operators.",
            _USE_LITERT,
            ModelError,
        ),
        Signature(
            r"is not supported on any preferred backend",
            "No Arm NN backend in the bundle can run one of the model's layers.",
            f"Add the CpuRef backend to the bundle if it lacks it. Otherwise: {_USE_LITERT}",
            ModelError,
        ),
        Signature(
            r"Arm NN has no (Cpu|Gpu)Acc backend",
            "The requested backend is not in this Arm NN, or cannot start on this device.",
            "cpuacc needs an Arm processor, and gpuacc an OpenCL driver too. Use a bundle that was built "
            "with the backend on such a device, or --backend cpuref.",
        ),
        Signature(
            r"Can't load libOpenCL|Couldn't find any OpenCL library|Could not initialize the CL runtime",
            "Arm NN found no working OpenCL driver on the device.",
            "Install the GPU's OpenCL driver, or use --backend cpuacc.",
        ),
    )

    def accepts(self, path: Path, head: bytes) -> bool:
        return is_tflite(head)

    def describe(self, request: Request) -> ModelDescription:
        backend = self.choose_backend(request)
        check_options(request.options, self.options, self.title)
        graph, *others = read_tflite(request.path).subgraphs
        if others:
            raise ModelError(
                f"{request.path.name} has {1 + len(others)} subgraphs, and Arm NN's parser reads only one.",
                "Convert it with one signature and no control flow, or run it with --runtime litert.",
            )
        for side in (graph.inputs, graph.outputs):
            if len({graph.tensors[index].name for index in side}) < len(set(side)):
                raise ModelError(
                    f"Two inputs or outputs of {request.path.name} share a name, which Arm NN binds by.",
                    "Convert it with distinct names, or run it with --runtime litert.",
                )
        warnings = list(_assumptions(graph, request))
        return ModelDescription(
            {MODEL_FILE: request.path}, input_slots(graph, resizable=False), backend, warnings
        )

    def latency_logs(self) -> Mapping[str, Callable[[Source], list[float]]]:
        from opfarm.runtimes.armnn.importers import read_execute_network_log

        return {"armnn-log": read_execute_network_log}

    def start(self, spec: JobSpec, bundle: Bundle, device: HeldDevice) -> Driver:
        from opfarm.runtimes.armnn.driver import ArmnnDriver

        return ArmnnDriver(spec, bundle, device)

    def collate(self, spec: JobSpec, rounds: Sequence[Round], files: FileStore) -> Breakdown:
        from opfarm.runtimes.armnn.driver import collate_rounds

        return collate_rounds(spec, rounds, files)


def _assumptions(graph: Subgraph, request: Request) -> Iterator[Notice]:
    if request.backend is None:
        yield Notice(
            code="reference_backend",
            message="No --backend was given, so this runs on cpuref, which is written for clarity and is "
            "very slow. On an Arm device, use --backend cpuacc or gpuacc.",
        )
    dynamic = [tensor for tensor in (graph.tensors[index] for index in graph.inputs) if tensor.dynamic_axes]
    if dynamic:
        shapes = ", ".join(f"{tensor.name} {list(tensor.shape)}" for tensor in dynamic)
        message = f"Arm NN cannot resize inputs, so it runs the shapes that the file stores: {shapes}."
        yield Notice(code="stored_shapes", message=message)
