"""Judges the outputs that a side's rounds wrote: against its reference, or against another side's."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from opfarm.analysis.layouts import Array, in_layout, pair_up
from opfarm.analysis.outputs import check_output, over_samples, sketch_of
from opfarm.execution.output_rounds import REFERENCE, reference_round, sample_round
from opfarm.execution.stored_tensors import read_tensor, values_of
from opfarm.models.dtypes import is_float
from opfarm.runtimes.rounds import Round
from opfarm.store.files import FileStore
from opfarm_protocol.base import Notice
from opfarm_protocol.records import OutputWritten
from opfarm_protocol.result import OutputCheck
from opfarm_protocol.spec import InputSpec, JobSpec

FIRST_ROUND = "round-1"


@dataclass(frozen=True)
class SideRounds:
    spec: JobSpec
    rounds: Mapping[str, Round]
    """By name."""


def check_outputs(side: SideRounds, files: FileStore) -> tuple[list[OutputCheck], list[Notice]]:
    spec, rounds, reference = side.spec, side.rounds, side.spec.reference
    expected = (reference and reference.outputs) or _written(rounds.get(REFERENCE), files)
    of_samples = [_written(rounds.get(reference_round(n)), files) for n in range(len(spec.samples))]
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
    expected = _written(a.rounds.get(FIRST_ROUND), files)
    if not expected or not same_inputs(a.spec.inputs, b.spec.inputs, files):
        return []
    shared = len(a.spec.samples) == len(b.spec.samples) and all(
        same_inputs(old.inputs, new.inputs, files)
        for old, new in zip(a.spec.samples, b.spec.samples, strict=True)
    )
    count = len(a.spec.samples) if shared else 0
    of_samples = [_written(a.rounds.get(sample_round(n)), files) for n in range(count)]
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
    first = side.rounds.get(FIRST_ROUND)
    checks = _judge(first, expected, files, loose=loose)
    ran = {
        side.spec.samples[index].name: _judge(done, wanted, files, loose=loose)
        for index, wanted in enumerate(of_samples)
        if (done := side.rounds.get(sample_round(index)))
    }
    return [
        over_samples(check, {name: each[place] for name, each in ran.items() if len(each) == len(checks)})
        for place, check in enumerate(checks)
    ]


def _judge(
    done: Round | None, expected: Sequence[InputSpec], files: FileStore, *, loose: bool
) -> list[OutputCheck]:
    if done is None:
        return []
    records, checks = done.records(files, OutputWritten), []
    places = pair_up([record.name for record in records], [each.name for each in expected])
    for record, place in zip(records, places, strict=True):
        file = done.find(record.file)
        values = read_tensor(files, file.sha256, record.dtype, record.shape) if file else None
        if file is None or values is None:
            checks.append(OutputCheck(name=record.name, dtype=record.dtype, shape=record.shape))
            continue
        other = None if place is None else _counterpart(values, record.dtype, expected[place], files)
        check = check_output(record.name, record.dtype, values, other, loose=loose)
        check.sha256, check.sketch = file.sha256, sketch_of(values)
        checks.append(check)
    return checks


def _counterpart(values: Array, dtype: str, expected: InputSpec, files: FileStore) -> Array | None:
    """In the layout of `values`. None where one holds quantized codes and the other real numbers."""
    other = values_of(expected, files)
    if other is None:
        return None
    if is_float(dtype) != is_float(expected.dtype):
        real = (values if is_float(dtype) else other).real.astype(np.float64)
        if not np.array_equal(real, real.round()):
            return None
    fitted = in_layout(other, values.shape)
    return other if fitted is None else fitted


def _written(done: Round | None, files: FileStore) -> list[InputSpec]:
    if done is None:
        return []
    return [
        InputSpec(name=record.name, dtype=record.dtype, shape=record.shape, file=file, generated=False)
        for record in done.records(files, OutputWritten)
        if (file := done.find(record.file))
    ]
