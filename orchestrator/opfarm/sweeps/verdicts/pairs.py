"""Judges a night whose model or runtime is new by jobs that interleave it with the last night's files."""

import math
from collections.abc import Sequence

from opfarm.analysis.comparison.model import Comparison
from opfarm.sweeps.history.series import OpenFinding
from opfarm.sweeps.report import Culprit, Finding
from opfarm.sweeps.sentences import describe_change
from opfarm.sweeps.verdicts.findings import worded
from opfarm.sweeps.verdicts.night import CellNight
from opfarm.units import format_ratio
from opfarm_protocol.metrics import LATENCY

_LIMIT = 1 + LATENCY.least_change


def files_changed(night: CellNight) -> bool:
    """Since its last measured night. A runtime that was replaced in place is gone, so that does not count."""
    old, new = night.last_measured, night.point
    if old is None or new.status != "measured" or night.overtaken:
        return False
    weights = old.workload and new.workload and old.workload.model != new.workload.model
    return bool(weights) or (old.model_sha256, old.bundle) != (new.model_sha256, new.bundle)


def wants_pair(pairs: Sequence[Comparison | None]) -> bool:
    """A second pair decides where the first shows a step, but its interval reaches below the least."""
    return not pairs or (len(pairs) == 1 and _is_suspect(pairs[0]) and not _is_certain(pairs[0]))


def judge_pairs(night: CellNight, pairs: Sequence[Comparison | None]) -> bool:
    """True if they decide tonight's latency. None is a pair that did not run."""
    pair, opened = pairs[-1] if pairs else None, night.standing.open_of(LATENCY.key)
    if pair and (_is_certain(pair) or (len(pairs) > 1 and all(map(_is_suspect, pairs)))):
        finding = _finding(night, pair)
        finding.culprits = [Culprit(name=op.name, type=op.type, change=op.summary) for op in pair.culprits]
        night.open(OpenFinding(since=night.point.number, finding=finding, worse_by=pair.ratio, paired=True))
        return True
    is_faster = pair and pair.ci95 and pair.ci95[1] < 1
    height = math.prod(one.height for one in opened)
    if pair and is_faster and opened and height * (pair.ratio or 1) <= min(_LIMIT, math.sqrt(height)):
        finding = _finding(night, pair)
        finding.state, finding.summary = "recovered", f"back to normal, {finding.summary}"
        night.cell.findings.append(finding)
        night.standing.close(LATENCY.key)
        return True
    if pair and pair.ci95 and pair.ci95[1] > _LIMIT:
        shown = " to ".join(map(format_ratio, pair.ci95))
        night.cell.notes.append(f"Against the last night's files it was too noisy to tell: {shown}.")
    night.point.files_cleared = bool(pair and pair.ci95 and pair.ci95[1] <= _LIMIT)
    if is_faster or not (pair and pair.ci95):
        for one in opened:
            one.paired = False  # Only the history can tell what is left of it.
    return False


def acquit_files(night: CellNight, pair: Comparison) -> None:
    """The history's step is the device's if the earlier files have made most of it too."""
    for opened in night.standing.open_of(LATENCY.key):
        finding, is_level = opened.finding, pair.ci95 and pair.ci95[1] < math.sqrt(opened.height)
        if opened.since == night.point.number and is_level:
            finding.cause = "device"


def _finding(night: CellNight, pair: Comparison) -> Finding:
    before, ratio = pair.a.latency_us or 0, pair.ratio or 1
    figures = {"before": before, "after": before * ratio, "ratio": ratio}
    summary = describe_change(worded(LATENCY, night.point), before, before * ratio)
    jobs = {"job": pair.b.job, "previous_job": None}
    return night.finding(
        LATENCY.key, summary, night.last_measured, night.point, **figures, **jobs, cause="files"
    )


def _is_suspect(pair: Comparison | None) -> bool:
    return bool(pair and pair.ci95 and pair.ci95[0] > 1 and (pair.ratio or 1) >= _LIMIT)


def _is_certain(pair: Comparison | None) -> bool:
    return bool(pair and pair.ci95 and pair.ci95[0] > _LIMIT)
