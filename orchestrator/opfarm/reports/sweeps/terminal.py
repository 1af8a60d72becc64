"""Sweeps and histories at a terminal."""

from collections.abc import Iterator, Mapping, Sequence

from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.text import Text

from opfarm.reports.console import Cell, Phrases, joined, plain, table
from opfarm.reports.summary import metric_cells, metric_headers
from opfarm.reports.sweeps.table import cell_headers, cell_rows, sparkline
from opfarm.sweeps.history.browsing import History, SeriesInfo
from opfarm.sweeps.history.series import Point
from opfarm.sweeps.report import Finding, SweepReport, SweepSummary
from opfarm.sweeps.sentences import Section, Tone, finding_entry, format_labels, sections, title
from opfarm.units import format_us

_STYLES: Mapping[Tone, str] = {"bad": "red", "warn": "yellow", "good": "green", "plain": ""}
_ENTRIES_AT_MOST = 30
_ROWS_AT_MOST = 300


def render_report(report: SweepReport) -> RenderableType:
    started = f"{report.started_at.astimezone():%Y-%m-%d %H:%M}"
    parts: list[RenderableType] = [
        Phrases(plain(joined(title(report), report.id, started), "bold")),
        plain(f"{report.headline}."),
    ]
    for section in sections(report):
        parts += _section(section)
    rows = cell_rows(report, _ROWS_AT_MOST)
    if rows:
        parts += ["", table(cell_headers(), ([*r[:-1], plain(r[-1], _STYLES[tone])] for r, tone in rows))]
    if len(rows) < len(report.cells):
        parts.append(plain(f"{len(report.cells) - len(rows):,} more cells; --json has all.", "dim"))
    return Group(*parts)


def render_sweeps(sweeps: Sequence[SweepSummary]) -> RenderableType:
    if not sweeps:
        return plain("No sweeps yet. Start one with `opfarm sweep run FILE`.")
    rows: Iterator[list[Cell]] = (
        [
            sweep.id,
            sweep.name + (" (gate)" if sweep.gate else ""),
            f"{sweep.started_at.astimezone():%Y-%m-%d %H:%M}",
            sweep.status,
            sweep.owner,
            format_labels(sweep.labels),
            plain(sweep.headline, "red" if sweep.exit_code else ""),
        ]
        for sweep in sweeps
    )
    return table(("id", "name", "started", "status", "owner", "labels", "outcome"), rows)


def render_series(found: Sequence[SeriesInfo]) -> RenderableType:
    rows: Iterator[list[Cell]] = (
        [
            *(str(one.id), one.model, one.device, one.configuration),
            f"{one.latest.origin.at.astimezone():%Y-%m-%d}",
            _latency(one.latest),
            plain("; ".join(finding.summary for finding in one.open), "yellow"),
        ]
        for one in found
    )
    return table((">id", "model", "device", "configuration", "last run", ">latency", "open"), rows)


def render_history(history: History) -> RenderableType:
    name = f"{history.model} on {history.device} ({history.configuration})"
    present = [p.latency_us for p in history.points if p.environment == history.latest.environment]
    headers = ("sweep", "started", "labels", ">latency", *metric_headers(), "remarks")
    entries = [finding_entry(finding) for finding in history.open]
    opened = _section(Section("Open", "warn", entries)) if entries else ()
    heading = plain(joined(name, sparkline(present)), "bold")
    return Group(heading, *opened, "", table(headers, map(_point_row, history.points)))


def render_accepted(findings: Sequence[Finding]) -> RenderableType:
    if not findings:
        return plain("Nothing is open there, so there is nothing to accept.")
    entries = map(finding_entry, findings)
    return Group(*(plain(f"Accepted for {entry.subject}: {entry.text}") for entry in entries))


def _section(section: Section) -> Iterator[RenderableType]:
    yield ""
    yield plain(section.title, f"bold {_STYLES[section.tone]}")
    for entry in section.entries[:_ENTRIES_AT_MOST]:
        line = Text.assemble(plain(entry.subject, "bold"), plain(f": {entry.text}"))
        yield Padding(line, (0, 0, 0, 2), expand=False)
        yield from (Padding(plain(detail), (0, 0, 0, 4), expand=False) for detail in entry.details)
    if (more := len(section.entries) - _ENTRIES_AT_MOST) > 0:
        yield plain(f"  and {more:,} more; --json has all.", "dim")


def _point_row(point: Point) -> list[str]:
    remarks = [f"Worse: {kind.replace('_', ' ')}." for kind in point.findings]
    remarks += [mark.message for mark in point.marks] + ([point.error.message] if point.error else [])
    return [
        point.origin.sweep,
        f"{point.origin.at.astimezone():%Y-%m-%d %H:%M}",
        format_labels(point.origin.labels),
        _latency(point),
        *metric_cells(point),
        " ".join(remarks),
    ]


def _latency(point: Point) -> str:
    if point.status != "measured":
        return point.status
    emulated = " (emulated)" if point.environment.emulated else ""
    return format_us(point.latency_us) + emulated if point.latency_us else ""
