"""Turns what a user asks for into a job spec, refusing at once whatever cannot work."""

import os
from collections.abc import Sequence
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from opfarm.errors import SpecError
from opfarm.models.description import InputSlot, LanguageModel, read_head
from opfarm.models.generation import settle_workload
from opfarm.models.inputs import GivenInput, Inputs, read_arrays, settle_inputs
from opfarm.runtimes.base import Request
from opfarm.runtimes.registry import all_runtimes, runtime_for
from opfarm.scheduling.spec_inputs import (
    about,
    as_given,
    assumed_slots,
    expected_outputs,
    paired_slots,
    sample_files,
    shown_name,
    with_values_of,
)
from opfarm.store.files import FileStore
from opfarm_protocol.base import Notice
from opfarm_protocol.options import JOB_OPTIONS, LONGEST_S, USUAL_TIMEOUT_S, JobOptions
from opfarm_protocol.spec import JobSpec, ModelSpec, ReferenceSpec, SampleSpec

_ARRAYS = (b"PK\3\4", b"PK\5\6", b"\x93NUMPY")
"""How an `.npz` file starts, an empty one, and an `.npy` file."""


@dataclass(frozen=True)
class RunRequest(JobOptions):
    """A job as it was asked for, with its files still named by their paths."""

    model: Path
    inputs: Sequence[GivenInput] = ()
    reference: Path | None = None
    """A model, or an `.npz` of expected outputs."""
    samples: Path | None = None
    """A folder."""


def checked_option(name: str, value: object) -> Any:
    """The value as its option's type, so that `"4"` is 4, if it is within the option's limits."""
    if value is None:
        return copy(JOB_OPTIONS[name].default)
    with suppress(ValidationError):  # The refusal says it better.
        value = _adapter(name).validate_python(value)
    if refusal := JOB_OPTIONS[name].refusal(value):
        raise SpecError(*refusal)
    return value


def checked_options(asked: JobOptions) -> dict[str, Any]:
    return {name: checked_option(name, getattr(asked, name)) for name in JOB_OPTIONS}


def build_spec(request: RunRequest, files: FileStore, lead: JobSpec | None = None) -> JobSpec:
    """The model and its inputs are copied into the store, so a later change to them cannot reach the job.

    It takes the inputs and the samples of `lead`, another model's spec, as far as it can.
    """
    request = replace(request, **checked_options(request))
    if not request.check_outputs and (request.reference or request.samples or request.layers):
        raise SpecError(
            "--reference, --samples and --layers check the outputs, which --no-check-outputs turns off.",
            "Leave one of them out.",
        )
    if request.reference is None:
        spec = _build_model(request, files, lead)
    elif read_head(request.reference, "reference").startswith(_ARRAYS):
        spec = _build_model(request, files, lead)
        _expect_outputs(spec, request.reference, files)
    else:
        spec = _build_with_reference(request, request.reference, files, lead)
    return spec


def _build_with_reference(request: RunRequest, path: Path, files: FileStore, lead: JobSpec | None) -> JobSpec:
    try:
        spec = _build_model(request, files, lead)
    except SpecError as refusal:
        if lead or not (request.inputs or request.samples):
            raise
        try:  # The user's arrays may have the reference's names and layout.
            original = RunRequest(path, request.inputs, samples=request.samples, seed=request.seed)
            spec = _build_model(request, files, _build_model(original, files, None))
        except SpecError:
            raise refusal from None
    with about(f"The reference {path.name}"):
        if not (spec.inputs or lead):  # Only a device can read them, so the reference's stand for them.
            spec = _build_model(
                request, files, _build_model(RunRequest(path, seed=request.seed), files, None)
            )
        inner = _build_model(RunRequest(path), files, spec, same_inputs=True)
    spec.reference = ReferenceSpec(name=inner.model.name, sha256=inner.model.sha256, spec=inner)
    return spec


def _expect_outputs(spec: JobSpec, path: Path, files: FileStore) -> None:
    if spec.samples:
        raise SpecError(
            f"{path.name} holds the outputs of one input, so it cannot judge samples.",
            "Give the original model as --reference, or one input with --input.",
        )
    with about(f"The reference {path.name}"):
        outputs = expected_outputs(read_arrays(path), files)
    sha256 = files.add(path, "reference").sha256
    spec.reference = ReferenceSpec(name=shown_name(path), sha256=sha256, outputs=outputs)
    if generated := [given.name for given in spec.inputs if given.generated]:
        message = (
            f"The outputs are judged against {spec.reference.name}, but these inputs were generated: "
            f"{', '.join(generated)}. Give the inputs that it was made from with --input."
        )
        spec.warnings.append(Notice(code="reference_inputs_generated", message=message))


def _build_model(
    request: RunRequest, files: FileStore, lead: JobSpec | None, *, same_inputs: bool = False
) -> JobSpec:
    timeout_s = _timeout_s(request)
    path = model_file(request.model)
    runtime = runtime_for(path, request.runtime, request.backend)
    generates = path != request.model or (request.prompt, request.decode, request.depth) != (None,) * 3
    with files.scratch() as scratch:
        described = runtime.describe(
            Request(path, Path(scratch), request.backend, request.options, generates)
        )
        if described.language:
            settled = _generation(described.language, request, files, lead)
        elif generates:
            raise SpecError(
                f"opfarm cannot generate tokens with {runtime.title}.",
                "Leave --prompt, --decode and --depth out, or give its own runner's log to `opfarm import`.",
            )
        else:
            if described.inputs_unknown:
                slots = assumed_slots(request.inputs, request.samples, lead.inputs if lead else None)
                described = replace(described, inputs=slots)
            if lead:
                inputs, samples = _inputs_of(
                    lead, described.inputs, request, files, generated_too=same_inputs
                )
            else:
                inputs, samples = _own_inputs(described.inputs, request, files)
            settled = {
                "dims": inputs.dims,
                "inputs": inputs.specs,
                "samples": samples,
                "warnings": inputs.warnings,
            }
        stored = [files.add(file, name) for name, file in described.files.items()]
    unchanged = next(iter(described.files.values())) == path
    settled |= {
        "model": ModelSpec(
            name=shown_name(request.model if request.model.name else request.model.resolve()),
            sha256=(stored[0] if unchanged else files.add(path, "model")).sha256,
            files=stored,
        ),
        "runtime": runtime.name,
        "backend": described.backend,
        "timeout_s": timeout_s,
        "warnings": [*described.warnings, *settled.get("warnings", ())],
    }
    return JobSpec.model_validate(checked_options(request) | settled)


