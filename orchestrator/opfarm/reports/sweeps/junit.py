"""A sweep's report for CI: a suite for each device, and a test case for each cell."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from opfarm.sweeps.report import CellReport, Finding, SweepReport
from opfarm.sweeps.sentences import broken_budgets, doubts, finding_entry
from opfarm.units import format_metric

_NOT_XML = re.compile(r"[^\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")
_COUNTED = {"failures": "failure", "errors": "error", "skipped": "skipped"}


def sweep_junit(report: SweepReport) -> str:
    by_device = defaultdict(list)
    for cell in report.cells:
        by_device[cell.device].append(_case(cell, report))
    if not report.cells or report.status != "finished":
        whole = Element("testcase", classname=report.name, name="the sweep ran to its end")
        SubElement(whole, "error", type="incomplete", message=report.headline)
        by_device[report.name].append(whole)
    root = Element(
        "testsuites", _totals([c for cases in by_device.values() for c in cases]), name=report.name
    )
    for device, cases in by_device.items():
        started = f"{report.started_at:%Y-%m-%dT%H:%M:%S}"
        SubElement(root, "testsuite", _totals(cases), name=device, timestamp=started).extend(cases)
    ElementTree.indent(root)
    document = _NOT_XML.sub("\ufffd", ElementTree.tostring(root, encoding="unicode"))
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{document}\n'


def _totals(cases: Sequence[Element]) -> dict[str, str]:
    tags = Counter(child.tag for case in cases for child in case)
    return {"tests": str(len(cases))} | {name: str(tags[tag]) for name, tag in _COUNTED.items()}


def _case(cell: CellReport, report: SweepReport) -> Element:
    name = f"{cell.model} ({cell.configuration})"
    case = Element("testcase", classname=f"{report.name}.{cell.device}", name=name)
    if problem := _problem(cell, report):
        tag, kind, lines = problem
        SubElement(case, tag, type=kind, message=lines[0]).text = "\n".join(lines)
    emulated = " (emulated)" if cell.emulated else ""
    lines = [f"{m.label}: {format_metric(m, value)}{emulated}" for m, value in cell.known().items()]
    lines += [f"{f.state}: {f.summary}" for f in cell.findings if f.state != "new"] + cell.notes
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
