"""Terminal building blocks in which no text is read as markup."""

import os
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from rich import box
from rich.console import Console, ConsoleOptions, RenderableType, RenderResult
from rich.constrain import Constrain
from rich.measure import Measurement
from rich.table import Table
from rich.text import Text

from opfarm.reports.text import printable

Cell = str | Text | None
_PIPE_WIDTH = 200
_PROSE_WIDTH = 100
_SEPARATOR = " · "


def console(*, stderr: bool = False) -> Console:
    """A pipe gets long lines, so that `grep` finds a whole name."""
    piped = not (sys.stderr if stderr else sys.stdout).isatty() and "COLUMNS" not in os.environ
    return Console(
        stderr=stderr, markup=False, highlight=False, emoji=False, width=_PIPE_WIDTH if piped else None
    )


def plain(text: str, style: str = "") -> Text:
    return Text(printable(text), style=style)


def table(headers: Sequence[str], rows: Iterable[Sequence[Cell]]) -> Table:
    """A header that starts with `>` is right-aligned. A column with nothing in it is left out."""
    listed = list(rows)
    kept = [index for index in range(len(headers)) if any(row[index] for row in listed)]
    made = Table(
        box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, header_style="dim", collapse_padding=True
    )
    for index in kept:
        right = headers[index].startswith(">")
        made.add_column(
            headers[index].lstrip(">"), justify="right" if right else "left", overflow="fold", no_wrap=right
        )
    for row in listed:
        made.add_row(*(_cell(row[index]) for index in kept))
    return made


def fields(rows: Iterable[tuple[str, Cell]]) -> Table:
    """Labelled values; an empty one is left out."""
    made = Table.grid(padding=(0, 2))
    made.add_column(style="dim", no_wrap=True)
    made.add_column(overflow="fold")
    for label, value in rows:
        if value:
            made.add_row(plain(label), Phrases(_cell(value)))
    return made


def prose(text: RenderableType) -> RenderableType:
    """Sentences wrap where they can still be read, however wide the terminal or the pipe."""
    return Constrain(text, _PROSE_WIDTH)


def remark(label: str, style: str, message: str) -> RenderableType:
    return prose(Text.assemble(plain(f"{label}: ", style), plain(message)))


@dataclass(frozen=True)
class Phrases:
    """Joined phrases wrap between two of them, so that a figure stays beside its name."""

    text: Text

    def __rich_measure__(self, console: Console, options: ConsoleOptions) -> Measurement:
        return Measurement.get(console, options, self.text)

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        line, *phrases = self.text.split(_SEPARATOR, allow_blank=True)
        for phrase in phrases:
            longer = line + _SEPARATOR + phrase
            if longer.cell_len > options.max_width:
                yield line
            line = phrase if longer.cell_len > options.max_width else longer
        yield line


@dataclass(frozen=True)
class Trimmed:
    """Tables pad their lines with spaces, which end up in whatever is pasted."""

    inner: RenderableType

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        for segments in console.render_lines(self.inner, options, pad=False):
            line = Text.assemble(*((part.text, part.style or "") for part in segments), no_wrap=True)
            line.rstrip()
            yield line


def joined(*parts: object) -> str:
    return _SEPARATOR.join(str(part) for part in parts if part)


def _cell(value: Cell) -> Text:
    return value if isinstance(value, Text) else plain(value or "")
