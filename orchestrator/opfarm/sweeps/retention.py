"""The stored files that sweeps still need."""

from collections.abc import Iterator

from sqlalchemy import select
from sqlalchemy.orm import Session

from opfarm.store.tables import Document
from opfarm.store.tables.sweeps import CellRow, PointRow, SeriesRow, SweepRow
from opfarm_protocol.spec import JobSpec


def files_in_use(session: Session) -> set[str]:
    """Those of running sweeps, and of each history's latest measured point, which may be run again."""
    running = select(CellRow.spec).join(SweepRow).where(SweepRow.status == "running")
    latest = (
        select(PointRow.cell)
        .where(PointRow.series == SeriesRow.number, PointRow.succeeded)
        .order_by(PointRow.sweep.desc())
        .limit(1)
        .scalar_subquery()
    )
    baselines = select(CellRow.spec).where(CellRow.number.in_(select(latest).select_from(SeriesRow)))
    specs = [*session.scalars(running), *session.scalars(baselines)]
    return {sha256 for spec in specs for sha256 in hashes_in(spec)}


def hashes_in(spec: Document | None) -> Iterator[str]:
    if spec:
        whole = JobSpec.model_validate(spec)
        yield from (part.model.sha256 for part in whole.parts())
        yield from (file.sha256 for folder in whole.folders() for file in folder)
