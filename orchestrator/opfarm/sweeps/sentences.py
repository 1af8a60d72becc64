"""What a report says, in plain text and in order, so that every format says the same."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from opfarm.sweeps.report import BudgetCheck, CellReport, Finding, GateCheck, Origin, SweepReport
from opfarm.units import format_metric, format_ratio
from opfarm_protocol.metrics import METRICS, Metric
from opfarm_protocol.result import OutputCheck

Tone = Literal["bad", "warn", "good", "plain"]

_NAMED_AT_MOST = 3
_DIGEST_ENTRIES = 5
_CAUSES = {
    "files": "It was measured against the earlier files, in interleaved rounds of one job.",
    "device": "Neither the model nor the runtime is the cause, so the device or its surroundings moved.",
}


@dataclass(frozen=True)
class ReportLine:
    subject: str
    text: str
    details: list[str] = field(default_factory=list)
    about: Sequence[Finding | CellReport] = ()
    """What the line tells of, so that a page can link to it."""


@dataclass(frozen=True)
class ReportSection:
    title: str
    tone: Tone
    entries: list[ReportLine]


def sections(report: SweepReport) -> list[ReportSection]:
    """Those that have something to say, the worst first."""
    cells = report.cells
    missed = [ReportLine(f"{slot.slot:%Y-%m-%d %H:%M} UTC", slot.reason) for slot in report.missed]
    every = [
        *(
            ReportSection(
                name, "bad", [finding_entry(f) for f in report.regressions if _section_of(f) == name]
            )
            for name in ("Got worse", "Wrong outputs", "New failures")
        ),
        ReportSection("Broken budgets", "bad", _per_cell(cells, broken_budgets)),
        ReportSection(
            "Failed", "bad", _by_cause(c for c in cells if c.status == "failed" and not _is_told(c))
        ),
        ReportSection("Outputs differ", "warn", _per_cell(cells, output_changes)),
        ReportSection("Undecided", "warn", _per_cell(cells, lambda cell: doubts(cell, report))),
        ReportSection("Holes", "warn", _by_cause(cell for cell in cells if cell.status == "hole")),
        ReportSection("Missed slots", "warn", missed),
        ReportSection("Still open", "warn", [finding_entry(finding) for finding in report.still_open]),
        ReportSection("Got better", "good", [finding_entry(finding) for finding in report.improvements]),
        ReportSection("Warnings", "warn", _per_cell(cells, job_warnings)),
        ReportSection(
            "Notes", "plain", _per_cell(cells, _remarks) + [ReportLine(report.name, n) for n in report.notes]
        ),
    ]
    return [section for section in every if section.entries]


def headline_counts(report: SweepReport) -> dict[str, str]:
    """The headline's parts, by the title of the section that each counts."""
    cells, new = report.cells, Counter(map(_section_of, report.regressions))
    counts = {
        "Got worse": (new["Got worse"], "regression", "regressions"),
        "Wrong outputs": (new["Wrong outputs"], "cell with wrong outputs", "cells with wrong outputs"),
        "New failures": (new["New failures"], "new failure", "new failures"),
        "Broken budgets": (sum(len(broken_budgets(c)) for c in cells), "broken budget", "broken budgets"),
        "Failed": (report.counts.get("failed", 0) - new["New failures"], "failed", "failed"),
        "Outputs differ": (
            sum(len(output_changes(c)) for c in cells),
            "cell whose outputs differ",
            "cells whose outputs differ",
        ),
        "Undecided": (sum(bool(doubts(cell, report)) for cell in cells), "undecided", "undecided"),
        "Holes": (report.counts.get("hole", 0), "hole", "holes"),
        "Missed slots": (len(report.missed), "missed slot", "missed slots"),
        "Still open": (len(report.still_open), "still open", "still open"),
        "Got better": (len(report.improvements), "improvement", "improvements"),
    }
    return {name: f"{n:,} {one if n == 1 else many}" for name, (n, one, many) in counts.items() if n}


def headline(report: SweepReport) -> str:
    parts = list(headline_counts(report).values())
    if report.exit_code == 0 and not report.gate:
        parts.insert(0, "nothing got worse")
    if accepted := sum(bool(finding.accepted) for finding in (*report.regressions, *report.still_open)):
        parts.append(f"{accepted:,} since accepted")
    measured = f"{report.counts.get('measured', 0):,} of {len(report.cells):,} cells measured"
    text = "; ".join(filter(None, (_standing(report), ", ".join(parts), measured)))
    return text[0].upper() + text[1:]


