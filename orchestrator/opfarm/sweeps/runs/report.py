"""Makes a sweep's report, and its exit code, from its rows."""

from collections import Counter
from collections.abc import Sequence
from itertools import product

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from opfarm.errors import NotFound, SpecError
from opfarm.store.database import Store, moment
from opfarm.store.tables import Document
from opfarm.store.tables.sweeps import CellRow, MissedSlotRow, SeriesRow, SweepRow
from opfarm.sweeps.history.figures import JobFigures, Readings, unmeasured
from opfarm.sweeps.history.series import Standing
from opfarm.sweeps.plan import Budgets
from opfarm.sweeps.report import (
    BudgetCheck,
    CellReport,
    Finding,
    MissedSlot,
    Origin,
    SweepReport,
    SweepSummary,
)
from opfarm.sweeps.sentences import headline
from opfarm_protocol.metrics import Metric
from opfarm_protocol.result import JobError

_SHORTEST_PREFIX = 4
_RANKS = {
    "latency": 1,
    "fallback": 2,
    "wrong_output": 3,
    "changed_output": 3,
    "output_error": 4,
    "failure": 6,
}
"""The worst findings come first. Any other metric has rank 5."""
_CANCELLED = JobError(kind="infrastructure", message="The sweep was cancelled.")


def find_sweep(session: Session, wanted: str) -> SweepRow:
    """By its id or the start of it; by a name, the newest that is no gate."""
    newest = select(SweepRow).order_by(SweepRow.number.desc()).limit(1)
    for query in (newest.filter_by(id=wanted), newest.filter_by(name=wanted)):
        if sweep := session.scalar(query.where(SweepRow.gate.is_(None))) or session.scalar(query):
            return sweep
    begun = select(SweepRow).where(SweepRow.id.startswith(wanted, autoescape=True)).limit(2)
    found = session.scalars(begun).all() if len(wanted) >= _SHORTEST_PREFIX else []
    if len(found) > 1:
        raise SpecError(f"More than one sweep's id starts with {wanted!r}.", "Give more of it.")
    if not found:
        raise NotFound(f"There is no sweep {wanted!r}.", "`opfarm sweep list` shows the newest.")
    return found[0]


def sweep_report(store: Store, wanted: str) -> SweepReport:
    with store.read() as session:
        return report_of(session, find_sweep(session, wanted))


def list_sweeps(
    store: Store,
    name: str | None,
    before: str | None,
    limit: int,
    *,
    gate: bool | None = None,
    partial: bool = False,
) -> list[SweepSummary]:
    query = select(SweepRow).order_by(SweepRow.number.desc()).limit(max(limit, 0))
    if gate is not None:
        query = query.where(SweepRow.gate.is_not(None) if gate else SweepRow.gate.is_(None))
    with store.read() as session:
        if name is not None:
            query = query.where(
                SweepRow.name.icontains(name, autoescape=True) if partial else SweepRow.name == name
            )
        if before is not None:
            query = query.where(SweepRow.number < find_sweep(session, before).number)
        return [summary_of(session, sweep) for sweep in session.scalars(query).all()]


def origin_of(sweep: SweepRow) -> Origin:
    return Origin(sweep=sweep.id, at=moment(sweep.started_at), labels=sweep.labels)


def summary_of(session: Session, sweep: SweepRow) -> SweepSummary:
    """Reads no cell's figures, so a running sweep's counts are only `done` and `waiting`."""
    return SweepSummary(**_identity(sweep), **(sweep.ending or _progress(session, sweep)))


def report_of(session: Session, sweep: SweepRow) -> SweepReport:
    rows = session.scalars(select(CellRow).filter_by(sweep=sweep.number).order_by(CellRow.number))
    cells = [cell_report(row, cancelled=sweep.status == "cancelled") for row in rows]
    for cell in () if sweep.gate else cells:
        _note_accepted(session, sweep, cell)
    missed = select(MissedSlotRow).filter_by(sweep=sweep.number).order_by(MissedSlotRow.slot)
    report = SweepReport(
        **_identity(sweep),
        counts=Counter(cell.status for cell in cells),
        headline="",
        exit_code=None,
        regressions=_findings(cells, "new"),
        still_open=_findings(cells, "open"),
        improvements=_findings(cells, "recovered") + _findings(cells, "improved"),
        missed=[MissedSlot(slot=moment(row.slot), reason=row.reason) for row in session.scalars(missed)],
        notes=sweep.notes,
        cells=cells,
    )
    report.exit_code = None if sweep.status == "running" else _exit_code(report)
    report.headline = headline(report)
    return report


