"""A gate's verdict on one cell, from the two sides that its job interleaved."""

from functools import partial

from sqlalchemy.orm import Session

from opfarm.analysis.comparison.compare import compare_interleaved
from opfarm.analysis.comparison.verdicts import gate_verdict
from opfarm.store.files import FileStore
from opfarm.store.tables.sweeps import CellRow
from opfarm.sweeps.history.figures import JobFigures, figures_of, reading_of, workload_of
from opfarm.sweeps.history.marks import changes_between
from opfarm.sweeps.history.series import Point
from opfarm.sweeps.report import CellReport, Finding, Gate, GateCheck
from opfarm.sweeps.sentences import change_words, describe_gate
from opfarm.sweeps.verdicts.findings import (
    added_faults,
    culprits_between,
    describe_fault,
    stored_result,
    worded,
)
from opfarm.units import format_us
from opfarm_protocol.metrics import LATENCY, SIMILARITY, lowest_similarity
from opfarm_protocol.result import Measurements, OutputCheck, Result
from opfarm_protocol.spec import JobSpec


def judge_gate(session: Session, files: FileStore, row: CellRow, cell: CellReport, gate: Gate) -> CellReport:
    if cell.status != "measured":
        return cell
    cell.gate = GateCheck(verdict="no_baseline")
    result = stored_result(session, files, cell.job)
    if row.baseline is None or result is None or result.baseline is None:
        return cell
    if sides_compare(result):
        spec, stored = JobSpec.model_validate(row.spec), Point.model_validate(row.baseline)
        _compare(cell, result, result.baseline.measurements, spec, stored, gate)
    else:
        cell.notes.append("Its baseline ran with another runner or on an emulator, so they do not compare.")
    _compare_outputs(cell, cell.gate, result.baseline.compared_outputs)
    return cell


def _compare_outputs(cell: CellReport, check: GateCheck, outputs: list[OutputCheck]) -> None:
    """The budget holds both against the baseline and against the cell's own reference."""
    check.outputs = [output.model_copy(update={"sketch": []}) for output in outputs]
    lowest, own = lowest_similarity(outputs), cell.value(SIMILARITY)
    if lowest is None:
        cell.notes.append("Its outputs could not be compared with the baseline's.")
    else:
        lowest = min(lowest, 1 if own is None else own)
        setattr(cell, SIMILARITY.field, lowest)
    for budget in (one for one in cell.budgets if one.name == SIMILARITY.field):
        if lowest is not None:
            budget.value, budget.state = lowest, "broken" if lowest < budget.limit else "met"
        elif budget.state == "met":
            budget.value, budget.state = None, "not_measured"


def sides_compare(result: Result) -> bool:
    old, new = result.baseline.measurements.runtime if result.baseline else None, result.runtime
    return old is not None and (old.runner, old.emulated) == (new.runner, new.emulated)


def _compare(
    cell: CellReport, result: Result, baseline: Measurements, spec: JobSpec, stored: Point, gate: Gate
) -> None:
    """`stored` is the point whose files the job ran again."""
    comparison, before, after = compare_interleaved(result), figures_of(baseline), reading_of(result)
    cell.ratio, after.workload = comparison.ratio, workload_of(spec)
    # Both sides ran under today's clocks, whatever they were on the baseline's own night.
    cell.marks = [mark for mark in changes_between(stored, after) if mark.kind != "clocks"]
    is_same = (
        spec.baseline and workload_of(spec.baseline) == after.workload and baseline.runtime == result.runtime
    )
    cell.gate = GateCheck(
        verdict="unchanged" if is_same else gate_verdict(comparison.ci95, gate.fail_above),
        ratio=comparison.ratio,
        ci95=comparison.ci95,
        baseline_latency_us=before.latency_us,
    )
    names = cell.model_dump(include={"model", "device", "configuration", "emulated", "job", "marks"})
    found = partial(Finding, **names, state="new", previous=stored.origin)
    if cell.gate.verdict == "slower":
        times = " → ".join(format_us(side.latency_us) for side in (before, after) if side.latency_us)
        words = change_words(worded(LATENCY, after), worse=True)
        slower = found(kind="latency", summary=f"{words} by {describe_gate(cell.gate)}, {times}")
        slower.before, slower.after, slower.ratio = before.latency_us, after.latency_us, comparison.ratio
        slower.culprits = culprits_between(baseline, result, "decode", slower=True)
        cell.findings.append(slower)
    reference = _completed(before, stored)
    for kind in ("fallback", "wrong_output"):
        if added_faults(kind, reference, after):
            summary, culprits = describe_fault(kind, reference, after)
            cell.findings.append(found(kind=kind, summary=summary, culprits=culprits))


def _completed(fresh: JobFigures, stored: Point) -> JobFigures:
    """What the baseline's new run does not show is taken from its stored one."""
    unknown = [name for name in ("fallbacks", "wrong_outputs") if getattr(fresh, name) is None]
    return fresh.model_copy(update={name: getattr(stored, name) for name in unknown})
