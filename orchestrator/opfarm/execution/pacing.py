"""How many inferences and rounds a model gets. A round set is one round of each side that is measured.

Every decision rests on the journal alone, so a worker that adopts an attempt decides as the first one did.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from opfarm.analysis.latency import FIRST_LOOK, MIN_ROUNDS_FOR_INTERVAL, log_centre, log_reach
from opfarm.analysis.steadiness import MIN_SAMPLES
from opfarm.runtimes.rounds import Loop
from opfarm_protocol.conditions import SPOILING_FLAGS, RoundInfo
from opfarm_protocol.spec import JobSpec

_WARMUP, _WARMUP_MS = 5000, 150
_WARMUP_GROWTH, _MOST_GROWTHS = 4, 3
_ITERATIONS, _MIN_ITERATIONS, _BUDGET_MS = 1000, 2, 250
_SHARED_WARMUP_MS, _SHARED_BUDGET_MS = 30, 100
"""In turns, what noise is left is mostly the processes' own, so many short rounds tell the most."""
_SETTLED = 5
"""A difference this many times its interval's reach is settled."""
_SLOW_MODEL_S = 1
"""What a slow model may take, in each round, for enough samples to show a drift."""
_MOST_SETS = 1000
_LONGEST_SERIES = 16
_PROFILED, _PROFILE_BUDGET_S = 20, 5
"""The budget is at least the supervisor's `SERIES_S`. So a pass that was sent with the first round fits it:
it starts only if that round, which has no fewer inferences, took less."""


@dataclass(frozen=True)
class _Aim:
    precision: float
    budget_s: float
    first_look_s: float
    """The default budget stretches to this for the first look, and to the next for any interval at all."""
    interval_s: float


_ALONE = _Aim(0.02, 5, 20, 60)
_COMPARING = _Aim(0.01, 30, 120, math.inf)


@dataclass(frozen=True)
class RoundSet:
    rounds: Sequence[RoundInfo]
    """Any baseline's is the last."""
    cost_s: float

    @property
    def clean(self) -> bool:
        return not any(SPOILING_FLAGS.intersection(done.flags) for done in self.rounds)


def order_of(number: int, sides: int) -> list[int]:
    """ABBA: neither side is always first, and a steady trend cancels over every two sets."""
    return sorted(range(sides), reverse=number % 2 == 0)


def round_name(earlier: Sequence[RoundSet]) -> str:
    return f"round-{len(earlier) + 1}"


def pause_name(earlier: Sequence[RoundSet]) -> str:
    return f"turn-{len(earlier) + 1}"


def certain_rounds(spec: JobSpec, sets: Sequence[RoundSet]) -> dict[str, str]:
    """The next round and those that are sure to follow with the same counts, each with its pause's name."""
    rounds = {round_name(sets): pause_name(sets)}
    may_grow = spec.warmup is None and _growths(sets) == len(sets) < _MOST_GROWTHS
    if not _can_plan(spec, sets) or may_grow:
        return rounds
    best = _at_best(sets)
    hoped = [*sets, best]
    while len(rounds) < _LONGEST_SERIES and _is_certain(spec, hoped):
        rounds[round_name(hoped)] = pause_name(hoped)
        hoped.append(best)
    return rounds


def may_end_with(count: int, spec: JobSpec, sets: Sequence[RoundSet]) -> bool:
    """Whether no further round is certain, if the next `count` of a lone side are clean."""
    return _can_plan(spec, sets) and not _is_certain(spec, [*sets, *[_at_best(sets)] * count])


def timed_loop(
    spec: JobSpec, sets: Sequence[RoundSet], first_us: float, median_us: float | None, *, shared: bool = False
) -> Loop:
    """`first_us` and `median_us` are of this side's last round."""
    warmup_ms, budget_ms = (_SHARED_WARMUP_MS, _SHARED_BUDGET_MS) if shared else (_WARMUP_MS, _BUDGET_MS)
    growth = _WARMUP_GROWTH ** _growths(sets)
    affordable = int(_SLOW_MODEL_S * 1e6 / median_us) if median_us else 0
    # A runner counts its warm-up from the start of the first inference, which can use it all up.
    warmup_ms = warmup_ms * growth + (round(first_us / 1000) if affordable else 0)
    return Loop(
        warmup=_WARMUP * growth if spec.warmup is None else spec.warmup,
        warmup_ms=warmup_ms if spec.warmup is None else None,
        iterations=spec.iterations or _ITERATIONS,
        min_iterations=spec.iterations or max(_MIN_ITERATIONS, min(MIN_SAMPLES, affordable)),
        budget_ms=None if spec.iterations else budget_ms,
        keep_outputs=spec.check_outputs and not sets,
    )


