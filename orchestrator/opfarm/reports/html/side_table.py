"""What the page of a table of sides shows: a bar for each side, and the rows to sort."""

from dataclasses import dataclass
from typing import Any

from markupsafe import Markup

from opfarm.analysis.comparison.table import SideRow, SideTable
from opfarm.reports.html.charts import depth_chart
from opfarm.reports.side_table import (
    BEST,
    SideColumn,
    cause_of,
    columns_of,
    failures,
    footnotes,
    key_columns,
    label_words,
    row_name,
    table_verdict,
    table_warnings,
    verdict_words,
)
from opfarm.reports.text import printable
from opfarm_protocol.metrics import METRICS

_ON_A_PHONE = ("#", "latency", "verdict", "best")
_RATES = {"decode": METRICS["decode_rate"], "prefill": METRICS["prefill_rate"]}
_MOST_DEPTH_CHARTS = 16


@dataclass(frozen=True)
class LatencyBar:
    row: SideRow
    name: str
    remark: str
    width: float | None
    """In percent, like the ends of its interval. None where its time is not to be compared."""
    interval: list[float]


def side_table_view(table: SideTable) -> dict[str, Any]:
    groups = table.groups()
    if len(groups) == len(table.rows):
        panels = [("", _bars(table.rows, lone=True))]
    else:
        panels = [(label_words(rows[0].across), _bars(rows, lone=False)) for rows in groups]
    return {
        "keys": [column.title for column in key_columns(table)],
        "verdict": table_verdict(table),
        "panels": panels,
        "depth_charts": _depth_charts(table),
        "failures": failures(table),
        "rows": _sortable(table),
        "footnotes": list(footnotes(table)),
        "warnings": list(table_warnings(table)),
    }


def _depth_charts(table: SideTable) -> list[tuple[str, Markup]]:
    """With its title, one for each set of rows that differ only in their depth."""
    lines: dict[str, dict[float, SideRow]] = {}
    for row in table.rows:
        others = row.across | row.side
        if "depth" in others and isinstance(depth := others.pop("depth") or 0, int) and not row.error:
            lines.setdefault(label_words(others) + " (emulated)" * row.emulated, {})[depth] = row
    highest = {phase: max(row.value(rate) or 0 for row in table.rows) for phase, rate in _RATES.items()}
    charts = []
    for number, (title, rows) in enumerate(list(lines.items())[:_MOST_DEPTH_CHARTS]):
        rates = {phase: [(at, rows[at].value(rate)) for at in sorted(rows)] for phase, rate in _RATES.items()}
        if len(rows) > 1 and all(highest.values()):
            charts.append((printable(title), depth_chart(f"depth-{number}", rates, highest)))
    return charts


def _bars(rows: list[SideRow], *, lone: bool) -> list[LatencyBar]:
    """An interval that reaches far beyond the longest bar is cut, or the bars would vanish."""
    timed = [row for row in rows if row.latency_us]
    drawn = [row for row in timed if not row.emulated] or timed
    longest = max((row.latency_us or 0 for row in drawn), default=1)
    full = min(1.5 * longest, max([longest, *(row.latency_ci95[1] for row in drawn if row.latency_ci95)]))
    return [
        LatencyBar(
            row,
            row_name(row) if lone else label_words(row.side) + f" {BEST}" * row.best,
            verdict_words(row),
            100 * (row.latency_us or 0) / full if row in drawn else None,
            [round(min(100, 100 * end / full), 2) for end in row.latency_ci95 or ()],
        )
        for row in rows
    ]


def _sortable(table: SideTable) -> dict[str, Any]:
    """As report.js takes it."""
    numbers = {id(row): number for number, row in enumerate(table.rows, 1)}
    columns = [SideColumn("#", lambda row: str(numbers[id(row)]), lambda row: numbers[id(row)])]
    columns += columns_of(table)
    major = {*_ON_A_PHONE, *(column.title for column in key_columns(table))}
    return {
        "columns": [
            {"title": printable(one.title), "numeric": bool(one.number), "minor": one.title not in major}
            for one in columns
        ],
        "rows": [
            {
                "cells": [_cell(column, row) for column in columns],
                "details": [[name, printable(text)] for name, text in _details(row).items() if text],
                "alert": bool(row.error or row.wrong_outputs or row.outputs_differ),
            }
            for row in table.rows
        ],
        "sortedBy": None,
    }


def _cell(column: SideColumn, row: SideRow) -> str | tuple[str, float | None]:
    text = printable(column.text(row) or "")
    return (text, column.number(row)) if column.number else text


def _details(row: SideRow) -> dict[str, str | None]:
    return {"cause": cause_of(row), "ran on": row.device} | {one.code: one.message for one in row.warnings}
