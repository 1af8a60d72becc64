"""Runs a bare context binary or a DLC. Inputs are quantized here, so that only the binary is timed."""

from collections.abc import Sequence

import numpy as np

from opfarm.analysis.layouts import in_layout
from opfarm.bundles.bundle import Bundle
from opfarm.errors import SpecError
from opfarm.models.dtypes import numpy_dtype
from opfarm.models.generated import Array
from opfarm.models.inputs import GivenInput, settle_inputs
from opfarm.runtimes.base import Driver, HeldDevice
from opfarm.runtimes.onnxruntime import compiled_model
from opfarm.runtimes.onnxruntime.qnn_driver import QnnDriver
from opfarm.runtimes.qnn.binary_reader import read_on_device
from opfarm.runtimes.qnn.dlc import compile_dlc
from opfarm.runtimes.qnn.libraries import qnn_files
from opfarm_protocol.base import Notice
from opfarm_protocol.spec import InputSpec, JobSpec


def start_qnn(spec: JobSpec, bundle: Bundle, device: HeldDevice) -> Driver:
    kind = CompiledDriver if compiled_model.is_wrapped(spec, device.files) else QnnDriver
    return kind(spec, bundle, device)


class CompiledDriver(QnnDriver):
    def __init__(self, spec: JobSpec, bundle: Bundle, device: HeldDevice) -> None:
        name, file = spec.model.name, spec.model.files[1]
        binary = compiled_model.recorded_binary(spec, device.files)
        self._read_late = binary is None
        if binary is None:
            qnn_files(bundle, spec.backend, device.facts)  # It refuses a device that QNN cannot run on.
            if file.name == compiled_model.DLC:
                file = compile_dlc(file, name, spec.backend, bundle, device)
            read = read_on_device(file, name, compiled_model.reading_round(spec), bundle, device)
            binary = read.narrowed(name, spec.options.get("graph"), spec.backend)
            made = device.files.add_bytes(compiled_model.context_model(binary), compiled_model.MODEL)
            spec = spec.model_copy(update={"model": spec.model.model_copy(update={"files": [made, file]})})
        self._notices = binary.check_fit(name, bundle, device.facts)
        self._slots = {slot.name: slot for slot in binary.graphs[0].slots()}
        super().__init__(spec, bundle, device)
        self.setup.warnings += self._notices
        told = {"graph": binary.graphs[0].name, "compiled_for": binary.soc, "compiled_with": binary.sdk}
        self.setup.runtime.options |= {key: value for key, value in told.items() if value}

    def staged_inputs(self, inputs: Sequence[InputSpec]) -> list[str]:
        fitted = self._fitted(inputs) if self._read_late else inputs
        return super().staged_inputs([self._quantized(each) for each in fitted])

    def _fitted(self, inputs: Sequence[InputSpec]) -> list[InputSpec]:
        """The inputs were stored before the binary's were known, so they are checked and completed now."""
        names = [each.name for each in inputs]
        if len(names) == len(self._slots) and not self._slots.keys() & set(names):
            names = list(self._slots)
        given: list[GivenInput] = []
        for name, each in zip(names, inputs, strict=True):
            values, slot = self._values(each), self._slots.get(name)
            shape = [dim if isinstance(dim, int) else None for dim in (slot and slot.shape) or ()]
            turned = in_layout(values, shape)
            given.append((name, values if turned is None else turned))
        settled = settle_inputs(list(self._slots.values()), {}, given, self.spec.seed, self.device.files)
        self._notices += settled.warnings
        if made := [f"{each.name} {each.dtype}{each.shape}" for each in settled.specs if each.generated]:
            message = f"These inputs were generated once the device had read the model: {', '.join(made)}."
            self._notices.append(Notice(code="inputs_generated_late", message=message))
        return settled.specs

    def _quantized(self, given: InputSpec) -> InputSpec:
        slot = self._slots.get(given.name)
        if slot is None or slot.quantization is None:
            return given
        codes = slot.quantization.codes(self._values(given))
        file = self.device.files.add_bytes(codes.tobytes(), given.file.name)
        return given.model_copy(update={"dtype": slot.quantization.dtype, "file": file})

    def _values(self, given: InputSpec) -> Array:
        if (dtype := numpy_dtype(given.dtype)) is None:
            raise SpecError(f"QNN takes no input of type {given.dtype}.", f"Give {given.name!r} as numbers.")
        return np.fromfile(self.device.files.path(given.file.sha256), dtype).reshape(given.shape)