def title(report: SweepReport) -> str:
    labels = f" ({format_labels(report.labels)})" if report.labels else ""
    return f"{'Gate' if report.gate else 'Sweep'} {report.name}{labels}"


def digest(report: SweepReport) -> str:
    """Short enough for a chat. What was told before is only counted."""
    lines = [f"{title(report)}: {report.headline}."]
    for section in sections(report):
        if section.title not in ("Still open", "Warnings", "Notes"):
            lines.append(f"{section.title}:")
            for entry in section.entries[:_DIGEST_ENTRIES]:
                lines += [f"• {entry.subject}: {entry.text}", *(f"    {line}" for line in entry.details[:2])]
            if (more := len(section.entries) - _DIGEST_ENTRIES) > 0:
                lines.append(f"• and {more:,} more")
    return "\n".join([*lines, f"opfarm sweep report {report.id}"])


def finding_entry(finding: Finding) -> ReportLine:
    lead = "The op to blame" if finding.state in ("new", "open") else "The op that changed most"
    ops = [f"{op.name} ({op.type}): {op.change}" for op in finding.culprits]
    details = [f"{lead}: {ops[0]}."] if ops else []
    if finding.since and finding.previous:
        since, previous = _told_apart(finding.since, finding.previous)
        details.append(f"Since {since}; before that, {previous}.")
    elif finding.previous:
        details.append(f"Against the files of {_told_apart(finding.previous, finding.previous)[0]}.")
    details += [f"Also: {'; '.join(ops[1:])}."] if ops[1:] else []
    details += [mark.message for mark in finding.marks]
    if finding.cause:
        details.insert(0 if finding.cause == "device" else len(details), _CAUSES[finding.cause])
    if finding.accepted:
        details.insert(0, f"Since accepted by {finding.accepted.by} ({finding.accepted.at:%Y-%m-%d}).")
    if finding.job and finding.previous_job and finding.kind != "failure":
        details.append(f"opfarm compare {finding.previous_job} {finding.job}")
    elif finding.job and finding.previous and (not finding.since or finding.cause == "files"):  # It ran both.
        details.append(f"opfarm compare {finding.job}")
    elif finding.job:
        details.append(f"opfarm job show {finding.job}")
    return ReportLine(subject_of(finding), finding.summary, details, [finding])


def describe_change(metric: Metric, before: float, after: float) -> str:
    # Beside a best value such as 1, a change that matters is a tiny percentage.
    size = f"{format_ratio(after / before).lstrip('+-')} " if before and not metric.best else ""
    words = change_words(metric, worse=metric.is_worse(after, before))
    return f"{size}{words}, {format_metric(metric, before)} → {format_metric(metric, after)}"


def change_words(metric: Metric, *, worse: bool) -> str:
    direction = "higher" if worse == (metric.worse == "higher") else "lower"
    return metric.words[not worse] if metric.words else f"{direction} {metric.label}"


def describe_gate(check: GateCheck) -> str:
    interval = f" ({' to '.join(map(format_ratio, check.ci95))})" if check.ci95 else ""
    return f"{format_ratio(check.ratio)}{interval}" if check.ratio else ""


def describe_outputs(changed: Sequence[OutputCheck]) -> str:
    named = [c.name if c.cosine is None else f"{c.name} (cosine {c.cosine:.6g})" for c in changed]
    return ", ".join(named[:_NAMED_AT_MOST]) + (", …" if len(named) > _NAMED_AT_MOST else "")


def output_changes(cell: CellReport) -> list[str]:
    changed = cell.gate.changed_outputs if cell.gate else []
    return [f"its outputs differ from the baseline's: {describe_outputs(changed)}"] if changed else []


def job_warnings(cell: CellReport) -> list[str]:
    causes = [
        (layer, f": {layer.cause.replace('_', ' ')}" if layer.cause else "") for layer in cell.suspect_layers
    ]
    suspects = [f"The layer {layer.tensor} ({layer.op}) is a suspect{cause}." for layer, cause in causes]
    return [f"{notice.message} [{notice.code}]" for notice in cell.warnings] + suspects


