"""`--layers` on ONNX Runtime."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import onnx
from google.protobuf.message import EncodeError

from opfarm.errors import ModelError, RuntimeFailure, SpecError
from opfarm.models.description import read_head
from opfarm.runtimes.layer_pass import Array, LayerPass, RoundTensors, Tap
from opfarm.runtimes.onnxruntime import onnx_file, ort_file
from opfarm.runtimes.onnxruntime.layers_graph import SIZES, OnnxGraph
from opfarm.runtimes.rounds import Round
from opfarm.store.files import FileStore
from opfarm_protocol.records import Placed
from opfarm_protocol.spec import JobSpec

if TYPE_CHECKING:
    from opfarm.runtimes.onnxruntime.driver import OnnxDriver

_CPU = "CPUExecutionProvider"
_CONVERSIONS = ("QuantizeLinear", "DequantizeLinear")


def check_tappable(spec: JobSpec, files: FileStore) -> None:
    reference = spec.reference and spec.reference.spec
    for each in [spec, reference] if reference and reference.runtime == spec.runtime else [spec]:
        path = files.path(each.model.files[0].sha256)
        if ort_file.is_ort(read_head(path)) or onnx_file.context_nodes(onnx_file.load(path)):
            raise SpecError(
                f"--layers cannot read the tensors inside {each.model.name}, which is already compiled.",
                "Give the .onnx file that it was made from.",
            )


class OnnxLayers(LayerPass[OnnxGraph]):
    def __init__(self, driver: "OnnxDriver") -> None:
        super().__init__(driver)
        self._driver = driver

    def open(self, spec: JobSpec) -> OnnxGraph:
        return OnnxGraph(spec, self.files)

    def count_values(self, model: OnnxGraph, taps: Sequence[Tap]) -> list[int]:
        counting = model.counting([tap.tensor for tap in taps])
        counts = self._run("layers-sizes", model, *counting, on_cpu=True).get(SIZES)
        if counts is None or counts.shape != (len(taps),):
            raise RuntimeFailure("The runner did not give the sizes of the tensors.")
        return [int(count) for count in counts]

    def on_backend(self, name: str, model: OnnxGraph, tensors: Sequence[str]) -> RoundTensors:
        return self._run(name, model, *model.exposing(tensors), on_cpu=False)

    def on_cpu(
        self, name: str, model: OnnxGraph, tensors: Sequence[str], fed: Mapping[str, Array]
    ) -> RoundTensors:
        return self._run(name, model, *model.replaying(tensors, fed), on_cpu=True)

    def same_placement(self, plain: Round, tapped: Round) -> bool:
        before, after = (done.records(self.files, Placed) for done in (plain, tapped))
        return self._driver.provider is None or _placement(before) == _placement(after)

    def _run(
        self, name: str, source: OnnxGraph, model: onnx.ModelProto, outputs: Sequence[str], *, on_cpu: bool
    ) -> RoundTensors:
        first, *weights = source.files
        try:
            file = self.files.add_bytes(model.SerializeToString(), first.name)
        except EncodeError as error:
            raise ModelError(
                "The model would pass ONNX's 2 GB. Save its weights as external data."
            ) from error
        path = f"{self.device.stage('model', [file, *weights])}/{file.name}"
        inputs = self._driver.staged_inputs(list(source.inputs.values()))
        done = self.device.run(name, "layers", self._driver.untimed(path, on_cpu=on_cpu, inputs=inputs))
        return RoundTensors(done, outputs, self.files)


def _placement(partitions: Sequence[Placed]) -> tuple[int, Counter[str]]:
    """A context binary shows a partition as one node, so only the CPU's nodes can be compared."""
    on_cpu = [node.type for part in partitions if part.native_backend == _CPU for node in part.nodes]
    accelerated = sum(part.native_backend != _CPU for part in partitions)
    return accelerated, Counter(kind for kind in on_cpu if kind not in _CONVERSIONS)
