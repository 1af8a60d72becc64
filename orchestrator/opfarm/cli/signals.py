"""The ways in which a command is told to stop. Each comes to it as one Ctrl-C."""

import os
import select
import signal
import sys
import time
from contextlib import suppress

_STOPPING_S = 20
"""For this long after a signal, further ones are ignored, so that they cannot cut the clean-up short."""


def interrupt_on_signals() -> None:
    """SIGTERM is a CI job's cancel, and SIGHUP a closed terminal."""
    deaf_until = float("-inf")

    def interrupt(*_: object) -> None:
        nonlocal deaf_until
        if time.monotonic() > deaf_until:
            deaf_until = time.monotonic() + _STOPPING_S
            raise KeyboardInterrupt

    for name in ("SIGINT", "SIGTERM", "SIGHUP"):
        number = getattr(signal, name, None)  # Windows has no SIGHUP.
        if number and signal.getsignal(number) != signal.SIG_IGN:  # As under nohup.
            signal.signal(number, interrupt)


def interrupt_if_unread() -> None:
    """A write would show that stderr's reader has gone, but a long round writes nothing."""
    with suppress(AttributeError, OSError):  # Windows has no poll, and a stream may have no descriptor.
        watch = select.poll()
        watch.register(sys.stderr, 0)
        if any(events & (select.POLLERR | select.POLLHUP) for _, events in watch.poll(0)):
            raise KeyboardInterrupt


def drop_unwritable_output() -> None:
    """Python would try again on its way out, print that failure, and change the exit code."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
