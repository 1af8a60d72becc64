"""A history, with its regressions, its holes and its changes of environment."""

import math
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from markupsafe import Markup

from opfarm.reports.html.charts import Panels, draw_line, latency_axis
from opfarm.reports.html.svg import ALERT, MAIN, MUTED, chart
from opfarm.reports.html.sweep import mark_words
from opfarm.sweeps.history.queries import History
from opfarm.sweeps.history.series import Point
from opfarm.units import format_metric
from opfarm_protocol.metrics import LATENCY, METRICS, Metric

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_LATENCY_IN, _OTHER_IN = 2.0, 0.7
_WIDTHS_IN = {"if-wide": 12.5, "if-narrow": 4.4}
_IN_PER_DATE = 1.2
_MARKS_WRITTEN = 6


def history_chart(history: History) -> Markup | None:
    """Drawn twice, since the wide one would be too small to read on a phone."""
    metrics = [
        metric
        for metric in METRICS.values()
        if metric.least_change and any(point.value(metric) for point in history.points)
    ]

    def drawn(look: str, width_in: float) -> Markup:
        panels: Panels = {
            partial(_draw, history, metric, width_in): _LATENCY_IN if metric is LATENCY else _OTHER_IN
            for metric in metrics
        }
        return chart(f"history-{look}", "The history, by sweep", panels, width_in=width_in, look=look)

    return Markup().join(drawn(*one) for one in _WIDTHS_IN.items()) if metrics else None


def _draw(history: History, metric: Metric, width_in: float, axes: "Axes") -> None:
    points = history.points
    for stretch in _stretches(points):
        draw_line(axes, [(x, points[x].value(metric)) for x in stretch], MAIN, "o")
    for x, point in enumerate(points):
        if point.findings and _is_told_here(point, metric) and (value := point.value(metric)) is not None:
            axes.plot(x, value, "^", color=ALERT, markersize=9)
        if point.marks:
            axes.axvline(x - 0.5, color=MUTED, linestyle="--", linewidth=0.8)
    latency_axis(axes)
    _shade_open(history, metric, axes)
    axes.text(0.002, 1, metric.label, transform=axes.transAxes, va="center")
    if metric is LATENCY:
        _annotate(points, axes)
    else:
        low, high = axes.get_ylim()
        axes.set_ylim(low, high + (high - low) * 0.3)  # Room for the panel's name.
        axes.locator_params(axis="y", nbins=2)
        axes.yaxis.set_major_formatter(lambda value, _: format_metric(metric, value))
    dated = range(len(points) - 1, -1, -math.ceil(len(points) * _IN_PER_DATE / width_in))
    axes.set_xticks(dated, [f"{points[x].origin.at:%b %d\n%H:%M}" for x in dated])
    axes.set_xlim(-0.8, len(points) - 0.2)


def _stretches(points: Sequence[Point]) -> list[range]:
    """No line joins figures from two environments, which cannot be compared."""
    starts = [x for x, point in enumerate(points) if x and any(m.kind == "environment" for m in point.marks)]
    return [range(start, end) for start, end in zip([0, *starts], [*starts, len(points)], strict=True)]


def _is_told_here(point: Point, metric: Metric) -> bool:
    """A finding without a panel of its own, such as a fallback, is marked on the latency."""
    drawn = {key for key, one in METRICS.items() if one.least_change}
    return metric.key in {kind if kind in drawn else LATENCY.key for kind in point.findings}


def _shade_open(history: History, metric: Metric, axes: "Axes") -> None:
    starts = [finding.since.at for finding in history.open if finding.kind == metric.key and finding.since]
    if slow := [x for x, point in enumerate(history.points) if starts and point.origin.at >= min(starts)]:
        axes.axvspan(slow[0] - 0.5, slow[-1] + 0.5, color=ALERT, alpha=0.1, linewidth=0)


def _annotate(points: Sequence[Point], axes: "Axes") -> None:
    across = axes.get_xaxis_transform()
    marked = [(x, point) for x, point in enumerate(points) if point.marks]
    for turn, (x, point) in enumerate(marked if len(marked) <= _MARKS_WRITTEN else []):
        words = ", ".join(dict.fromkeys(map(mark_words, point.marks)))
        side, gap = ("right", -4) if x > len(points) / 2 else ("left", 4)
        place = (x - 0.5, 0.97 - 0.08 * (turn % 3))
        axes.annotate(words, place, (gap, 0), across, "offset points", ha=side, va="top")
    for x, point in enumerate(points):
        if point.status != "measured":
            sign, colour = ("✕", ALERT) if point.status == "failed" else ("○", MUTED)
            axes.text(x, 0.02, sign, transform=across, ha="center", color=colour)
