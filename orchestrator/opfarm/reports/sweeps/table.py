"""A sweep's table of cells, as plain text that each format dresses."""

from collections.abc import Sequence

from opfarm.sweeps.report import CellReport, SweepReport
from opfarm.sweeps.sentences import FORMATS, Tone, broken_budgets, describe_gate, doubts
from opfarm.units import format_ratio

HEADERS = (
    "model",
    "device",
    "configuration",
    ">latency",
    ">change",
    "trend",
    ">memory",
    ">fallback",
    "state",
)
_BARS = "▁▂▃▄▅▆▇█"
_LEAST_SPAN = 0.2
"""Of a trend's height, as a part of its lowest value, so that noise looks flat."""
_STRIKING = 1.05
"""Beside a larger rise that the history cannot tell from noise, "ok" would read as a mistake."""
_TONES: tuple[Tone, ...] = ("bad", "warn", "good", "plain")


def cell_rows(report: SweepReport, limit: int | None) -> list[tuple[list[str], Tone]]:
    """In the sweep's order; where not all fit, the worst first."""
    rated = [(cell, *cell_state(cell, report)) for cell in report.cells]
    if limit is not None and len(rated) > limit:
        rated = sorted(rated, key=lambda entry: _TONES.index(entry[2]))[:limit]
    return [([*_columns(cell), state], tone) for cell, state, tone in rated]


def cell_state(cell: CellReport, report: SweepReport) -> tuple[str, Tone]:
    states = {finding.state for finding in cell.findings}
    ladder: tuple[tuple[object, str, Tone], ...] = (
        (cell.status == "failed", "failed", "bad"),
        ("new" in states, "worse", "bad"),
        (broken_budgets(cell), "over budget", "bad"),
        (cell.status == "hole", "hole", "warn"),
        (doubts(cell, report), "undecided", "warn"),
        ("open" in states, "still open", "warn"),
        (states, "better", "good"),
        (cell.status == "waiting", "waiting", "plain"),
        (not cell.judged, "not judged", "plain"),
        (len(cell.trend) == 1, "new baseline", "plain"),
        (not cell.gate and (cell.ratio or 1) > _STRIKING, "unconfirmed", "plain"),
    )
    return next(((word, tone) for holds, word, tone in ladder if holds), ("ok", "plain"))


def sparkline(values: Sequence[float | None]) -> str:
    known = [value for value in values if value]
    if len(known) < 2:
        return ""
    low = min(known)
    span = max(max(known) - low, low * _LEAST_SPAN)
    return "".join(_BARS[round((v - low) / span * (len(_BARS) - 1))] if v else "·" for v in values)


def shown(name: str, value: float | None) -> str:
    return "" if value is None else FORMATS[name](value)


def _columns(cell: CellReport) -> list[str]:
    change = describe_gate(cell.gate) if cell.gate else format_ratio(cell.ratio) if cell.ratio else ""
    return [
        cell.model,
        cell.device,
        cell.configuration,
        shown("latency_us", cell.latency_us) + (" (emulated)" if cell.emulated and cell.latency_us else ""),
        change,
        sparkline(cell.trend),
        shown("peak_memory_bytes", cell.peak_memory_bytes),
        shown("fallback_ops", cell.fallback_ops or None),
    ]