def _note_accepted(session: Session, sweep: SweepRow, cell: CellReport) -> None:
    told = [finding for finding in cell.findings if finding.state in ("new", "open")]
    standing = (
        Standing.model_validate(session.get_one(SeriesRow, cell.series).standing) if told else Standing()
    )
    for finding, one in product(told, standing.accepted):
        was = one.was.finding
        if (was.kind, was.since) == (finding.kind, finding.since) and one.until >= sweep.number:
            finding.accepted = one.accepted


def cell_report(cell: CellRow, *, cancelled: bool = False) -> CellReport:
    """Its verdict; until it has one, its figures and budgets alone."""
    if cell.outcome:
        return CellReport.model_validate(cell.outcome | {"judged": True})
    names: Document = {name: getattr(cell, name) for name in ("model", "device", "configuration", "series")}
    readings = Readings.model_validate(cell.readings)
    if not readings.runs and not cancelled:
        return CellReport(**names, status="waiting", job=cell.job_id)
    typical = readings.typical if readings.runs else unmeasured(_CANCELLED)
    failures = [run.error.message for run in readings.runs if run.status == "failed" and run.error]
    return CellReport(
        **names,
        **typical.model_dump(),
        reruns=[run.job for run in (*readings.runs, *readings.pairs) if run.job and run is not typical],
        emulated=typical.environment.emulated,
        budgets=[_check(typical, *limit) for limit in Budgets.model_validate(cell.budgets).known().items()],
        notes=[f"One of its runs failed: {text}" for text in failures if typical.status == "measured"],
    )


def _check(reading: JobFigures, metric: Metric, limit: float) -> BudgetCheck:
    check = BudgetCheck(name=metric.field, limit=limit, value=reading.value(metric), state="not_measured")
    if metric.against_cpu and reading.unbounded_error:
        check.value, check.state = None, "broken"
    elif check.value is not None:
        check.state = "broken" if metric.is_worse(check.value, limit) else "met"
    return check


def _exit_code(report: SweepReport) -> int:
    budgets = {check.state for cell in report.cells for check in cell.budgets}
    if report.regressions or "broken" in budgets:
        return 3
    incomplete = report.status == "cancelled" or not report.cells or "hole" in report.counts
    if "failed" in report.counts or (incomplete and not report.gate):
        return 1
    unproven = report.gate and not all(
        c.gate and c.gate.verdict in ("passed", "unchanged") for c in report.cells
    )
    return 4 if incomplete or unproven or "not_measured" in budgets else 0


def _findings(cells: Sequence[CellReport], state: str) -> list[Finding]:
    found = [finding for cell in cells for finding in cell.findings if finding.state == state]
    return sorted(found, key=lambda f: (_RANKS.get(f.kind, 5), -max(f.ratio or 1, 1 / (f.ratio or 1))))


def _identity(sweep: SweepRow) -> Document:
    times = {name: getattr(sweep, name) for name in ("slot", "started_at", "finished_at")}
    return {
        **{name: getattr(sweep, name) for name in ("id", "name", "status", "owner", "labels", "gate")},
        **{name: None if seconds is None else moment(seconds) for name, seconds in times.items()},
    }


def _progress(session: Session, sweep: SweepRow) -> Document:
    by_state = select(CellRow.state, func.count()).filter_by(sweep=sweep.number).group_by(CellRow.state)
    states = Counter({state: count for state, count in session.execute(by_state)})  # noqa: C416
    done = states["measured"] + states["judged"]
    text = f"{done:,} of {states.total():,} cells done"
    if sweep.noise and done < states.total():
        text += "; running suspects again"
    if sweep.absent:
        text += f"; waiting for {', '.join(sorted(sweep.absent)[:3])}"
    return {"counts": {"done": done, "waiting": states.total() - done}, "headline": text, "exit_code": None}
