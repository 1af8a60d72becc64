"""A sweep's table of cells, as plain text that each format dresses."""

from collections.abc import Sequence

from opfarm.reports.summary import metric_cells, metric_headers
from opfarm.sweeps.report import CellReport, SweepReport
from opfarm.sweeps.sentences import Tone, broken_budgets, describe_gate, doubts, output_changes
from opfarm.units import format_ratio, format_us

_BARS = "▁▂▃▄▅▆▇█"
_LEAST_SPAN = 0.2
"""Of a trend's height, as a part of its lowest value, so that noise looks flat."""
_STRIKING = 1.05
"""Beside a larger rise that the history cannot tell from noise, "ok" would read as a mistake."""
_TONES: tuple[Tone, ...] = ("bad", "warn", "good", "plain")


def cell_headers() -> list[str]:
    return ["model", "device", "configuration", ">latency", ">change", "trend", *metric_headers(), "state"]


def cell_rows(report: SweepReport, limit: int | None) -> list[tuple[list[str], Tone]]:
    """In the sweep's order; where not all fit, the worst first."""
    rated = [(cell, *cell_state(cell, report)) for cell in report.cells]
    if limit is not None and len(rated) > limit:
        rated = sorted(rated, key=lambda entry: _TONES.index(entry[2]))[:limit]
    return [([c.model, c.device, c.configuration, *_figures(c), state], tone) for c, state, tone in rated]


def cell_state(cell: CellReport, report: SweepReport) -> tuple[str, Tone]:
    states = {finding.state for finding in cell.findings if not finding.accepted}
    ladder: tuple[tuple[object, str, Tone], ...] = (
        (cell.status == "failed", "failed", "bad"),
        ("new" in states, "wrong" if len(cell.trend) == 1 else "worse", "bad"),
        (broken_budgets(cell), "over budget", "bad"),
        (cell.status == "hole", "hole", "warn"),
        (doubts(cell, report), "undecided", "warn"),
        (output_changes(cell), "outputs differ", "warn"),
        ("open" in states, "still open", "warn"),
        (states, "better", "good"),
        (cell.findings, "accepted", "plain"),
        (cell.gate and cell.gate.verdict == "unchanged", "unchanged", "plain"),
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


def _figures(cell: CellReport) -> list[str]:
    latency = format_us(cell.latency_us) + " (emulated)" * cell.emulated if cell.latency_us else ""
    change = describe_gate(cell.gate) if cell.gate else format_ratio(cell.ratio) if cell.ratio else ""
    return [latency, change, sparkline(cell.trend), *metric_cells(cell)]