def subject_of(about: Finding | CellReport) -> str:
    emulated = ", emulated" if about.emulated else ""
    return f"{about.model} on {about.device} ({about.configuration}{emulated})"


def format_labels(labels: Mapping[str, str]) -> str:
    return ", ".join(f"{key}={value}" for key, value in labels.items())


def broken_budgets(cell: CellReport) -> list[str]:
    return [_breach(check) for check in cell.budgets if check.state == "broken"]


def doubts(cell: CellReport, report: SweepReport) -> list[str]:
    """Why a cell that ran proves nothing."""
    if cell.status != "measured":
        return []
    unknown = [_metric_of(check).label for check in cell.budgets if check.state == "not_measured"]
    found = [f"its {name} has a budget, but was not measured" for name in unknown]
    if report.gate and cell.gate and cell.gate.verdict == "no_baseline":
        label = f"{report.gate.label}={report.gate.value}"
        found.append(f"no baseline: no sweep labelled {label} measured it here, or its files are gone")
    elif report.gate and cell.gate and cell.gate.verdict == "too_noisy" and cell.gate.ci95:
        found.append(f"too noisy to tell {describe_gate(cell.gate)} from {report.gate.fail_above:+.1%}")
    elif cell.gate and cell.gate.verdict == "too_noisy":
        found.append("too few rounds for an interval: leave `rounds` out, or raise it")
    return found


def _section_of(finding: Finding) -> str:
    if finding.kind == "wrong_output" and finding.previous is None:
        return "Wrong outputs"
    return "New failures" if finding.kind == "failure" else "Got worse"


def _standing(report: SweepReport) -> str | None:
    if report.status != "finished":
        return report.status
    if report.gate is None:
        return None
    verdict = {0: "passed", 4: "could not decide"}.get(report.exit_code or 0, "failed")
    return f"{verdict} at {report.gate.fail_above:+.1%} against {report.gate.label}={report.gate.value}"


def _metric_of(check: BudgetCheck) -> Metric:
    return next(metric for metric in METRICS.values() if metric.field == check.name)


def _breach(check: BudgetCheck) -> str:
    metric = _metric_of(check)
    value = "unbounded" if check.value is None else format_metric(metric, check.value)
    side = "over" if metric.worse == "higher" else "under"
    return f"{metric.label} {value}, {side} the budget of {format_metric(metric, check.limit)}"


def _told_apart(since: Origin, previous: Origin) -> tuple[str, str]:
    """By the labels that differ, where some do."""
    same = since.labels.items() & previous.labels.items() if since.labels != previous.labels else set()

    def name(origin: Origin) -> str:
        labels = format_labels({k: v for k, v in origin.labels.items() if (k, v) not in same})
        return f"{labels or f'sweep {origin.sweep}'} ({origin.at:%Y-%m-%d})"

    return name(since), name(previous)


def _is_told(cell: CellReport) -> bool:
    return any(finding.kind == "failure" and finding.state == "new" for finding in cell.findings)


def _remarks(cell: CellReport) -> list[str]:
    return [mark.message for mark in cell.marks if mark.kind in ("environment", "clocks")] + cell.notes


def _per_cell(cells: Iterable[CellReport], texts: Callable[[CellReport], list[str]]) -> list[ReportLine]:
    groups = defaultdict(list)
    for cell in cells:
        for text in texts(cell):
            groups[cell.device, text].append(cell)
    return [_grouped(group, text, []) for (_, text), group in groups.items()]


def _by_cause(cells: Iterable[CellReport]) -> list[ReportLine]:
    groups = defaultdict(list)
    for cell in cells:
        if cell.error:
            groups[cell.device, cell.error.message].append((cell, cell.error.hint))
    return [
        _grouped([cell for cell, _ in group], text, [hint] if (hint := group[0][1]) else [])
        for (_, text), group in groups.items()
    ]


def _grouped(cells: list[CellReport], text: str, details: list[str]) -> ReportLine:
    """A device that is away is one line, however many cells it has."""
    if len(cells) == 1:
        return ReportLine(subject_of(cells[0]), text, details, cells)
    models = list(dict.fromkeys(cell.model for cell in cells))
    named = ", ".join(models[:_NAMED_AT_MOST]) + (", …" if len(models) > _NAMED_AT_MOST else "")
    return ReportLine(f"{len(cells):,} cells on {cells[0].device} ({named})", text, details, cells)
