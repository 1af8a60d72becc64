"""Latency statistics. The round, not the iteration, is the unit of a confidence interval."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median

import numpy as np
from numpy.typing import NDArray

from opfarm_protocol.conditions import RoundInfo
from opfarm_protocol.result import Latency

MIN_ROUNDS_FOR_INTERVAL = 3
FIRST_LOOK = 5
"""No rule may stop for a tight interval before this many rounds."""
# Stopping at a tight interval favours rounds that agree by luck. From the first look on, 98% per look
# keeps 95% under any rule that sees only the spread. A rule that stops as soon as the interval excludes 1
# would void that; one that waits for a difference of several times the interval's reach does not.
_LEVEL, _LEVEL_PER_LOOK = 0.95, 0.98
_INTERRUPTED = 1.5


@dataclass(frozen=True)
class Ratio:
    """Candidate over baseline: above 1 is slower."""

    value: float
    ci95: tuple[float, float] | None


@dataclass(frozen=True)
class _Centre:
    """A trimmed mean of logarithms, with Yuen's variance of it."""

    mean: float
    variance: float
    freedom: float


def summarize_latency(rounds_us: Sequence[Sequence[float]], *, profiled: bool) -> Latency | None:
    """`median` is the median of the rounds' medians, so that a fast round's extra samples do not outvote."""
    rounds = [list(samples) for samples in rounds_us if len(samples)]
    if not rounds:
        return None
    pooled = np.concatenate(rounds)
    medians = [float(median(samples)) for samples in rounds]
    p90, p99 = percentiles(pooled, [90, 99])
    return Latency(
        median=median(medians),
        mean=float(pooled.mean()),
        min=float(pooled.min()),
        p90=float(p90),
        p99=float(p99),
        ci95=median_interval(medians),
        profiled=profiled,
        count=len(pooled),
        rounds=rounds,
    )


def percentiles(values: NDArray[np.float64], percents: Sequence[float]) -> NDArray[np.float64]:
    """As `np.percentile`, whose first call takes 13 ms to import masked arrays while the device waits."""
    places: NDArray[np.float64] = np.divide(percents, 100) * (len(values) - 1)
    return np.interp(places, np.arange(len(values)), np.sort(values))


def median_interval(medians: Sequence[float]) -> tuple[float, float] | None:
    """It reaches out from both the median and the trimmed mean, which part when the rounds are skewed."""
    if len(medians) < MIN_ROUNDS_FOR_INTERVAL or min(medians) <= 0:
        return None
    centre = _centre(np.log(medians))
    low, high = sorted((float(np.median(medians)), math.exp(centre.mean)))
    reach = math.exp(_reach(centre, len(medians)))
    return low / reach, high * reach


def ratio_interval(
    baseline: Sequence[float], candidate: Sequence[float], *, paired: bool = True, among: int = 1
) -> Ratio | None:
    """From each side's round medians. None when a side has none, or one that is not positive."""
    if not len(baseline) or not len(candidate) or min(*baseline, *candidate) <= 0:
        return None
    if paired:
        centre = _centre(np.log([new / old for old, new in zip(baseline, candidate, strict=True)]))
    else:
        centre = _difference(_centre(np.log(candidate)), _centre(np.log(baseline)))
    value, rounds = math.exp(centre.mean), min(len(baseline), len(candidate))
    if rounds < MIN_ROUNDS_FOR_INTERVAL:
        return Ratio(value, None)
    reach = math.exp(_reach(centre, rounds, among))
    return Ratio(value, (value / reach, value * reach))


def ratio_in_turns(rounds: Sequence[RoundInfo], among: int = 1) -> Ratio | None:
    """From the candidate's rounds. None unless each that counts has its own ratio to the baseline."""
    ratios = [done.ratio or 0 for done in rounds if done.counted]
    return ratio_interval([1] * len(ratios), ratios, among=among)


def turn_medians(turns: Sequence[Sequence[int]]) -> list[float]:
    """A turn has few samples, so those that another program interrupted would often be its median.

    They are told by the whole round's median, which leaves a model its slow inferences if they are the rule.
    """
    if not turns:
        return []
    limit = _INTERRUPTED * float(np.median(np.concatenate(turns)))
    return [float(np.median([time for time in times if time <= limit] or [min(times)])) for times in turns]


def log_centre(logs: Sequence[float]) -> float:
    return _centre(np.asarray(logs)).mean


def log_reach(logs: Sequence[float]) -> float:
    """How far the interval reaches from its centre."""
    return _reach(_centre(np.asarray(logs)), len(logs))


def _centre(logs: NDArray[np.float64]) -> _Centre:
    """Up to a fifth is trimmed from each end, so that a round that met a hiccup does not hide a change."""
    cut = max(0, len(logs) - MIN_ROUNDS_FOR_INTERVAL) // 5
    kept = np.sort(logs)[cut : len(logs) - cut]
    winsorized = np.clip(logs, kept[0], kept[-1])
    freedom = max(1, len(kept) - 1)
    squares = float(np.square(winsorized - winsorized.mean()).sum())
    return _Centre(float(kept.mean()), squares / (len(kept) * freedom), freedom)


def _difference(one: _Centre, other: _Centre) -> _Centre:
    variance = one.variance + other.variance
    welch = one.variance**2 / one.freedom + other.variance**2 / other.freedom
    return _Centre(one.mean - other.mean, variance, variance**2 / welch if welch else one.freedom)


def _reach(centre: _Centre, rounds: int, among: int = 1) -> float:
    """`among` intervals are to hold together, so they share the chance of a miss (Bonferroni)."""
    from scipy.special import stdtrit

    level = _LEVEL if rounds < FIRST_LOOK else _LEVEL_PER_LOOK
    return float(stdtrit(centre.freedom, 1 - (1 - level) / among / 2)) * math.sqrt(centre.variance)
