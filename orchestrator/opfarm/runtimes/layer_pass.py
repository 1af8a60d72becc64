"""The untimed pass of `--layers`: what it does alike for every runtime that can expose its tensors.

A model is untrusted, and the host may lack its runtime. So the host only rewrites graphs, and the reference
runs on the device's CPU, through the job's own runner.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, Generic, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from opfarm.analysis.layer_matching import Dataflow, match_tensors, nearest_sources
from opfarm.analysis.layers import LayerValues, Values, judge_layer, peak_of, signal_to_noise_db
from opfarm.analysis.quantization import Quantization
from opfarm.errors import ModelError
from opfarm.models.dtypes import is_float, numpy_dtype
from opfarm.runtimes.base import Driver
from opfarm.runtimes.rounds import Round
from opfarm.store.files import FileStore
from opfarm_protocol.base import FileRef, Notice
from opfarm_protocol.records import OutputWritten
from opfarm_protocol.result import LayerCheck
from opfarm_protocol.spec import InputSpec, JobSpec

PASS_BYTES = 256 * 10**6
"""Of tensors read in one pass, counted as float32."""
PASS_TENSORS = 500
_SAME_OUTPUT_DB = 50.0
"""Exposing a tensor can undo a fusion, and so move the last bit of an fp16 result."""
_LEAST_MATCHED = 0.8

Array = NDArray[Any]


@dataclass(frozen=True)
class Tap:
    """A tensor that can be read from the device without changing how the model runs."""

    tensor: str
    """As the model's `Dataflow` has it."""
    op: str
    read: str
    """What to expose for it: its quantized form, if it has one."""
    quantization: Quantization | None = None


class TappableModel(Protocol):
    flow: Dataflow
    inputs: dict[str, InputSpec]
    taps: list[Tap]
    coded: dict[str, Quantization]
    """Of the tensors that hold codes and not real numbers."""


M = TypeVar("M", bound=TappableModel)


class RoundTensors:
    """A round's outputs, by the tensors that they are. Each is read only when it is asked for."""

    def __init__(self, done: Round, tensors: Sequence[str], files: FileStore) -> None:
        self.done = done
        self._files = files
        records = {record.file: record for record in done.records(files, OutputWritten)}
        kept = {file.name: file for file in done.files}
        self._found = {
            tensor: (records[name], kept[name])
            for index, tensor in enumerate(tensors)
            if (name := f"output-{index}.bin") in records and name in kept
        }

    def get(self, tensor: str) -> Array | None:
        if tensor not in self._found:
            return None
        record, file = self._found[tensor]
        return read_tensor(self._files, file, record.dtype, record.shape)


def read_tensor(files: FileStore, file: FileRef, dtype_name: str, shape: Sequence[int]) -> Array | None:
    dtype = numpy_dtype(dtype_name)
    if dtype is None or file.size_bytes != math.prod(shape) * dtype.itemsize:
        return None
    return np.fromfile(files.path(file.sha256), dtype).reshape(shape)


def split_passes(taps: Sequence[Tap], counts: Sequence[int]) -> Iterator[list[Tap]]:
    """A tensor that is larger than a pass gets one of its own."""
    group: list[Tap] = []
    size_bytes = 0
    for tap, count in zip(taps, counts, strict=True):
        if group and (size_bytes + 4 * count > PASS_BYTES or len(group) == PASS_TENSORS):
            yield group
            group, size_bytes = [], 0
        group.append(tap)
        size_bytes += 4 * count
    yield group