def profiled_loop(spec: JobSpec, median_us: float | None) -> Loop:
    """A model too slow for a second inference is profiled on its first."""
    fitting = int(_PROFILE_BUDGET_S * 1e6 / median_us) if median_us else _PROFILED
    count = min(fitting, _PROFILED, spec.iterations or _PROFILED)
    return Loop(iterations=count, min_iterations=count)


def counted(spec: JobSpec, sets: Sequence[RoundSet]) -> list[RoundSet]:
    """The clean sets, unless they are too few: `--rounds` is then made up from the latest flagged ones."""
    clean = [one for one in sets if one.clean]
    if spec.rounds is None:
        return clean if len(clean) >= min(MIN_ROUNDS_FOR_INTERVAL, len(sets) / 2) else list(sets)
    best = sorted(range(len(sets)), key=lambda index: (sets[index].clean, index))[-spec.rounds :]
    return [sets[index] for index in sorted(best)]


def reason_to_stop(
    spec: JobSpec, sets: Sequence[RoundSet]
) -> Literal["rounds", "precision", "budget"] | None:
    if spec.rounds is not None:
        return None if _short_of(spec.rounds, spec, sets) else "rounds"
    if not sets:
        return None
    aim = _aim(spec)
    spent_s, each_s = sum(one.cost_s for one in sets), min(one.cost_s for one in sets[-2:])
    if len(sets) < MIN_ROUNDS_FOR_INTERVAL:
        needed_s = each_s * (MIN_ROUNDS_FOR_INTERVAL - len(sets))
        return None if spent_s + needed_s <= aim.interval_s else "budget"
    if _short_of(FIRST_LOOK, spec, sets) and spent_s + each_s <= aim.first_look_s:
        return None
    step = 1 if len(sets[-1].rounds) == 1 or sets[-1].rounds[0].turns else 2
    if len(sets) % step and spent_s + each_s <= aim.first_look_s:  # Finish the ABBA.
        return None
    if _is_tight(counted(spec, sets), aim.precision, or_settled=spec.precision is None):
        return "precision"
    return "budget" if spent_s + step * each_s > aim.budget_s or len(sets) >= _MOST_SETS else None


def _can_plan(spec: JobSpec, sets: Sequence[RoundSet]) -> bool:
    """It takes a first round to choose the counts that the user left open."""
    return not spec.baseline and (bool(sets) or None not in (spec.rounds, spec.warmup, spec.iterations))


def _at_best(sets: Sequence[RoundSet]) -> RoundSet:
    """One more like the last, but clean."""
    one = sets[-1] if sets else RoundSet([], 0)
    return RoundSet([done.model_copy(update={"flags": []}) for done in one.rounds], one.cost_s)


def _is_certain(spec: JobSpec, sets: Sequence[RoundSet]) -> bool:
    """Of one more round, whatever the medians are."""
    return _short_of(spec.rounds or FIRST_LOOK, spec, sets) and not reason_to_stop(spec, sets)


def _aim(spec: JobSpec) -> _Aim:
    usual = _COMPARING if spec.baseline else _ALONE
    limits_s = [usual.budget_s, usual.first_look_s, usual.interval_s]
    if spec.budget_s is not None:  # A comparison without an interval would say nothing.
        limits_s = [spec.budget_s, spec.budget_s, math.inf if spec.baseline else spec.budget_s]
    # The profiled pass must fit before the timeout too.
    return _Aim(spec.precision or usual.precision, *(min(each, spec.timeout_s / 2) for each in limits_s))


def _short_of(wanted: int, spec: JobSpec, sets: Sequence[RoundSet]) -> bool:
    """Flagged sets are run again only so often: a device that is always hot or noisy must still answer."""
    reruns = max(min(3, math.ceil(wanted / 2)), wanted // 4)
    reruns += _growths(sets) if spec.warmup is None else 0
    return sum(one.clean for one in sets) < wanted and len(sets) < wanted + reruns


def _growths(sets: Sequence[RoundSet]) -> int:
    """Once a warm-up has proved long enough, a round that speeds up is put down to noise."""
    count = 0
    for one in sets[:_MOST_GROWTHS]:
        if not any("warming" in done.flags for done in one.rounds):
            break
        count += 1
    return count


def _is_tight(sets: Sequence[RoundSet], precision: float, *, or_settled: bool) -> bool:
    """Of a lone side's median, or of every side's ratio to the baseline."""
    if len(sets) < FIRST_LOOK or not all(done.median_us for one in sets for done in one.rounds):
        return False
    *others, last = zip(*(one.rounds for one in sets), strict=True)
    if not others:
        return log_reach([math.log(done.median_us or 1) for done in last]) <= math.log1p(precision)
    for side in others:
        pairs = zip(side, last, strict=True)
        logs = [math.log(new.ratio or (new.median_us or 1) / (old.median_us or 1)) for new, old in pairs]
        settled = abs(log_centre(logs)) / _SETTLED if or_settled else 0
        if log_reach(logs) > max(math.log1p(precision), settled):
            return False
    return True
