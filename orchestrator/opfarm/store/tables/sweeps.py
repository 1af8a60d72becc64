"""Sweeps, their histories and their schedules."""

from sqlalchemy import ForeignKey, Index, UniqueConstraint
from sqlalchemy.orm import Mapped, mapped_column

from opfarm.store.tables.base import Base, Document


class SweepRow(Base):
    __tablename__ = "sweeps"
    __table_args__ = (Index(None, "name", "number"),)

    number: Mapped[int] = mapped_column(primary_key=True)
    id: Mapped[str] = mapped_column(unique=True)
    name: Mapped[str]
    status: Mapped[str] = mapped_column(index=True)
    owner: Mapped[str]
    labels: Mapped[dict[str, str]]
    notes: Mapped[list[str]]
    priority: Mapped[int]
    device_wait_s: Mapped[float]
    fingerprint: Mapped[str]
    """Of its cells, and so of every file that it runs."""
    follower: Mapped[str | None]
    """The process that waits for it; empty once that has been interrupted."""
    gate: Mapped[Document | None]
    slot: Mapped[float | None]
    started_at: Mapped[float]
    finished_at: Mapped[float | None]
    absent: Mapped[Document] = mapped_column(default=dict)
    """Since when each device that it waits for has been unable to take jobs."""
    noise: Mapped[Document | None]
    """Pooled once, so that a rerun is judged as its first run was."""
    ending: Mapped[Document | None]
    """Its counts, headline and exit code, so that a list reads no cells."""


class SweepLabelRow(Base):
    """Finds a gate's baseline. Only sweeps that write history have these."""

    __tablename__ = "sweep_labels"

    key: Mapped[str] = mapped_column(primary_key=True)
    value: Mapped[str] = mapped_column(primary_key=True)
    sweep: Mapped[int] = mapped_column(ForeignKey("sweeps.number"), primary_key=True)


class CellRow(Base):
    __tablename__ = "cells"
    __table_args__ = (Index(None, "sweep", "state", "device"),)

    number: Mapped[int] = mapped_column(primary_key=True)
    sweep: Mapped[int] = mapped_column(ForeignKey("sweeps.number"))
    model: Mapped[str]
    device: Mapped[str]
    configuration: Mapped[str]
    series: Mapped[int | None] = mapped_column(ForeignKey("series.number"))
    state: Mapped[str]
    """`pending`, `running`, `measured`, then `judged`, or `pending` again for a rerun."""
    spec: Mapped[Document | None] = mapped_column(deferred=True)
    budgets: Mapped[Document]
    baseline: Mapped[Document | None]
    """The point that a gate compares with."""
    job_id: Mapped[str | None]
    """The one that is under way. No foreign key: a history outlives its jobs."""
    readings: Mapped[Document]
    outcome: Mapped[Document | None]
    """Its part of the report."""


class SeriesRow(Base):
    """The history of one model in one configuration on one device."""

    __tablename__ = "series"
    __table_args__ = (UniqueConstraint("model", "configuration", "device"),)

    number: Mapped[int] = mapped_column(primary_key=True)
    model: Mapped[str]
    configuration: Mapped[str]
    device: Mapped[str] = mapped_column(index=True)
    selector: Mapped[str] = mapped_column(index=True)
    """What last chose this device."""
    last_sweep: Mapped[int]
    standing: Mapped[Document]
    """Its baselines and open findings."""
    is_open: Mapped[bool] = mapped_column(default=False, index=True)
    revision: Mapped[int] = mapped_column(default=0)
    """A verdict is reached outside the write lock, and kept only if this has not moved."""


class PointRow(Base):
    __tablename__ = "points"

    series: Mapped[int] = mapped_column(ForeignKey("series.number"), primary_key=True)
    sweep: Mapped[int] = mapped_column(ForeignKey("sweeps.number"), primary_key=True)
    cell: Mapped[int] = mapped_column(ForeignKey("cells.number"))
    succeeded: Mapped[bool]
    point: Mapped[Document]


class MissedSlotRow(Base):
    __tablename__ = "sweep_missed_slots"
    __table_args__ = (Index(None, "sweep", "name"),)

    number: Mapped[int] = mapped_column(primary_key=True)
    name: Mapped[str]
    slot: Mapped[float]
    reason: Mapped[str]
    sweep: Mapped[int | None] = mapped_column(ForeignKey("sweeps.number"))
    """The one whose report tells of it."""


class ScheduleRow(Base):
    __tablename__ = "schedules"

    name: Mapped[str] = mapped_column(primary_key=True)
    sweep_name: Mapped[str]
    """What the file called its sweep when it was last read."""
    path: Mapped[str]
    """On the orchestrator."""
    cron: Mapped[str]
    timezone: Mapped[str]
    grace_s: Mapped[float]
    labels: Mapped[dict[str, str]]
    owner: Mapped[str]
    changed_at: Mapped[float]
    next_at: Mapped[float]
    """The first slot that has no row yet."""
    held_at: Mapped[float | None]
    """The last slot that found the sweep before it still running."""


class SlotRow(Base):
    """Its key is what makes a slot fire once: it is committed together with the slot's sweep."""

    __tablename__ = "slots"

    schedule: Mapped[str] = mapped_column(ForeignKey("schedules.name", ondelete="CASCADE"), primary_key=True)
    at: Mapped[float] = mapped_column(primary_key=True)
    outcome: Mapped[str]
    reason: Mapped[str | None]
    sweep_id: Mapped[str | None]
    settled_at: Mapped[float]
    count: Mapped[int] = mapped_column(default=1)
    """After a long downtime, one row stands for this many slots from `at` on."""
