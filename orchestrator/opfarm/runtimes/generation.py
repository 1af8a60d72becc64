"""What every runtime's driver needs to run a language model."""

from dataclasses import replace

from opfarm.errors import ModelError
from opfarm.runtimes.rounds import Loop
from opfarm.units import format_bytes
from opfarm_protocol.facts import DeviceFacts
from opfarm_protocol.spec import JobSpec

_PROFILED_STEPS = 8
"""A step can add megabytes to a profile."""


def profiled_steps(spec: JobSpec) -> int:
    return min(spec.decode or 0, _PROFILED_STEPS)


def generation_arguments(spec: JobSpec, *, profiled: bool = False) -> list[str]:
    """For a native runner. Empty unless the job is a generation."""
    if spec.prompt is None:
        return []
    steps = profiled_steps(spec) if profiled else spec.decode
    return ["--generate", str(spec.depth or 0), str(spec.prompt), str(steps)]


def in_generations(spec: JobSpec, loop: Loop) -> Loop:
    """A language model's runner counts whole generations, and one of them is samples enough for a round."""
    return loop if spec.prompt is None else replace(loop, min_iterations=spec.iterations or 1)


def check_fits(spec: JobSpec, facts: DeviceFacts) -> None:
    """Each decode step reads every weight, so a model that pages would time the device's storage."""
    if spec.prompt is None or not facts.memory_bytes:
        return
    weights_bytes, cache_bytes = sum(file.size_bytes for file in spec.model.files), spec.cache_bytes or 0
    if weights_bytes + cache_bytes > facts.memory_bytes:
        raise ModelError(
            f"{spec.model.name} cannot fit in the device's {format_bytes(facts.memory_bytes)} of memory: its "
            f"weights take {format_bytes(weights_bytes)}, and its cache {format_bytes(cache_bytes)}.",
            "Use a smaller or more quantized model, fewer tokens, or a device with more memory.",
        )
