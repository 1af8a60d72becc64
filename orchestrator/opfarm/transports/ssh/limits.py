"""Bounds what paramiko waits for without limit, by closing the connection."""

import math
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import paramiko

LINK_ERRORS = (paramiko.SSHException, OSError, EOFError)


@dataclass(eq=False)
class _Deadline:
    link: paramiko.Transport
    at: float
    passed: bool = False


class _Watchdog:
    """One thread for all deadlines. Each packet has one, and a thread costs more than sending it."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._changed = threading.Condition()
        self._deadlines: set[_Deadline] = set()
        self._wakes_at = math.inf
        self._started = False

    def add(self, deadline: _Deadline) -> None:
        with self._changed:
            self._deadlines.add(deadline)
            if not self._started:
                threading.Thread(target=self._watch, name="ssh-deadlines", daemon=True).start()
                self._started = True
            if deadline.at < self._wakes_at:
                self._wakes_at = deadline.at
                self._changed.notify()

    def remove(self, deadline: _Deadline) -> None:
        with self._changed:
            self._deadlines.discard(deadline)

    def _watch(self) -> None:
        with self._changed:
            while True:
                now = time.monotonic()
                if now >= self._wakes_at:
                    for deadline in [each for each in self._deadlines if each.at <= now]:
                        self._deadlines.remove(deadline)
                        deadline.passed = True
                        # Closing may block, and must not hold up the deadlines of other links.
                        threading.Thread(target=deadline.link.close, daemon=True).start()
                    self._wakes_at = min((each.at for each in self._deadlines), default=math.inf)
                self._changed.wait(min(self._wakes_at - now, threading.TIMEOUT_MAX))


_watchdog = _Watchdog()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_watchdog.reset)


@contextmanager
def time_limit(link: paramiko.Transport, seconds: float) -> Iterator[None]:
    """Raises TimeoutError."""
    deadline = _Deadline(link, time.monotonic() + seconds)
    _watchdog.add(deadline)
    try:
        yield
    except LINK_ERRORS:
        if deadline.passed:
            raise TimeoutError from None
        raise
    finally:
        _watchdog.remove(deadline)
