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
from opfarm.models.inputs import GivenInput, settle_inputs
from opfarm.runtimes.base import Request
from opfarm.runtimes.registry import runtime_for
from opfarm.store.files import FileStore
from opfarm_protocol.options import JOB_OPTIONS, LONGEST_S, USUAL_TIMEOUT_S, JobOptions
from opfarm_protocol.spec import JobSpec, ModelSpec


@dataclass(frozen=True)
class RunRequest(JobOptions):
    """A job as it was asked for, with its files still named by their paths."""

    model: Path
    inputs: Sequence[GivenInput] = ()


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


def build_spec(request: RunRequest, files: FileStore) -> JobSpec:
    """The model and its inputs are copied into the store, so a later change to them cannot reach the job."""
    asked = checked_options(request)
    request = replace(request, **asked)
    timeout_s = _timeout_s(request)
    runtime = runtime_for(request.model, request.runtime, request.backend)
    with files.scratch() as scratch:
        described = runtime.describe(Request(request.model, Path(scratch), request.backend, request.options))
        inputs = settle_inputs(described.inputs, request.dims, request.inputs, request.seed, files)
        stored = [files.add(path, name) for name, path in described.files.items()]
    as_given = next(iter(described.files.values())) == request.model
    model = ModelSpec(
        name=os.fsencode(request.model.name).decode(errors="replace"),
        sha256=(stored[0] if as_given else files.add(request.model, "model")).sha256,
        files=stored,
    )
    settled = {
        "model": model,
        "runtime": runtime.name,
        "backend": described.backend,
        "timeout_s": timeout_s,
        "dims": inputs.dims,
        "inputs": inputs.specs,
        "warnings": [*described.warnings, *inputs.warnings],
    }
    return JobSpec.model_validate(asked | settled)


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
