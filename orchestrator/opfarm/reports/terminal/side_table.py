"""A table of sides at the terminal: the tally first, then a row for each side, then what went wrong."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from rich.console import Console, ConsoleOptions, Group, RenderableType, RenderResult
from rich.table import Table
from rich.text import Text

from opfarm.analysis.comparison.table import SideRow, SideTable
from opfarm.reports.side_table import (
    SideColumn,
    columns_of,
    failures,
    footnotes,
    label_words,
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
    parts += [remark(f"Failed [{names}]", "red", cause) for names, cause in failures(made)]
    parts += [prose(plain(note, "dim")) for note in footnotes(made)]
    parts += [remark(f"Warning [{one.code}]", "yellow", one.message) for one in table_warnings(made)]
    return Group(*parts)


@dataclass(frozen=True)
class _FittedRows:
    """If the table is still too wide, what a group shares becomes a heading above its rows."""

    made: SideTable

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        def too_wide() -> bool:
            needed = console.measure(_table(columns, rows), options=options.update_width(_UNLIMITED))
            return needed.maximum > options.max_width

        columns, rows = columns_of(self.made), self.made.rows
        for title in _SPARED if self.made.interleaved else _SPARED[1:]:
            if too_wide():
                columns = [column for column in columns if column.title != title]
        if not (too_wide() and rows[0].across) or all(row.first for row in rows):
            yield _table(columns, rows)
            return
        own = [column for column in columns if column.title not in rows[0].across]
        for number, group in enumerate(self.made.groups()):
            yield plain("\n" * bool(number) + label_words(group[0].across), "bold")
            yield _table(own, group)


def _table(columns: Sequence[SideColumn], rows: Sequence[SideRow]) -> Table:
    def cell(column: SideColumn, row: SideRow) -> Text:
        return plain(column.text(row) or "", _STYLES[row_tone(row)] if column.title == "verdict" else "")

    drawn = table([one.header for one in columns], [[cell(one, row) for one in columns] for row in rows])
    for line, (row, following) in zip(drawn.rows, pairwise(rows), strict=False):
        line.end_section = following.first and not row.first
    return drawn
