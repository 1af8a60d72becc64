"""The rows of a QNN profiling CSV, from a runtime that drives QNN or from qnn-profile-viewer."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from opfarm.formats.source import Source
from opfarm.formats.spreadsheet import DELIMITERS, IntegerColumn, split_cells

MAX_ROWS = 5_000_000

_COLUMNS = ("message", "time", "unit of measurement", "timing source", "event level", "event identifier")
_HEADER = re.compile(r"unit of measurement", re.IGNORECASE)
_HEADERLESS = re.compile(r"^[0-9]+,[A-Z_ -]+,[0-9]+,[A-Z]+,BACKEND,ROOT,", re.MULTILINE)
_AS_WRITTEN = ",", (1, 2, 3, 4, 5, 6), True
_MEASURED_UNITS = ("US", "CYCLES", "COUNT")
_KEYWORD = re.compile(r"[A-Za-z][A-Za-z _-]*")
_LEVELS = ("ROOT", "SUB-EVENT")
_BELOW_OPS = re.compile(r"\s*(?:SUB-){2,}EVENT\s*", re.IGNORECASE)
"""The linting level describes each op in such rows, whose Time may be text, commas and all."""
_RESAVE = "Give the file as QNN wrote it, or save it again with the Time column as plain whole numbers."


class QnnRow(NamedTuple):
    message: str
    value: int
    unit: str
    by_backend: bool
    """Otherwise the program that called QNN timed it."""
    is_root: bool
    identifier: str


class _Layout(NamedTuple):
    delimiter: str
    positions: tuple[int, ...]
    identifier_is_last: bool


def is_qnn_csv(source: Source) -> bool:
    # The provider appends, and writes no header to a file that exists, even an empty one.
    return bool(_HEADERLESS.match(source.opening)) or any(
        map(_layout_of, source.opening.split("\n", 200)[:200])
    )


class RowStream:
    """Gives the rows that hold a time, cycles or a count."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.broken_tail = False
        self._values = IntegerColumn()

    def __iter__(self) -> Iterator[QnnRow]:
        layout = _Layout(*_AS_WRITTEN) if _HEADERLESS.match(self.source.opening) else None
        for number, line in enumerate(self.source.lines(), 1):
            if number > MAX_ROWS:
                raise self.source.error(
                    f"has more rows than the limit of {MAX_ROWS:,}", "Profile fewer inferences."
                )
            if header := _layout_of(line):
                layout = header
            elif layout and (cells := split_cells(line, layout.delimiter)):
                try:
                    row = self._row(cells, layout)
                except ValueError as error:
                    if self.source.ends_mid_line:
                        self.broken_tail = True
                        return
                    raise self.source.error(f"cannot be read at line {number}: {error}", _RESAVE) from error
                if row:
                    yield row

    def _row(self, cells: list[str], layout: _Layout) -> QnnRow | None:
        *_, named = layout.positions
        cells += [""] * (max(layout.positions) + 1 - len(cells))
        message, time, unit, timer, level, identifier = (cells[at].strip() for at in layout.positions)
        if layout.identifier_is_last:
            # Names are not quoted, so their commas split them.
            identifier = ",".join(cells[named:]).strip()
        unit, level = unit.upper(), level.upper()
        if (
            level not in _LEVELS
            or not unit
            or not (_KEYWORD.fullmatch(message) and _KEYWORD.fullmatch(timer))
        ):
            if any(map(_BELOW_OPS.fullmatch, cells)):
                return None
            raise ValueError(f"{layout.delimiter.join(cells)[:120]!r} is not a row of the profile")
        if unit not in _MEASURED_UNITS or time == "UNKNOWN":
            return None
        try:
            value = self._values.read(time)
        except ValueError as error:
            raise ValueError(f"the time {time[:40]!r} {error}") from error
        return QnnRow(message.upper(), value, unit, timer.upper() == "BACKEND", level == "ROOT", identifier)


def _layout_of(line: str) -> _Layout | None:
    if not _HEADER.search(line):
        return None
    for delimiter in DELIMITERS:
        names = [cell.strip().lower() for cell in split_cells(line, delimiter)]
        if set(_COLUMNS) <= set(names):
            return _Layout(delimiter, tuple(map(names.index, _COLUMNS)), names[-1] == _COLUMNS[-1])
    return None
