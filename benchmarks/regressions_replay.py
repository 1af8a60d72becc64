"""Replays a simulated sweep one night at a time, reruns included, as the scheduler does."""

from dataclasses import dataclass, field, replace

import numpy as np

from benchmarks.regressions_series import unit_noise
from opfarm.analysis.nightly import NightVerdict, judge
from opfarm.analysis.nightly_series import Night, Series, SweepNoise, sweep_noise
from opfarm.analysis.regressions import Change


@dataclass(frozen=True)
class Lab:
    name: str
    series: int = 200
    nights: int = 90
    noise: tuple[float, float] = (0.02, 0.02)
    """The quietest and the noisiest series."""
    shared: float = 0.0
    """The share of the noise's variance that a night's reruns have in common."""
    carry_over: float = 0.0
    """The correlation of that shared noise with the previous night's."""
    spike_rate: float = 0.05
    night_spike_rate: float = 0.0
    """Spikes that last through a night's reruns."""
    heavy_tails: bool = False
    changes: bool = False
    """Something that no pair can judge changes every night. Otherwise nothing ever changes."""
    steps: tuple[float, ...] = ()
    """Dealt out to the series in turn. Each begins on a night of the middle third."""


@dataclass
class Replay:
    false_alerts: list[int] = field(default_factory=list)
    """The night of each."""
    reruns: int = 0
    delays: dict[float, list[int | None]] = field(default_factory=dict)
    """For each size of step, the nights from its first to its alert. None if it was never reported."""


@dataclass
class _Track:
    noise: float
    step: float
    step_night: int
    series: Series = field(default_factory=lambda: Series([]))
    error: float = 0.0
    level: float = 0.0
    delay: int | None = None


def replay(lab: Lab, seed: int) -> Replay:
    rng = np.random.default_rng(seed)
    tracks = [
        _Track(
            noise=float(np.exp(rng.uniform(*np.log(lab.noise)))),
            step=lab.steps[at % len(lab.steps)] if lab.steps else 0.0,
            step_night=int(rng.integers(lab.nights // 3, 2 * lab.nights // 3)),
        )
        for at in range(lab.series)
    ]
    outcome = Replay()
    for night in range(lab.nights):
        for track in tracks:
            _begin_night(track, night, lab, rng)
        noise = sweep_noise(track.series for track in tracks)
        for track in tracks:
            verdict = _settle(track, noise, lab, rng)
            outcome.reruns += len(track.series.nights[-1].reruns)
            _record(track, verdict, night, outcome)
    for track in tracks:
        if track.step:
            outcome.delays.setdefault(track.step, []).append(track.delay)
    return outcome


def _begin_night(track: _Track, night: int, lab: Lab, rng: np.random.Generator) -> None:
    error = track.noise * np.sqrt(lab.shared) * unit_noise(rng, 1, lab.heavy_tails)[0]
    carried = lab.carry_over if night else 0.0
    track.error = carried * track.error + np.sqrt(1 - carried**2) * error
    track.level = 1000 * np.exp(track.error) * (1 + track.step * (night >= track.step_night))
    track.level *= 1.3 if rng.random() < lab.night_spike_rate else 1
    tonight = Night(_job(track, lab, rng), changed=lab.changes)
    track.series = replace(track.series, nights=[*track.series.nights, tonight])


def _job(track: _Track, lab: Lab, rng: np.random.Generator) -> float:
    error = track.noise * np.sqrt(1 - lab.shared) * unit_noise(rng, 1, lab.heavy_tails)[0]
    return float(track.level * np.exp(error) * (1.3 if rng.random() < lab.spike_rate else 1))


def _settle(track: _Track, noise: SweepNoise, lab: Lab, rng: np.random.Generator) -> NightVerdict:
    while (verdict := judge(track.series, noise)).state == "rerun":
        *past, tonight = track.series.nights
        tonight = replace(tonight, reruns=(*tonight.reruns, _job(track, lab, rng)))
        track.series = replace(track.series, nights=[*past, tonight])
    return verdict


def _record(track: _Track, verdict: NightVerdict, night: int, outcome: Replay) -> None:
    series = track.series
    if verdict.state == "recovered":
        track.series = Series(series.nights[verdict.keep_from :])
    elif verdict.state == "worse":
        assert verdict.index is not None and verdict.ratio is not None
        change = Change(verdict.index, verdict.ratio)
        track.series = replace(series, open_changes=(*series.open_changes, change))
        if track.step and night >= track.step_night and track.delay is None:
            track.delay = night - track.step_night
        else:
            outcome.false_alerts.append(night)
