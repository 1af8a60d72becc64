"""Matplotlib figures as inline SVG that takes its colours from the page's style sheet."""

import io
import re
import threading
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any
from xml.etree import ElementTree

from markupsafe import Markup

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Stand-ins that become CSS classes, so that one drawing serves the light theme and the dark.
INK, MUTED, GRID, PAPER, MAIN, ALERT, HEAT = (f"#00000{digit}" for digit in range(1, 8))
_CLASSES = {
    INK: "ink",
    MUTED: "muted",
    GRID: "grid",
    PAPER: "paper",
    MAIN: "main",
    ALERT: "alert",
    HEAT: "heat",
}

_SETTINGS: dict[Any, Any] = {
    "svg.fonttype": "none",
    "font.size": 8.5,
    "text.color": MUTED,
    "text.parse_math": False,
    "axes.labelcolor": MUTED,
    "axes.edgecolor": GRID,
    "axes.facecolor": "none",
    "axes.formatter.useoffset": False,
    "axes.grid": True,
    "axes.grid.axis": "y",
    "axes.axisbelow": True,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.spines.left": False,
    "figure.facecolor": "none",
    "grid.color": GRID,
    "grid.linewidth": 0.6,
    "lines.linewidth": 1.2,
    "lines.markersize": 5,
    "xtick.color": GRID,
    "xtick.labelcolor": MUTED,
    "ytick.labelcolor": MUTED,
    "ytick.left": False,
}
_WIDTH_IN = 6.2
_MARGINS_IN = {"left": 0.72, "right": 0.12, "top": 0.12, "bottom": 0.44}
_drawing = threading.Lock()  # Matplotlib's settings are global, and the web server has threads.


def chart(
    name: str,
    description: str,
    panels: Mapping[Callable[["Axes"], None], float],
    *,
    width_in: float = _WIDTH_IN,
    look: str = "any-width",
) -> Markup:
    """The panels, with their heights in inches, are stacked on one x axis. `name` is unique in a page."""
    import matplotlib.style
    from matplotlib.figure import Figure

    height_in = sum(panels.values()) + _MARGINS_IN["top"] + _MARGINS_IN["bottom"]
    layout = {
        "left": _MARGINS_IN["left"] / width_in,
        "right": 1 - _MARGINS_IN["right"] / width_in,
        "top": 1 - _MARGINS_IN["top"] / height_in,
        "bottom": _MARGINS_IN["bottom"] / height_in,
        "height_ratios": list(panels.values()),
        "hspace": 0.16,
    }
    document = io.StringIO()
    with _drawing, matplotlib.style.context(["default", {**_SETTINGS, "svg.hashsalt": name}]):
        figure = Figure(figsize=(width_in, height_in))
        rows = figure.subplots(len(panels), sharex=True, squeeze=False, gridspec_kw=layout)
        for draw, (axes,) in zip(panels, rows, strict=True):
            draw(axes)
            axes.label_outer()
        figure.align_ylabels()
        figure.savefig(document, format="svg")
    return _inline(document.getvalue(), description, look)


def _inline(document: str, description: str, look: str) -> Markup:
    root = ElementTree.fromstring(document)
    for element in root.iter():
        element.tag = _local(element.tag)
        element.attrib = {_local(key): " ".join(value.split()) for key, value in element.attrib.items()}
        element.tail = None
        if element.tag != "text":
            element.text = None
        if element.tag == "g":
            element.attrib.pop("id", None)
        _restyle(element)
    for parent in list(root.iter()):
        parent[:] = [child for child in parent if child.tag not in ("metadata", "style")]
    root.attrib = {
        "viewBox": root.attrib["viewBox"],
        "class": "chart",
        "role": "img",
        "aria-label": description,
    }
    return Markup(f'<div class="{look}">{ElementTree.tostring(root, encoding="unicode")}</div>')


def _restyle(element: ElementTree.Element) -> None:
    """The page's policy forbids `style` attributes."""
    classes = []
    for key, value in re.findall(r"([\w-]+): *([^;]+)", element.attrib.pop("style", "")):
        if value in _CLASSES:
            classes.append(f"{key}-{_CLASSES[value]}")
        elif not key.startswith("font"):
            element.set(key, value)
    if classes:
        element.set("class", " ".join(classes))


def _local(name: str) -> str:
    return name.rpartition("}")[2]
