"""A sweep's report for a pull request."""

import re
from collections.abc import Iterator, Sequence

from opfarm.reports.sweeps.table import cell_headers, cell_rows
from opfarm.reports.text import printable
from opfarm.sweeps.report import SweepReport
from opfarm.sweeps.sentences import Section, sections, title

MAX_BYTES = 60_000
"""GitHub refuses a comment of more than 65,536 characters."""
_ENTRIES_AT_MOST = 15
_ROWS_AT_MOST = 100
_TEXT_AT_MOST = 300
_MARKUP = re.compile(r"[\\`*_{}\[\]<>|~!&$]|^[-+=]")
# A mention, an issue number, a bare link or an emoji is found after escapes are undone, so it is broken up.
_LINKED = re.compile(r"[@#]|:(?=[/\w])|(?<=www)\.|(?<=GH)-", re.IGNORECASE)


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
    yield f"## {_escaped(title(report))}\n\n**{_escaped(report.headline)}.**"
    for section in sections(report):
        yield from _section(section)
    headers, rows = cell_headers(), [row for row, _ in cell_rows(report, _ROWS_AT_MOST)]
    if not rows:
        return
    kept = [at for at in range(len(headers)) if any(row[at] for row in rows)]
    yield "\n" + _row([headers[at].lstrip(">") for at in kept])
    yield _row(["--:" if headers[at].startswith(">") else "---" for at in kept])
    yield from (_row([_escaped(row[at]) for at in kept]) for row in rows)
    if len(rows) < len(report.cells):
        yield f"\nAnd {len(report.cells) - len(rows):,} more cells."


def _section(section: Section) -> Iterator[str]:
    yield f"\n### {section.title}\n"
    for entry in section.entries[:_ENTRIES_AT_MOST]:
        yield f"- **{_escaped(entry.subject)}**: {_escaped(entry.text)}"
        yield from (f"  - {_escaped(detail)}" for detail in entry.details)
    if (more := len(section.entries) - _ENTRIES_AT_MOST) > 0:
        yield f"- and {more:,} more"


def _row(cells: Sequence[str]) -> str:
    return f"| {' | '.join(cells)} |"


def _escaped(text: str) -> str:
    line = " ".join(printable(text).split())
    line = line if len(line) <= _TEXT_AT_MOST else line[:_TEXT_AT_MOST] + "…"
    return _LINKED.sub("\\g<0>\u200b", _MARKUP.sub(r"\\\g<0>", line))
