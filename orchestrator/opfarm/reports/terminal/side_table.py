"""A table of sides at the terminal: the tally first, then a row for each side, then what went wrong."""

from dataclasses import dataclass

from rich.console import Console, ConsoleOptions, Group, RenderableType, RenderResult
from rich.table import Table

from opfarm.analysis.comparison.table import SideTable
from opfarm.reports.side_table import (
    SideColumn,
    cause_of,
    columns_of,
    footnotes,
    row_name,
    row_tone,
    table_verdict,
    table_warnings,
)
from opfarm.reports.terminal.console import plain, prose, remark, table

_STYLES = {"bad": "red", "warn": "yellow", "good": "green", "plain": ""}
_SPARED = ("job", "output error")
"""Left out, in this order, where the terminal is too narrow."""
_UNLIMITED = 10_000


def render_side_table(made: SideTable) -> RenderableType:
    verdict = table_verdict(made)
    style = f"bold {_STYLES[verdict.tone]}"
    parts: list[RenderableType] = [
        prose(plain(said, style)) for said in (verdict.sentence, verdict.detail) if said
    ]
    parts += ["", _FittedRows(made), ""]
    parts += [remark(f"{row_name(row)} failed", "red", cause_of(row)) for row in made.rows if row.error]
    parts += [prose(plain(note, "dim")) for note in footnotes(made)]
    parts += [remark(f"Warning [{one.code}]", "yellow", one.message) for one in table_warnings(made)]
    return Group(*parts)


@dataclass(frozen=True)
class _FittedRows:
    made: SideTable

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        columns, unlimited = columns_of(self.made), options.update_width(_UNLIMITED)
        for title in _SPARED if self.made.interleaved else _SPARED[1:]:
            if console.measure(self._table(columns), options=unlimited).maximum > options.max_width:
                columns = [column for column in columns if column.title != title]
        yield self._table(columns)

    def _table(self, columns: list[SideColumn]) -> Table:
        rows = [
            [
                plain(column.text(row) or "", _STYLES[row_tone(row)] * (column.title == "verdict"))
                for column in columns
            ]
            for row in self.made.rows
        ]
        drawn = table([column.header for column in columns], rows)
        for line, following in zip(drawn.rows, self.made.rows[1:], strict=False):
            line.end_section = following.first and len(self.made.groups()) < len(rows)
        return drawn
