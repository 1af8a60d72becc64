"""Judges a sweep's measured cells outside the write lock, and stores each verdict that still holds."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass

from pydantic import TypeAdapter
from sqlalchemy import select
from sqlalchemy.orm import Session

from opfarm.analysis.comparison.compare import compare_interleaved
from opfarm.analysis.comparison.model import Comparison
from opfarm.analysis.nightly_series import Series, SweepNoise, sweep_noise
from opfarm.store.database import Store
from opfarm.store.tables.sweeps import CellRow, PointRow, SeriesRow, SweepRow
from opfarm.sweeps.history.baselines import stored_baseline
from opfarm.sweeps.history.figures import JobFigures, Readings
from opfarm.sweeps.history.series import Standing, past_points
from opfarm.sweeps.report import CellReport, Gate
from opfarm.sweeps.runs.report import cell_report, origin_of
from opfarm.sweeps.verdicts.findings import blame_ops, stored_result
from opfarm.sweeps.verdicts.gate import judge_gate, sides_compare
from opfarm.sweeps.verdicts.night import CellNight
from opfarm.sweeps.verdicts.night_rules import judge_night, series_of
from opfarm.sweeps.verdicts.pairs import files_changed, wants_pair
from opfarm_protocol.metrics import METRICS

_CELLS_PER_WRITE = 100


@dataclass(frozen=True)
class _Verdict:
    cell: CellRow
    outcome: CellReport
    night: CellNight | None = None
    revision: int = 0


def judge_measured(store: Store, sweep: SweepRow) -> None:
    noise = None if sweep.gate else _noise(store, sweep)
    while True:
        with store.read() as session:
            measured = select(CellRow).filter_by(sweep=sweep.number, state="measured")
            cells = session.scalars(measured.limit(_CELLS_PER_WRITE)).all()
            verdicts = [_judge(store, session, sweep, cell, noise) for cell in cells]
        if not verdicts or not _keep(store, sweep, verdicts):
            return


def _judge(
    store: Store, session: Session, sweep: SweepRow, cell: CellRow, noise: SweepNoise | None
) -> _Verdict:
    if noise is None:
        gate = Gate.model_validate(sweep.gate)
        return _Verdict(cell, judge_gate(session, store.files, cell, cell_report(cell), gate))
    if cell.series is None:
        return _Verdict(cell, cell_report(cell))
    series = session.get_one(SeriesRow, cell.series)
    night = _night(session, sweep, cell, series)
    pairs = [_comparison(store, session, reading) for reading in night.readings.pairs]
    if files_changed(night) and wants_pair(pairs) and _ask_for_pair(store, session, series, night):
        return _Verdict(cell, night.cell, night, series.revision)
    for failed in (reading.error for reading in night.readings.pairs if reading.error):
        night.cell.notes.append(f"It could not be paired with the last night's files: {failed.message}")
    judge_night(night, noise, pairs)
    for finding in () if night.wants_rerun else (*night.cell.findings, *(o.finding for o in night.opened)):
        if finding.kind in METRICS and METRICS[finding.kind].timed and finding.state in ("new", "improved"):
            blame_ops(session, store.files, finding)
    night.tell_open()
    return _Verdict(cell, night.cell, night, series.revision)


def _ask_for_pair(store: Store, session: Session, series: SeriesRow, night: CellNight) -> bool:
    found = stored_baseline(session, series.number, None, store.files.retain)
    if found is None:
        night.cell.notes.append("The last night's files are gone, so only its history judges it.")
    elif not found[1].sustained_s:  # That cannot be interleaved.
        night.readings.pair_with, night.wants_rerun = found[1], True
    return night.wants_rerun


def _comparison(store: Store, session: Session, pair: JobFigures) -> Comparison | None:
    result = stored_result(session, store.files, pair.job) if pair.status == "measured" else None
    return compare_interleaved(result) if result and sides_compare(result) else None


def _night(session: Session, sweep: SweepRow, cell: CellRow, series: SeriesRow) -> CellNight:
    standing = Standing.model_validate(series.standing)
    past = past_points(session, series.number, standing)
    readings = Readings.model_validate(cell.readings)
    return CellNight(cell_report(cell), readings, sweep.number, origin_of(sweep), past, standing)


def _keep(store: Store, sweep: SweepRow, verdicts: Sequence[_Verdict]) -> bool:
    """False once the sweep has ended."""
    with store.write() as session:
        if session.get_one(SweepRow, sweep.number).status != "running":
            return False
        for verdict in verdicts:
            cell = session.get_one(CellRow, verdict.cell.number)
            if (cell.state, cell.readings) == ("measured", verdict.cell.readings):
                _keep_one(session, cell, verdict)
        return True


def _keep_one(session: Session, cell: CellRow, verdict: _Verdict) -> None:
    if night := verdict.night:
        series = session.get_one(SeriesRow, cell.series)
        if series.revision != verdict.revision:
            return
        if night.wants_rerun:
            cell.state, cell.readings = "pending", night.readings.model_dump(mode="json")
            return
        series.standing, series.is_open = night.standing.model_dump(mode="json"), bool(night.standing.open)
        series.revision, series.last_sweep = series.revision + 1, max(series.last_sweep, cell.sweep)
        keys = {"series": series.number, "sweep": cell.sweep, "cell": cell.number}
        point = night.point.model_dump(mode="json", exclude_defaults=True)
        session.add(PointRow(**keys, succeeded=night.point.status == "measured", point=point))
    cell.state, cell.outcome = "judged", verdict.outcome.model_dump(mode="json")


def _noise(store: Store, sweep: SweepRow) -> SweepNoise:
    """The first process to pool it decides."""
    stored = sweep.noise
    if stored is None:
        with store.read() as session:
            pooled = sweep_noise(_all_series(session, sweep))
        with store.write() as session:
            row = session.get_one(SweepRow, sweep.number)
            stored = row.noise = row.noise or asdict(pooled)
    return TypeAdapter(SweepNoise).validate_python(stored)


def _all_series(session: Session, sweep: SweepRow) -> Iterator[Series]:
    cells = select(CellRow, SeriesRow).join(SeriesRow).where(CellRow.sweep == sweep.number)
    for cell, series in session.execute(cells).all():
        yield from series_of(_night(session, sweep, cell, series))
