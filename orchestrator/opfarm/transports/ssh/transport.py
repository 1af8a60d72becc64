"""Shells, each on its own channel of one ssh connection."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Literal

import paramiko

from opfarm.transports.call import Output, Session
from opfarm.transports.endpoint import Endpoint, SshAddress
from opfarm.transports.shell import ShellTransport
from opfarm.transports.ssh.limits import time_limit
from opfarm.transports.ssh.login import Login
from opfarm.transports.ssh.route import find_route

# OpenSSH's default MaxSessions.
_MAX_CHANNELS = 10
_CLOSE_S = 5
_RETRY_S = 0.05
_READ_BYTES = 1 << 20
_SEGMENT_BYTES = 1400
_PACKET_BYTES = (32 << 10) - 64


class SshTransport(ShellTransport):
    def __init__(self, address: SshAddress, endpoint: Endpoint) -> None:
        route = find_route(address)
        super().__init__(str(route[-1]))
        self._channels = threading.BoundedSemaphore(_MAX_CHANNELS)
        with ExitStack() as resources:
            link = None
            for hop in route:
                login = Login(hop, endpoint, link, resources)
                link = login.open()
            assert link
            self._link = link
            self.used_prompt = login.credentials.used_prompt
            self._resources = resources.pop_all()

    def _start_shell(self, timeout_s: float) -> Session:
        end = time.monotonic() + timeout_s
        if not self._channels.acquire(timeout=timeout_s):
            raise TimeoutError
        try:
            return _SshSession(self._link, self._open_channel(end), self._channels.release)
        except BaseException:
            self._channels.release()
            raise

    def _open_channel(self, end: float) -> paramiko.Channel:
        while (remaining_s := end - time.monotonic()) > 0:
            with _bounded(self._link, remaining_s):
                try:
                    channel = self._link.open_session()
                except paramiko.SSHException:
                    # A server may allow fewer sessions, and counts a cancelled one until its process ends.
                    # Of two refusals at once, paramiko raises only one as a ChannelException.
                    if not self._link.is_active():
                        raise
                else:
                    channel.exec_command("exec sh")
                    return channel
            time.sleep(_RETRY_S)
        raise TimeoutError

    def close(self) -> None:
        self._resources.close()
        super().close()


class _SshSession:
    def __init__(
        self, link: paramiko.Transport, channel: paramiko.Channel, release: Callable[[], None]
    ) -> None:
        self._link = link
        self._channel = channel
        self._release = release
        self._owes_acknowledgement = False
        # One event for both streams; a channel's fileno() would cost a pipe per call.
        self._arrival = threading.Event()
        channel.in_buffer.set_event(self._arrival)
        channel.in_stderr_buffer.set_event(self._arrival)

    def send(self, data: bytes, timeout_s: float) -> None:
        self._owes_acknowledgement = False
        with _bounded(self._link, timeout_s):
            # paramiko's own loop copies all that is left after each packet.
            for start in range(0, len(data), _PACKET_BYTES):
                self._channel.sendall(data[start : start + _PACKET_BYTES])

    def end_input(self, timeout_s: float) -> None:
        with _bounded(self._link, timeout_s):
            self._channel.shutdown_write()

    def receive(self, timeout_s: float) -> Output | int | None:
        channel = self._channel
        self._arrival.clear()
        # Read before the buffers are: data that came ahead of the end is then never missed.
        ended = channel.eof_received or channel.closed
        if channel.recv_stderr_ready():
            return self._output("stderr", channel.recv_stderr(_READ_BYTES))
        if channel.recv_ready():
            return self._output("stdout", channel.recv(_READ_BYTES))
        if not ended:
            if timeout_s and self._owes_acknowledgement:
                self._acknowledge(timeout_s)
            self._arrival.wait(timeout_s)
            return None
        if not channel.status_event.wait(timeout_s) or channel.recv_stderr_ready():
            return None
        if channel.exit_status < 0 or not (channel.eof_received or self._link.is_active()):
            raise EOFError("it ended in the middle of a command")
        return channel.exit_status

    def close(self) -> None:
        try:
            with suppress(OSError, EOFError), _bounded(self._link, _CLOSE_S):
                self._channel.close()
        finally:
            self._release()

    def _output(self, stream: Literal["stdout", "stderr"], data: bytes) -> Output:
        self._owes_acknowledgement = len(data) < _SEGMENT_BYTES
        return Output(stream, data)

    def _acknowledge(self, timeout_s: float) -> None:
        """OpenSSH holds a small packet back until TCP acknowledges the last, which takes 40 ms unprompted."""
        self._owes_acknowledgement = False
        with _bounded(self._link, timeout_s):
            self._link.send_ignore(1)


@contextmanager
def _bounded(link: paramiko.Transport, seconds: float) -> Iterator[None]:
    try:
        with time_limit(link, seconds):
            yield
    except paramiko.SSHException as error:
        raise EOFError(str(error).rstrip(".")) from None
