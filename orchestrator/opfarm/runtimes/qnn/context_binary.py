"""What QNN says of a context binary, and whether a device and a bundle can run it."""

import re

from pydantic import Field, NonNegativeInt

from opfarm.analysis.quantization import Quantization
from opfarm.bundles.binaries import version_key
from opfarm.bundles.bundle import Bundle
from opfarm.errors import ModelError, RuntimeFailure, SpecError, suggest
from opfarm.fleet.socs import SOC_MODELS, find_soc
from opfarm.models.description import InputSlot
from opfarm_protocol.base import Message, Notice
from opfarm_protocol.facts import DeviceFacts

_HTP_ID = 6
_LISTED_GRAPHS = 30
# The high byte of a QNN type is its kind, and the low byte spells its bits: 0x0416 is a 16-bit unsigned code.
_KINDS = {0x00: "int", 0x01: "uint", 0x02: "float", 0x03: "int", 0x04: "uint"}
_DTYPES = {
    kind << 8 | int(bits, 16): name + bits
    for kind, name in _KINDS.items()
    for bits in ("8", "16", "32", "64")
    if name + bits != "float8"
} | {0x0508: "bool"}
_FIXED_POINT = (0x03, 0x04)


class BinaryTensor(Message):
    name: str
    type: int
    shape: list[NonNegativeInt]
    scale: float = Field(ge=0, allow_inf_nan=False)
    """0 unless one scale serves the whole tensor."""
    offset: int

    @property
    def dtype(self) -> str:
        if self.type not in _DTYPES:
            raise ModelError(
                f"The tensor {self.name!r} has QNN's type {self.type:#06x}, which opfarm cannot use.",
                "Compile the model with inputs and outputs of 8 bits or more.",
            )
        return _DTYPES[self.type]

    @property
    def quantization(self) -> Quantization | None:
        scaled = self.scale and self.type >> 8 in _FIXED_POINT
        return Quantization(self.dtype, self.scale, -self.offset) if scaled else None


class BinaryGraph(Message):
    name: str
    inputs: list[BinaryTensor]
    outputs: list[BinaryTensor] = Field(min_length=1)

    def slots(self) -> list[InputSlot]:
        """A quantized input takes real numbers, so that it can share them with a float model."""
        return [
            InputSlot(
                each.name,
                "float32" if each.quantization else each.dtype,
                tuple(each.shape),
                quantization=each.quantization,
            )
            for each in self.inputs
        ]


class ContextBinary(Message):
    backend_id: int
    build: str
    soc_model: int
    """0 where the binary does not say."""
    least_bytes: int
    graphs: list[BinaryGraph] = Field(min_length=1)

    @property
    def sdk(self) -> str | None:
        found = re.search(r"\d+\.\d+\.\d+", self.build)
        return found[0] if found else None

    @property
    def soc(self) -> str | None:
        return SOC_MODELS.get(self.soc_model, f"SoC model {self.soc_model}") if self.soc_model else None

    def narrowed(self, name: str, graph: str | None, backend: str) -> "ContextBinary":
        """With only the graph that is to run. `name` is the file's, for errors."""
        if (self.backend_id == _HTP_ID) != (backend == "qnn-htp"):
            raise SpecError(
                f"{name} was not compiled for {backend}.",
                "Leave --backend out." if backend != "qnn-htp" else "Give --backend qnn-gpu or qnn-dsp.",
            )
        names = [each.name for each in self.graphs]
        if graph is None and len(names) > 1:
            listed = ", ".join(names[:_LISTED_GRAPHS]) + ", …" * (len(names) > _LISTED_GRAPHS)
            raise SpecError(
                f"{name} holds {len(names)} graphs: {listed}.", "Choose one with --option graph=NAME."
            )
        if graph is not None and graph not in names:
            raise SpecError(f"{name} has no graph {graph!r}.", suggest(graph, names))
        return self.model_copy(update={"graphs": [self.graphs[names.index(graph) if graph else 0]]})

    def check_fit(self, name: str, bundle: Bundle, facts: DeviceFacts) -> list[Notice]:
        """What is unknown of the binary, the bundle or the device is left for QNN to judge."""
        have = bundle.components.get("qnn")
        if self.sdk and have and version_key(have)[:2] < version_key(self.sdk)[:2]:
            raise RuntimeFailure(
                f"{name} was compiled with QNN {self.sdk}, but the bundle {bundle.name} has only {have}.",
                f"Add a bundle with QNN {self.sdk} or later and give --bundle, or compile with {have}.",
            )
        if not (self.soc and facts.soc) or self.backend_id != _HTP_ID:
            return []
        target = find_soc(self.soc)
        if target and facts.hexagon and target.hexagon != facts.hexagon:
            raise ModelError(
                f"{name} was compiled for {self.soc} (Hexagon {target.hexagon}), "
                f"but the device is {facts.soc} (Hexagon {facts.hexagon}).",
                f"Compile it again for {facts.soc}, or choose a device with --device soc={self.soc}.",
            )
        if facts.soc.startswith(self.soc) or (target and target == find_soc(facts.soc)):
            return []
        message = f"{name} was compiled for {self.soc}, not for this device's {facts.soc}."
        return [Notice(code="other_soc", message=message)]
