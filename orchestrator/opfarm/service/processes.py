"""`opfarm up`: keeps a farm's processes running on one machine."""

import logging
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path

import psutil
from filelock import FileLock, Timeout

from opfarm.errors import InfrastructureError
from opfarm.scheduling.broker import celery_app, check_broker, configured_url, private_socket
from opfarm.service.listening import Listening
from opfarm.service.logs import log_path, rotate
from opfarm.service.records import lives, record, record_url, recorded, run_folder
from opfarm.settings import check_numbers

OPFARM = [sys.executable, "-P", "-m", "opfarm"]
_STOP_S = 60
_STARTING_S = 30
_RESTART_PAUSE_S = 1.0
_ONCE_RECORDED = ["/bin/sh", "-c", 'read -r go && exec "$@"', "sh"]
"""A child waits for a line, so that killing its parent at any moment leaves no process off the record."""
log = logging.getLogger(__name__)


def commands(home: Path) -> dict[str, list[str]]:
    broker = {} if configured_url() else {"redis": _redis_command(home)}
    return {**broker, "worker": [*OPFARM, "worker"], "server": [*OPFARM, "serve"], "beat": [*OPFARM, "beat"]}


def supervise(
    home: Path, environment: dict[str, str], listening: Listening, announce: Callable[[str], None]
) -> bool:
    """Run until SIGTERM or Ctrl-C, restarting whatever dies. False if a farm is up already."""
    wanted = commands(home)
    lock = FileLock(run_folder(home) / "farm.lock")
    try:
        lock.acquire(timeout=0.2)
    except Timeout:
        return False
    stopping = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda *_: stopping.set())
    with ExitStack() as stack:
        stack.callback(lock.release)
        _check_settings()
        stop_processes(recorded(home))  # What a farm that was killed left behind.
        # We hold the socket: its address is known at once, and calls wait while the server starts again.
        listener = stack.enter_context(listening.open())
        record_url(home, listening.url(listener))
        log.info("The farm is at %s", listening.url(listener))
        announce(listening.url(listener))
        wanted["server"] += [*replace(listening, port=None).arguments(), f"--socket={listener.fileno()}"]
        children = _Children(home, environment, listener)
        stack.callback(children.stop)
        while not stopping.is_set():
            for name, command in wanted.items():
                children.keep_running(name, command)
            for name in ("farm", "redis"):
                rotate(log_path(home, name))
            stopping.wait(_RESTART_PAUSE_S)
    return True


def stop_processes(processes: Mapping[str, psutil.Process]) -> None:
    """The supervisor first, as it would start the others again; Redis last, as they use it."""
    _stop_together((p for name, p in processes.items() if name == "farm"), 2 * _STOP_S)
    _stop_together((p for name, p in processes.items() if name not in ("farm", "redis")), _STOP_S)
    _stop_together((p for name, p in processes.items() if name == "redis"), _STOP_S)


class _Children:
    def __init__(self, home: Path, environment: dict[str, str], listener: socket.socket) -> None:
        self._home = home
        self._environment = environment
        self._listener = listener
        self._running: dict[str, psutil.Popen] = {}
        self._began = time.monotonic()

    def keep_running(self, name: str, command: list[str]) -> None:
        if name in self._running:
            if (code := self._running[name].poll()) is None:
                return
            if (
                code in (1, 2)
                and name in ("redis", "worker")
                and time.monotonic() - self._began < _STARTING_S
            ):
                where = log_path(self._home, "redis") if name == "redis" else "the lines above"
                raise InfrastructureError(
                    f"The {name} ended with code {code} as it started.", f"See {where}."
                )
            log.warning("The %s ended with code %s; starting it again.", name, code)
        self._start(name, command)

    def stop(self) -> None:
        stop_processes(self._running)
        with suppress(OSError):  # The disk may be full, and a record of ended processes misleads nobody.
            record(self._home, {})

    def _start(self, name: str, command: list[str]) -> None:
        with log_path(self._home, "redis").open("ab") as redis_log:  # Its lines are not JSON.
            child = self._running[name] = psutil.Popen(
                [*_ONCE_RECORDED, *command],
                stdin=subprocess.PIPE,
                stdout=redis_log if name == "redis" else subprocess.DEVNULL,
                stderr=redis_log if name == "redis" else None,
                env=self._environment,
                cwd=self._home,
                pass_fds=[self._listener.fileno()] if name == "server" else [],
                start_new_session=True,  # Ctrl-C reaches only us, so that they stop in order.
            )
        record(self._home, {**self._running, "farm": psutil.Process()})
        with suppress(BrokenPipeError), child.stdin:
            child.stdin.write(b"go\n")


def _check_settings() -> None:
    """A child would only report them in the log, over and over."""
    check_numbers()
    if url := configured_url():
        check_broker(celery_app(url), patience_s=2)


def _stop_together(processes: Iterable[psutil.Process], patience_s: float) -> None:
    left = list(processes)
    for process in left:
        with suppress(psutil.NoSuchProcess):
            process.terminate()
            process.resume()  # One that is frozen cannot act on the signal.
    deadline = time.monotonic() + patience_s
    while (left := [process for process in left if lives(process)]) and time.monotonic() < deadline:
        time.sleep(0.02)
    for process in left:
        with suppress(psutil.NoSuchProcess):
            process.kill()


def _redis_command(home: Path) -> list[str]:
    program = shutil.which("redis-server") or shutil.which("valkey-server")
    if program is None:
        raise InfrastructureError(
            "A farm needs Redis, and neither redis-server nor valkey-server is on PATH.",
            "Install one (`sudo apt install redis-server`, `brew install redis`), or set OPFARM_BROKER_URL. "
            "`opfarm run` works without a farm.",
        )
    # No port and no file: only this user can reach it, and the database holds all that matters.
    settings = {"port": "0", "unixsocket": str(private_socket(home)), "unixsocketperm": "700", "save": ""}
    return [
        program,
        *(word for key, value in settings.items() for word in (f"--{key}", value)),
        "--loglevel",
        "warning",
    ]
