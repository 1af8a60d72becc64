"""Judges one night of a sweep: which series need a rerun, which got worse, and which recovered.

The whole sweep has one budget of false alerts a month. A rerun may share whatever made its night
slow, so reruns only rule out spikes, and a night counts as one point however often it ran.
A rise that no change explains is more often a bad night than a step, so it needs stronger evidence.
"""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from opfarm.analysis.nightly_series import (
    NIGHTS_A_MONTH,
    SHORT_HISTORY,
    MetricNoise,
    Series,
    SweepNoise,
    job_noise,
)
from opfarm.analysis.regressions import MIN_POINTS, Floats, find_steps, ratio_of, spikes
from opfarm.errors import SpecError

MAX_RERUNS = 3
FALSE_ALERTS_A_MONTH = 0.2
"""For the whole sweep, from each of two causes: noise, and spikes in a row."""
MAX_CHANCE = 2e-4
"""Of a false alert for one series on one night: a small sweep does not spend the whole budget."""
GROSS_STEP = math.log(1.35)
GROSS_SIGMAS = 3.0
RECOVERY_SIGMAS = 4.0
AT_ONCE = math.log(1.45)
"""A rise that no change explains needs a second night, unless it is this large."""
AT_ONCE_IF_STEADY = math.log(1.2)
NIGHTS_TO_PROVE_STEADY = 14
FLUKES_BY_CHANCE = 1
"""A steady sweep may have had this many in a month, since every run of a night can spike by chance."""
_POOL_WEIGHT = 6
"""The sweep's typical noise counts for as much as this many nights of a series' own."""
_START_TESTS = 3
"""The nights on which a step may have begun are nearly the same test, and count as this many."""


@dataclass(frozen=True)
class NightVerdict:
    state: Literal["steady", "rerun", "worse", "open", "recovered"]
    index: int | None = None
    """The first night that was worse, or the first that was back to normal."""
    ratio: float | None = None
    """The badness from that night on, over that before it. For `recovered`, over the old baseline's."""
    keep_from: int = 0
    """For `recovered`, the night with which the history starts from now on."""


@dataclass(frozen=True)
class _Spread:
    sigma: float
    freedom: float
    carry_over: float

    def variance_of_mean(self, nights: NDArray[np.int_]) -> Floats:
        """Under first-order autoregression. Without carry-over it is the variance over the count."""
        rho = self.carry_over
        inflation = 1 + 2 * rho / (1 - rho) * (1 - (1 - rho**nights) / (nights * (1 - rho)))
        return np.asarray(self.sigma**2 * inflation / nights)


def judge(series: Series, noise: SweepNoise) -> NightVerdict:
    """Tonight's verdict. After `rerun`, add the new value to tonight's reruns and ask again."""
    _check(series, noise)
    places, _ = series.measured
    if len(places) < 2 or places[-1] != len(series.nights) - 1:
        return _unchanged(series)
    pooled = noise.metrics[series.metric.key]
    spread = _spread(series, pooled)
    levels = series.levels(spread.sigma)
    opened = [int(np.searchsorted(places, change.index)) for change in series.open_changes]
    if opened and (back := _recovery(series, levels, opened, spread.sigma)):
        # A short excursion stays in the history, where it teaches the sweep that nights can be flukes.
        keep_from = 0 if back[0] - min(opened) < MIN_POINTS else places[back[0]]
        return NightVerdict("recovered", places[back[0]], ratio_of(back[1]), keep_from)
    start = max(opened, default=0)
    start += _last_improvement(levels[start:-1])
    chance = min(FALSE_ALERTS_A_MONTH / (NIGHTS_A_MONTH * noise.series_count), MAX_CHANCE)
    least = math.log1p(series.metric.least_change)
    rise = _rise(levels[start:], 1, least, spread, chance)
    reruns = min(max(_in_a_row(pooled.spike_rate, chance) - 1, 1), MAX_RERUNS)
    if rise and len(series.runs(places[-1])) <= reruns:
        if len(series.nights[-1].reruns) >= MAX_RERUNS:
            return _unchanged(series)
        return NightVerdict("rerun", places[start + rise[0]], ratio_of(rise[1]))
    if rise and rise[1] < _least_at_once(series, places[start + rise[0]], pooled, spread.sigma):
        nights = max(_in_a_row(pooled.fluke_rate, chance), 2) if pooled.fluke_rate else 2
        rise = _rise(levels[start:], nights, least, spread, chance)
    return NightVerdict("worse", places[start + rise[0]], ratio_of(rise[1])) if rise else _unchanged(series)


