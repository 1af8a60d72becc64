"""Splits ONNX Runtime's profile of a decode loop into prefill and decode."""

from dataclasses import dataclass
from statistics import median

from opfarm.formats.source import Source
from opfarm.runtimes.onnxruntime.profile import OrtProfile, read_ort_profile
from opfarm_protocol.base import Notice
from opfarm_protocol.result import Estimate, Generation, GenerationPhase

_FEWEST_STEPS = 2
"""One short input after a long one is no sign of a decode loop."""


@dataclass(frozen=True)
class DecodeLoop:
    generation: Generation
    phases: dict[GenerationPhase, OrtProfile]
    notices: list[Notice]


def last_generation(source: Source, steps: int) -> dict[GenerationPhase, OrtProfile]:
    """Of opfarm's own profiled round, which ends with a prefill and so many decode steps."""
    whole = read_ort_profile(source)
    count = len(whole.inference_times_us)
    if not whole.whole or count <= steps:
        raise source.error("lacks the end of the generation", "Lower --depth, or use --level off.")
    return _phases(source, {count - steps - 1}, set(range(count - steps, count)))


def find_decode_loop(source: Source, whole: OrtProfile) -> DecodeLoop | None:
    """A run on several ids that runs on single ids follow. Only prompts as long as the last are kept."""
    tokens, times_us = whole.tokens, whole.inference_times_us
    steps: dict[int, list[int]] = {}
    prefill = None
    for number in range(len(times_us)):
        if tokens.get(number) != 1:
            prefill = number if number in tokens else None
        elif prefill is not None:
            steps.setdefault(prefill, []).append(number)
    steps = {number: own for number, own in steps.items() if len(own) >= _FEWEST_STEPS}
    if not steps:
        return None
    last = max(steps)
    kept = {number: own for number, own in steps.items() if tokens[number] == tokens[last]}
    if len(kept) > 1:
        kept.pop(0, None)  # The session's first run pays for its cold start.
    prefill_us = median(times_us[number] for number in kept)
    step_us = median(sum(times_us[step] for step in own) / len(own) for own in kept.values())
    in_chunks = tokens.get(last - 1, 1) > 1
    generation = Generation(
        prompt_tokens=tokens[last],
        decode_tokens=len(steps[last]),
        first_token_us=None if in_chunks else Estimate(median=prefill_us),
        prefill_tokens_per_s=Estimate(median=tokens[last] * 1e6 / prefill_us) if prefill_us else None,
        decode_tokens_per_s=Estimate(median=1e6 / step_us) if step_us else None,
    )
    decodes = {step for own in kept.values() for step in own}
    message = (
        f"This is a decode loop, so it was split by its input shapes. The result covers "
        f"{len(kept) + len(decodes):,} of its {len(times_us):,} runs: prefills of {tokens[last]:,} tokens, "
        "and the steps that follow them."
    )
    notices = [Notice(code="decode_loop", message=message)]
    return DecodeLoop(generation, _phases(source, set(kept), decodes), notices)


def _phases(source: Source, prefills: set[int], decodes: set[int]) -> dict[GenerationPhase, OrtProfile]:
    return {"prefill": read_ort_profile(source, prefills), "decode": read_ort_profile(source, decodes)}
