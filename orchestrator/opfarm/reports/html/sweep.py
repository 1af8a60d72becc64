"""What the page of a sweep shows: its findings, then a heat map of models by devices."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from opfarm.reports.summary import Verdict
from opfarm.sweeps.report import CellReport, Finding, Mark, SweepReport
from opfarm.sweeps.sentences import ReportLine, ReportSection, Tone, change_words, headline_counts, sections
from opfarm_protocol.metrics import METRICS

_TONES: dict[int | None, Tone] = {None: "plain", 0: "good", 4: "warn"}
_HEAT_STEPS = (0.03, 0.10, 0.25)
_LEAST_TREND_SPAN = 0.2
_FAULT_WORDS = {
    "fallback": "fallback",
    "wrong_output": "wrong output",
    "changed_output": "changed output",
    "failure": "failing",
}
_GATE_WORDS = {"slower": "▲ fails the gate", "too_noisy": "? too noisy", "no_baseline": "? no baseline"}


@dataclass(frozen=True)
class Tile:
    cell: CellReport
    look: str
    words: list[str]
    trend: str


def sweep_view(report: SweepReport) -> dict[str, Any]:
    maps: dict[str, dict[str, dict[str, Tile]]] = defaultdict(lambda: defaultdict(dict))
    for cell in report.cells:
        tile = Tile(cell, _look(cell), _words(cell), sparkline(cell.trend))
        maps[cell.configuration][cell.model][cell.device] = tile
    return {
        "report": report,
        "verdict": Verdict(_TONES.get(report.exit_code, "bad"), report.headline, _worst(report)),
        "headline": _linked_headline(report),
        "sections": [(section, _by_model(section)) for section in sections(report)],
        "maps": [
            (configuration, sorted({device for row in rows.values() for device in row}), rows)
            for configuration, rows in maps.items()
        ],
    }


def sparkline(values: Sequence[float | None]) -> str:
    """A path in a box of 100 by 20, broken at each hole. Noise of a few percent stays nearly flat."""
    known = [value for value in values if value is not None]
    if len(known) < 2:
        return ""
    middle = (min(known) + max(known)) / 2
    span = max(max(known) - min(known), middle * _LEAST_TREND_SPAN) or 1
    steps, joined = [], False
    for position, value in enumerate(values):
        if value is not None:
            point = f"{2 + 96 * position / (len(values) - 1):.1f},{10 - 16 * (value - middle) / span:.1f}"
            steps.append(f"L{point}" if joined else f"M{point}h0")
        joined = value is not None
    return "".join(steps)


def mark_words(mark: Mark) -> str:
    return mark.kind if mark.kind == "accepted" else f"{mark.kind} changed"


def _linked_headline(report: SweepReport) -> list[tuple[str, str | None]]:
    """Its pieces, each count with the title of the section that it counts."""
    titles = {count: title for title, count in headline_counts(report).items()}
    return [(piece, titles.get(piece)) for piece in re.split("([,;] )", report.headline)]


def _by_model(section: ReportSection) -> list[list[ReportLine]]:
    """One model's finding of one kind is one entry, on however many devices."""
    groups: dict[object, list[ReportLine]] = defaultdict(list)
    for line in section.entries:
        match line.about:
            case [Finding() as finding]:
                groups[finding.model, finding.configuration, finding.kind].append(line)
            case _:
                groups[len(groups)].append(line)
    return list(groups.values())


def _worst(report: SweepReport) -> str:
    if not report.regressions:
        return ""
    first = report.regressions[0]
    lead = "The worst is " * (len(report.regressions) > 1)
    return f"{lead}{first.model} on {first.device}: {first.summary.rstrip('.')}."


def _look(cell: CellReport) -> str:
    if cell.status != "measured":
        return cell.status
    ratio = cell.ratio or 1
    heat = sum(max(ratio, 1 / ratio) - 1 >= step for step in _HEAT_STEPS)
    return f"{'slower' if ratio > 1 else 'faster'}-{heat}" if heat else "steady"


def _words(cell: CellReport) -> list[str]:
    words = []
    for finding in cell.findings:
        if finding.accepted:
            words.append("◆ since accepted")
        elif finding.state in ("new", "open"):
            worse = _FAULT_WORDS.get(finding.kind) or change_words(METRICS[finding.kind], worse=True)
            words.append(f"▲ {'still ' * (finding.state == 'open')}{worse}")
        else:
            words.append(f"▼ {finding.state}")
    if cell.gate and cell.gate.verdict in _GATE_WORDS:
        words.append(_GATE_WORDS[cell.gate.verdict])
    if any(budget.state == "broken" for budget in cell.budgets):
        words.append("▲ over budget")
    words += [f"◆ {mark_words(mark)}" for mark in cell.marks]
    return list(dict.fromkeys(words))
