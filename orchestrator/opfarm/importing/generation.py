"""Makes a result of the generations that another program timed."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import median

from opfarm.formats.source import Source
from opfarm_protocol.base import Notice
from opfarm_protocol.result import Estimate, Generation, Latency, LoadTimes, Measurements, RuntimeInfo


@dataclass(frozen=True)
class ReportedGeneration:
    """A count or a time of 0 was not measured."""

    prompt_tokens: int = 0
    prefill_us: float = 0
    decode_tokens: int = 0
    decode_us: float = 0
    first_token_us: float = 0


def estimate_of(values: Iterable[float]) -> Estimate | None:
    """Without an interval, since a file's repetitions need not be of fresh processes."""
    known = [value for value in values if value > 0]
    return Estimate(median=median(known)) if known else None


def measurements_of_generation(generation: Generation, runtime: RuntimeInfo) -> Measurements:
    """Latency is one decode step, of which these programs tell only the mean."""
    rate = generation.decode_tokens_per_s
    return Measurements(
        runtime=runtime, generation=generation, latency_us=Latency(mean=1e6 / rate.median) if rate else None
    )


def summarize_reported(
    source: Source, reported: Sequence[ReportedGeneration], runtime: str, load_us: float = 0
) -> Measurements:
    """Rates depend on the prompt's length, so only generations with the first one's count."""
    timed = [one for one in reported if one.prefill_us > 0 or one.decode_us > 0]
    if not timed:
        raise source.error("holds no timed generation", "Run the program with a prompt, and let it finish.")
    kept = [one for one in timed if one.prompt_tokens == timed[0].prompt_tokens]
    generation = Generation(
        prompt_tokens=kept[0].prompt_tokens or None,
        decode_tokens=round(median(one.decode_tokens for one in kept)) or None,
        first_token_us=estimate_of(one.first_token_us for one in kept),
        prefill_tokens_per_s=estimate_of(_rate(one.prompt_tokens, one.prefill_us) for one in kept),
        decode_tokens_per_s=estimate_of(_rate(one.decode_tokens, one.decode_us) for one in kept),
    )
    measured = measurements_of_generation(generation, RuntimeInfo(name=runtime))
    measured.load_us = LoadTimes(cold=load_us if load_us > 0 else None)
    measured.warnings.append(unproven_notice(source))
    if len(kept) < len(timed):
        message = (
            f"{source.name} has prompts of several lengths. The result covers the {len(kept)} of its "
            f"{len(timed)} generations whose prompt has {kept[0].prompt_tokens:,} tokens."
        )
        measured.warnings.append(Notice(code="several_workloads", message=message))
    return measured


def unproven_notice(source: Source, more: str = "") -> Notice:
    message = f"{source.name} does not show where the model ran. {more}"
    return Notice(code="placement_unproven", message=message.strip())


def _rate(tokens: int, time_us: float) -> float:
    return tokens * 1e6 / time_us if time_us > 0 else 0
