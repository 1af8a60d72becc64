"""Judges what a night can have or lack: a failure, fallback, and outputs that are wrong or changed."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from opfarm.analysis.outputs import compare_sketches
from opfarm.sweeps.history.figures import JobFigures
from opfarm.sweeps.history.series import OpenFinding, Point
from opfarm.sweeps.report import FindingKind
from opfarm.sweeps.sentences import describe_outputs
from opfarm.sweeps.verdicts.findings import MENDED, added_faults, describe_fault, faults_of
from opfarm.sweeps.verdicts.night import CellNight
from opfarm_protocol.result import OutputCheck

_UNKNOWN: Mapping[FindingKind, dict[str, Any]] = {
    "failure": {"status": "hole"},
    "fallback": {"fallbacks": None, "fallback_ops": None},
    "wrong_output": {"wrong_outputs": None},
}
_RIGHT = JobFigures(status="measured", wrong_outputs=[])
_CHANGED = "changed_output"


def judge_fault(night: CellNight, kind: FindingKind) -> None:
    faults, opened = faults_of(kind, night.point), night.standing.open_of(kind)
    last = next((point for point in reversed(night.past) if faults_of(kind, point) is not None), None)
    before = _RIGHT if kind == "wrong_output" and _is_untold(night, kind) else last
    if faults is None or before is None:
        return
    if opened and not faults - Counter(opened[0].tolerated):
        _mend(night, kind, last)
    elif added_faults(kind, before, night.point):
        summary, culprits = describe_fault(kind, before, night.point)
        if before is _RIGHT and last and last.wrong_outputs:
            last = None
        summary = f"now {summary}" if last and kind == "wrong_output" else summary
        # A file that cannot even be read made no job, and there is nothing to run again.
        runs = night.readings.runs
        if last and night.point.job and sum(run.status == night.point.status for run in runs) < 2:
            night.confirm(summary, len(runs) == 1)
            # Stored as a fact, it would be tomorrow's normal and never be told.
            night.point = night.point.model_copy(update=_UNKNOWN[kind])
            return
        finding = night.finding(kind, summary, last, night.point, culprits=culprits)
        tolerated = dict(faults_of(kind, before) or {})
        night.open(OpenFinding(since=night.point.number, finding=finding, tolerated=tolerated))


def judge_outputs(night: CellNight) -> None:
    """The same model on the same inputs must give the answers that it gave before."""
    last, point, standing = night.last_measured, night.point, night.standing
    tonight, opened = night.readings.typical.outputs, standing.open_of(_CHANGED)
    if point.status != "measured":
        return
    old, new = last.workload if last else None, point.workload
    if not (old and new and (old.model, old.inputs) == (new.model, new.inputs)):
        night.cell.notes += [
            f"Open until the model or its inputs changed: {o.finding.summary}" for o in opened
        ]
        standing.close(_CHANGED)
        standing.outputs = tonight
    elif not standing.outputs or any(output.wrong for output in standing.outputs):
        standing.outputs = tonight or standing.outputs
    elif opened and {check.verdict for check in compare_sketches(tonight, opened[0].outputs)} == {"match"}:
        _mend(night, _CHANGED, last)
        standing.outputs = tonight
    elif not any(output.wrong for output in tonight) and (changed := _differing(tonight, standing.outputs)):
        summary = f"its outputs changed, though the model and inputs did not: {describe_outputs(changed)}"
        first, *reruns = night.readings.measured
        if not reruns:
            night.confirm(summary, len(night.readings.runs) == 1)
        elif _differing(reruns[0].outputs, first.outputs):
            night.cell.notes.append("Its outputs differ from run to run, so nights cannot be compared.")
        else:
            finding = night.finding(_CHANGED, summary, last, point)
            night.open(OpenFinding(since=point.number, finding=finding, outputs=standing.outputs))
            standing.outputs = tonight


def _differing(new: Sequence[OutputCheck], old: Sequence[OutputCheck]) -> list[OutputCheck]:
    return [check for check in compare_sketches(new, old) if check.wrong]


def _is_untold(night: CellNight, kind: FindingKind) -> bool:
    """Wrong outputs need no better night before them. Release 0.1.0 kept an accept among the baselines."""
    standing = night.standing
    was_accepted = standing.baselines.get(kind, -1) >= standing.environment_since
    return not (standing.open_of(kind) or standing.in_force(kind) or was_accepted)


def _mend(night: CellNight, kind: FindingKind, last: Point | None) -> None:
    night.cell.findings.append(night.finding(kind, MENDED[kind], last, night.point, state="recovered"))
    night.standing.close(kind)
