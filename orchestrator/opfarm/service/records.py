"""What runs from a home, on record in its `run` folder so that another process can find it."""

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import psutil

from opfarm.errors import writing_to

_PROCESSES = "processes.json"
_SERVER = "server.json"


def run_folder(home: Path) -> Path:
    (home / "run").mkdir(mode=0o700, exist_ok=True)
    return home / "run"


def record(home: Path, processes: Mapping[str, psutil.Process]) -> None:
    _write(run_folder(home) / _PROCESSES, processes)


def recorded(home: Path) -> dict[str, psutil.Process]:
    """The farm's processes that are still alive, by name."""
    return _alive(home / "run" / _PROCESSES)


def record_url(home: Path, url: str) -> None:
    """It holds for as long as this process lives."""
    _write(run_folder(home) / _SERVER, {url: psutil.Process()})


def recorded_url(home: Path) -> str | None:
    return next(iter(_alive(home / "run" / _SERVER)), None)


def lives(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def _write(path: Path, processes: Mapping[str, psutil.Process]) -> None:
    entries = {}
    for name, process in processes.items():
        with suppress(psutil.NoSuchProcess):
            entries[name] = [process.pid, _started(process)]
    partial = path.with_suffix(f".{os.getpid()}")
    with writing_to(path):
        partial.write_text(json.dumps(entries))
    partial.replace(path)


def _alive(path: Path) -> dict[str, psutil.Process]:
    found = {}
    with suppress(FileNotFoundError, ValueError):
        for name, (pid, started) in json.loads(path.read_text()).items():
            with suppress(psutil.Error):
                process = psutil.Process(pid)
                # Release 0.1.0 wrote the second form on a Mac.
                if started in (_started(process), str(process.create_time())) and lives(process):
                    found[name] = process
    return found


def _started(process: psutil.Process) -> str:
    """Tells a process from a later one with its pid. It must not move when the clock is set."""
    with suppress(OSError):
        ticks = Path(f"/proc/{process.pid}/stat").read_bytes().rpartition(b")")[2].split()[19].decode()
        return f"{Path('/proc/sys/kernel/random/boot_id').read_text().strip()}+{ticks}"
    return str(
        hash(process)
    )  # psutil hashes the kernel's start time, but shifts create_time() with the clock.