def model_file(given: Path) -> Path:
    """The file to load, where a language model was named by its folder."""
    if not os.path.isdir(given):
        return given
    return next(filter(None, (runtime.model_in(given) for runtime in all_runtimes())), given)


def _generation(
    model: LanguageModel, request: RunRequest, files: FileStore, lead: JobSpec | None
) -> dict[str, Any]:
    """The fields of its spec. It takes only the user's own ids from `lead`, since its counts may differ."""
    unfit = {"--reference": request.reference, "--samples": request.samples, "--layers": request.layers}
    if flag := next((flag for flag, value in (unfit | {"--dim": request.dims}).items() if value), None):
        raise SpecError(
            f"{flag} does not apply to a language model's generation.",
            "Leave it out. `opfarm compare` says at which token two models part.",
        )
    if request.runner == "python":
        raise SpecError("Only the native runner generates tokens.", "Leave --runner out.")
    given = request.inputs
    if lead and not given:
        slots = [InputSlot(own.name, own.dtype, tuple(own.shape)) for own in lead.inputs if not own.generated]
        given = as_given(paired_slots(slots, lead.inputs), files)
    work = settle_workload(model, shown_name(request.model), request, given, files)
    counts = {"prompt": work.prompt, "decode": work.decode, "depth": work.depth}
    return counts | {"inputs": [work.ids], "cache_bytes": work.cache_bytes}


def _own_inputs(
    slots: Sequence[InputSlot], request: RunRequest, files: FileStore
) -> tuple[Inputs, list[SampleSpec]]:
    """Unless inputs are given, the first sample is also the one that is timed."""
    paths = sample_files(request.samples) if request.samples else []
    if request.inputs or not paths:
        inputs = settle_inputs(slots, request.dims, request.inputs, request.seed, files)
    else:
        with about(f"The sample {paths[0].name}"):
            inputs = settle_inputs(slots, request.dims, [(None, paths[0])], request.seed, files)
    return inputs, [_sample(shown_name(p), [(None, p)], slots, inputs, request.seed, files) for p in paths]


def _inputs_of(
    lead: JobSpec, slots: Sequence[InputSlot], request: RunRequest, files: FileStore, *, generated_too: bool
) -> tuple[Inputs, list[SampleSpec]]:
    """Values that were generated for `lead` set no dimension here, unless `generated_too`."""
    pairs = paired_slots(slots, lead.inputs)
    taken = [(slot, source) for slot, source in pairs if generated_too or not source.generated]
    if len(taken) < sum(not source.generated for source in lead.inputs) and not generated_too:
        raise SpecError(f"{request.model.name} does not take the inputs of {lead.model.name}.")
    inputs = settle_inputs(slots, request.dims, as_given(taken, files), request.seed, files)
    if generated_too and (missing := [own.name for own in inputs.specs if own.generated]):
        raise SpecError(
            f"It needs inputs that {lead.model.name} does not have: {', '.join(missing)}.",
            "Give the model that this one was made from.",
        )
    sources = {slot.name: (slot, source) for slot, source in pairs}
    inputs.specs[:] = [
        with_values_of(own, *sources[own.name], files) if own.generated and own.name in sources else own
        for own in inputs.specs
    ]
    given = ((one.name, as_given(paired_slots(slots, one.inputs), files)) for one in lead.samples)
    return inputs, [_sample(name, arrays, slots, inputs, request.seed, files) for name, arrays in given]


def _sample(
    name: str,
    given: Sequence[GivenInput],
    slots: Sequence[InputSlot],
    timed: Inputs,
    seed: int,
    files: FileStore,
) -> SampleSpec:
    """It has the dimensions of the timed inputs, since the model is compiled for those."""
    with about(f"The sample {name}"):
        inputs = settle_inputs(slots, timed.dims, given, seed, files).specs
        if inputs and all(each.generated for each in inputs):
            raise SpecError("It holds no array.", "Save the model's inputs in it, or remove it.")
    return SampleSpec(name=name, inputs=inputs)


@cache
def _adapter(name: str) -> TypeAdapter[Any]:
    return TypeAdapter(JOB_OPTIONS[name].type)


def _timeout_s(request: RunRequest) -> float:
    """The default leaves room for whatever long run was asked for."""
    sustained_s = request.sustained_s or 0
    if request.timeout_s is None:
        long_s = sustained_s + 2 * (request.budget_s or 0) + 4 * (request.max_wait_s or 0)
        return min(USUAL_TIMEOUT_S + long_s, LONGEST_S)
    if request.timeout_s <= sustained_s:
        raise SpecError(
            f"A sustained run of {sustained_s:g} s cannot end within a timeout of {request.timeout_s:g} s.",
            "Raise --timeout, or leave it out.",
        )
    return request.timeout_s
