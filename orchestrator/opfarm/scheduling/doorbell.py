"""Wakes the processes of this machine that wait for the store. A missed ring only costs time."""

import errno
import os
import secrets
import select
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Literal

News = Literal["queued", "ended"]
"""Of a job."""


def ring(home: Path, news: News) -> None:
    for bell in (home / "run").glob(f"{news}-*"):
        try:
            with open(os.open(bell, os.O_WRONLY | os.O_NONBLOCK), "wb", buffering=0) as pipe:
                pipe.write(b".")
        except OSError as error:
            if error.errno == errno.ENXIO:  # Its listener was killed.
                bell.unlink(missing_ok=True)


@contextmanager
def listening(home: Path, news: News) -> Iterator[Callable[[float], None]]:
    """Yields a sleep that ends early if the bell has rung since the last one."""
    bell = home / "run" / f"{news}-{secrets.token_hex(8)}"
    unheard = bell.with_name(f".{bell.name}")  # Until it is open, a ring would take it for a dead one's.
    sleep: Callable[[float], None] = time.sleep
    with ExitStack() as stack:
        with suppress(OSError):  # The disk may be full, and some file systems have no named pipes.
            bell.parent.mkdir(mode=0o700, exist_ok=True)
            os.mkfifo(unheard)
            pipe = os.open(unheard, os.O_RDWR)  # As a writer too, or it would end with each ring.
            stack.callback(os.close, pipe)
            stack.callback(unheard.replace(bell).unlink, missing_ok=True)
            sleep = partial(_sleep, pipe)
        yield sleep


def _sleep(pipe: int, seconds: float) -> None:
    poller = select.poll()
    poller.register(pipe, select.POLLIN)
    if poller.poll(1000 * seconds):
        os.read(pipe, 1 << 16)
