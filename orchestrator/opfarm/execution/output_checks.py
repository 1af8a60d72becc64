"""Judges the outputs that a side's rounds wrote: against its reference, or against another side's."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass

import numpy as np

from opfarm.analysis.layouts import Array, in_layout, pair_up
from opfarm.analysis.outputs import check_output, over_samples, sketch_of
from opfarm.analysis.quantization import Quantization
from opfarm.execution.output_rounds import REFERENCE, reference_round, sample_round
from opfarm.execution.stored_tensors import values_of
from opfarm.models.dtypes import is_float
from opfarm.runtimes.registry import runtime_named
from opfarm.runtimes.rounds import Round
from opfarm.store.files import FileStore
from opfarm_protocol.base import Notice
from opfarm_protocol.records import OutputWritten
from opfarm_protocol.result import OutputCheck, OutputCodes
from opfarm_protocol.spec import InputSpec, JobSpec

FIRST_ROUND = "round-1"


@dataclass(frozen=True)
class SideRounds:
    spec: JobSpec
    rounds: Mapping[str, Round]
    """By name."""

    def quantizations(self, files: FileStore, *, of_reference: bool = False) -> Mapping[str, Quantization]:
        spec = (of_reference and self.spec.reference and self.spec.reference.spec) or self.spec
        return runtime_named(spec.runtime).output_quantizations(spec, list(self.rounds.values()), files)


class _Written(InputSpec):
    quantization: Quantization | None


def check_outputs(side: SideRounds, files: FileStore) -> tuple[list[OutputCheck], list[Notice]]:
    spec, rounds, reference = side.spec, side.rounds, side.spec.reference
    scales = side.quantizations(files, of_reference=True)
    expected: Sequence[InputSpec] = reference.outputs if reference else []
    expected = expected or _written(rounds.get(REFERENCE), scales, files)
    of_samples = [_written(rounds.get(reference_round(n)), scales, files) for n in range(len(spec.samples))]
    checks = _judge_all(side, expected, of_samples, files, loose=reference is None)
    for check in checks:
        if check.reference and reference:
            check.reference, check.reference_name = "model" if reference.spec else "file", reference.name
    left = [check.name for check in checks if check.verdict == "not_compared"]
    if not (reference and expected and left):
        return checks, []
    message = (
        f"These outputs were not compared: {', '.join(left)}. {reference.name} has "
        f"{', '.join(f'{each.name} {each.dtype}{each.shape}'.strip() for each in expected[:8])}. "
        "Outputs pair by name, or by position if there are as many. Integer codes never pair with floats."
    )
    return checks, [Notice(code="outputs_unchecked", message=message)]


def compare_sides(a: SideRounds, b: SideRounds, files: FileStore) -> list[OutputCheck]:
    """B's outputs against A's. Empty unless both kept theirs, and had the same inputs."""
    scales = a.quantizations(files)
    expected = _written(a.rounds.get(FIRST_ROUND), scales, files)
    if not expected or not same_inputs(a.spec.inputs, b.spec.inputs, files):
        return []
    shared = len(a.spec.samples) == len(b.spec.samples) and all(
        same_inputs(old.inputs, new.inputs, files)
        for old, new in zip(a.spec.samples, b.spec.samples, strict=True)
    )
    count = len(a.spec.samples) if shared else 0
    of_samples = [_written(a.rounds.get(sample_round(n)), scales, files) for n in range(count)]
    checks = _judge_all(b, expected, of_samples, files, loose=False)
    for check in checks:
        if check.reference:
            check.reference, check.reference_name = "model", a.spec.model.name
    return checks


def same_inputs(a: Sequence[InputSpec], b: Sequence[InputSpec], files: FileStore) -> bool:
    """Apart from their names, their layouts and the rounding to another type."""
    places = pair_up([each.name for each in b], [each.name for each in a])
    return len(a) == len(b) and all(
        place is not None and _same_values(a[place], own, files) for own, place in zip(b, places, strict=True)
    )


def _same_values(a: InputSpec, b: InputSpec, files: FileStore) -> bool:
    if (a.file.sha256, a.dtype, a.shape) == (b.file.sha256, b.dtype, b.shape):
        return True
    if not (files.retain(a.file.sha256) and files.retain(b.file.sha256)) or is_float(a.dtype) != is_float(
        b.dtype
    ):
        return False
    old, new = values_of(a, files), values_of(b, files)
    if old is None or new is None or (old := in_layout(old, new.shape)) is None:
        return False
    return np.array_equal(old.astype(new.dtype), new) or np.array_equal(old, new.astype(old.dtype))


def _judge_all(
    side: SideRounds,
    expected: Sequence[InputSpec],
    of_samples: Sequence[Sequence[InputSpec]],
    files: FileStore,
    *,
    loose: bool,
) -> list[OutputCheck]:
    first, scales = side.rounds.get(FIRST_ROUND), side.quantizations(files)
    checks = _judge(first, scales, expected, files, loose=loose)
    ran = {
        side.spec.samples[index].name: _judge(done, scales, wanted, files, loose=loose)
        for index, wanted in enumerate(of_samples)
        if (done := side.rounds.get(sample_round(index)))
    }
    return [
        over_samples(check, {name: each[place] for name, each in ran.items() if len(each) == len(checks)})
        for place, check in enumerate(checks)
    ]


def _judge(
    done: Round | None,
    scales: Mapping[str, Quantization],
    expected: Sequence[InputSpec],
    files: FileStore,
    *,
    loose: bool,
) -> list[OutputCheck]:
    if done is None:
        return []
    records, checks = done.records(files, OutputWritten), []
    places = pair_up([record.name for record in records], [each.name for each in expected])
    for record, place in zip(records, places, strict=True):
        own = _stored(record, done, scales)
        dtype, values = _real(own, files) if own else (record.dtype, None)
        if own is None or values is None:
            checks.append(OutputCheck(name=record.name, dtype=record.dtype, shape=record.shape))
            continue
        other = None if place is None else _counterpart(values, dtype, expected[place], files)
        check = check_output(record.name, dtype, values, other, loose=loose)
        check.sha256, check.sketch = own.file.sha256, sketch_of(values)
        check.codes = OutputCodes(**asdict(own.quantization)) if own.quantization else None
        checks.append(check)
    return checks


def _counterpart(values: Array, dtype: str, expected: InputSpec, files: FileStore) -> Array | None:
    """In the layout of `values`. None where one holds quantized codes and the other real numbers."""
    other_dtype, other = _real(expected, files)
    if other is None:
        return None
    if is_float(dtype) != is_float(other_dtype):
        real = (values if is_float(dtype) else other).real.astype(np.float64)
        if not np.array_equal(real, real.round()):
            return None
    fitted = in_layout(other, values.shape)
    return other if fitted is None else fitted


def _real(tensor: InputSpec, files: FileStore) -> tuple[str, Array | None]:
    """Its type and values, as real numbers if they are codes whose scale is known."""
    values = values_of(tensor, files)
    if isinstance(tensor, _Written) and tensor.quantization and values is not None:
        return "float32", tensor.quantization.values(values)
    return tensor.dtype, values


def _written(done: Round | None, scales: Mapping[str, Quantization], files: FileStore) -> list[_Written]:
    if done is None:
        return []
    return list(
        filter(None, (_stored(record, done, scales) for record in done.records(files, OutputWritten)))
    )


def _stored(record: OutputWritten, done: Round, scales: Mapping[str, Quantization]) -> _Written | None:
    if (file := done.find(record.file)) is None:
        return None
    described = record.model_dump(include={"name", "dtype", "shape"})
    return _Written(**described, file=file, generated=False, quantization=scales.get(record.name))
