"""Requests to an adb server. It may be started here, but is never stopped: others use it."""

import os
import re
import socket
import subprocess
import time
from contextlib import closing, suppress

from opfarm.errors import ConnectionLost, SpecError
from opfarm.transports.adb.listing import Listed, parse_listing
from opfarm.transports.endpoint import join_host_port, split_host_port

_DEFAULT_PORT = 5037
_FORGETTING_S, _LOOK_AGAIN_S = 5, 0.05
_REQUEST_S = 20.0
_NOT_ADB = "it hung up, or does not speak adb's protocol"


class AdbConnection:
    """A text goes either way after its length in four hex digits. Every failure is an OSError."""

    def __init__(self, link: socket.socket) -> None:
        self.link = link

    def close(self) -> None:
        self.link.close()

    def request(self, service: str) -> None:
        text = service.encode()
        self.link.sendall(b"%04x%s" % (len(text), text))
        status = self._read(4)
        if status == b"FAIL":
            raise ConnectionError(self.reply().partition("\n")[0].rstrip("."))
        if status != b"OKAY":
            raise ConnectionError(_NOT_ADB)

    def reply(self) -> str:
        length = self._read(4)
        if not re.fullmatch(rb"[0-9a-fA-F]{4}", length):
            raise ConnectionError(_NOT_ADB)
        return self._read(int(length, 16)).decode(errors="replace")

    def _read(self, size: int) -> bytes:
        received = b""
        while len(received) < size:
            try:
                chunk = self.link.recv(size - len(received))
            except TimeoutError:
                raise TimeoutError from None  # With no text, so that the caller words it.
            if not chunk:
                raise ConnectionError(_NOT_ADB)
            received += chunk
        return received


class AdbServer:
    def __init__(self, address: str | None) -> None:
        """With no address: the server that `adb` itself would use."""
        try:
            self._host, port = split_host_port(address or _address_from_environment())
        except ValueError as error:
            raise SpecError(f"Bad adb server address: {error}.", "Give it as HOST:PORT.") from None
        self._port = port or _DEFAULT_PORT
        self._may_start = address is None and self._host in ("127.0.0.1", "localhost")

    def __str__(self) -> str:
        return f"the adb server at {join_host_port(self._host, self._port)}"

    def open(self, timeout_s: float) -> AdbConnection:
        link = socket.create_connection((self._host, self._port), timeout_s)
        link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return AdbConnection(link)

    def ask(self, service: str) -> str:
        try:
            with closing(self._open_or_start()) as connection:
                connection.request(service)
                return connection.reply()
        except (OSError, UnicodeError) as error:
            reason = getattr(error, "strerror", None) or str(error) or "it did not answer in time"
            raise ConnectionLost(
                f"Cannot use {self}: {reason}.",
                "Run `adb start-server` on its host. To serve other hosts: `adb -a server nodaemon`.",
            ) from None

    def devices(self) -> list[Listed]:
        return parse_listing(self.ask("host:devices-l"))

    def disconnect(self, serial: str) -> None:
        """Of a device on the network. The server answers before it has dropped the entry."""
        self.ask(f"host:disconnect:{serial}")
        end = time.monotonic() + _FORGETTING_S
        while time.monotonic() < end and any(device.serial == serial for device in self.devices()):
            time.sleep(_LOOK_AGAIN_S)

    def _open_or_start(self) -> AdbConnection:
        try:
            return self.open(_REQUEST_S)
        except ConnectionRefusedError:
            if not self._may_start:
                raise
        # If this fails, the error that follows says how to start it by hand.
        with suppress(OSError, subprocess.TimeoutExpired):
            subprocess.run(
                [os.environ.get("ADBUTILS_ADB_PATH") or "adb", "-L", f"tcp:{self._port}", "start-server"],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                timeout=_REQUEST_S,
                start_new_session=True,
            )
        return self.open(_REQUEST_S)


def _address_from_environment() -> str:
    if given := os.environ.get("ADB_SERVER_SOCKET"):
        place = given.removeprefix("tcp:")
        return f"127.0.0.1:{place}" if place.isdecimal() else place
    host = os.environ.get("ANDROID_ADB_SERVER_ADDRESS") or os.environ.get("ANDROID_ADB_SERVER_HOST")
    return f"{host or '127.0.0.1'}:{os.environ.get('ANDROID_ADB_SERVER_PORT') or _DEFAULT_PORT}"
