"""Judges what a night can have or lack: a failure, fallback, and outputs that are wrong or changed."""

from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

from opfarm.sweeps.history.figures import JobFigures
from opfarm.sweeps.history.series import OpenFinding, Point
from opfarm.sweeps.report import FindingKind
from opfarm.sweeps.sentences import describe_outputs
from opfarm.sweeps.verdicts.findings import MENDED, added_faults, describe_fault, faults_of
from opfarm.sweeps.verdicts.night import CellNight
from opfarm_protocol.result import OutputCheck

ChangedOutputs = Callable[[str | None, str | None], list[OutputCheck] | None]
"""Of two jobs, the second's outputs that differ from the first's. None where they cannot be compared."""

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


def judge_outputs(night: CellNight, changed_between: ChangedOutputs) -> None:
    """The same model on the same inputs must give the answers that it gave before."""
    last, point, opened = night.last_measured, night.point, night.standing.open_of(_CHANGED)
    if last is None or point.status != "measured":
        return
    old, new = last.workload, point.workload
    if not (old and new and (old.model, old.inputs) == (new.model, new.inputs)):
        night.cell.notes += [
            f"Open until the model or its inputs changed: {o.finding.summary}" for o in opened
        ]
        night.standing.close(_CHANGED)
    elif opened and changed_between(opened[0].finding.previous_job, point.job) == []:
        _mend(night, _CHANGED, last)
    elif not (point.wrong_outputs or last.wrong_outputs) and (
        changed := changed_between(last.job, point.job)
    ):
        summary = f"its outputs changed, though the model and inputs did not: {describe_outputs(changed)}"
        first, *reruns = night.readings.measured
        if not reruns:
            night.confirm(summary, len(night.readings.runs) == 1)
        elif changed_between(first.job, reruns[0].job):
            night.cell.notes.append("Its outputs differ from run to run, so nights cannot be compared.")
        else:
            night.open(OpenFinding(since=point.number, finding=night.finding(_CHANGED, summary, last, point)))


def _is_untold(night: CellNight, kind: FindingKind) -> bool:
    """Wrong outputs need no better night before them. Release 0.1.0 kept an accept among the baselines."""
    standing = night.standing
    was_accepted = standing.baselines.get(kind, -1) >= standing.environment_since
    return not (standing.open_of(kind) or standing.in_force(kind) or was_accepted)


def _mend(night: CellNight, kind: FindingKind, last: Point | None) -> None:
    night.cell.findings.append(night.finding(kind, MENDED[kind], last, night.point, state="recovered"))
    night.standing.close(kind)
