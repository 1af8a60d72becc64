"""Finds the lasting steps in a series. Works on logarithms, so that only ratios matter.

Spikes are set aside, the rest is split where the means of two sides differ most, and a split is kept
only if it stands out from the noise that is left. docs/method.md has the method.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from opfarm.errors import SpecError

Floats = NDArray[np.float64]

MIN_POINTS = 3
"""A level that lasts for fewer points is a spike."""
MIN_STEP = math.log(1.01)
MIN_NOISE = 0.001
SPIKE_SIGMAS = 3.5
MAX_CARRY_OVER = 0.7
FALSE_STEP_CHANCE = 0.004
"""Of a step, up or down, in a series of normal noise."""
_CANDIDATE_SIGMAS = 3.0
_WINDOW = 32
_HIDDEN_BY_A_CUT = 3
"""A fitted mean lowers the residuals' correlation by about 1/n, and a cut that was searched for by this/n."""
_CARRY_OVER_BY_CHANCE = 7
"""A correlation under this/n is ignored. Both figures were chosen by simulation."""


@dataclass(frozen=True)
class Change:
    index: int
    """Of the first point at the new level."""
    ratio: float
    """The level after it over the level before it."""


@dataclass(frozen=True)
class Regression(Change):
    """A change for the worse: its ratio is above 1."""


def find_regressions(values: Sequence[float | None]) -> list[Regression]:
    """The lasting slowdowns in a series of latencies, oldest first. None and NaN are holes."""
    return [Regression(change.index, change.ratio) for change in find_changes(values) if change.ratio > 1]


def find_changes(values: Sequence[float | None]) -> list[Change]:
    """The lasting steps in both directions, oldest first."""
    places, logs = logarithms(values)
    return [Change(places[cut], ratio_of(step)) for cut, step in find_steps(logs)]


def ratio_of(step: float) -> float:
    return math.exp(min(step, 700))  # A garbage output's error can be the largest float there is.


def logarithms(
    values: Iterable[float | None], scale: Callable[[float], float] = float
) -> tuple[list[int], Floats]:
    """The indices that hold a value, and the logarithms of those values on `scale`."""
    logs = {at: log for at, value in enumerate(values) if (log := logarithm(value, at, scale)) is not None}
    return list(logs), np.array(list(logs.values()))


def logarithm(value: float | None, index: int, scale: Callable[[float], float]) -> float | None:
    try:
        if value is None or math.isnan(value):
            return None
        if math.isfinite(value):
            return math.log(scale(value))
    except (TypeError, ValueError, ArithmeticError):
        pass
    raise SpecError(
        f"Point {index} of the series is {value!r}, which is not a positive, finite number.",
        "Give None for a point that was not measured.",
    )


def find_steps(logs: Floats) -> list[tuple[int, float]]:
    """Each step's position and height."""
    if len(logs) < 2 * MIN_POINTS:
        return []
    noise = step_noise(logs)
    kept = np.flatnonzero(~spikes(logs, noise))
    cuts = _candidates(logs[kept], noise)
    if not cuts:
        return []
    # Now that the levels are roughly known, a spike is judged against its whole level.
    kept = np.flatnonzero(~_strays(logs, [int(kept[cut]) for cut in cuts], noise))
    calm = logs[kept]
    cuts = _prune(calm, _candidates(calm, noise))
    levels = [float(part.mean()) for part in np.split(calm, cuts)]
    steps = []
    for cut, (before, after) in zip(cuts, pairwise(levels), strict=True):
        first = int(kept[cut])
        # A level's first point can be taken for a spike on the level before it.
        while first - 1 > kept[cut - 1] and abs(logs[first - 1] - after) <= SPIKE_SIGMAS * noise:
            first -= 1
        steps.append((first, after - before))
    return steps


