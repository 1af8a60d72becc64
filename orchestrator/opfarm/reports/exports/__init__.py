"""A result in the formats that other programs read. Each is a pure function of the result."""

import csv
import io
import json
import math
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic_core import to_json

from opfarm.analysis.comparison.model import Comparison
from opfarm.analysis.comparison.table import SideTable
from opfarm.errors import SpecError, suggest
from opfarm.reports.exports.trace import perfetto_trace
from opfarm.reports.text import printable
from opfarm_protocol.result import Result

_DIALECT = "https://json-schema.org/draft/2020-12/schema"
_OF_THE_OP = ("name", "type", "backend", "partition", "time_us", "cycles", "share")
_MAX_CELL = 32_000
"""Excel holds 32,767 characters in a cell, and spills the rest into new rows."""
# Where the locale's separator is not the comma, a cell also starts after a semicolon, a tab or a newline.
_CELL_START = re.compile(r"[;\t\n]")
_FORMULA = re.compile(r"""[\s"\u200b\ufeff]*[=+\-@\uff1d\uff0b\uff0d\uff20]""")


def result_json(result: Result) -> str:
    return result.model_dump_json(indent=2) + "\n"


def result_schema() -> str:
    schema: dict[str, Any] = {"$schema": _DIALECT, **Result.model_json_schema(mode="serialization")}
    schema["description"] = "A job of opfarm. What was not measured is null. Fields may be added."
    return json.dumps(schema, indent=2, sort_keys=True) + "\n"


def ops_csv(result: Result) -> str:
    fallen = {(fallback.partition, fallback.name) for fallback in result.fallbacks}
    device = result.device.name if result.device else None
    about = (result.runtime.emulated, result.model.name, device, result.id)
    rows: list[Sequence[str | float | None]] = [
        (*_OF_THE_OP, "fallback", "emulated", "model", "device", "job", "details")
    ]
    for op in result.ops:
        details = to_json(op.details, inf_nan_mode="null").decode() if op.details else None
        own = (getattr(op, name) for name in _OF_THE_OP)
        rows.append((*own, (op.partition, op.name) in fallen, *about, details))
    if any(op.phase for op in result.ops):
        phases = ["phase", *(op.phase for op in result.ops)]
        rows = [(*row, phase) for row, phase in zip(rows, phases, strict=True)]
    return _csv(rows)


def _csv(rows: Iterable[Iterable[str | float | None]]) -> str:
    text = io.StringIO()
    csv.writer(text).writerows(map(_cell, row) for row in rows)
    # Without a byte order mark, Excel reads UTF-8 as the local code page.
    return text.getvalue() if text.getvalue().isascii() else "\ufeff" + text.getvalue()


def _cell(value: str | float | None) -> str | float | None:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, str):
        return _inert(value)
    return value if value is not None and math.isfinite(value) else None


def _inert(text: str) -> str:
    """An apostrophe makes a spreadsheet take what follows as text."""
    text = printable(text[:_MAX_CELL])
    starts = [0, *(found.end() for found in _CELL_START.finditer(text))]
    pieces = [text[start:end] for start, end in zip(starts, [*starts[1:], len(text)], strict=True)]
    inert = "".join(f"'{piece}" if _FORMULA.match(piece) else piece for piece in pieces)
    return (f"'{inert}" if inert.startswith(("\t", "\n")) else inert)[:_MAX_CELL]


@dataclass(frozen=True)
class ExportFormat:
    render: Callable[[Result], str]
    media_type: str
    endings: tuple[str, ...]
    """The first is the one to give a download."""


def _job_page(result: Result) -> str:
    from opfarm.reports.html import job_page

    return job_page(result)


FORMATS = {
    "perfetto": ExportFormat(
        perfetto_trace,
        "application/json",
        (".trace.json", ".perfetto.json", ".pftrace", ".perfetto-trace", ".perfetto", ".trace"),
    ),
    "html": ExportFormat(_job_page, "text/html", (".html", ".htm")),
    "csv": ExportFormat(ops_csv, "text/csv", (".csv",)),
    "json": ExportFormat(result_json, "application/json", (".json",)),
}


def export_result(result: Result, format_name: str) -> bytes:
    if format_name not in FORMATS:
        raise SpecError(f"There is no format {format_name!r}.", suggest(format_name, FORMATS))
    return FORMATS[format_name].render(result).encode(errors="replace")


def export_comparison(comparison: Comparison | SideTable, format_name: str) -> bytes:
    """In Markdown and CSV, two sides are a table of two rows."""
    from opfarm.analysis.comparison.rows import table_of
    from opfarm.reports.html import comparison_page, side_table_page
    from opfarm.reports.records import records_of
    from opfarm.reports.side_table import table_markdown

    match format_name, comparison:
        case "json", _:
            text = comparison.model_dump_json(indent=2) + "\n"
        case "html", Comparison() as pair:
            text = comparison_page(pair)
        case "html", SideTable() as table:
            text = side_table_page(table)
        case "markdown", _:
            text = table_markdown(comparison if isinstance(comparison, SideTable) else table_of(comparison))
        case "csv", _:
            records = records_of(comparison)
            text = _csv([records[0], *(record.values() for record in records)])
        case _:
            raise SpecError(
                f"A comparison cannot be exported as {format_name}.", "Choose html, markdown, csv or json."
            )
    return text.encode(errors="replace")


def comparison_format_of(file_name: str) -> str:
    return "markdown" if file_name.lower().endswith((".md", ".markdown")) else format_of(file_name)


def format_of(file_name: str) -> str:
    for name, known in FORMATS.items():
        if f".{file_name.lower()}".endswith(known.endings):
            return name
    raise SpecError(f"The name {file_name!r} does not tell the format.", f"Add --format {'|'.join(FORMATS)}.")
