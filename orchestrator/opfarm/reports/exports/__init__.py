"""A result in the formats that other programs read. Each is a pure function of the result."""

from collections.abc import Callable
from dataclasses import dataclass

from opfarm.analysis.comparison.model import Comparison
from opfarm.errors import SpecError
from opfarm.reports.exports.document import result_json
from opfarm.reports.exports.table import ops_csv
from opfarm.reports.exports.trace import perfetto_trace
from opfarm.suggestions import suggest
from opfarm_protocol.result import Result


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


def export_comparison(comparison: Comparison, format_name: str) -> bytes:
    if format_name == "json":
        return (comparison.model_dump_json(indent=2) + "\n").encode()
    if format_name != "html":
        raise SpecError(f"A comparison cannot be exported as {format_name}.", "Choose html or json.")
    from opfarm.reports.html import comparison_page

    return comparison_page(comparison).encode(errors="replace")


def format_of(file_name: str) -> str:
    for name, known in FORMATS.items():
        if f".{file_name.lower()}".endswith(known.endings):
            return name
    raise SpecError(f"The name {file_name!r} does not tell the format.", f"Add --format {'|'.join(FORMATS)}.")
