"""A phone: adbd over mksh and toybox, behind an adb server of its own."""

import contextlib
import uuid
from pathlib import Path

from tests.lab import images
from tests.lab.device import SMALL_DISK, RemoteDevice
from tests.lab.machine import Machine, Plan, wait_until
from tests.lab.packages import debian
from tests.lab.relay import Relay

ADBD_PORT, SERVER_PORT = 5555, 5037
SERVER_ENVIRONMENT = {
    "HOME": "/tmp",
    "ADB_MDNS": "0",
    "ADB_USB": "0",
    "ADB_EMU": "0",
    "ADB_SERVER_SOCKET": f"tcp:{SERVER_PORT}",
}
FIRST_LOG_LINE = "01-01 00:00:01.000     1     1 I init    : boot completed\n"


class Phone(RemoteDevice):
    """`relay` lies between opfarm and the adb server, `cable` between the adb server and the phone."""

    home = "/data/local/tmp"
    small_dir = "/mnt/small"
    serial = f"127.77.1.1:{ADBD_PORT}"
    hardware_serial = "LAB0PHONE1"

    def __init__(self, folder: Path):
        self.folder = folder
        self.environment = {"PATH": "/system/bin", "HOME": "/", "TMPDIR": self.home}
        (folder / "data/local/tmp").mkdir(parents=True)
        (folder / "data/local.prop").write_text(f"ro.serialno={self.hardware_serial}\n")
        (folder / "server").mkdir()
        self._server = Machine(Plan("adb", debian(["adb"]), tmpfs={"/tmp": "size=16m"}), folder / "server")
        self._server.start_daemon(["/usr/bin/adb", "server", "nodaemon"], SERVER_ENVIRONMENT, SERVER_PORT)
        self.relay = Relay(lambda: self._server.connect(("127.0.0.1", SERVER_PORT)))
        self.host, self.port = self.relay.host, self.relay.port
        self.server = f"{self.host}:{self.port}"
        self.url = self.url_of(self.serial)
        self._boot()
        self.cable = self._cable(self.serial)
        self._connect(self.serial)

    def url_of(self, serial: str) -> str:
        return f"adb://{serial}?server={self.server}"

    def adb(self, *arguments: str) -> str:
        """The output of the real adb client."""
        done = self._server.run(["/usr/bin/adb", *arguments], SERVER_ENVIRONMENT)
        return done.stdout + done.stderr

    def state(self, serial: str) -> str | None:
        return dict(line.split("\t") for line in self.adb("devices").splitlines() if "\t" in line).get(serial)

    def reboot(self):
        """End every process and come back with a new boot id. /data is kept."""
        with self.unplugged():
            self.machine.stop()
            self._boot()

    @contextlib.contextmanager
    def unplugged(self):
        """The adb server lists the phone as offline. Its processes go on."""
        self._take_offline(self.serial, self.cable)
        try:
            yield
        finally:
            self.cable.unblock()
            self._connect(self.serial)

    @contextlib.contextmanager
    def second_address(self, serial=f"127.77.1.2:{ADBD_PORT}", *, connected=True):
        """The phone answers at a second address too, as on USB and Wi-Fi at once. Yields that serial."""
        with contextlib.closing(self._cable(serial)) as self._second_cable:
            try:
                if connected:
                    self._connect(serial)
                yield serial
            finally:
                self.adb("disconnect", serial)
                wait_until(lambda: self.state(serial) is None, f"adb to forget {serial}")

    @contextlib.contextmanager
    def offline_entry(self):
        """The adb server lists one more device, which is offline. Yields its serial."""
        with self.second_address(f"127.77.1.3:{ADBD_PORT}") as serial:
            self._take_offline(serial, self._second_cable)
            yield serial

    def close(self):
        self.cable.close()
        self._server.stop()
        super().close()

    def _boot(self):
        boot_id = self.folder / "boot_id"
        boot_id.write_text(f"{uuid.uuid4()}\n")
        (self.folder / "data/logcat.txt").write_text(FIRST_LOG_LINE)
        plan = Plan("localhost", images.phone(), uid=2000, tmpfs={self.small_dir: SMALL_DISK})
        plan.writable["/data"] = self.folder / "data"
        plan.read_only["/proc/sys/kernel/random/boot_id"] = boot_id
        self.machine = Machine(plan, self.folder)
        self.machine.start_daemon(
            ["/system/bin/adbd"], {**self.environment, "ADBD_PORT": str(ADBD_PORT)}, ADBD_PORT
        )

    def _cable(self, serial):
        listener = self._server.listen((serial.partition(":")[0], ADBD_PORT))
        return Relay(lambda: self.machine.connect(("127.0.0.1", ADBD_PORT)), listener)

    def _connect(self, serial):
        def online():
            # Left alone, the server tries again only every ten seconds.
            self.adb("disconnect", serial)
            self.adb("connect", serial)
            return self.state(serial) == "device"

        wait_until(online, f"{serial} to come online")

    def _take_offline(self, serial, cable):
        cable.block()
        cable.cut()
        wait_until(lambda: self.state(serial) == "offline", f"{serial} to go offline")
