"""A sweep's report as a document: JUnit for CI, Markdown for a pull request, or one of the others."""

import io
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from rich.console import Console

from opfarm.reports.markdown import escaped, markdown_table
from opfarm.reports.sweeps.table import cell_headers, cell_rows
from opfarm.reports.terminal.console import Trimmed
from opfarm.reports.terminal.sweeps import render_report
from opfarm.sweeps.report import CellReport, Finding, SweepReport
from opfarm.sweeps.sentences import (
    ReportSection,
    broken_budgets,
    doubts,
    finding_entry,
    job_warnings,
    output_changes,
    sections,
    title,
)
from opfarm.units import format_metric

_NOT_XML = re.compile(r"[^\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")
_COUNTED = {"failures": "failure", "errors": "error"}
MAX_BYTES = 60_000
"""GitHub refuses a comment of more than 65,536 characters."""
_ENTRIES_AT_MOST = 15
_ROWS_AT_MOST = 100


def sweep_junit(report: SweepReport) -> str:
    by_device = defaultdict(list)
    for cell in report.cells:
        by_device[cell.device].append(_case(cell, report))
    if not report.cells or report.status != "finished":
        whole = Element("testcase", classname=report.name, name="the sweep ran to its end", time="0")
        SubElement(whole, "error", type="incomplete", message=report.headline)
        by_device[report.name].append(whole)
    # Jenkins' schema allows `skipped` on a suite, but not on the root.
    root = Element(
        "testsuites", _totals([c for cases in by_device.values() for c in cases]), name=report.name
    )
    if report.finished_at:
        root.set("time", f"{(report.finished_at - report.started_at).total_seconds():.3f}")
    for device, cases in by_device.items():
        started = f"{report.started_at:%Y-%m-%dT%H:%M:%S}"
        skipped = str(sum(case.find("skipped") is not None for case in cases))
        SubElement(root, "testsuite", _totals(cases), name=device, timestamp=started, skipped=skipped).extend(
            cases
        )
    ElementTree.indent(root)
    document = _NOT_XML.sub("\ufffd", ElementTree.tostring(root, encoding="unicode"))
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{document}\n'


def _totals(cases: Sequence[Element]) -> dict[str, str]:
    tags = Counter(child.tag for case in cases for child in case)
    time = f"{sum(float(case.attrib['time']) for case in cases):.3f}"
    return {"tests": str(len(cases)), "time": time} | {name: str(tags[tag]) for name, tag in _COUNTED.items()}


def _case(cell: CellReport, report: SweepReport) -> Element:
    name = f"{cell.model} ({cell.configuration})"
    case = Element(
        "testcase", classname=f"{report.name}.{cell.device}", name=name, time=f"{cell.duration_s or 0:.3f}"
    )
    if problem := _problem(cell, report):
        tag, kind, lines = problem
        SubElement(case, tag, type=kind, message=lines[0]).text = "\n".join(lines)
    emulated = " (emulated)" if cell.emulated else ""
    lines = [f"{m.label}: {format_metric(m, value)}{emulated}" for m, value in cell.known().items()]
    lines += [f"{f.state}: {f.summary}" for f in cell.findings if f.state != "new"] + cell.notes
    lines += output_changes(cell) + [f"warning: {text}" for text in job_warnings(cell)]
    if lines:
        SubElement(case, "system-out").text = "\n".join(lines)
    return case


def _problem(cell: CellReport, report: SweepReport) -> tuple[str, str, list[str]] | None:
    """CI shows a skipped test as harmless, so whatever keeps the exit code from 0 is at least an error."""
    worse = [line for finding in cell.findings if finding.state == "new" for line in _told(finding)]
    if worse or broken_budgets(cell):
        return "failure", "regression" if worse else "budget", worse + broken_budgets(cell)
    if cell.error:
        return "error", cell.status, list(filter(None, (cell.error.message, cell.error.hint))) or ["failed"]
    if undecided := doubts(cell, report):
        return "error", "undecided", undecided
    return None if cell.judged else ("skipped", "waiting", ["not judged"])


def _told(finding: Finding) -> list[str]:
    entry = finding_entry(finding)
    return [entry.text, *entry.details]


def sweep_markdown(report: SweepReport) -> str:
    lines, size = [], 0
    for line in _lines(report):
        size += len(line.encode()) + 1
        if size > MAX_BYTES:
            lines.append("\n…")
            break
        lines.append(line)
    return "\n".join([*lines, "", f"The whole report: `opfarm sweep report {report.id}`", ""])


def _lines(report: SweepReport) -> Iterator[str]:
    yield f"## {escaped(title(report))}\n\n**{escaped(report.headline)}.**"
    for section in sections(report):
        yield from _section(section)
    headers, rows = cell_headers(), [row for row, _ in cell_rows(report, _ROWS_AT_MOST)]
    if not rows:
        return
    yield ""
    yield from markdown_table(headers, rows)
    if len(rows) < len(report.cells):
        yield f"\nAnd {len(report.cells) - len(rows):,} more cells."


def _section(section: ReportSection) -> Iterator[str]:
    yield f"\n### {section.title}\n"
    for entry in section.entries[:_ENTRIES_AT_MOST]:
        yield f"- **{escaped(entry.subject)}**: {escaped(entry.text)}"
        yield from (f"  - {escaped(detail)}" for detail in entry.details)
    if (more := len(section.entries) - _ENTRIES_AT_MOST) > 0:
        yield f"- and {more:,} more"


def _text(report: SweepReport) -> str:
    out = io.StringIO()
    console = Console(file=out, width=200, color_system=None, markup=False, emoji=False)
    console.print(Trimmed(render_report(report)))
    return out.getvalue()


def _html(report: SweepReport) -> str:
    from opfarm.reports.html import sweep_page

    return sweep_page(report)


WRITERS: Mapping[str, Callable[[SweepReport], str]] = {
    "text": _text,
    "markdown": sweep_markdown,
    "junit": sweep_junit,
    "html": _html,
    "json": lambda report: report.model_dump_json(indent=2) + "\n",
}