def _least_at_once(series: Series, first: int, pooled: MetricNoise, sigma: float) -> float:
    """A lower rise since the night `first` could be a fluke, and must outlast one."""
    at_once = pooled.fluke_height + 2 * sigma if pooled.fluke_rate else 0.0
    if series.metric.timed and not any(night.changed for night in series.nights[first:]):
        is_known = len(series.measured[0]) > NIGHTS_TO_PROVE_STEADY
        is_steady = is_known and pooled.device_flukes <= FLUKES_BY_CHANCE
        at_once = max(at_once, AT_ONCE_IF_STEADY if is_steady else AT_ONCE)
    return at_once


def _check(series: Series, noise: SweepNoise) -> None:
    if series.metric.key not in noise.metrics:
        raise SpecError(
            f"The sweep's noise was pooled without any {series.metric.label} series.",
            "Pass every series to sweep_noise.",
        )
    for change in series.open_changes:
        if not 0 < change.index < len(series.nights) or not change.ratio > 1:
            raise SpecError(
                f"{change} is not a change for the worse within these {len(series.nights)} nights.",
                "Count its index from the first night that you pass.",
            )


def _unchanged(series: Series) -> NightVerdict:
    if not series.open_changes:
        return NightVerdict("steady")
    changes = series.open_changes
    return NightVerdict("open", min(c.index for c in changes), math.prod(c.ratio for c in changes))


def _spread(series: Series, pooled: MetricNoise) -> _Spread:
    """The series' own noise, raised towards the sweep's while its history is short."""
    past = series.measured[1][:-1]
    # One or two differences cannot tell noise from a spike or a step.
    weight = 0.7 * (len(past) - 1) if len(past) > 3 else 0.0
    variance = (weight * series.own_noise**2 + _POOL_WEIGHT * pooled.typical**2) / (weight + _POOL_WEIGHT)
    own = series.own_noise if weight else 0.0
    # Neighbours' differences miss the part of the noise that neighbours share.
    sigma = max(math.sqrt(variance), own) / math.sqrt(1 - pooled.carry_over)
    return _Spread(max(sigma, job_noise(series)), weight + _POOL_WEIGHT, pooled.carry_over)


def _last_improvement(levels: Floats) -> int:
    """An improvement is the new baseline, so that losing it again is noticed."""
    return max((cut for cut, step in find_steps(levels) if step < 0), default=0)


def _in_a_row(rate: float, chance: float) -> int:
    """How many events of this rate in a row are rarer than `chance`."""
    return math.ceil(math.log(chance) / math.log(min(rate, 0.5)))


def _rise(
    levels: Floats, nights: int, least: float, spread: _Spread, chance: float
) -> tuple[int, float] | None:
    """The position and height of a step up that has held for the last `nights` nights or more."""
    from scipy.special import stdtrit

    if len(levels) <= nights:
        return None
    held = levels[-nights:].min()
    # An earlier night that matches the present level is no spike, though it has few neighbours yet.
    recent = np.logical_and.accumulate(np.abs(levels - held)[::-1] <= 4 * spread.sigma)[::-1]
    past_spikes = np.append(spikes(levels[:-1], spread.sigma), False)
    kept = np.flatnonzero((recent | ~past_spikes) & (levels <= held + 5 * spread.sigma))
    calm = levels[kept]
    if len(calm) < 2:
        return None
    if nights > 1:
        calm = np.minimum(calm, np.sort(calm)[-2])  # One bad night must not carry ordinary ones with it.
    before = np.arange(1, len(calm))
    after = len(calm) - before
    sums = np.cumsum(calm)
    baselines = sums[:-1] / before
    steps = (sums[-1] - sums[:-1]) / after - baselines
    scores = steps / np.sqrt(spread.variance_of_mean(before) + spread.variance_of_mean(after))
    scores[before < min(MIN_POINTS, len(calm) // 4)] = 0  # One odd first night is no baseline for weeks.
    best = int(scores.argmax())
    first, step = int(kept[best + 1]), float(steps[best])
    needed = -float(stdtrit(spread.freedom, chance / _START_TESTS))
    if len(levels) <= SHORT_HISTORY and step >= GROSS_STEP:
        needed = GROSS_SIGMAS
    holds = len(levels) - first >= nights and held - baselines[best] > step / 2
    return (first, step) if holds and step >= least and scores[best] > needed else None


def _recovery(series: Series, levels: Floats, opened: list[int], sigma: float) -> tuple[int, float] | None:
    """Since when the series has been back at its old baseline, and how far from it."""
    old = levels[: min(opened)]
    if not len(old):
        return None
    baseline = float(np.median(old[_last_improvement(old) :]))
    height = sum(math.log(change.ratio) for change in series.open_changes)
    excess = levels[max(opened) + 1 :] - baseline
    nights = int(np.logical_and.accumulate(excess[::-1] < height / 2).sum())
    if not nights:
        return None
    left = float(excess[-nights:].mean())
    near = left <= min(math.log1p(series.metric.least_change), height / 4)
    clear = (height - left) * math.sqrt(nights) > RECOVERY_SIGMAS * sigma
    return (len(levels) - nights, left) if near and clear else None
