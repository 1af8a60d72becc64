"""Programs for the host: Redis, an old Python and llama.cpp."""

import os
import shlex
import shutil
import subprocess
from pathlib import Path

from tests.lab.machine import Machine, Plan
from tests.lab.packages import command, conda, debian, unavailable
from tests.lab.relay import Relay

REDIS_PORT = 6379


class Redis:
    def __init__(self, folder: Path):
        self._folder = folder
        self._start()
        self.relay = Relay(lambda: self._machine.connect(("127.0.0.1", REDIS_PORT)))
        self.url = f"redis://{self.relay.host}:{self.relay.port}/0"

    def restart(self):
        """Crash, and come back empty on the same address."""
        self._machine.stop()
        self._start()

    def close(self):
        self.relay.close()
        self._machine.stop()

    def _start(self):
        self._machine = Machine(Plan("redis", debian(["redis-server"])), self._folder)
        argv = ["/usr/bin/redis-server", "--bind", "127.0.0.1", "--port", str(REDIS_PORT), "--save", ""]
        self._machine.start_daemon(argv, {}, REDIS_PORT)


def write_redis_server(folder: Path):
    words = shlex.join(command(debian(["redis-server"]), "usr/bin/redis-server"))
    (folder / "redis-server").write_text(f'#!/bin/sh\nexec {words} "$@"\n')
    (folder / "redis-server").chmod(0o755)


def find_python38() -> Path:
    pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
    check = "import ctypes, sys; assert sys.version_info[:2] == (3, 8); print(sys.executable)"
    for candidate in filter(None, [*pyenv.glob("versions/3.8*/bin/python3.8"), shutil.which("python3.8")]):
        done = subprocess.run([candidate, "-c", check], capture_output=True, text=True)
        if done.returncode == 0:
            return Path(done.stdout.strip())
    # No release of Debian has 3.8: 10 has 3.7 and 11 has 3.9.
    if not shutil.which("micromamba"):
        unavailable("no Python 3.8: put python3.8 or micromamba on PATH")
    return conda("python=3.8") / "bin/python3.8"


def llama_cpp() -> Path:
    """The prefix of conda-forge's build, whose second backend is BLAS."""
    return conda("llama.cpp=9222=cpu*")
