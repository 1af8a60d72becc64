"""Shells over adb's shell protocol (v2), which keeps the streams apart and gives an exit code."""

import selectors
import struct
import time
from contextlib import suppress

from opfarm.errors import ConnectionLost, DeviceError
from opfarm.transports.adb.listing import Listed
from opfarm.transports.adb.server import AdbConnection, AdbServer
from opfarm.transports.call import Output, Session, last_words
from opfarm.transports.endpoint import AdbAddress
from opfarm.transports.shell import ShellTransport

_HEADER = struct.Struct("<BI")
_STDIN, _STDOUT, _STDERR, _EXIT, _CLOSE_STDIN = range(5)
# The size of the buffer that adbd fills packets from.
_MAX_PACKET_BYTES = 1 << 20


class AdbTransport(ShellTransport):
    def __init__(self, address: AdbAddress, device: Listed | None = None) -> None:
        """`device` is its line in the server's list, if the caller has that already."""
        super().__init__(address.url)
        self._server = AdbServer(address.server)
        device = device or self._find(address)
        if device.advice.cure:
            raise DeviceError(
                f"adb lists {self.label} as '{device.state}'.",
                device.advice.cure,
                retryable=device.advice.passes,
            )
        # An id names one attachment, so a call never lands on a namesake, or on a device that has rebooted.
        if device.transport_id is None:
            name = f"usb:{device.usb}" if device.usb else device.serial
            self._select, features = f"host:transport:{name}", f"host-serial:{name}:features"
        else:
            self._select = f"host:transport-id:{device.transport_id}"
            features = f"host-transport-id:{device.transport_id}:features"
        if "shell_v2" not in self._server.ask(features).split(","):
            raise DeviceError(
                f"The adb daemon of {self.label} is too old: it reports no exit codes.",
                "Use Android 7 or later, or reach the device over ssh.",
                retryable=False,
            )

    def _find(self, address: AdbAddress) -> Listed:
        matches = self._matches(address)
        if address.on_network and all(device.state == "offline" for device in matches):
            matches = self._dial(address, stale=bool(matches))
        if not matches:
            raise ConnectionLost(
                f"{self.label} is not attached to {self._server}.",
                "Check its cable and that USB debugging is on. `opfarm device discover` lists devices.",
            )
        if len(matches) > 1:
            urls = ", ".join(AdbAddress(d.serial, address.server, d.usb).url for d in matches)
            raise DeviceError(
                f"{len(matches)} devices have the serial {address.serial}.",
                f"Name one by its USB port: {urls}.",
                retryable=False,
            )
        return matches[0]

    def _matches(self, address: AdbAddress) -> list[Listed]:
        return [
            device
            for device in self._server.devices()
            if address.serial in ("", device.serial) and address.usb in (None, device.usb)
        ]

    def _dial(self, address: AdbAddress, *, stale: bool) -> list[Listed]:
        if stale:
            # The server would say "already connected", and try again only in its own time.
            with suppress(ConnectionLost):
                self._server.disconnect(address.serial)
        answer = self._server.ask(f"host:connect:{address.serial}")
        # A failure comes as text too, and a phone that has yet to authorize us is listed all the same.
        matches = self._matches(address)
        if all(device.state == "offline" for device in matches):
            raise ConnectionLost(
                f"Cannot reach {self.label}: {last_words(answer.encode())}.",
                "Check the address, and that network adb is on: `adb tcpip 5555` lasts only until a reboot.",
            )
        return matches

    def _start_shell(self, timeout_s: float) -> Session:
        end = time.monotonic() + timeout_s
        connection = self._server.open(timeout_s)
        try:
            for service in (self._select, "shell,v2,raw:exec sh"):
                connection.link.settimeout(max(end - time.monotonic(), 0.001))
                connection.request(service)
        except BaseException:
            connection.close()
            raise
        return _AdbSession(connection)


class _AdbSession:
    def __init__(self, connection: AdbConnection) -> None:
        self._link = connection.link
        self._buffer = bytearray()
        self._readable = selectors.PollSelector()
        self._readable.register(self._link, selectors.EVENT_READ)

    def send(self, data: bytes, timeout_s: float) -> None:
        self._send_packet(_STDIN, data, timeout_s)

    def end_input(self, timeout_s: float) -> None:
        self._send_packet(_CLOSE_STDIN, b"", timeout_s)

    def receive(self, timeout_s: float) -> Output | int | None:
        if (event := self._take_packet()) is not None or not self._readable.select(timeout_s):
            return event
        data = self._link.recv(_MAX_PACKET_BYTES)
        if not data:
            raise EOFError("it ended in the middle of a command")
        self._buffer += data
        return self._take_packet()

    def close(self) -> None:
        self._link.close()

    def _send_packet(self, kind: int, data: bytes, timeout_s: float) -> None:
        self._link.settimeout(timeout_s)
        self._link.sendall(_HEADER.pack(kind, len(data)) + data)

    def _take_packet(self) -> Output | int | None:
        if len(self._buffer) < _HEADER.size:
            return None
        kind, length = _HEADER.unpack_from(self._buffer)
        if (
            kind not in (_STDOUT, _STDERR, _EXIT)
            or length > _MAX_PACKET_BYTES
            or (kind == _EXIT and not length)
        ):
            raise ConnectionError("it sent a damaged packet")
        end = _HEADER.size + length
        if len(self._buffer) < end:
            return None
        data = bytes(self._buffer[_HEADER.size : end])
        del self._buffer[:end]
        return data[0] if kind == _EXIT else Output("stdout" if kind == _STDOUT else "stderr", data)
