"""The layers' part of a job's page: the suspects, and the error along the graph."""

import math
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from opfarm.analysis.layers import SUSPECT_BELOW_DB
from opfarm.reports.html.svg import ALERT, MAIN, MUTED, chart
from opfarm.reports.layers import Suspect, decibels, layers_headline, suspects_of
from opfarm.reports.text import printable
from opfarm_protocol.result import LayerCheck, Measurements

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_DRAWN_DB = (-20.0, 80.0)
"""Beyond these a layer is simply ruined, or exact, and is drawn at the edge."""
_MARKED_LAYERS = 120
_NAME_LENGTH = 28


def layers_view(measured: Measurements) -> dict[str, Any] | None:
    if not measured.layers:
        return None
    suspects = suspects_of(measured)
    draw = partial(_draw, measured.layers, suspects)
    return {
        "headline": layers_headline(measured),
        "suspects": suspects,
        "chart": chart("layers", "Signal to noise of each layer, in graph order", {draw: 2.0}),
        "rows": measured.layers,
        "decibels": decibels,
    }


def _draw(layers: Sequence[LayerCheck], suspects: Sequence[Suspect], axes: "Axes") -> None:
    numbers = range(1, len(layers) + 1)
    own = [_drawn(layer.own_db) for layer in layers]
    axes.axhline(SUSPECT_BELOW_DB, color=ALERT, linewidth=0.7, linestyle="--")
    axes.plot(numbers, [_drawn(layer.total_db) for layer in layers], color=MUTED)
    axes.plot(numbers, own, "o", color=MAIN, markersize=4 if len(layers) <= _MARKED_LAYERS else 1.5)
    bad = [number for number, layer in zip(numbers, layers, strict=True) if layer.suspect]
    axes.plot(bad, [own[number - 1] for number in bad], "^", color=ALERT, markersize=8)
    marked = sorted(layers.index(suspect.layer) + 1 for suspect in suspects if suspect.mark)
    for number in marked:
        name = printable(layers[number - 1].tensor)
        name = name if len(name) <= _NAME_LENGTH else f"…{name[-_NAME_LENGTH:]}"
        # Two names are written on different lines, since the layers may be neighbours.
        offset = (0, -13 if number == marked[-1] else 8)
        side = ("left", "center", "center", "right")[4 * (number - 1) // len(layers)]
        place = (number, own[number - 1])
        axes.annotate(name, place, offset, textcoords="offset points", ha=side, color=ALERT)
    axes.margins(y=0.18)
    axes.set_xlim(0.5, len(layers) + 0.5)
    axes.locator_params(axis="x", integer=True)
    axes.locator_params(axis="y", nbins=6, steps=[1, 2, 5, 10])
    axes.yaxis.set_major_formatter("{x:g} dB")
    axes.set_xlabel("layer, in graph order")


def _drawn(value: float | None) -> float:
    return math.nan if value is None else min(max(value, _DRAWN_DB[0]), _DRAWN_DB[1])
