"""The farm as a whole."""

from opfarm.access.tokens import Caller
from opfarm.api.operations.operation import operation
from opfarm.service.control import FarmStatus, farm_status
from opfarm.store.database import Store


@operation("GET", "/status", "viewer")
def show_status(store: Store, caller: Caller) -> FarmStatus:
    """Whether a worker takes jobs, and how many devices and jobs are in each state."""
    return farm_status(store)
