"""Every table at once. The package leaves out those that most commands never use, since each takes time."""

from opfarm.store.tables import access, sweeps  # noqa: F401
from opfarm.store.tables.base import Base

SCHEMA = Base.metadata
