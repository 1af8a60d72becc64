"""Linux boards behind OpenSSH or Dropbear."""

import platform
import re
from pathlib import Path

from cryptography.hazmat.primitives import serialization as keys
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from tests.lab import images
from tests.lab.device import SMALL_DISK, RemoteDevice
from tests.lab.machine import Machine, Plan, wait_until
from tests.lab.packages import HOST_ARCH, debian, unavailable
from tests.lab.relay import Relay

PORT = 2222
SSHD_OPTIONS = [
    f"ListenAddress=127.0.0.1:{PORT}",
    "HostKey=/run/host_key",
    "PidFile=none",
    "KbdInteractiveAuthentication=no",
    "MaxStartups=100",
    # Every test comes from one address, and some fail to log in on purpose.
    "PerSourcePenalties=no",
]
AARCH64_ELF = r"\x7fELF\x02\x01\x01" + r"\x00" * 9 + r"\x02\x00\xb7\x00"
AARCH64_ELF_MASK = r"\xff" * 7 + r"\x00" + r"\xff" * 8 + r"\xfe\xff\xff\xff"


def write_key(path: Path) -> str:
    """Write a new private key and its .pub, and return the public half."""
    key = Ed25519PrivateKey.generate()
    path.touch(mode=0o600)
    path.write_bytes(key.private_bytes(keys.Encoding.PEM, keys.PrivateFormat.OpenSSH, keys.NoEncryption()))
    public = key.public_key().public_bytes(keys.Encoding.OpenSSH, keys.PublicFormat.OpenSSH).decode()
    Path(f"{path}.pub").write_text(f"{public}\n")
    return public


class Board(RemoteDevice):
    user = images.USER
    home = f"/home/{images.USER}"
    password = images.PASSWORD
    password_user = images.PASSWORD_USER
    password_home = f"/home/{images.PASSWORD_USER}"
    small_dir = "/mnt/small"
    inner_host: str
    host_key: str

    def __init__(self, folder: Path, key_file: Path):
        self.folder, self.key_file = folder, key_file
        self.environment = {"PATH": "/usr/bin:/usr/sbin", "HOME": self.home}
        self.inner_port, self.inner_address = PORT, f"{self.inner_host}:{PORT}"
        self._routes = []
        for name in ("home", "run", "tmp"):
            (folder / name).mkdir(mode=0o755)
        self.machine = Machine(self._plan(), folder)
        authorize = (
            f"mkdir -p {self.password_home} {self.home}/.ssh && cat > {self.home}/.ssh/authorized_keys"
        )
        public_key = Path(f"{key_file}.pub").read_bytes()
        self.machine.run(["/bin/sh", "-c", authorize], self.environment, stdin=public_key).check_returncode()
        self._start_server()
        self.relay = Relay(self._connect)
        self.host, self.port = self.relay.host, self.relay.port
        self.url = f"ssh://{self.user}@{self.host}:{self.port}"
        self.password_url = f"ssh://{self.password_user}@{self.host}:{self.port}"

    def route_to(self, other: "Board"):
        """Let this board, and so whoever jumps through it, reach `other.inner_address`."""
        self._routes.append(Relay(other._connect, self.machine.listen((other.inner_host, PORT))))

    def change_host_key(self):
        """Come back on the same address as if freshly flashed."""
        self._stop_server()
        self._start_server()

    def close(self):
        for route in self._routes:
            route.close()
        super().close()

    def _connect(self):
        return self.machine.connect(("127.0.0.1", PORT))

    def _plan(self) -> Plan:
        writable = {f"/{name}": self.folder / name for name in ("home", "run", "tmp")}
        tmpfs = {self.small_dir: SMALL_DISK}
        return Plan(type(self).__name__.lower(), self._image(), tmpfs=tmpfs, writable=writable)

    def _image(self) -> Path:
        return images.debian_board()

    def _start_server(self):
        raise NotImplementedError

    def _stop_server(self):
        self.run(f"kill -KILL {' '.join(map(str, self.machine.processes()))}")
        wait_until(lambda: not self.machine.processes(), "the server to end")


class OpenSSHBoard(Board):
    inner_host = "127.77.0.1"

    def _start_server(self):
        self._start_sshd(["/usr/sbin/sshd"], [], {})

    def configure(self, *options):
        """Come back with the same host key, and these sshd options beside the lab's."""
        self._stop_server()
        self._run_sshd(["/usr/sbin/sshd"], list(options), {})

    def _start_sshd(self, program, options, environment):
        self.host_key = write_key(self.folder / "run/host_key")
        self._run_sshd(program, options, environment)

    def _run_sshd(self, program, options, environment):
        arguments = ["-De", "-f", "/dev/null", *(f"-o{option}" for option in SSHD_OPTIONS + options)]
        self.machine.start_daemon(program + arguments, environment, PORT)


class DropbearBoard(Board):
    inner_host = "127.77.0.2"

    def _start_server(self):
        made = self.shell("rm -f /run/host_key*; dropbearkey -t ed25519 -f /run/host_key")
        self.host_key = re.search(r"ssh-ed25519 \S+", made)[0]
        arguments = ["-FE", "-r", "/run/host_key", "-P", "/run/dropbear.pid", "-p", f"127.0.0.1:{PORT}"]
        self.machine.start_daemon(["/usr/sbin/dropbear", *arguments], {}, PORT)


class BusyBoxBoard(DropbearBoard):
    inner_host = "127.77.0.3"

    def _image(self):
        return images.busybox_board()

    def _plan(self):
        plan = super()._plan()
        del plan.writable["/home"], plan.writable["/tmp"]
        plan.tmpfs |= {"/home": "size=200m,mode=755", "/tmp": "size=16m,noexec"}
        return plan


class ArmBoard(OpenSSHBoard):
    """aarch64 throughout, but for sshd, which would spend seconds on each login under qemu."""

    inner_host = "127.77.0.4"
    emulated = HOST_ARCH != "arm64"

    def _image(self):
        return images.debian_board("arm64")

    def _plan(self):
        plan = super()._plan()
        if self.emulated:
            if tuple(map(int, re.findall(r"\d+", platform.release())[:2])) < (6, 7):
                unavailable("the ARM board needs Linux 6.7, where binfmt_misc can be private")
            qemu = debian(["qemu-user"], dependencies=False) / "usr/bin/qemu-aarch64"
            plan.binfmt = f":aarch64:M::{AARCH64_ELF}:{AARCH64_ELF_MASK}:{qemu}:FP"
            plan.read_only["/opt/sshd"] = images.ssh_servers() / "usr"
        return plan

    def _start_server(self):
        if not self.emulated:
            return super()._start_server()
        # The host's loader stays off its usual path, so that a program for the wrong machine fails here.
        libraries, loader = "/opt/sshd/lib/x86_64-linux-gnu", b"/lib64/ld-linux-x86-64.so.2"
        self.shell(f"ln -sf {libraries}/ld-linux-x86-64.so.2 /run/ld")
        for program in ("sbin/sshd", "lib/openssh/sshd-session", "lib/openssh/sshd-auth"):
            code = (images.ssh_servers() / "usr" / program).read_bytes()
            copy = self.folder / "run" / Path(program).name
            copy.write_bytes(code.replace(loader, b"/run/ld".ljust(len(loader), b"\0")))
            copy.chmod(0o755)
        options = ["SshdSessionPath=/run/sshd-session", "SshdAuthPath=/run/sshd-auth"]
        return self._start_sshd(["/run/sshd"], options, {"LD_LIBRARY_PATH": libraries})
