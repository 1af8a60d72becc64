"""A language model's figures from a runner's records, and its ops by phase."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import median
from typing import TypeVar, get_args

from opfarm.analysis.breakdown import Breakdown
from opfarm_protocol.base import Notice
from opfarm_protocol.records import Generated
from opfarm_protocol.result import Estimate, Fallback, Generation, GenerationPhase, Measurements, Op, Phase

PHASES: tuple[GenerationPhase, ...] = get_args(GenerationPhase)

M = TypeVar("M", bound=Measurements)
P = TypeVar("P", Op, Fallback, Phase)


def estimate(of_each_process: Sequence[float]) -> Estimate | None:
    """A fresh process is the unit of the interval, as it is for latency."""
    from opfarm.analysis.latency import median_interval

    if not of_each_process:
        return None
    return Estimate(median=median(of_each_process), ci95=median_interval(of_each_process))


def summarize_generation(
    rounds: Sequence[Sequence[Generated]], *, prompt: int, decode: int, depth: int
) -> tuple[Generation, list[Notice]]:
    """From the records of each round that counts. A decode rate is that of all of a generation's steps."""
    timed = [own for records in rounds if (own := [one for one in records if one.phase == "timed"])]
    prefills_ns = [median(one.prefill_ns for one in own) for own in timed]
    decodes_ns = [median(one.decode_ns for one in own) for own in timed]
    every = [one for own in timed for one in own]
    generation = Generation(
        prompt_tokens=prompt,
        decode_tokens=decode,
        depth=depth,
        tokens=every[0].tokens if every else [],
        cache_bytes=max(filter(None, (one.cache_bytes for one in every)), default=None),
        first_token_us=estimate([time / 1000 for time in prefills_ns if time]),
        prefill_tokens_per_s=estimate([prompt * 1e9 / time for time in prefills_ns if time]),
        decode_tokens_per_s=estimate([decode * 1e9 / time for time in decodes_ns if time]),
    )
    partings = [at for one in every if (at := _first_difference(generation.tokens, one.tokens)) is not None]
    if not partings:
        return generation, []
    message = (
        f"The same prompt gave other ids in {len(partings)} of {len(every)} generations, from token "
        f"{min(partings)} on (prefill's is token 0). The result has those of the first."
    )
    return generation, [Notice(code="tokens_vary", message=message)]


def parting_token(a: Generation | None, b: Generation | None) -> int | None:
    """The first place at which their ids differ, counted from prefill's, which is 0.

    None if they agree as far as both go, or if they had prompts of different lengths.
    """
    if not (a and b) or (a.depth or 0) + (a.prompt_tokens or 0) != (b.depth or 0) + (b.prompt_tokens or 0):
        return None
    return _first_difference(a.tokens, b.tokens)


def parting_notice(a: Measurements, b: Measurements) -> list[Notice]:
    if not (a.generation and b.generation) or (at := parting_token(a.generation, b.generation)) is None:
        return []
    message = (
        f"The two sides' outputs part at token {at} (prefill's is token 0): A gave id "
        f"{a.generation.tokens[at]}, and B gave {b.generation.tokens[at]}."
    )
    return [Notice(code="outputs_differ", message=message)]


def _first_difference(a: Sequence[int], b: Sequence[int]) -> int | None:
    return next((at for at, (old, new) in enumerate(zip(a, b, strict=False)) if old != new), None)


def join_phases(breakdowns: Mapping[GenerationPhase, Breakdown]) -> Breakdown:
    """Each phase keeps its own shares and partitions. What has no phase is the last one's, as latency is."""
    *_, last = breakdowns.values()
    joined = replace(last, ops=[], partitions=[], fallbacks=[], phases=[], overheads=[], warnings=[])
    for phase, own in breakdowns.items():
        numbers = {number: len(joined.partitions) + number for number in range(len(own.partitions))}
        joined.partitions += [part.model_copy(update={"phase": phase}) for part in own.partitions]
        joined.ops += _renumbered(own.ops, numbers, phase=phase)
        joined.fallbacks += _renumbered(own.fallbacks, numbers, phase=phase)
        for steps, own_steps in ((joined.phases, own.phases), (joined.overheads, own.overheads)):
            steps += _renumbered([s for s in own_steps if own is last or s.partition is not None], numbers)
        for notice in own.warnings:
            if not all(notice in other.warnings for other in breakdowns.values()):
                joined.warnings.append(Notice(code=notice.code, message=f"In {phase}: {notice.message}"))
            elif own is last:
                joined.warnings.append(notice)
    return joined


def in_phase(measured: M, phase: GenerationPhase) -> M:
    """As if only that phase had been profiled. Measurements without phases come back whole."""
    kept = [number for number, part in enumerate(measured.partitions) if part.phase in (None, phase)]
    numbers = {old: new for new, old in enumerate(kept)}
    steps = {
        name: _renumbered([s for s in own if s.partition is None or s.partition in numbers], numbers)
        for name, own in (("phases", measured.phases), ("overheads", measured.overheads))
    }
    return measured.model_copy(
        update={
            "partitions": [measured.partitions[number] for number in kept],
            "ops": _renumbered([op for op in measured.ops if op.phase in (None, phase)], numbers),
            "fallbacks": _renumbered([f for f in measured.fallbacks if f.phase in (None, phase)], numbers),
            **steps,
        }
    )


def by_phase(measured: M) -> dict[GenerationPhase | None, M]:
    """Without phases, the whole stands under None."""
    found = {op.phase for op in measured.ops} | {part.phase for part in measured.partitions}
    views: dict[GenerationPhase | None, M] = {p: in_phase(measured, p) for p in PHASES if p in found}
    return views or {None: measured}


def _renumbered(items: Sequence[P], numbers: Mapping[int, int], **more: object) -> list[P]:
    return [
        item.model_copy(
            update={"partition": None if item.partition is None else numbers.get(item.partition), **more}
        )
        for item in items
    ]
