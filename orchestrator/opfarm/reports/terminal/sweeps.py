"""Sweeps, their files, histories and schedules at a terminal."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime

from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.text import Text

from opfarm.reports.summary import metric_cells, metric_headers
from opfarm.reports.sweeps.table import cell_headers, cell_rows, sparkline
from opfarm.reports.terminal.console import Cell, Phrases, joined, plain, table
from opfarm.reports.text import counted
from opfarm.sweeps.cron import Cron
from opfarm.sweeps.expansion.file_check import CheckedCell, SweepCheck
from opfarm.sweeps.file.problems import Problem
from opfarm.sweeps.history.queries import History, SeriesInfo
from opfarm.sweeps.history.series import Point
from opfarm.sweeps.plan import Budgets
from opfarm.sweeps.report import Finding, SweepReport, SweepSummary
from opfarm.sweeps.schedules.registry import Schedule
from opfarm.sweeps.sentences import (
    ReportSection,
    Tone,
    finding_entry,
    format_labels,
    sections,
    subject_of,
    title,
)
from opfarm.units import format_metric, format_us

_STYLES: Mapping[Tone, str] = {"bad": "red", "warn": "yellow", "good": "green", "plain": ""}
_ENTRIES_AT_MOST = 30
_ROWS_AT_MOST = 300
_STATES = {"due": "due", "waiting": "waits for the sweep before it"}
_UNRUN_SHOWN = 5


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
    parts: list[RenderableType] = [plain(joined(name, sparkline(present)), "bold"), plain(history.headline)]
    for heading, flag, findings in (
        ("Open", "--finding", history.open),
        ("Accepted", "--undo", history.accepted),
    ):
        entries = [finding_entry(finding) for finding in findings]
        for entry, finding in zip(entries, findings, strict=True):
            entry.details.append(f"opfarm sweep accept {flag} {finding.id}")
        parts += _section(ReportSection(heading, "warn", entries)) if entries else ()
    return Group(*parts, "", table(headers, map(_point_row, history.points)))


def render_accepted(findings: Sequence[Finding]) -> RenderableType:
    if not findings:
        return plain("Nothing is open there, so there is nothing to accept.")
    lines = []
    for finding in findings:
        done = "Accepted" if finding.accepted else "Open again"
        lines.append(plain(f"{done} for {subject_of(finding)}: {finding.summary}"))
        if finding.accepted:
            lines.append(plain(f"  To undo it: opfarm sweep accept --undo {finding.id}", "dim"))
    return Group(*lines)


def _section(section: ReportSection) -> Iterator[RenderableType]:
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


def render_check(check: SweepCheck) -> RenderableType:
    parts: list[RenderableType] = []
    if check.cells:
        headers = ["model", "device", "configuration", "bundle", "file", "budgets", "hole"]
        parts += [table(headers, map(_row, check.cells)), plain("")]
        parts += [plain(sentence, "dim") for sentence in check.left_out]
        parts.append(Phrases(plain(_summary(check), "bold")))
    parts += [line for problem in check.problems for line in _problem(check.file, problem)]
    errors = sum(problem.severity != "warning" for problem in check.problems)
    verdict = plain(f"{counted(errors, 'error')}.", "red") if errors else plain("No errors.", "green")
    return Group(*parts, verdict)


def _row(cell: CheckedCell) -> list[Cell]:
    hole = plain(f"no {cell.hole.kind}", "yellow") if cell.hole else None
    return [cell.model, cell.device, cell.configuration, cell.bundle, cell.file, _budgets(cell.budgets), hole]


def _budgets(budgets: Budgets) -> str:
    signs, limits = {"higher": "≤", "lower": "≥"}, budgets.known().items()
    return joined(*(f"{m.label} {signs[m.worse]} {format_metric(m, limit)}" for m, limit in limits))


def _summary(check: SweepCheck) -> str:
    return joined(
        check.name,
        f"{counted(len(check.cells), 'cell')} of at most {check.limit:,}",
        counted(len({cell.model for cell in check.cells}), "model"),
        counted(len({cell.device for cell in check.cells}), "device"),
        counted(len({cell.configuration for cell in check.cells}), "configuration"),
        check.excluded and f"{check.excluded:,} excluded",
        *(f"{key}={value}" for key, value in check.labels.items()),
    )


def _problem(file: str, problem: Problem) -> list[RenderableType]:
    word, style = ("warning", "yellow") if problem.severity == "warning" else ("error", "red")
    where = f"{file}:{problem.line}: " if problem.line else ""
    said = plain(where) + plain(f"{word}: ", style) + plain(problem.message)
    return [said, plain(f"  {problem.hint}", "dim")] if problem.hint else [said]


def render_schedules(schedules: Sequence[Schedule]) -> RenderableType:
    if not schedules:
        return plain('No schedules yet. Add one: opfarm sweep schedule FILE --cron "0 2 * * *"')
    rows: list[list[Cell]] = [
        [
            each.name,
            f"{each.cron} {each.timezone}",
            joined(_local(each, each.next_at), _STATES.get(each.state)),
            _last(each),
            each.path,
        ]
        for each in schedules
    ]
    unrun = [plain(line, "yellow") for each in schedules for line in _unrun(each)]
    return Group(table(["name", "cron", "next", "last", "file"], rows), *unrun)


def _last(schedule: Schedule) -> str | None:
    if not schedule.slots:
        return None
    slot = schedule.slots[0]
    late = slot.outcome == "started" and slot.late_s >= 60 and f"{slot.late_s // 60:.0f} min late"
    return joined(_local(schedule, slot.at), slot.outcome, slot.sweep_id, late)


def _unrun(schedule: Schedule) -> list[str]:
    slots = [slot for slot in schedule.slots if slot.outcome != "started"]
    lines = [
        f"{schedule.name} did not run at {_local(schedule, slot.at)}. {slot.reason}"
        for slot in slots[:_UNRUN_SHOWN]
    ]
    earlier = sum(slot.count for slot in slots[_UNRUN_SHOWN:])
    return [*lines, f"Nor at {earlier:,} earlier slots."] if earlier else lines


def _local(schedule: Schedule, at: datetime) -> str:
    return Cron(schedule.cron, schedule.timezone).shown(at.timestamp())
