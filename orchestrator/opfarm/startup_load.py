"""How busy other programs kept this machine while a command started. `local://` then need not rest for it."""

import os
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_PROC_STAT = Path("/proc/stat")
_SHORTEST_S, _LONGEST_S = 0.2, 2
"""A shorter time has too few ticks to tell, and a longer one could hide a load that has just begun."""


class _Ticks(NamedTuple):
    at_s: float
    of_all_cpus: int
    busy: int
    own_s: float
    """This process's CPU time, with that of its ended children."""


_watched: list[_Ticks] = []


def watch() -> None:
    with suppress(OSError, ValueError):  # Only Linux has the file, and a sandbox may leave it empty.
        _watched[:] = [_count()]


def take() -> float | None:
    """The share of the CPUs that others have used since `watch`. It is given once, if it can be told."""
    with suppress(IndexError, ZeroDivisionError):
        then, now = _watched.pop(), _count()
        if _SHORTEST_S <= now.at_s - then.at_s <= _LONGEST_S:
            others = now.busy - then.busy - (now.own_s - then.own_s) * os.sysconf("SC_CLK_TCK")
            return round(max(0, others) / (now.of_all_cpus - then.of_all_cpus), 2)
    return None


def _count() -> _Ticks:
    """As the supervisor counts."""
    user, nice, system, idle, iowait, irq, softirq, steal = map(int, _PROC_STAT.read_bytes().split()[1:9])
    busy = user + nice + system + irq + softirq + steal
    return _Ticks(time.monotonic(), busy + idle + iowait, busy, sum(os.times()[:4]))
