"""What the nightly procedure is given, and what it learns about noise from a whole sweep."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from opfarm.analysis.regressions import (
    MAX_CARRY_OVER,
    MIN_NOISE,
    SPIKE_SIGMAS,
    Change,
    Floats,
    logarithm,
    logarithms,
    step_noise,
)
from opfarm_protocol.metrics import LATENCY, Metric

NIGHTS_A_MONTH = 30
SHORT_HISTORY = 8
FLUKE_SIGMAS = 4.5
MIN_FLUKE_NIGHTS = 3
"""Flukes on fewer nights of the last month may be bad commits that were reverted the next day."""
_ASSUMED_SPIKE_RATE = 0.05
_ASSUMED_SPIKE_WEIGHT = 100
_MIN_SPIKE_RATE = 0.02
_MIN_NIGHTS_TO_POOL = 3


@dataclass(frozen=True)
class Night:
    value: float | None
    interval: tuple[float, float] | None = None
    """The job's own 95% interval."""
    reruns: Sequence[float] = ()
    changed: bool = False
    """What ran may differ from the night before in a way that could explain a rise."""


@dataclass(frozen=True)
class Series:
    nights: Sequence[Night]
    """Since the baseline, with tonight last."""
    metric: Metric = LATENCY
    open_changes: Sequence[Change] = ()
    """Reported, and neither accepted nor recovered. Their indices refer to `nights`."""
    accepted: Sequence[Change] = ()
    """The nights before each are scaled by it, so they still tell the noise and are no step."""

    @cached_property
    def measured(self) -> tuple[list[int], Floats]:
        """The indices of the nights with a value, and the logarithm of its first run's badness."""
        places, logs = logarithms((night.value for night in self.nights), self.metric.badness)
        return places, logs + [self._lift(index) for index in places]

    def _lift(self, index: int) -> float:
        return sum(math.log(change.ratio) for change in self.accepted if index < change.index)

    @cached_property
    def own_noise(self) -> float:
        return step_noise(self.measured[1][:-1])

    def runs(self, index: int) -> list[float]:
        night = self.nights[index]
        logs = (logarithm(value, index, self.metric.badness) for value in (night.value, *night.reruns))
        return [log + self._lift(index) for log in logs if log is not None]

    def levels(self, noise: float) -> Floats:
        """One logarithm for each measured night: the mean of its runs, less those that spiked."""
        places, first_runs = self.measured
        levels = first_runs.copy()
        for at, index in enumerate(places):
            if self.nights[index].reruns:
                runs = self.runs(index)
                calm = [run for run in runs if run <= min(runs) + SPIKE_SIGMAS * noise]
                levels[at] = sum(calm) / len(calm)
        return levels


@dataclass(frozen=True)
class MetricNoise:
    typical: float
    """The noise that three quarters of the sweep's series stay under."""
    spike_rate: float
    """The share of jobs that are slow once."""
    carry_over: float
    """The correlation of a night's noise with the previous night's."""
    fluke_rate: float = 0.0
    """The share of nights that stayed slow through their reruns, and were normal the night after."""
    fluke_height: float = 0.0
    device_flukes: int = 0
    """How many flukes of the last month came with no change, and so were no bad commits."""


@dataclass(frozen=True)
class SweepNoise:
    series_count: int
    metrics: Mapping[str, MetricNoise]


def sweep_noise(sweep: Iterable[Series]) -> SweepNoise:
    """Pools the past nights of a sweep's series. Call it once a night, with all of them."""
    groups = defaultdict(list)
    for series in sweep:
        groups[series.metric].append(series)
    count = sum(len(group) for group in groups.values())
    return SweepNoise(count, {metric.key: _pool(metric, group) for metric, group in groups.items()})


def job_noise(series: Series) -> float:
    """Nights cannot agree better than the rounds of one job do."""
    intervals = (night.interval for night in series.nights[-NIGHTS_A_MONTH:] if night.interval)
    widths = sorted(math.log(high / low) for low, high in intervals if 0 < low <= high < math.inf)
    # An interval over a few rounds reaches about three standard errors to each side.
    return widths[(len(widths) - 1) // 2] / 6 if widths else MIN_NOISE


def _pool(metric: Metric, group: list[Series]) -> MetricNoise:
    grown = [series for series in group if len(series.measured[0]) > _MIN_NIGHTS_TO_POOL]
    typical = float(np.quantile([metric.assumed_noise] + [series.own_noise for series in grown], 0.75))
    nights = spiked = device_flukes = 0
    flukes: dict[int, list[float]] = defaultdict(list)
    for series in grown:
        places, first_runs = series.measured
        noise = max(series.own_noise, typical)
        levels = series.levels(noise)
        around = np.maximum(levels[:-2], levels[2:])[-NIGHTS_A_MONTH:]
        start = len(levels) - 1 - len(around)
        nights += len(around)
        for at in np.flatnonzero(first_runs[start:-1] - around > SPIKE_SIGMAS * noise):
            spiked += 1
            index, height = places[start + at], float(levels[start + at] - around[at])
            if series.nights[index].reruns and height > FLUKE_SIGMAS * noise:
                flukes[len(series.nights) - index].append(height)
                device_flukes += not series.nights[index].changed
    spike_rate = (spiked + _ASSUMED_SPIKE_RATE * _ASSUMED_SPIKE_WEIGHT) / (nights + _ASSUMED_SPIKE_WEIGHT)
    spike_rate = max(spike_rate, _MIN_SPIKE_RATE)  # A calm month does not rule out a bad night.
    pooled = MetricNoise(typical, spike_rate, _carry_over(grown), device_flukes=device_flukes)
    if len(flukes) < MIN_FLUKE_NIGHTS:
        return pooled
    second_highest = sorted(max(heights) for heights in flukes.values())[-2]
    return replace(pooled, fluke_rate=sum(map(len, flukes.values())) / nights, fluke_height=second_highest)


def _carry_over(group: list[Series]) -> float:
    """Nights two apart differ more than neighbours do, in variance by 1 plus the correlation."""
    long = [series for series in group if len(series.measured[0]) > SHORT_HISTORY]
    if not long:
        return 0.0
    growth = np.median([step_noise(series.measured[1][:-1], lag=2) / series.own_noise for series in long])
    doubt = 2 / math.sqrt(sum(len(series.measured[0]) for series in long))
    return float(np.clip(growth**2 - 1 - doubt, 0, MAX_CARRY_OVER))