def step_noise(logs: Floats, lag: int = 1) -> float:
    """The standard deviation within a level, from neighbours' differences, which a step hardly touches."""
    gaps = np.sort(np.abs(logs[lag:] - logs[:-lag]))
    if not len(gaps):
        return MIN_NOISE
    typical = gaps[(len(gaps) - 1) // 2] / 0.6745
    if typical < MIN_NOISE and (moves := gaps[gaps >= MIN_NOISE]).size > len(gaps) / 4:
        typical = moves[0]  # A coarse clock: mostly ties, and the rest one tick apart.
    usual = gaps[gaps <= SPIKE_SIGMAS * typical]
    return max(math.sqrt(usual @ usual / len(usual) / 2), MIN_NOISE)


def spikes(logs: Floats, noise: float) -> NDArray[np.bool_]:
    """Which points lie far from the median of the five around them. That median keeps a step's edge."""
    count, width = len(logs), min(len(logs), 2 * MIN_POINTS - 1)
    starts = np.clip(np.arange(count) - width // 2, 0, count - width)
    medians = np.sort(logs[starts[:, None] + np.arange(width)])[:, (width - 1) // 2]
    return np.asarray(np.abs(logs - medians) > SPIKE_SIGMAS * noise)


def _strays(logs: Floats, cuts: list[int], noise: float) -> NDArray[np.bool_]:
    """Which points lie far from their level, or belong to a burst too short to be a level."""
    bounds = [0, *cuts, len(logs)]
    levels = [float(np.sort(logs[a:b])[(b - a - 1) // 2]) for a, b in pairwise(bounds)]
    strays: NDArray[np.bool_] = np.abs(logs - np.repeat(levels, np.diff(bounds))) > SPIKE_SIGMAS * noise
    for at, (start, end) in enumerate(pairwise(bounds)):
        if _is_burst(levels, at, int((~strays[start:end]).sum()), len(logs)):
            strays[start:end] = True
    return strays


def _is_burst(levels: list[float], at: int, points: int, total: int) -> bool:
    """Spikes come in runs by chance, and the longer the series, the longer its longest run."""
    if at == len(levels) - 1 or at == 0:
        return points < MIN_POINTS
    before, level, after = levels[at - 1 : at + 2]
    came_back = abs(after - before) < min(abs(level - before), abs(level - after))
    return came_back and points < max(MIN_POINTS, math.log(total / FALSE_STEP_CHANCE, 8))


def _candidates(logs: Floats, noise: float) -> list[int]:
    """Binary segmentation. Windows are searched too, since a step and its undoing cancel in the whole."""
    sums = np.concatenate([[0.0], np.cumsum(logs - logs[:1])])
    cuts, pending = [], [(0, len(logs))]
    while pending:
        start, end = pending.pop()
        for low, high in _windows(start, end):
            cut, score = _best_cut(sums, low, high)
            if score > _CANDIDATE_SIGMAS * noise:
                cuts.append(cut)
                pending += [(start, cut), (cut, end)]
                break
    bounds = [0, *sorted(cuts), len(logs)]
    for at in range(1, len(bounds) - 1):
        bounds[at] = _best_cut(sums, bounds[at - 1], bounds[at + 1])[0]
    return bounds[1:-1]


def _windows(start: int, end: int) -> Iterable[tuple[int, int]]:
    width = end - start
    if width >= 2 * MIN_POINTS:
        yield start, end
    while width > _WINDOW:
        width = (width + 1) // 2
        for low in range(start, end - width + 2, width // 2):
            yield low, min(low + width, end)


def _best_cut(sums: Floats, start: int, end: int) -> tuple[int, float]:
    """The cut with the largest difference of means, in units of that difference's own noise."""
    count = end - start
    left = np.arange(MIN_POINTS, count - MIN_POINTS + 1)
    excess = sums[start + left] - sums[start] - left * ((sums[end] - sums[start]) / count)
    scores = excess**2 * count / (left * (count - left))
    best = int(scores.argmax())
    return start + MIN_POINTS + best, math.sqrt(scores[best])


def _prune(logs: Floats, cuts: list[int]) -> list[int]:
    """Drops the weakest cut until each that is left passes a t-test, corrected for the search."""
    from scipy.special import stdtrit

    centred = logs - logs[:1]
    sums = np.concatenate([[0.0], np.cumsum(centred)])
    bounds = [0, *cuts, len(logs)]
    while len(bounds) > 2:
        sizes = np.diff(bounds)
        means = np.diff(sums[bounds]) / sizes
        freedom = len(logs) - len(sizes)
        noise = _lasting_noise(centred - np.repeat(means, sizes), freedom)
        steps = np.abs(np.diff(means))
        scores = (steps >= MIN_STEP) * steps / (noise * np.sqrt(1 / sizes[:-1] + 1 / sizes[1:]))
        # Neighbouring cuts are nearly the same test, so there are fewer tests than points.
        tests = len(logs) ** 0.8
        weakest = int(scores.argmin())
        if scores[weakest] > -stdtrit(freedom, FALSE_STEP_CHANCE / 2 / tests):
            break
        del bounds[weakest + 1]
        for at in range(max(weakest, 1), min(weakest + 2, len(bounds) - 1)):
            bounds[at] = _best_cut(sums, bounds[at - 1], bounds[at + 1])[0]
    return bounds[1:-1]


def _lasting_noise(residuals: Floats, freedom: int) -> float:
    """The noise as a mean feels it: more than one point's, if each point leans on the one before."""
    variance = max(float(residuals @ residuals) / freedom, MIN_NOISE**2)
    seen = float(residuals[1:] @ residuals[:-1]) / freedom / variance
    # Each cut was put where the series wanders most, so it hides some of the wandering from the residuals.
    cuts = len(residuals) - freedom - 1
    hidden = _HIDDEN_BY_A_CUT * cuts * (1 + 2 * max(seen, 0)) / len(residuals)
    carry_over = min(seen + hidden, MAX_CARRY_OVER)
    if carry_over > _CARRY_OVER_BY_CHANCE / freedom:
        variance *= (1 + carry_over) / (1 - carry_over)
    return math.sqrt(variance)
