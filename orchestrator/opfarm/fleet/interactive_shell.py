"""A person's shell on a device, through the same route, credentials and pinned key as its jobs."""

import os
import select
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import TYPE_CHECKING

from opfarm.errors import ConnectionLost, InfrastructureError
from opfarm.transports import AdbAddress, Endpoint, SshAddress, connect, parse_url
from opfarm.transports.endpoint import split_host_port

if TYPE_CHECKING:
    import paramiko

_STDIN, _STDOUT, _STDERR = range(3)
_CHUNK_BYTES = 1 << 15
_POLL_S = 0.1


def open_terminal(endpoint: Endpoint, command: str | None) -> int:
    """Joins this process's standard streams to a login shell, or to a command. Returns its exit code."""
    address = parse_url(endpoint.url)
    if isinstance(address, SshAddress):
        return _over_ssh(address, endpoint, command)
    if isinstance(address, AdbAddress):
        connect(endpoint).close()  # Dials a phone on the network, and explains one that cannot be used.
        return _call(_adb_words(address, command))
    return _call(["sh", "-c", command] if command else [os.environ.get("SHELL") or "sh"])


def _call(words: list[str]) -> int:
    code = subprocess.call(words, env=os.environ)  # Without the limit that opfarm puts on its own BLAS.
    return code if code >= 0 else 128 - code


def _adb_words(address: AdbAddress, command: str | None) -> list[str]:
    program = shutil.which("adb")
    if program is None:
        raise InfrastructureError("adb is not on PATH.", "Install it: `sudo apt install adb`.")
    server = []
    if address.server:
        host, port = split_host_port(address.server)
        server = ["-H", host, "-P", str(port or 5037)]
    serial = f"usb:{address.usb}" if address.usb else address.serial
    shell = ["shell", "-t" if _at_terminal() else "-T", *filter(None, [command])]
    return [program, *server, "-s", serial, *shell]


def _over_ssh(address: SshAddress, endpoint: Endpoint, command: str | None) -> int:
    import paramiko

    from opfarm.transports.ssh.login import Login
    from opfarm.transports.ssh.route import find_route

    with ExitStack() as resources:
        link = None
        for hop in find_route(address):
            link = Login(hop, endpoint, link, resources).open()
        assert link
        try:
            channel = link.open_session()
            if _at_terminal():
                channel.get_pty(os.environ.get("TERM") or "vt100", *os.get_terminal_size(_STDOUT))
                resources.enter_context(_raw_keyboard())
            if command:
                channel.exec_command(command)
            else:
                channel.invoke_shell()
            _relay(channel)
        except (paramiko.SSHException, EOFError) as error:
            raise ConnectionLost(f"The shell on {endpoint.url} failed: {error}.", "Try again.") from None
        if (code := channel.recv_exit_status()) < 0:
            raise ConnectionLost(f"The shell on {endpoint.url} was cut off.", "Open it again.")
        return code


def _relay(channel: "paramiko.Channel") -> None:
    size = os.get_terminal_size(_STDOUT) if _at_terminal() else None
    typed, typing = b"", True
    while True:
        # Read before the buffers are: data that came ahead of the end is then never missed.
        ended = channel.eof_received or channel.closed
        if channel.recv_ready():
            _write(_STDOUT, channel.recv(_CHUNK_BYTES))
        elif channel.recv_stderr_ready():
            _write(_STDERR, channel.recv_stderr(_CHUNK_BYTES))
        elif ended:
            return
        if typed and channel.send_ready():
            with suppress(OSError):  # It has just closed.
                typed = typed[channel.send(typed) :]
        watched = [channel.fileno(), *[_STDIN] * (typing and not typed)]
        if _STDIN in select.select(watched, [], [], _POLL_S)[0]:
            typing = bool(typed := os.read(_STDIN, _CHUNK_BYTES))
            if not typing:
                channel.shutdown_write()
        if size and size != (size := os.get_terminal_size(_STDOUT)) and not channel.closed:
            channel.resize_pty(*size)


def _write(descriptor: int, data: bytes) -> None:
    while data:
        data = data[os.write(descriptor, data) :]


def _at_terminal() -> bool:
    return os.isatty(_STDIN) and os.isatty(_STDOUT)


@contextmanager
def _raw_keyboard() -> Iterator[None]:
    import termios
    import tty

    before = termios.tcgetattr(_STDIN)
    tty.setraw(_STDIN, termios.TCSADRAIN)
    try:
        yield
    finally:
        termios.tcsetattr(_STDIN, termios.TCSADRAIN, before)
