"""What a job runs. A spec names its files by hash, so it means the same on every host."""

import operator
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

from pydantic import Field, NonNegativeInt, create_model, field_validator, model_validator

from opfarm_protocol.base import FileRef, Message, Notice, Sha256
from opfarm_protocol.options import JOB_OPTIONS, USUAL_TIMEOUT_S, JobOptions
from opfarm_protocol.options import Level as Level
from opfarm_protocol.options import RunnerKind as RunnerKind

MAX_SAMPLES = 100
_ALWAYS_WRITTEN = (
    *("runtime", "backend", "level", "bundle", "runner", "iterations", "warmup", "rounds", "precision"),
    *("budget_s", "max_wait_s", "max_temperature_c", "cluster", "hold_clocks", "sustained_s", "timeout_s"),
    *("threads", "dims", "seed", "options", "fail_on_fallback", "check_outputs"),
)
"""The first release's options. A later field is written only when it is set, so that the digests which
idempotency keys and interrupted sweeps have stored still match."""

if TYPE_CHECKING:
    OptionFields = JobOptions
else:
    # Without their limits, which hold where a job is submitted: a stored one beyond them must still open.
    OptionFields = create_model(
        "OptionFields",
        **{
            name: (
                each.type,
                Field(
                    each.default,
                    description=f"{each.help} Give {each.domain.wanted}.",
                    exclude_if=None if name in _ALWAYS_WRITTEN else partial(operator.eq, each.default),
                ),
            )
            for name, each in JOB_OPTIONS.items()
        },
    )


class ModelSpec(Message):
    name: str
    sha256: Sha256
    """Of the file that the user gave."""
    files: list[FileRef] = Field(min_length=1)
    """The file to load, then those that it refers to: weights, context binaries."""


class InputSpec(Message):
    name: str
    dtype: str
    """NumPy's name for it (`float32`, `bfloat16`), `string`, a type packed two to a byte (`int4`), or
    `sequence:float32`, whose first axis counts the tensors."""
    shape: list[NonNegativeInt]
    file: FileRef
    """Little-endian values in C order; strings are UTF-8, each ended by a zero byte."""
    generated: bool


class SampleSpec(Message):
    """One more set of inputs, on which the outputs are checked but nothing is timed."""

    name: str
    inputs: list[InputSpec]


class ReferenceSpec(Message):
    """What the outputs are judged against: a model, or the outputs that are expected."""

    name: str
    sha256: Sha256
    """Of the file that the user gave."""
    spec: "JobSpec | None" = None
    """The model on its runtime's CPU backend, with the job's inputs and samples in its own layout."""
    outputs: list[InputSpec] = []

    @model_validator(mode="after")
    def _is_one_thing(self) -> "ReferenceSpec":
        if bool(self.spec) == bool(self.outputs):
            raise ValueError("a reference is either a model or expected outputs")
        if self.spec and (self.spec.reference or self.spec.baseline):
            raise ValueError("a reference cannot have a reference or a baseline")
        return self


class JobSpec(Message, OptionFields):
    schema_version: int = Field(default=1, alias="schema")
    model: ModelSpec
    runtime: str
    backend: str
    timeout_s: float = USUAL_TIMEOUT_S
    inputs: list[InputSpec] = []
    warnings: list[Notice] = []
    """What was assumed when the job was submitted; they are repeated in its result."""
    reference: ReferenceSpec | None = Field(default=None, exclude_if=operator.not_)
    samples: list[SampleSpec] = Field(default=[], max_length=MAX_SAMPLES, exclude_if=operator.not_)
    cache_bytes: NonNegativeInt | None = Field(default=None, exclude_if=operator.not_)
    """What a language model's cache will hold at the end of its generation, as its file tells."""
    baseline: "JobSpec | None" = None
    """Interleaved with this spec, whose options rule both where their scope is the device or the pair."""

    @field_validator("baseline")
    @classmethod
    def _has_no_baseline(cls, baseline: "JobSpec | None") -> "JobSpec | None":
        if baseline and baseline.baseline:
            raise ValueError("a baseline cannot have one of its own")
        return baseline

    def parts(self) -> Iterator["JobSpec"]:
        """This spec and each one within it: the baseline, and either's reference model."""
        yield self
        for inner in (self.reference.spec if self.reference else None, self.baseline):
            yield from inner.parts() if inner else ()

    def tensor_sets(self) -> list[list[InputSpec]]:
        """Its own inputs, those of each sample, and the outputs that are expected."""
        expected = self.reference.outputs if self.reference else []
        return [self.inputs, *(sample.inputs for sample in self.samples), expected]

    def folders(self) -> Iterator[list[FileRef]]:
        """Every file that the job needs, in the groups that share a folder on the device."""
        for part in self.parts():
            yield part.model.files
            yield from ([tensor.file for tensor in tensors] for tensors in part.tensor_sets())


ReferenceSpec.model_rebuild()