class LayerPass(ABC, Generic[M]):
    """Each pass is three rounds: the model on its backend, the reference, and the reference cut up."""

    def __init__(self, driver: Driver) -> None:
        self.spec, self.device, self._setup = driver.spec, driver.device, driver.setup
        self.files = driver.device.files
        self._measured: dict[str, tuple[Tap, RoundTensors, np.dtype[Any]]] = {}
        """By the reference's tensor: where the device's values are, and the reference's type for them."""

    @abstractmethod
    def open(self, spec: JobSpec) -> M: ...

    @abstractmethod
    def count_values(self, model: M, taps: Sequence[Tap]) -> list[int]:
        """How many each tensor holds on the job's inputs."""

    @abstractmethod
    def on_backend(self, name: str, model: M, tensors: Sequence[str]) -> RoundTensors:
        """Run it as the job does, with these tensors exposed after the model's own outputs."""

    @abstractmethod
    def on_cpu(self, name: str, model: M, tensors: Sequence[str], fed: Mapping[str, Array]) -> RoundTensors:
        """Run it as it is written. Ops read the values in `fed` in place of those tensors."""

    @abstractmethod
    def same_placement(self, plain: Round, tapped: Round) -> bool: ...

    def run(self, plain: Round) -> None:
        """`plain` is a timed round that wrote its outputs."""
        model = self.open(self.spec)
        reference = self._reference() or model
        if reference is model:
            matched = {tap.tensor: tap.tensor for tap in model.taps}
        else:
            matched = match_tensors(model.flow, reference.flow)
        taps = [tap for tap in model.taps if tap.tensor in matched]
        if not taps:
            raise ModelError("No tensor of the model can be both read and found in the reference.")
        layers: list[LayerCheck] = []
        for number, group in enumerate(split_passes(taps, self.count_values(model, taps)), 1):
            tapped = self.on_backend(f"layers-{number}", model, [tap.read for tap in group])
            self._check_unchanged(plain, tapped.done, len(model.flow.outputs))
            pairs = {matched[tap.tensor]: tap for tap in group}
            layers += self._judge_pass(f"layers-{number}", model, reference, pairs, tapped)
        if len(layers) < _LEAST_MATCHED * len(model.taps):
            self._warn(
                "layers_unmatched",
                f"Only {len(layers)} of the model's {len(model.taps)} tensors were found in the reference, "
                "so a suspect may stand for the layers before it. Give the very file that was quantized.",
            )
        self._setup.layers = layers

    def _reference(self) -> M | None:
        given = self.spec.reference
        if given and given.spec and given.spec.runtime == self.spec.runtime:
            return self.open(given.spec)
        if given:
            self._warn(
                "layers_without_reference",
                "The reference has no layers in the model's format, so the layers were judged against the "
                "same file on the CPU. That cannot show a range that is too small.",
            )
        return None

    def _judge_pass(
        self,
        name: str,
        model: M,
        reference: M,
        pairs: Mapping[str, Tap],
        tapped: RoundTensors,
    ) -> Iterator[LayerCheck]:
        computed = [tensor for tensor in pairs if tensor not in reference.flow.inputs]
        whole = self.on_cpu(f"{name}-reference", reference, computed, {})

        def of_reference(tensors: RoundTensors, tensor: str) -> Array | None:
            if given := reference.inputs.get(tensor):
                return read_tensor(self.files, given.file, given.dtype, given.shape)
            return tensors.get(tensor)

        for tensor, tap in pairs.items():
            ours, theirs = tapped.get(tap.read), of_reference(whole, tensor)
            if ours is None or theirs is None or ours.shape != theirs.shape:
                continue
            if (tap.quantization or is_float(ours.dtype.name)) and (
                tensor in reference.coded or is_float(theirs.dtype.name)
            ):
                self._measured[tensor] = tap, tapped, theirs.dtype
        sources = nearest_sources(reference.flow, (t for t in pairs if t in self._measured), self._measured)
        fed = {t: self._to_feed(t, reference) for t in sorted(set[str]().union(*sources.values()))}
        cut = self.on_cpu(f"{name}-replay", reference, computed, fed)
        del fed
        peak = cache(lambda tensor: peak_of(self._on_device(tensor)))
        for tensor, before in sources.items():
            tap, coding = pairs[tensor], reference.coded.get(tensor)
            replayed, expected = of_reference(cut, tensor), of_reference(whole, tensor)
            if replayed is not None and expected is not None and replayed.shape == expected.shape:
                values = LayerValues(
                    self._on_device(tensor),
                    _real(replayed, coding),
                    _real(expected, coding),
                    tap.quantization,
                    max(map(peak, before), default=0),
                )
                yield judge_layer(reference.flow.names[tensor], tap.op, values, same_file=reference is model)

    def _on_device(self, tensor: str) -> Values:
        tap, tapped, _ = self._measured[tensor]
        values = tapped.get(tap.read)
        assert values is not None
        return _real(values, tap.quantization)

    def _to_feed(self, tensor: str, reference: M) -> Array:
        values, coding = self._on_device(tensor), reference.coded.get(tensor)
        with np.errstate(over="ignore"):
            return coding.codes(values) if coding else values.astype(self._measured[tensor][2])

    def _check_unchanged(self, plain: Round, tapped: Round, output_count: int) -> None:
        doubt = "so the layers' figures may not be the plain run's."
        if not self.same_placement(plain, tapped):
            self._warn("layers_moved_ops", f"Reading the tensors changed where ops ran, {doubt}")
        places = [str(index) for index in range(output_count)]
        before, after = (RoundTensors(done, places, self.files) for done in (plain, tapped))
        worst_db = min(_agreement_db(before.get(place), after.get(place)) for place in places)
        if worst_db < _SAME_OUTPUT_DB:
            message = f"Reading the tensors changed the model's outputs (they agree to {worst_db:.0f} dB)"
            self._warn("layers_changed_outputs", f"{message}, {doubt}")

    def _warn(self, code: str, message: str) -> None:
        if all(notice.code != code for notice in self._setup.warnings):
            self._setup.warnings.append(Notice(code=code, message=message))


def _real(values: Array, quantization: Quantization | None) -> Values:
    """A model's output is dequantized already."""
    if quantization and values.dtype.kind in "iu":
        return np.asarray(quantization.real(values))
    return values.real.astype(np.float64)


def _agreement_db(before: Array | None, after: Array | None) -> float:
    if before is None or after is None or before.tobytes() == after.tobytes():
        return math.inf
    return signal_to_noise_db(_real(before, None), _real(after, None)) if before.shape == after.shape else 0
