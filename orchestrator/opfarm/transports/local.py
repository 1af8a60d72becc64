"""The host itself as a device."""

import os
import selectors
import signal
import subprocess
import sys
import time
from contextlib import suppress

from opfarm.errors import InfrastructureError
from opfarm.redaction import environment_without_secrets
from opfarm.transports.call import Output, Session
from opfarm.transports.shell import ShellTransport

_HANG_UP_S = 2
# Under nohup a child inherits an ignored SIGHUP, which no shell may undo. Python ignores the other two.
_SH_WITH_SIGHUP = """import os, signal
for number in signal.SIGHUP, signal.SIGPIPE, signal.SIGXFSZ:
    signal.signal(number, signal.SIG_DFL)
os.execv("/bin/sh", ["/bin/sh"])
"""


class LocalTransport(ShellTransport):
    keeps_shell = False  # A new one costs next to nothing here.
    is_remote = False

    def __init__(self) -> None:
        super().__init__("this machine")

    def _start_shell(self, timeout_s: float) -> Session:
        try:
            return _LocalSession()
        except OSError as error:
            raise InfrastructureError(
                f"Cannot start sh on this machine: {error.strerror}.",
                "The local device needs Linux or macOS, and room for another process.",
            ) from None


class _LocalSession:
    def __init__(self) -> None:
        environment = environment_without_secrets()
        # macOS drops every DYLD_ variable when it starts /bin/sh. A round's script puts this one back.
        if folders := environment.get("DYLD_LIBRARY_PATH"):
            environment["OPFARM_DYLD_LIBRARY_PATH"] = folders
        under_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
        # A session of its own keeps the terminal's Ctrl-C away, as it is from a remote device.
        self._process = subprocess.Popen(
            [sys.executable, "-I", "-S", "-c", _SH_WITH_SIGHUP] if under_nohup else ["/bin/sh"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            bufsize=0,
            cwd="/",
            env=environment,
            start_new_session=True,
        )
        assert self._process.stdin and self._process.stdout and self._process.stderr
        self._stdin = self._process.stdin
        self._pipes = (self._stdin, self._process.stdout, self._process.stderr)
        os.set_blocking(self._stdin.fileno(), False)
        self._writable = selectors.PollSelector()
        self._writable.register(self._stdin, selectors.EVENT_WRITE)
        self._readable = selectors.PollSelector()
        self._readable.register(self._process.stderr, selectors.EVENT_READ, "stderr")
        self._readable.register(self._process.stdout, selectors.EVENT_READ, "stdout")

    def send(self, data: bytes, timeout_s: float) -> None:
        end = time.monotonic() + timeout_s
        rest = memoryview(data)
        while rest:
            if not self._writable.select(end - time.monotonic()):
                raise TimeoutError
            rest = rest[self._stdin.write(rest) or 0 :]

    def end_input(self, timeout_s: float) -> None:
        self._stdin.close()

    def receive(self, timeout_s: float) -> Output | int | None:
        if not self._readable.get_map():
            try:
                code = self._process.wait(timeout_s)
            except subprocess.TimeoutExpired:
                return None
            return code if code >= 0 else 128 - code
        for key, _ in self._readable.select(timeout_s):
            if data := os.read(key.fd, 1 << 18):
                return Output(key.data, data)
            self._readable.unregister(key.fileobj)
        return None

    def close(self) -> None:
        if self._process.returncode is None:
            self._signal(signal.SIGHUP)
            try:
                self._process.wait(_HANG_UP_S)
            except subprocess.TimeoutExpired:
                self._signal(signal.SIGKILL)
                self._process.wait()
        for pipe in self._pipes:
            pipe.close()

    def _signal(self, number: signal.Signals) -> None:
        # macOS refuses to signal a group that holds only zombies.
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, number)
