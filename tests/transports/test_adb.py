"""The real adb server where it can show the case. USB cannot be had, so its lines come from `usb_server`."""

import socket
import socketserver
import threading
from contextlib import closing, suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from opfarm.errors import ConnectionLost, DeviceError
from opfarm.transports import connect
from opfarm.transports.adb.discovery import discover
from opfarm.transports.adb.listing import Listed, parse_listing
from opfarm.transports.adb.server import AdbServer
from tests.lab.relay import Relay

NO_PERMISSIONS = "no permissions (user ci is not in the plugdev group); see [http://developer.android.com/tools/device.html]"


def line(serial, state, details):
    """As append_transport in adb's transport.cpp writes it."""
    return f"{serial:<22} {state} {details}\n"


class UsbServer(socketserver.BaseRequestHandler):
    """Answers from `server.answers`, and hands every other request to the lab's real server."""

    def handle(self):
        length = self.request.recv(4, socket.MSG_WAITALL)
        service = self.request.recv(int(length, 16), socket.MSG_WAITALL)
        if (answer := self.server.answers.get(service.decode())) is not None:
            self.request.sendall(
                answer if isinstance(answer, bytes) else f"OKAY{len(answer):04x}{answer}".encode()
            )
            return
        with socket.create_connection(self.server.real) as real:
            real.sendall(length + service)
            threading.Thread(target=self.copy, args=(self.request, real), daemon=True).start()
            self.copy(real, self.request)

    @staticmethod
    def copy(source, target):
        with suppress(OSError):
            while data := source.recv(65536):
                target.sendall(data)
            target.shutdown(socket.SHUT_WR)


@pytest.fixture
def usb_server(phone):
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), UsbServer) as server:
        server.daemon_threads = True
        server.real, server.answers = (phone.host, phone.port), {}
        server.address = f"127.0.0.1:{server.server_address[1]}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def real_id(phone, serial):
    return next(row for row in phone.adb("devices", "-l").splitlines() if row.startswith(serial)).split()[-1]


def serial_at(endpoint):
    with connect(endpoint) as transport:
        return transport.run("getprop ro.serialno").stdout.decode().strip()


def test_every_form_of_line_is_read():
    wireless = "adb-R5CX20-aB3dEf (2)._adb-tls-connect._tcp"
    text = (
        line("R5CX20", "device", "usb:1-4.2 product:e3q model:SM_S928B device:e3q transport_id:12")
        + line("(no serial number)", NO_PERMISSIONS, "usb:3-1 transport_id:2")
        + line("9A1", "no permissions; see [http://developer.android.com/tools/device.html]", "usb:3-2")
        + line("7C2", "unauthorized", "2-1.3 transport_id:3")
        + line(wireless, "device", "product:device model:host device:offline transport_id:4")
        + line("emulator-5554", "hibernating", "transport_id:5")
    )
    assert parse_listing(text) == [
        Listed("R5CX20", "device", "1-4.2", "SM S928B", 12),
        Listed("", "no permissions", "3-1", None, 2),
        Listed("9A1", "no permissions", "3-2"),
        Listed("7C2", "unauthorized", "2-1.3", None, 3),
        Listed(wireless, "device", None, "host", 4),
        Listed("emulator-5554", "hibernating", None, None, 5),
    ]


@settings(derandomize=True, deadline=None)
@given(st.lists(st.sampled_from([" ", "\n", "device", "usb:", "model:", "transport_id:", "7"]) | st.text()))
def test_any_listing_gives_entries_that_are_safe_to_show(pieces):
    for device in parse_listing("".join(pieces)):
        assert f"{device.serial}{device.state}{device.usb}{device.model}".isprintable()
        assert (device.advice.cure is None) == (device.state == "device")


@pytest.mark.parametrize(
    ("state", "cure", "retryable"),
    [
        ("unauthorized", "Allow USB debugging", False),
        (NO_PERMISSIONS, "udev rule", False),
        ("offline", "replug", True),
        ("recovery", "adb reboot", False),
    ],
)
def test_a_device_that_is_not_ready_comes_with_its_cure(usb_server, endpoint, state, cure, retryable):
    usb_server.answers["host:devices-l"] = line("R5CX20", state, "usb:1-4 transport_id:900")
    [found] = discover(usb_server.address)
    assert state.startswith(found.state) and cure in found.cure
    assert (found.url, found.usb) == (f"adb://R5CX20?server={usb_server.address}", "1-4")
    with pytest.raises(DeviceError, match=found.state) as caught:
        connect(endpoint(found.url))
    assert (caught.value.hint, caught.value.retryable) == (found.cure, retryable)


def test_namesakes_are_told_apart_by_their_usb_ports(phone, usb_server, endpoint):
    usb_server.answers["host:devices-l"] = line("TWIN", "unauthorized", "usb:1-1 transport_id:900") + line(
        "TWIN", "device", f"usb:1-2 {real_id(phone, phone.serial)}"
    )
    url = f"adb://TWIN?server={usb_server.address}"
    assert [found.url for found in discover(usb_server.address)] == [f"{url}&usb=1-1", f"{url}&usb=1-2"]
    assert serial_at(endpoint(f"{url}&usb=1-2")) == phone.hardware_serial
    with pytest.raises(DeviceError, match="2 devices have the serial TWIN") as caught:
        connect(endpoint(url))
    assert f"{url}&usb=1-2" in caught.value.hint
    with pytest.raises(ConnectionLost, match="not attached"):
        connect(endpoint(f"{url}&usb=1-3"))


