"""opfarm: a self-hosted device farm that profiles ML inference. Only the names in `__all__` are public."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from opfarm.analysis.comparison.model import Comparison
    from opfarm.analysis.comparison.table import SideTable
    from opfarm.analysis.regressions import Regression, find_regressions
    from opfarm.api.comparisons import JobFailed
    from opfarm.api.farm import Farm
    from opfarm.comparing.tuning_report import Tuning
    from opfarm.errors import DeadlineExceeded, Forbidden, NotFound, OpfarmError
    from opfarm.fleet.device import Device
    from opfarm.reports.records import to_dataframe
    from opfarm.scheduling.waiting import Update
    from opfarm.sweeps.report import SweepReport
    from opfarm_protocol.result import Result

__all__ = [
    "Comparison",
    "DeadlineExceeded",
    "Device",
    "Farm",
    "Forbidden",
    "JobFailed",
    "NotFound",
    "OpfarmError",
    "Regression",
    "Result",
    "SideTable",
    "SweepReport",
    "Tuning",
    "Update",
    "find_regressions",
    "to_dataframe",
]

_MODULES = {
    "Comparison": "opfarm.analysis.comparison.model",
    "DeadlineExceeded": "opfarm.errors",
    "Device": "opfarm.fleet.device",
    "Farm": "opfarm.api.farm",
    "Forbidden": "opfarm.errors",
    "JobFailed": "opfarm.api.comparisons",
    "NotFound": "opfarm.errors",
    "OpfarmError": "opfarm.errors",
    "Regression": "opfarm.analysis.regressions",
    "Result": "opfarm_protocol.result",
    "SideTable": "opfarm.analysis.comparison.table",
    "SweepReport": "opfarm.sweeps.report",
    "Tuning": "opfarm.comparing.tuning_report",
    "Update": "opfarm.scheduling.waiting",
    "find_regressions": "opfarm.analysis.regressions",
    "to_dataframe": "opfarm.reports.records",
}


if not TYPE_CHECKING:  # A type checker that saw this would accept any misspelt name.

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module 'opfarm' has no attribute {name!r}")
        return getattr(import_module(_MODULES[name]), name)


def __dir__() -> list[str]:
    return __all__
