"""What got worse between two jobs: the ops behind a slowdown, failures, fallbacks and wrong outputs."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

from sqlalchemy import select
from sqlalchemy.orm import Session

from opfarm.analysis.comparison.compare import changes_by_phase
from opfarm.analysis.comparison.ops import culprits_of
from opfarm.store.files import FileStore
from opfarm.store.jobs import full_result
from opfarm.store.tables import JobRow
from opfarm.sweeps.history.figures import JobFigures
from opfarm.sweeps.report import Culprit, Finding, FindingKind
from opfarm_protocol.metrics import LATENCY, METRICS, Metric, MetricValues
from opfarm_protocol.result import GenerationPhase, Measurements, Result

FAULT_KINDS: tuple[FindingKind, ...] = ("failure", "fallback", "wrong_output")
MENDED: Mapping[FindingKind, str] = {
    "failure": "runs again",
    "fallback": "its ops are back on the backend",
    "wrong_output": "its outputs are right again",
    "changed_output": "its outputs are as they were",
}
_NAMED_AT_MOST = 5


def blame_ops(session: Session, files: FileStore, finding: Finding) -> None:
    before, after = (stored_result(session, files, job) for job in (finding.previous_job, finding.job))
    if before and after:
        phase = METRICS[finding.kind].phase or "decode"  # A language model's latency is a decode step.
        finding.culprits = culprits_between(before, after, phase, slower=finding.state == "new")


def culprits_between(
    before: Measurements, after: Measurements, phase: GenerationPhase, *, slower: bool
) -> list[Culprit]:
    """`phase` counts only for a language model."""
    changes = [change for change in changes_by_phase(before, after) if change.phase in (None, phase)]
    return [
        Culprit(name=op.name, type=op.type, change=op.summary) for op in culprits_of(changes, slower=slower)
    ]


def worded(metric: Metric, figures: MetricValues) -> Metric:
    """A language model's latency is a decode step, and a change in it says so."""
    decode = METRICS["decode_rate"]
    return replace(metric, words=decode.words) if metric is LATENCY and figures.value(decode) else metric


def stored_result(session: Session, files: FileStore, job_id: str | None) -> Result | None:
    """None once the job has been cleaned away."""
    job = session.scalar(select(JobRow).where(JobRow.id == job_id))
    return full_result(session, job, files) if job else None


def faults_of(kind: FindingKind, reading: JobFigures) -> Counter[str] | None:
    """None where the job cannot tell. Ops count by type, as an export may rename every one."""
    if reading.status == "hole":
        return None
    if kind == "failure":
        return Counter(["failed"] if reading.status == "failed" else [])
    if kind == "fallback":
        return None if reading.fallbacks is None else Counter(op.type for op in reading.fallbacks)
    return None if reading.wrong_outputs is None else Counter("wrong" for _ in reading.wrong_outputs)


def added_faults(kind: FindingKind, before: JobFigures, after: JobFigures) -> Counter[str]:
    old, new = faults_of(kind, before), faults_of(kind, after)
    return Counter() if old is None or new is None else new - old


def describe_fault(kind: FindingKind, before: JobFigures, after: JobFigures) -> tuple[str, list[Culprit]]:
    if kind == "failure":
        return f"now fails: {after.error.message if after.error else 'no reason was given'}", []
    if kind == "wrong_output":
        return f"gives wrong outputs: {', '.join((after.wrong_outputs or [])[:_NAMED_AT_MOST])}", []
    added = added_faults(kind, before, after)
    ops = [op for op in after.fallbacks or [] if op.type in added and op not in (before.fallbacks or [])]
    culprits = [Culprit(name=op.name, type=op.type, change="fell back") for op in ops[:_NAMED_AT_MOST]]
    types = ", ".join(f"{count} × {name}" for name, count in added.most_common(_NAMED_AT_MOST))
    return f"new fallback: {types}", culprits
