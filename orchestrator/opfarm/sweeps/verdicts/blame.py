"""Names the ops behind a change of latency."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from opfarm.analysis.comparison.ops import culprits_of, op_changes
from opfarm.store.files import FileStore
from opfarm.store.jobs import full_result
from opfarm.store.tables import JobRow
from opfarm.sweeps.report import Culprit, Finding
from opfarm_protocol.result import Measurements, Result


def blame_ops(session: Session, files: FileStore, finding: Finding) -> None:
    before, after = (stored_result(session, files, job) for job in (finding.previous_job, finding.job))
    if before and after:
        finding.culprits = culprits_between(before, after, slower=finding.state == "new")


def culprits_between(before: Measurements, after: Measurements, *, slower: bool) -> list[Culprit]:
    changes = culprits_of(op_changes(before, after), slower=slower)
    return [Culprit(name=op.name, type=op.type, change=op.summary) for op in changes]


def stored_result(session: Session, files: FileStore, job_id: str | None) -> Result | None:
    """None once the job has been cleaned away."""
    job = session.scalar(select(JobRow).where(JobRow.id == job_id))
    return full_result(session, job, files) if job else None
