"""Lets the sides of a comparison take turns within a round, wherever they can."""

import math
from collections.abc import Iterator, Sequence
from statistics import median

from opfarm.analysis.steadiness import drift_of
from opfarm.execution import pacing
from opfarm.execution.context import AttemptContext, Journal
from opfarm.execution.held_device import AttemptDevice, EndedRound
from opfarm.execution.side import AttemptSide, TimedRound, blaming
from opfarm.units import format_bytes
from opfarm_protocol.base import Notice
from opfarm_protocol.conditions import SPOILING_FLAGS, Flag
from opfarm_protocol.records import Memory, Samples

_MEMORY_SHARE = 0.5
"""Beyond this share of its memory, a phone compresses or kills the side that waits."""
_SIGKILL = 9


def run_round_set(
    sides: Sequence[AttemptSide], earlier: Sequence[pacing.RoundSet], context: AttemptContext
) -> pacing.RoundSet:
    """The next round of every side. One pause serves them all, so that they lie as close as they can."""
    journal = context.journal
    ordered = [sides[index] for index in pacing.order_of(len(earlier) + 1, len(sides))]
    if len(sides) > 1 and not journal.whole_rounds:
        journal.whole_rounds = _known_obstacle(sides) or _try_sharing(
            sides[0].device, ordered, earlier, context
        )
        if journal.whole_rounds:
            context.log(f"The sides run whole rounds, because {journal.whole_rounds}")
            context.save()  # A worker that adopts the next round must know which kind it is.
    certain = pacing.certain_rounds(sides[0].spec, earlier)
    ran = {side: side.timed(earlier, certain) for side in ordered}
    rounds = [ran[side] for side in sides]
    judge_together(rounds)
    for side in ordered:
        side.log_round(ran[side].info)
    cost_s = journal.pauses[pacing.pause_name(earlier)].cost_s + sum(done.cost_s for done in rounds)
    return pacing.RoundSet([done.info for done in rounds], cost_s)


def judge_together(rounds: Sequence[TimedRound]) -> None:
    """Give each round its ratio to the last, and drop the flags of noise that all the sides shared."""
    *others, baseline = rounds
    if others and all(done.turn_medians_ns and min(done.turn_medians_ns) > 0 for done in rounds):
        parted = False
        for done in others:
            # A side that needs fewer turns leaves the other's last ones without a partner.
            pairs = zip(done.turn_medians_ns, baseline.turn_medians_ns, strict=False)
            ratios = [new / old for new, old in pairs]
            done.info.ratio = math.exp(median(map(math.log, ratios)))
            parted |= bool((drift := drift_of(ratios)) and drift.flag)
        shared: set[Flag] = set() if parted else {"drifting", "warming"}
        if all(done.info.throttled for done in rounds):
            shared.add("throttled")
        for done in rounds:
            done.info.flags = [flag for flag in done.info.flags if flag not in shared]
    clean = [done.info for done in rounds if not SPOILING_FLAGS.intersection(done.info.flags)]
    if len(clean) < len(rounds):
        for info in clean:
            info.flags.append("partner")


def interleaving_notices(counted: Sequence[pacing.RoundSet], journal: Journal) -> Iterator[Notice]:
    if journal.whole_rounds:
        message = "The sides ran whole rounds and shared less of their noise than they do in turns, because "
        yield Notice(code="whole_rounds", message=message + journal.whole_rounds)
    if throttled := sum(bool(one.rounds[0].turns and one.rounds[0].throttled) for one in counted):
        yield Notice(
            code="throttled_together",
            message=f"The device throttled in {throttled} of {len(counted)} rounds. They count, because the "
            "sides took turns and shared it, but the times and their ratio are those of a hot device.",
        )


def _known_obstacle(sides: Sequence[AttemptSide]) -> str | None:
    if any(side.runs_own_program for side in sides):
        return "a bundle's own program cannot take turns."
    return _too_large(sides, sum(file.size_bytes for side in sides for file in side.spec.model.files))


def _try_sharing(
    device: AttemptDevice,
    sides: Sequence[AttemptSide],
    earlier: Sequence[pacing.RoundSet],
    context: AttemptContext,
) -> str | None:
    """Put the next round of every side into the journal, or else say why each must run its own."""
    commands = [(side.device, command) for side in sides if (command := side.next_command(earlier))]
    if not commands:  # An earlier worker ran them.
        return None
    outcomes = device.run_shared(pacing.round_name(earlier), pacing.pause_name(earlier), commands)
    endings = [ended for ended, _ in outcomes]
    for side, (ended, error) in zip(sides, outcomes, strict=True):
        if error and not _may_be_crowded(ended, first=not earlier):
            context.journal.failed_rounds.append(ended.done)
            with blaming(side.device.prefix):
                raise error
    if error := next((error for _, error in outcomes if error), None):
        return f"one failed while all were loaded, and may not fit beside the others. {error.message}"
    if not all(map(_took_turns, endings)):
        return "a bundle's prebuilt runner is too old to take turns."
    peaks = [record for ended in endings for record in ended.ending.records if isinstance(record, Memory)]
    held_bytes = sum((peak.peak_memory_bytes or 0) + (peak.peak_dma_bytes or 0) for peak in peaks)
    if reason := _too_large(sides, held_bytes):
        return reason
    context.journal.rounds += [ended.done for ended in endings]
    return None


def _may_be_crowded(ended: EndedRound, *, first: bool) -> bool:
    """A lack of room shows as a kill, or before the first turn. A whole round then tells if it was."""
    exited = ended.ending.exit
    killed = exited is not None and exited.code > 128 and exited.code % 128 == _SIGKILL
    return killed or (first and not _took_turns(ended))


def _took_turns(ended: EndedRound) -> bool:
    return any(isinstance(record, Samples) and record.turn for record in ended.ending.records)


def _too_large(sides: Sequence[AttemptSide], needed_bytes: int) -> str | None:
    memory_bytes = sides[0].device.facts.memory_bytes
    if memory_bytes is None or needed_bytes <= memory_bytes * _MEMORY_SHARE:
        return None
    return (
        f"together they need at least {format_bytes(needed_bytes)}, which is over half of the device's "
        f"{format_bytes(memory_bytes)} of memory."
    )