def test_one_phone_at_two_addresses_is_one_entry_and_usb_comes_first(phone, usb_server):
    with phone.second_address() as second:
        [found] = discover(phone.server)
        assert (found.state, found.cure) == ("device", None)
        assert {found.url, *found.also_at} == {phone.url, phone.url_of(second)}

        usb_server.answers["host:devices-l"] = line(second, "device", real_id(phone, second)) + line(
            "0123456789ABCDEF", "device", f"usb:1-2 model:Lab_Phone {real_id(phone, phone.serial)}"
        )
        [found] = discover(usb_server.address)
    assert found.url == f"adb://0123456789ABCDEF?server={usb_server.address}&usb=1-2"
    assert (found.model, found.also_at) == ("Lab Phone", [f"adb://{second}?server={usb_server.address}"])


def test_a_listed_device_that_does_not_answer_or_is_too_old_is_not_ready(usb_server):
    usb_server.answers["host:devices-l"] = line("GONE", "device", "usb:1-1 transport_id:900") + line(
        "OLD", "device", "usb:1-2 transport_id:901"
    )
    usb_server.answers["host-transport-id:901:features"] = ""
    gone, old = discover(usb_server.address)
    assert (gone.state, old.state) == ("unresponsive", "unsupported")
    assert "Android 7" in old.cure


def test_a_server_without_transport_ids_is_addressed_by_serial(phone, usb_server, endpoint):
    usb_server.answers["host:devices-l"] = line(phone.serial, "device", "product:lab")
    assert serial_at(endpoint(f"adb://{phone.serial}?server={usb_server.address}")) == phone.hardware_serial


@pytest.mark.parametrize("answer", [b"", b"HTTP/1.1 400", b"OKAYzzzz", b"OKAY0040cut short", b"FAIL0002no"])
def test_a_server_that_talks_nonsense_is_an_error(usb_server, answer):
    usb_server.answers["host:devices-l"] = answer
    with pytest.raises(ConnectionLost, match="Cannot use the adb server at"):
        discover(usb_server.address)


def test_an_offline_device_is_listed_with_its_cure(phone):
    with phone.offline_entry() as serial:
        found = {entry.serial: entry for entry in discover(phone.server)}
    assert (found[serial].state, found[phone.serial].state) == ("offline", "device")
    assert "replug" in found[serial].cure


def test_a_network_device_is_connected_on_demand(phone, endpoint):
    with phone.second_address(connected=False) as serial:
        assert phone.state(serial) is None
        assert serial_at(endpoint(phone.url_of(serial))) == phone.hardware_serial


def test_a_network_device_that_is_not_there_is_unreachable(phone, endpoint):
    with pytest.raises(ConnectionLost, match=r"Cannot reach .*Connection refused"):
        connect(endpoint(phone.url_of("127.77.1.1:5556")))


def test_a_network_device_that_went_offline_is_connected_again(phone, endpoint):
    with phone.unplugged():
        phone.cable.unblock()
        assert serial_at(endpoint(phone.url)) == phone.hardware_serial


def test_it_is_connected_only_once_the_server_has_dropped_its_offline_entry(phone, endpoint, monkeypatch):
    ask, held = AdbServer.ask, []

    def ask_a_slow_server(server, service):
        """A disconnection takes effect only after the next request."""
        if service.startswith("host:disconnect"):
            return held.append(service)
        answer = ask(server, service)
        while held:
            ask(server, held.pop())
        return answer

    monkeypatch.setattr(AdbServer, "ask", ask_a_slow_server)
    with phone.unplugged():
        phone.cable.unblock()
        assert serial_at(endpoint(phone.url)) == phone.hardware_serial


def test_a_reboot_ends_the_call_and_the_transport(phone, endpoint):
    with connect(endpoint(phone.url)) as transport:
        with pytest.raises(ConnectionLost):
            transport.stream("echo up; sleep 600", lambda _: phone.reboot(), print, idle_s=120)
        with pytest.raises(ConnectionLost):
            transport.run("true")
    assert serial_at(endpoint(phone.url)) == phone.hardware_serial


def test_only_the_local_server_is_started_and_on_its_own_port(endpoint, tmp_path, monkeypatch):
    adb = tmp_path / "adb"
    adb.write_text(f'#!/bin/sh\necho "$@" >>{tmp_path}/calls\n')
    adb.chmod(0o755)
    monkeypatch.setenv("ADBUTILS_ADB_PATH", str(adb))
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        port = unheard.getsockname()[1]
        monkeypatch.setenv("ANDROID_ADB_SERVER_PORT", str(port))
        for url in (f"adb://R5CX20?server=127.0.0.1:{port}", "adb://R5CX20"):
            with pytest.raises(ConnectionLost, match=f"adb server at 127.0.0.1:{port}: Connection refused"):
                connect(endpoint(url))
    assert (tmp_path / "calls").read_text() == f"-L tcp:{port} start-server\n"


def test_the_environment_names_the_default_server(phone, ssh_folder, monkeypatch):
    with closing(Relay(lambda: socket.create_connection((phone.host, phone.port)))) as relay:
        monkeypatch.setenv("ANDROID_ADB_SERVER_PORT", str(phone.port))
        monkeypatch.setenv("ADB_SERVER_SOCKET", f"tcp:127.0.0.1:{relay.port}")
        assert [found.url for found in discover(None)] == [f"adb://{phone.serial}"]
        assert relay.connections
