"""One conversation with a shell on a device, held to a time limit."""

import re
import secrets
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal, Protocol

from opfarm.errors import ConnectionLost, DeviceError
from opfarm.transports.base import Sink

_MARK = "--opfarm-begins--"
BEGIN = f"echo {_MARK}; echo {_MARK} >&2"
"""A program's first commands. What comes before their output is a login script's chatter, and is dropped."""
_CHATTER_BYTES = 4096
_CODE = re.compile(rb" ([0-9]{1,3})\n")

CHECK_LINK = "Check that the device is on and that its cable or network is up."


@dataclass(frozen=True)
class Output:
    stream: Literal["stdout", "stderr"]
    data: bytes


class Session(Protocol):
    """A running `sh`. Methods raise TimeoutError when time is up, and OSError or EOFError on a lost link."""

    def send(self, data: bytes, timeout_s: float) -> None: ...

    def end_input(self, timeout_s: float) -> None: ...

    def receive(self, timeout_s: float) -> Output | int | None:
        """The next output; after the last, the exit code. None if nothing came in time."""

    def close(self) -> None: ...


class Limit:
    """A deadline. A renewable one starts again at each sign of life."""

    def __init__(self, seconds: float, *, renewable: bool) -> None:
        self._seconds = seconds
        self._renewable = renewable
        self._end = time.monotonic() + seconds

    def renew(self) -> None:
        if self._renewable:
            self._end = time.monotonic() + self._seconds

    def remaining_s(self) -> float:
        remaining = self._end - time.monotonic()
        if remaining <= 0:
            raise TimeoutError
        return remaining

    def describe(self) -> str:
        failure = "was silent for" if self._renewable else "did not finish a command within"
        return f"{failure} {self._seconds:g} s"


class _Gate:
    """Passes on a stream from the first mark up to the last."""

    def __init__(self, sink: Sink, end_mark: str) -> None:
        self._sink = sink
        self._end_mark = end_mark.encode()
        self._held = b""
        self.is_open = False
        self.chatter = b""

    @property
    def code(self) -> int | None:
        """The exit code that follows the last mark, once its line is whole."""
        found = self._held.startswith(self._end_mark) and _CODE.match(self._held, len(self._end_mark))
        return int(found[1]) if found else None

    def write(self, data: bytes) -> None:
        if not self.is_open:
            before, mark, data = (self.chatter + data).partition(f"{_MARK}\n".encode())
            self.chatter = before[-_CHATTER_BYTES:]
            self.is_open = bool(mark)
        data = self._held + data
        cut = self._start_of_mark(data)
        data, self._held = data[:cut], data[cut : cut + _CHATTER_BYTES]
        if data:
            self._sink(data)

    def flush(self) -> None:
        """The stream has ended, so what looked like the start of a mark was output."""
        if self._held and not self._held.startswith(self._end_mark):
            self._sink(self._held)

    def _start_of_mark(self, data: bytes) -> int:
        if (whole := data.find(self._end_mark)) >= 0:
            return whole
        # The mark's first character is nowhere else in it.
        last = data.rfind(self._end_mark[:1], -len(self._end_mark))
        return last if last >= 0 and self._end_mark.startswith(data[last:]) else len(data)


class Call:
    """It is over when its shell exits, or when its program has run `ending`, which leaves the shell free."""

    def __init__(
        self,
        label: str,
        start: Callable[[float], Session],
        limit: Limit,
        on_stdout: Sink,
        on_stderr: Sink,
        *,
        gather: bool = False,
    ) -> None:
        """With `gather`, a success ends on stdout alone."""
        mark = f"@opfarm-ends-{secrets.token_hex(16)}"
        self.ending = f"echo {mark} $code >&2; echo {mark} $code"
        if gather:
            self.ending = f"[ $code = 0 ] || {self.ending}"
        self._gather = gather
        self.shell_is_free = False
        self._label = label
        self._limit = limit
        self._gates = {"stdout": _Gate(on_stdout, mark), "stderr": _Gate(on_stderr, mark)}
        self._code: int | None = None
        self._all_sent = True
        with self._link():
            self.session = start(limit.remaining_s())

    def send(self, data: bytes) -> None:
        self._deliver(lambda timeout_s: self.session.send(data, timeout_s))

    def feed(self, chunks: Iterable[bytes]) -> None:
        """Give the program its input, for as long as it takes any."""
        # Until the program has begun, the shell may read ahead and swallow the data.
        while self._code is None and not self._gates["stdout"].is_open:
            self._receive(wait=True)
        for chunk in chunks:
            self._limit.renew()
            self.send(chunk)
            while self._code is None and self._receive(wait=False):
                pass
            if self._code is not None or not self._all_sent:
                self._all_sent = False
                return
        self._limit.renew()
        self._deliver(self.session.end_input)

    def finish(self) -> int:
        while self._code is None:
            self._receive(wait=True)
        if not self._gates["stdout"].is_open:
            said = last_words(b"\n".join(gate.chatter for gate in self._gates.values()))
            raise DeviceError(
                f"{self._label} did not start sh: {said or f'exit code {self._code}'}",
                "The account needs a login shell, no forced command, and `sh` on its PATH.",
            )
        if self._code == 0 and not self._all_sent:
            raise ConnectionLost(f"{self._label} stopped reading before all was sent.", CHECK_LINK)
        return self._code

    def _deliver(self, send: Callable[[float], None]) -> None:
        with self._link():
            try:
                send(self._limit.remaining_s())
            except TimeoutError:
                raise
            except (OSError, EOFError):
                # The program may have ended, and why is still to be read.
                self._all_sent = False

    def _receive(self, *, wait: bool) -> bool:
        with self._link():
            event = self.session.receive(self._limit.remaining_s() if wait else 0)
        if isinstance(event, Output):
            self._gates[event.stream].write(event.data)
            self._limit.renew()
            code = self._gates["stdout"].code
            if code is not None and (self._gates["stderr"].code is not None or (self._gather and not code)):
                self._code, self.shell_is_free = code, True
        elif event is not None:
            self._code = event
            for gate in self._gates.values():
                gate.flush()
        return event is not None

    @contextmanager
    def _link(self) -> Iterator[None]:
        """Callbacks run outside this, so that their exceptions pass through unchanged."""
        try:
            yield
        except TimeoutError:
            raise ConnectionLost(f"{self._label} {self._limit.describe()}.", CHECK_LINK) from None
        except (OSError, EOFError) as error:
            reason = getattr(error, "strerror", None) or str(error) or "it was closed"
            raise ConnectionLost(f"Lost the connection to {self._label}: {reason}.", CHECK_LINK) from None


def last_words(output: bytes | bytearray) -> str:
    """The end of a program's output, as one line that is safe to show."""
    text = output[-400:].decode(errors="replace")
    return " ".join("".join(c if c.isprintable() else " " for c in text).split())
