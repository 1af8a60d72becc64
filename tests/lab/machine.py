"""A small Linux machine made of namespaces: its own root, user, processes and network."""

import json
import os
import socket
import subprocess
import sys
import tempfile
import threading
import time
from dataclasses import asdict, dataclass, field
from pathlib import Path

import psutil

from tests.lab.packages import unavailable

INIT = Path(__file__).with_name("init.py")


@dataclass
class Plan:
    """The mounts are keyed by their path inside the machine."""

    hostname: str
    image: Path
    uid: int = 1000
    tmpfs: dict[str, str] = field(default_factory=dict)
    writable: dict[str, Path] = field(default_factory=dict)
    read_only: dict[str, Path] = field(default_factory=dict)
    binfmt: str | None = None


def wait_until(condition, what, limit_s=120):
    """The first true value of `condition()`. A costly one is tried less often."""
    deadline = time.monotonic() + limit_s
    while True:
        began_s = time.thread_time()
        if value := condition():
            return value
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(min(0.02 + 5 * (time.thread_time() - began_s), 0.5))


class Machine:
    def __init__(self, plan: Plan, folder: Path):
        if sys.platform != "linux":
            unavailable("the lab needs Linux namespaces")
        self.log = folder / "daemons.log"
        self._lock = threading.Lock()
        self._control, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._control.send(json.dumps({**asdict(plan), "root": folder / "root"}, default=str).encode())
        with theirs, self.log.open("ab") as log:
            self._parent = subprocess.Popen(
                [sys.executable, "-I", "-S", INIT, str(theirs.fileno())],
                env={name: os.environ[name] for name in ("LD_LIBRARY_PATH",) if name in os.environ},
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        if (reply := self._control.recv(4096).decode()) != "ok":
            self.stop()
            unavailable(f"cannot make namespaces for {plan.hostname}: {reply or self.log.read_text()}")
        self.proc = Path(f"/proc/{psutil.Process(self._parent.pid).children()[0].pid}/root/proc")

    def stop(self):
        """Returns when every process of the machine is gone."""
        with self._lock:
            if self._control.fileno() >= 0:
                self._control.shutdown(socket.SHUT_RDWR)
                self._control.close()
        self._parent.wait()

    def connect(self, address) -> socket.socket:
        """A connection made from inside the machine."""
        connection = self._socket()
        try:
            connection.connect(address)
        except OSError:
            connection.close()
            raise
        return connection

    def listen(self, address) -> socket.socket:
        """A listener that only the machine's own processes can reach."""
        listener = self._socket()
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(address)
        listener.listen(128)
        return listener

    def run(self, argv, env, cwd="/", stdin=b"") -> subprocess.CompletedProcess:
        # Files, not pipes: a process left in the background must not hold up the caller.
        with (
            tempfile.TemporaryFile() as fed,
            tempfile.TemporaryFile() as out,
            tempfile.TemporaryFile() as err,
        ):
            os.pwrite(fed.fileno(), stdin, 0)
            with self._spawn(argv, env, cwd, [fed, out, err]) as exit_pipe:
                code = int(exit_pipe.read() or -1)
            said = [os.pread(file.fileno(), os.fstat(file.fileno()).st_size, 0) for file in (out, err)]
        return subprocess.CompletedProcess(argv, code, *(text.decode(errors="replace") for text in said))

    def start_daemon(self, argv, env, port):
        """Returns when the daemon listens on `port`."""
        with open(os.devnull) as nothing, self.log.open("ab") as log:
            exit_pipe = self._spawn(argv, env, "/", [nothing, log, log])
        os.set_blocking(exit_pipe.fileno(), False)

        def listening():
            assert exit_pipe.read() is None, f"{argv} ended: {self.log.read_text()}"
            tables = [path.read_text() for path in (self.proc / "1/net").glob("tcp*")]
            rows = [line.split() for table in tables for line in table.splitlines()]
            return any(row[1].endswith(f":{port:04X}") and row[3] == "0A" for row in rows)

        with exit_pipe:
            wait_until(listening, f"{argv} to listen")

    def processes(self) -> dict[int, list[str]]:
        """The arguments of every live process but the first, by its id inside the machine."""
        found = {}
        for pid in sorted(int(name) for name in os.listdir(self.proc) if name.isdigit() and name != "1"):
            try:
                name, _, rest = (self.proc / f"{pid}/stat").read_bytes().rpartition(b") ")
                # A process in the middle of exec has no arguments for a moment.
                line = (self.proc / f"{pid}/cmdline").read_bytes() or name.partition(b"(")[2]
            except (FileNotFoundError, ProcessLookupError):
                continue
            if rest[:1] not in b"ZX":
                found[pid] = line.rstrip(b"\0").decode(errors="replace").split("\0")
        return found

    def _socket(self):
        made = socket.socket(fileno=self._ask("socket")[0])
        made.set_inheritable(False)
        return made

    def _spawn(self, argv, env, cwd, streams):
        ours, theirs = os.pipe()
        try:
            self._ask({"argv": argv, "env": env, "cwd": cwd}, [*(file.fileno() for file in streams), theirs])
        finally:
            os.close(theirs)
        return open(ours, "rb", buffering=0)

    def _ask(self, request, fds=()):
        with self._lock:
            socket.send_fds(self._control, [json.dumps(request, default=str).encode()], fds)
            reply, received, _, _ = socket.recv_fds(self._control, 4096, 1)
        if reply != b"ok":
            raise OSError(f"{request}: {reply.decode() or self.log.read_text()}")
        return received
