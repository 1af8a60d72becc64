"""Finds the stored spec of a past night, to run it again beside a newer one."""

from collections.abc import Callable

from sqlalchemy import exists, select
from sqlalchemy.orm import Session

from opfarm.bundles.bundle import SYSTEM
from opfarm.store.tables import BundleRow
from opfarm.store.tables.sweeps import CellRow, PointRow, SweepLabelRow
from opfarm.sweeps.history.series import Point, points_of
from opfarm.sweeps.report import Gate
from opfarm.sweeps.retention import hashes_in
from opfarm_protocol.spec import JobSpec


def stored_baseline(
    session: Session, series: int, gate: Gate | None, is_stored: Callable[[str], bool]
) -> tuple[Point, JobSpec] | None:
    """The newest measured point, with a gate's label, and its spec with the bundle that was chosen then."""
    measured = points_of(series).where(PointRow.succeeded).limit(1)
    if gate:
        label = SweepLabelRow.key == gate.label, SweepLabelRow.value == gate.value
        measured = measured.where(exists().where(*label, SweepLabelRow.sweep == PointRow.sweep))
    row = session.scalar(measured)
    if row is None:
        return None
    point = Point.model_validate(row.point)
    if point.bundle not in (None, SYSTEM) and session.get(BundleRow, point.bundle) is None:
        return None
    spec = session.scalar(select(CellRow.spec).filter_by(number=row.cell))
    if not all(map(is_stored, hashes_in(spec))):
        return None
    return point, JobSpec.model_validate(spec).model_copy(update={"bundle": point.bundle})
