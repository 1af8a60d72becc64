"""Latency over rounds and over time, above the temperature at the same moments, and rates by depth."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from statistics import median, quantiles
from typing import TYPE_CHECKING

from markupsafe import Markup

from opfarm.analysis.comparison.model import Comparison, Side
from opfarm.reports.generation import steps_per_s
from opfarm.reports.html.svg import ALERT, HEAT, MAIN, MUTED, PAPER, chart
from opfarm.units import format_us
from opfarm_protocol.conditions import Reading, RoundInfo
from opfarm_protocol.result import Latency, Measurements

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Panels = dict[Callable[["Axes"], None], float]
Points = Sequence[tuple[float, float | None]]

_LATENCY_IN, _CONDITION_IN, _UNKNOWN_IN, _RATE_IN = 1.75, 0.75, 0.32, 1.2
_FLAGS_WRITTEN = 8
_MARKED_POINTS = 80
_LEAST_SPAN = 0.05


def rounds_of(measurements: Measurements) -> list[RoundInfo]:
    """An imported profile has samples, but no record of its rounds."""
    samples = measurements.latency_us.rounds if measurements.latency_us else []
    return measurements.rounds or _numbered(median(one) for one in samples if one)


def rounds_chart(measurements: Measurements) -> Markup | None:
    rounds, latency = rounds_of(measurements), measurements.latency_us
    if not rounds or not latency:
        return None

    def draw(axes: "Axes") -> None:
        _draw_spread(axes, rounds, latency)
        _draw_rounds(axes, rounds, MAIN, "o")
        latency_axis(axes)
        _round_axis(axes, rounds)

    panels = {draw: _LATENCY_IN} | _temperature({(HEAT, "s"): _by_round(rounds)}, "round")
    return chart("rounds", "Latency and temperature by round", panels)


def sides_chart(comparison: Comparison) -> Markup | None:
    sides = {(MUTED, "s"): _rounds_of_side(comparison.a), (MAIN, "o"): _rounds_of_side(comparison.b)}
    if not any(sides.values()):
        return None

    def draw(axes: "Axes") -> None:
        for (colour, marker), rounds in sides.items():
            _draw_rounds(axes, rounds, colour, marker)
        latency_axis(axes)
        _round_axis(axes, [one for rounds in sides.values() for one in rounds])

    temperatures = {look: _by_round(rounds) for look, rounds in sides.items()}
    panels = {draw: _LATENCY_IN} | _temperature(temperatures, "round")
    return chart("sides", "Latency and temperature by round, of A and of B", panels)


def sustained_chart(measurements: Measurements) -> Markup | None:
    if not (slices := measurements.sustained):
        return None

    generates = measurements.generation is not None
    timed = [(s.time_s, s) for s in slices if s.time_s is not None]
    points = [(at, steps_per_s(s.median_us) if generates else s.median_us) for at, s in timed]

    def draw(axes: "Axes") -> None:
        draw_line(axes, points, MAIN, "o")
        if throttled := [point for point, (_, s) in zip(points, timed, strict=True) if s.throttled]:
            axes.plot(*zip(*throttled, strict=True), "^", color=ALERT, markersize=7)
        latency_axis(axes)
        if generates:
            axes.yaxis.set_major_formatter("{x:,g}/s")

    panels = {draw: _LATENCY_IN} | _conditions(slices)
    what = "Decode rate" if generates else "Latency"
    return chart("sustained", f"{what} and temperature under sustained load", panels)


def depth_chart(name: str, rates: Mapping[str, Points], highest: Mapping[str, float]) -> Markup:
    """A panel for each phase. Its axis goes from zero to its `highest`, so that several charts compare."""

    def draw(phase: str, axes: "Axes") -> None:
        draw_line(axes, rates[phase], MAIN, "o")
        axes.set_ylim(0, 1.15 * highest[phase])
        axes.locator_params(axis="y", nbins=4)
        axes.yaxis.set_major_formatter("{x:,g}/s")
        axes.xaxis.set_major_formatter("{x:,g}")
        axes.text(0.995, 1, phase, transform=axes.transAxes, ha="right", va="top")
        axes.set_xlabel("tokens in the cache before the prompt")

    return chart(name, "Tokens per second by depth", {partial(draw, phase): _RATE_IN for phase in rates})


def conditions_chart(readings: Sequence[Reading]) -> Markup | None:
    if all(one.temperature_c is None and one.clock_khz is None for one in readings):
        return None
    return chart("conditions", "Temperature and clock during the rounds", _conditions(readings))


def draw_line(axes: "Axes", points: Points, colour: str, marker: str) -> None:
    """An unknown value breaks the line."""
    values = [math.nan if value is None else value for _, value in points]
    size = 4.5 if len(points) <= _MARKED_POINTS else 1.5
    axes.plot([x for x, _ in points], values, color=colour, marker=marker, markersize=size, clip_on=False)


def latency_axis(axes: "Axes") -> None:
    """Spans 5% at least, so that a steady model looks steady."""
    axes.margins(y=0.15)
    low, high = axes.get_ylim()
    lacking = max(0, high * _LEAST_SPAN - (high - low)) / 2
    axes.set_ylim(max(0, low - lacking), high + lacking)
    axes.locator_params(axis="y", nbins=4, steps=[1, 2, 5, 10])
    axes.yaxis.set_major_formatter(lambda value, _: format_us(value) if value else "0")


def _numbered(medians_us: Iterable[float]) -> list[RoundInfo]:
    return [RoundInfo(number=number, median_us=value) for number, value in enumerate(medians_us, 1)]


def _rounds_of_side(side: Side) -> list[RoundInfo]:
    return side.rounds or _numbered(side.round_medians_us)


def _by_round(rounds: Sequence[RoundInfo]) -> Points:
    return [(one.number, one.temperature_c) for one in rounds]


def _draw_spread(axes: "Axes", rounds: Sequence[RoundInfo], latency: Latency) -> None:
    if latency.ci95:
        axes.axhspan(*latency.ci95, color=MAIN, alpha=0.1, linewidth=0)
    if latency.median is not None:
        axes.axhline(latency.median, color=MAIN, linewidth=0.7, linestyle="--")
    counted = [one for one in rounds if one.counted]
    for one, samples in zip(counted, filter(None, latency.rounds), strict=False):
        if len(samples) > 1:
            deciles = quantiles(samples, n=10, method="inclusive")
            axes.plot([one.number] * 2, [deciles[0], deciles[-1]], color=MAIN, alpha=0.35, linewidth=3)


def _draw_rounds(axes: "Axes", rounds: Sequence[RoundInfo], colour: str, marker: str) -> None:
    draw_line(axes, [(one.number, one.median_us) for one in rounds if one.counted], colour, marker)
    flagged = [one for one in rounds if one.flags or not one.counted]
    for one in flagged:
        if one.median_us is None:
            continue
        inside = ALERT if one.counted else PAPER
        axes.plot(
            one.number, one.median_us, "^", color=ALERT, markerfacecolor=inside, markersize=7.5, clip_on=False
        )
        own_flags = [flag for flag in one.flags if flag != "partner"]  # The other side's round tells why.
        if own_flags and len(rounds) <= _FLAGS_WRITTEN:
            words = "\n".join(own_flags).replace("_", " ")
            place = (one.number, one.median_us)
            axes.annotate(words, place, (0, 7), textcoords="offset points", ha="center", color=ALERT)


def _round_axis(axes: "Axes", rounds: Sequence[RoundInfo]) -> None:
    numbers = [one.number for one in rounds]
    axes.set_xlim(min(numbers) - 0.5, max(numbers) + 0.5)
    axes.set_xticks(range(min(numbers), max(numbers) + 1, math.ceil(len(set(numbers)) / 16)))


def _conditions(readings: Sequence[Reading]) -> Panels:
    timed = [(one.time_s, one) for one in readings if one.time_s is not None]
    panels = _temperature({(HEAT, "s"): [(at, one.temperature_c) for at, one in timed]}, "seconds")
    if any(one.clock_khz for _, one in timed):
        clocks = [(at, one.clock_khz and one.clock_khz / 1e6) for at, one in timed]
        panels[partial(_draw_condition, {(MUTED, "."): clocks}, "clock", "{x:g} GHz", "seconds")] = (
            _CONDITION_IN
        )
    return panels


def _temperature(lines: dict[tuple[str, str], Points], x_label: str) -> Panels:
    if any(value is not None for points in lines.values() for _, value in points):
        return {partial(_draw_condition, lines, "temperature", "{x:g} °C", x_label): _CONDITION_IN}
    return {partial(_draw_unknown, x_label): _UNKNOWN_IN}


def _draw_condition(
    lines: dict[tuple[str, str], Points], name: str, unit: str, x_label: str, axes: "Axes"
) -> None:
    for (colour, marker), points in lines.items():
        draw_line(axes, points, colour, marker)
    axes.margins(y=0.3)
    axes.locator_params(axis="y", nbins=3)
    axes.yaxis.set_major_formatter(unit)
    axes.text(0.005, 1, name, transform=axes.transAxes, va="center")
    axes.set_xlabel(x_label)


def _draw_unknown(x_label: str, axes: "Axes") -> None:
    axes.set_yticks([])
    axes.text(0.5, 0.5, "Temperature unknown: no reading", transform=axes.transAxes, ha="center", va="center")
    axes.set_xlabel(x_label)
