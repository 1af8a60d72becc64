"""`--layers` on LiteRT. Tensors become outputs, since LiteRT's own way to keep them splits partitions."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from opfarm.models.tflite import MODEL_FILE
from opfarm.runtimes.layer_pass import Array, LayerPass, RoundTensors, Tap
from opfarm.runtimes.litert.driver import collate_round
from opfarm.runtimes.litert.layers_graph import TfliteGraph
from opfarm.runtimes.rounds import Command, Round
from opfarm_protocol.spec import InputSpec, JobSpec

if TYPE_CHECKING:
    from opfarm.runtimes.litert.driver import LiteRtDriver


class LiteRtLayers(LayerPass[TfliteGraph]):
    def __init__(self, driver: "LiteRtDriver") -> None:
        super().__init__(driver)
        self._driver = driver
        self._signature = self.spec.options.get("signature", "")
        names = list(self.open(self.spec).model.signatures)
        self._signature_count = 1 + (names.index(self._signature) if self._signature else 0)

    def open(self, spec: JobSpec) -> TfliteGraph:
        return TfliteGraph(spec, self.files, self._signature)

    def count_values(self, model: TfliteGraph, taps: Sequence[Tap]) -> list[int]:
        """An estimate where shapes are dynamic: each tensor grows as much as the input that grew most."""

        def stored(tensor: str) -> int:
            return max(1, abs(math.prod(model.graph.tensors[int(tensor)].shape)))

        growth = max((math.prod(given.shape) / stored(t) for t, given in model.inputs.items()), default=1)
        return [math.ceil(growth * stored(tap.read)) for tap in taps]

    def on_backend(self, name: str, model: TfliteGraph, tensors: Sequence[str]) -> RoundTensors:
        command, outputs = self._command(model, tensors, {}, on_cpu=False)
        return RoundTensors(self._profiled(name, command), outputs, self.files)

    def on_cpu(
        self, name: str, model: TfliteGraph, tensors: Sequence[str], fed: Mapping[str, Array]
    ) -> RoundTensors:
        command, outputs = self._command(model, tensors, fed, on_cpu=True)
        return RoundTensors(self.device.run(name, "layers", command), outputs, self.files)

    def same_placement(self, plain: Round, tapped: Round) -> bool:
        """Only a profile shows it, and a timed round has none."""
        profiled = self._profiled("layers-plain", self._driver.untimed(self._driver.model))
        before, after = (
            [
                (part.backend, len(part.nodes))
                for part in collate_round(self.spec, done, self.files).partitions
            ]
            for done in (profiled, tapped)
        )
        return before == after

    def _profiled(self, name: str, command: Command) -> Round:
        return self.device.run(name, "layers", replace(command, argv=[*command.argv, "--profile"]))

    def _command(
        self, model: TfliteGraph, tensors: Sequence[str], fed: Mapping[str, Array], *, on_cpu: bool
    ) -> tuple[Command, list[str]]:
        shapes = {tensor: values.shape for tensor, values in fed.items()}
        content, outputs = model.rewritten(tensors, shapes, self._signature_count)
        path = f"{self.device.stage('model', [self.files.add_bytes(content, MODEL_FILE)])}/{MODEL_FILE}"
        inputs = [*model.inputs.values(), *(self._input(tensor, values) for tensor, values in fed.items())]
        return self._driver.untimed(path, on_cpu=on_cpu, inputs=self._driver.staged_inputs(inputs)), outputs

    def _input(self, tensor: str, values: Array) -> InputSpec:
        file = self.files.add_bytes(values.tobytes(), f"fed-{tensor}")
        shape = list(values.shape)
        return InputSpec(name=file.name, dtype=values.dtype.name, shape=shape, file=file, generated=False)
