"""The CPUs that this process may use, and the one that it is on."""

from __future__ import annotations

import ctypes
import errno
import os
import sys
from time import monotonic
from typing import Callable

from .arguments import whole_number
from .records import fail, record

_MOST_CPUS = 1024
_PATIENCE_S = 2
_SPIN_S = 0.01

current_cpu: Callable[[], int] = getattr(ctypes.CDLL(None), "sched_getcpu", lambda: -1)
"""It gives -1 where the system does not tell."""


def pin() -> list[int]:
    """Pins this thread, and so all that it starts, to the CPUs in OPFARM_CPUS. Returns them."""
    listed = os.environ.get("OPFARM_CPUS")
    if not listed:
        return []
    cpus = [whole_number("OPFARM_CPUS", word, _MOST_CPUS - 1) for word in listed.split(",")]
    error = pin_under_load(cpus)
    if error:
        fail("cpus" if error == errno.EINVAL else "pin", os.strerror(error))
    record("pinned")
    return cpus


def pin_under_load(cpus: list[int]) -> int:
    """Returns 0 or an errno.

    Qualcomm's core_ctl pauses an idle core, and the kernel then refuses it with EINVAL. One thread that
    fills a slower core brings it back, so the wait is a spin.
    """
    if sys.platform == "darwin":
        return errno.ENOSYS
    deadline_s = monotonic() + _PATIENCE_S
    while True:
        try:
            os.sched_setaffinity(0, cpus)
        except OSError as error:
            now_s = monotonic()
            if error.errno != errno.EINVAL or now_s >= deadline_s:
                return error.errno or errno.EIO
            while monotonic() < now_s + _SPIN_S:
                pass
        else:
            return 0
