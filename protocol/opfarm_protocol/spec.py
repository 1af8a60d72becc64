"""What a job runs. A spec names its files by hash, so it means the same on every host."""

from typing import TYPE_CHECKING

from pydantic import Field, NonNegativeInt, create_model, field_validator

from opfarm_protocol.base import FileRef, Message, Notice, Sha256
from opfarm_protocol.options import JOB_OPTIONS, USUAL_TIMEOUT_S, JobOptions
from opfarm_protocol.options import Level as Level
from opfarm_protocol.options import RunnerKind as RunnerKind

if TYPE_CHECKING:
    OptionFields = JobOptions
else:
    # Without their limits, which hold where a job is submitted: a stored one beyond them must still open.
    OptionFields = create_model(
        "OptionFields",
        **{
            name: (each.type, Field(each.default, description=f"{each.help} Give {each.domain.wanted}."))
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
    """NumPy's name for it (`float32`, `bool`, `bfloat16`), or `string`."""
    shape: list[NonNegativeInt]
    file: FileRef
    """Little-endian values in C order; strings are UTF-8, each ended by a zero byte."""
    generated: bool


class JobSpec(Message, OptionFields):
    schema_version: int = Field(default=1, alias="schema")
    model: ModelSpec
    runtime: str
    backend: str
    timeout_s: float = USUAL_TIMEOUT_S
    inputs: list[InputSpec] = []
    warnings: list[Notice] = []
    """What was assumed when the job was submitted; they are repeated in its result."""
    baseline: "JobSpec | None" = None
    """Interleaved with this spec, whose options rule both where their scope is the device or the pair."""

    @field_validator("baseline")
    @classmethod
    def _has_no_baseline(cls, baseline: "JobSpec | None") -> "JobSpec | None":
        if baseline and baseline.baseline:
            raise ValueError("a baseline cannot have one of its own")
        return baseline
