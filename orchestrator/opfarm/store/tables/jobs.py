"""Jobs, their queue, and their attempts."""

import hashlib
import json
from itertools import combinations

from sqlalchemy import BigInteger, ForeignKey, Index
from sqlalchemy.orm import Mapped, mapped_column, relationship, validates

from opfarm.store.tables.base import Base, Document

FILTER_PAIRS = tuple(combinations(("model_name", "device_name", "owner", "status"), 2))
"""Each has an index, or a list would read all of one filter's jobs to learn that none passes the other."""


class JobRow(Base):
    __tablename__ = "jobs"
    __table_args__ = (
        Index(None, "lane_id", "number"),
        Index(None, "kind", "number"),
        Index(None, "status", "kind", "number"),
        Index(None, "model_name", "kind", "number"),
        Index(None, "device_name", "kind", "number"),
        Index(None, "owner", "kind", "number"),
        Index(None, "sweep_id", "kind", "number"),
        Index(None, "interleaved", "kind", "number"),
        Index(None, "model_sha256", "status"),
        *(Index(None, *pair, "kind", "number") for pair in FILTER_PAIRS),
    )

    number: Mapped[int] = mapped_column(primary_key=True)
    id: Mapped[str] = mapped_column(unique=True)
    kind: Mapped[str] = mapped_column(default="run")
    """`run`; or `check` or `recovery`, which look after a device and stay out of lists."""
    status: Mapped[str]
    lane_id: Mapped[str | None]
    """Set for as long as it is queued."""
    sweep_id: Mapped[str | None]
    owner: Mapped[str]
    selector: Mapped[str | None]
    priority: Mapped[int] = mapped_column(default=0)
    labels: Mapped[dict[str, str]]
    model_name: Mapped[str]
    model_sha256: Mapped[str | None]
    device_name: Mapped[str | None]
    """Its latest attempt's device; before the first attempt, its selector."""
    spec: Mapped[Document | None]
    """Null for an imported profile, and for a health check."""
    interleaved: Mapped[bool] = mapped_column(default=False)
    """Its spec has a baseline."""
    attempts: Mapped[int] = mapped_column(default=0)
    cancel_requested: Mapped[bool] = mapped_column(default=False)
    submitted_at: Mapped[float]
    started_at: Mapped[float | None]
    finished_at: Mapped[float | None]
    error: Mapped[Document | None]
    summary: Mapped[Document | None]
    """The short fields of its result."""
    detail: Mapped[Document | None] = mapped_column(deferred=True)
    """The long ones, which a list never reads."""

    label_rows: Mapped[list["JobLabelRow"]] = relationship(cascade="all, delete-orphan", passive_deletes=True)

    @validates("labels")
    def _index_labels(self, _: str, labels: dict[str, str]) -> dict[str, str]:
        self.label_rows = [JobLabelRow(label=label_digest(*pair)) for pair in labels.items()]
        return labels


class JobLabelRow(Base):
    """Finds the jobs that have a label, without reading the others."""

    __tablename__ = "job_labels"

    label: Mapped[str] = mapped_column(primary_key=True)
    job: Mapped[int] = mapped_column(
        ForeignKey("jobs.number", ondelete="CASCADE"), primary_key=True, index=True
    )


def label_digest(key: str, value: str) -> str:
    """A label may be longer than an index allows."""
    return hashlib.sha256(json.dumps([key, value]).encode()).hexdigest()[:32]


class SubmissionRow(Base):
    """What an idempotency key stood for."""

    __tablename__ = "submissions"

    owner: Mapped[str] = mapped_column(primary_key=True)
    key: Mapped[str] = mapped_column(primary_key=True)
    digest: Mapped[str]
    job_ids: Mapped[list[str]]
    at: Mapped[float] = mapped_column(index=True)


class LaneRow(Base):
    """Queued jobs that differ only in their order. Dispatch weighs lanes, so a long queue is no cost."""

    __tablename__ = "lanes"

    id: Mapped[str] = mapped_column(primary_key=True)
    selector: Mapped[str] = mapped_column(index=True)
    owner: Mapped[str]
    priority: Mapped[int]
    kind: Mapped[str]
    bundles: Mapped[list[str]]
    avoided: Mapped[list[str]]
    """The units on which a retried job failed. It goes back to one only if there is no other."""
    barred: Mapped[list[str]]
    """Those to which it never goes back."""
    not_before: Mapped[float] = mapped_column(default=0.0)
    passed_since: Mapped[float | None]
    """When a device first passed it over since its last turn."""
    attended_until: Mapped[float] = mapped_column(default=0.0)
    """With no farm up: a process is waiting to run one of its jobs."""


class RouteRow(Base):
    """A device could take a lane's jobs."""

    __tablename__ = "routes"

    device_id: Mapped[str] = mapped_column(ForeignKey("devices.id", ondelete="CASCADE"), primary_key=True)
    lane_id: Mapped[str] = mapped_column(
        ForeignKey("lanes.id", ondelete="CASCADE"), primary_key=True, index=True
    )


class AttemptRow(Base):
    __tablename__ = "attempts"
    __table_args__ = (Index(None, "finished_at", "claimed_by"),)

    id: Mapped[str] = mapped_column(primary_key=True)
    job_id: Mapped[str] = mapped_column(ForeignKey("jobs.id"), index=True)
    number: Mapped[int]
    device_id: Mapped[str]
    """No foreign key: a job's history outlives its device."""
    host: Mapped[str]
    device: Mapped[Document]
    """What the device was at the time."""
    token: Mapped[int]
    claimed_by: Mapped[str | None]
    sent_at: Mapped[float | None]
    expires_at: Mapped[float]
    adoptions: Mapped[int] = mapped_column(default=0)
    progress: Mapped[str | None]
    journal: Mapped[Document | None]
    """The rounds that are done, so that another worker can go on from there."""
    started_at: Mapped[float | None]
    finished_at: Mapped[float | None]
    error: Mapped[Document | None]
    """Before it has ended, the full disk that it is waiting for."""

    job: Mapped[JobRow] = relationship()


class LeaseRow(Base):
    """A device's one attempt. It lasts as long as that attempt's `expires_at`."""

    __tablename__ = "leases"

    device_id: Mapped[str] = mapped_column(ForeignKey("devices.id"), primary_key=True)
    attempt_id: Mapped[str] = mapped_column(ForeignKey("attempts.id"), unique=True)

    attempt: Mapped[AttemptRow] = relationship()


class ArtifactRow(Base):
    __tablename__ = "artifacts"

    job_id: Mapped[str] = mapped_column(ForeignKey("jobs.id"), primary_key=True)
    attempt: Mapped[int] = mapped_column(primary_key=True)
    name: Mapped[str] = mapped_column(primary_key=True)
    sha256: Mapped[str] = mapped_column(index=True)
    size_bytes: Mapped[int] = mapped_column(BigInteger)


class EventRow(Base):
    """A line of a job's log."""

    __tablename__ = "events"

    number: Mapped[int] = mapped_column(primary_key=True)
    job_id: Mapped[str] = mapped_column(ForeignKey("jobs.id"), index=True)
    at: Mapped[float]
    message: Mapped[str]
