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


def on_inputs_of(new: JobSpec, old: JobSpec) -> JobSpec:
    """The old spec with the new one's generated values, so that outputs compare after a renaming too."""
    if old.reference or old.samples or len(old.inputs) != len(new.inputs):
        return old  # Those were made for its own inputs.
    named = {given.name: given for given in new.inputs}
    others = (
        [named[given.name] for given in old.inputs]
        if named.keys() == {i.name for i in old.inputs}
        else new.inputs
    )
    inputs = [
        own.model_copy(update={"file": other.file.model_copy(update={"name": own.file.name})})
        if own.generated and other.generated and (own.dtype, own.shape) == (other.dtype, other.shape)
        else own
        for own, other in zip(old.inputs, others, strict=True)
    ]
    return old.model_copy(update={"inputs": inputs})
