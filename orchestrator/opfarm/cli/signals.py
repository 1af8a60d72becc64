"""The ways in which a command is told to stop. Each comes to it as one Ctrl-C."""

import select
import signal
import sys
import time
from contextlib import suppress
from types import FrameType

_STOPPING_S = 20
"""For this long after a signal, further ones are ignored, so that they cannot cut the clean-up short."""
_PUT_OFF_S = 0.05


def interrupt_on_signals() -> None:
    """SIGTERM is a CI job's cancel, and SIGHUP a closed terminal.

    An exception can be lost in a finalizer, or in an extension module's import, so there it is put off.
    """
    deaf_until = float("-inf")

    def interrupt(_: int, frame: FrameType | None) -> None:
        nonlocal deaf_until
        if time.monotonic() > deaf_until and not (_is_importing(frame) and try_again_soon()):
            deaf_until = time.monotonic() + _STOPPING_S
            raise KeyboardInterrupt

    def try_again_soon() -> bool:
        if can := hasattr(signal, "SIGALRM"):  # Windows has none.
            signal.signal(signal.SIGALRM, interrupt)
            signal.setitimer(signal.ITIMER_REAL, _PUT_OFF_S)
        return can

    def on_unraisable(lost: "sys.UnraisableHookArgs") -> None:
        nonlocal deaf_until
        if lost.exc_type is KeyboardInterrupt:
            deaf_until = float("-inf")
            try_again_soon()
        elif time.monotonic() > deaf_until:  # What a signal left half made may fail as it is dropped.
            sys.__unraisablehook__(lost)

    sys.unraisablehook = on_unraisable
    for name in ("SIGINT", "SIGTERM", "SIGHUP"):
        number = getattr(signal, name, None)  # Windows has no SIGHUP.
        if number and signal.getsignal(number) != signal.SIG_IGN:  # As under nohup.
            signal.signal(number, interrupt)


def is_interrupt(error: BaseException | None) -> bool:
    """A library that was interrupted at an awkward moment may fail as it cleans up, as zipfile does."""
    while error and not isinstance(error, KeyboardInterrupt):
        error = error.__context__
    return error is not None


def _is_importing(frame: FrameType | None) -> bool:
    while frame and frame.f_code.co_filename != "<frozen importlib._bootstrap>":
        frame = frame.f_back
    return frame is not None


def interrupt_if_unread() -> None:
    """A write would show that stderr's reader has gone, but a long round writes nothing."""
    with suppress(AttributeError, OSError):  # Windows has no poll, and a stream may have no descriptor.
        watch = select.poll()
        watch.register(sys.stderr, 0)
        if any(events & (select.POLLERR | select.POLLHUP) for _, events in watch.poll(0)):
            raise KeyboardInterrupt
