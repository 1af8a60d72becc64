"""Taking turns with the other sides of a comparison. turns.sh gives the turns."""

from __future__ import annotations

import os
import select
import sys
from contextlib import suppress

from .cpus import current_cpu
from .records import fail

_SUPERVISOR_PIPE = 6


class Turns:
    """Making one waits for this side's turn to load."""

    def __init__(self, side: str, path: str) -> None:
        self._side = side
        self._turns = os.open(path, os.O_RDONLY)
        self.wait("waiting")

    def wait(self, state: str) -> int:
        """Ends a turn. Returns at the next, with the CPU on which the last side ended.

        The supervisor stops this process as soon as it has read the line, so the polling lasts only a moment.
        """
        line = b""
        with suppress(BrokenPipeError):
            os.write(_SUPERVISOR_PIPE, f"{self._side} {state} {os.getpid()} {current_cpu()}\n".encode())
            supervisor = select.poll()
            supervisor.register(_SUPERVISOR_PIPE, 0)
            while not (line := os.read(self._turns, 64)) and not supervisor.poll(1):
                pass
        if not line:
            fail("turns", "the supervisor no longer gives turns")
        return int(line)


def join_turns() -> Turns | None:
    side, path = os.environ.get("OPFARM_SIDE"), os.environ.get("OPFARM_TURNS")
    return Turns(side, path) if side and path else None


def move_to(cpu: int) -> None:
    """Moves this thread there if it may run there, and leaves it free to move on."""
    if sys.platform == "linux" and cpu != current_cpu() and cpu in (allowed := os.sched_getaffinity(0)):
        with suppress(OSError):
            os.sched_setaffinity(0, {cpu})
            os.sched_setaffinity(0, allowed)
