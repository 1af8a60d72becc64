"""Numbers that an operator sets in the environment. Each is read when it is used."""

import math
import os
from dataclasses import dataclass
from typing import Generic, TypeVar

from opfarm.errors import SpecError

Default = TypeVar("Default", float, None)


@dataclass(frozen=True)
class Number(Generic[Default]):
    variable: str
    default: Default
    zero_means: str | None = None
    """None if it must be above 0."""

    def read(self) -> float | Default:
        if not (given := os.environ.get(self.variable, "").strip()):
            return self.default
        try:
            number = float(given)
        except ValueError:
            number = math.nan
        if 0 < number < math.inf or (number == 0 and self.zero_means):
            return number
        zero = f" 0 means {self.zero_means}." if self.zero_means else ""
        raise SpecError(
            f"{self.variable} is {given!r}, which is not a number above 0.", f"Correct it, or unset it.{zero}"
        )


LEASE_S = Number("OPFARM_LEASE_S", 30.0)
RECONNECT_S = Number("OPFARM_RECONNECT_S", 120.0)
KEEP_CONNECTION_S = Number("OPFARM_KEEP_CONNECTION_S", 30.0)
CHECK_INTERVAL_S = Number("OPFARM_CHECK_INTERVAL_S", 3600.0, zero_means="never")
MAX_WAIT_S = Number("OPFARM_MAX_WAIT_S", None, zero_means="no waiting")
MAX_IDLE_LOAD = Number("OPFARM_MAX_IDLE_LOAD", 0.3)
RETENTION_DAYS = Number("OPFARM_RETENTION_DAYS", None)
MAX_FILE_GB = Number("OPFARM_MAX_FILE_GB", 16.0)
FILE_CACHE_GB = Number("OPFARM_FILE_CACHE_GB", 20.0)


def check_numbers() -> None:
    """For a service as it starts, where a mistake would otherwise show only as jobs that fail."""
    for number in (
        LEASE_S,
        RECONNECT_S,
        KEEP_CONNECTION_S,
        CHECK_INTERVAL_S,
        MAX_WAIT_S,
        MAX_IDLE_LOAD,
        RETENTION_DAYS,
        MAX_FILE_GB,
        FILE_CACHE_GB,
    ):
        number.read()
