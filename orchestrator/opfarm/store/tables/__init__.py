"""The schema. Every change to it needs a migration in `migrations/versions`.

Times are seconds since the epoch, by the database's clock.
"""

from opfarm.store.tables.base import Document
from opfarm.store.tables.bundles import BundleBuildRow, BundleRow, CompiledRow
from opfarm.store.tables.fleet import BlockRow, DeviceEventRow, DeviceRow, OutboxRow, TakedownRow, WorkerRow
from opfarm.store.tables.jobs import (
    ArtifactRow,
    AttemptRow,
    EventRow,
    JobRow,
    LaneRow,
    LeaseRow,
    RouteRow,
    SubmissionRow,
)

__all__ = [
    "ArtifactRow",
    "AttemptRow",
    "BlockRow",
    "BundleBuildRow",
    "BundleRow",
    "CompiledRow",
    "DeviceEventRow",
    "DeviceRow",
    "Document",
    "EventRow",
    "JobRow",
    "LaneRow",
    "LeaseRow",
    "OutboxRow",
    "RouteRow",
    "SubmissionRow",
    "TakedownRow",
    "WorkerRow",
]
