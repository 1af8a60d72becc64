"""Starts, stops and describes the farm on this machine."""

import os
import subprocess
import time
from collections.abc import Callable
from datetime import datetime
from typing import Annotated

from sqlalchemy import func, select

from opfarm.errors import InfrastructureError
from opfarm.fleet.inventory import count_states
from opfarm.scheduling.full_disk import full_disk
from opfarm.scheduling.presence import live_workers
from opfarm.service.listening import Listening
from opfarm.service.logs import log_path
from opfarm.service.processes import OPFARM, commands, stop_processes, supervise
from opfarm.service.records import recorded, recorded_url
from opfarm.store.database import Store, moment
from opfarm.store.tables import JobRow
from opfarm_protocol.base import Message, ShownTo

_START_S = 120
_PATH_VARIABLES = ("OPFARM_CA_FILE", "OPFARM_TLS_CERT", "OPFARM_TLS_KEY")


class WorkerStatus(Message):
    host: str
    process: str
    started_at: datetime


class FarmStatus(Message):
    up: bool
    """A worker is there to take jobs."""
    url: str | None
    """Of the server that runs from this home."""
    home: Annotated[str | None, ShownTo.NOBODY]
    database: Annotated[str | None, ShownTo.NOBODY]
    log: Annotated[str | None, ShownTo.NOBODY]
    processes: Annotated[dict[str, int], ShownTo.NOBODY]
    """The pids of what `opfarm up` runs on this machine."""
    workers: list[WorkerStatus]
    devices: dict[str, int]
    jobs: dict[str, int]
    waiting_for_room: bool = False
    """A full disk holds jobs back."""
    full_disk: Annotated[str | None, ShownTo.NOBODY] = None
    """A sentence that says which."""


def farm_status(store: Store) -> FarmStatus:
    with store.read() as session:
        workers = [
            WorkerStatus(host=w.host, process=w.id, started_at=moment(w.started_at))
            for w in live_workers(session)
        ]
        devices = count_states(session)
        jobs = {
            s: session.scalar(select(func.count()).where(JobRow.status == s, JobRow.kind == "run")) or 0
            for s in ("queued", "running")
        }
    full, processes = full_disk(store), recorded(store.home)
    return FarmStatus(
        # On a full disk, a worker cannot write down that it is there.
        up=bool(workers or (full and "worker" in processes)),
        url=recorded_url(store.home),
        home=str(store.home),
        database=store.location,
        log=str(store.home / "logs" / "farm.log"),
        processes={name: process.pid for name, process in processes.items()},
        workers=workers,
        devices=devices,
        jobs=jobs,
        waiting_for_room=bool(full),
        full_disk=full,
    )


def run_farm(store: Store, listening: Listening, announce: Callable[[str], None]) -> bool:
    """In the foreground. `announce` is given the server's URL. False if a farm is up already."""
    return supervise(store.home, _environment(store), listening, announce)


def start_farm(store: Store, listening: Listening | None = None) -> None:
    """In the background; returns once it takes jobs."""
    if _takes_jobs(store):
        return
    commands(store.home)  # A missing Redis is reported here, not in the log.
    deadline = time.monotonic() + _START_S
    farm = _spawn(store, listening)
    # Ours must be the farm, or have left it to another: else it could still start one after a `down`.
    while not ((farm.poll() == 0 or _supervisor(store) == farm.pid) and _takes_jobs(store)):
        if farm.returncode or time.monotonic() > deadline:
            farm.terminate()
            raise _failure_to_start(store)
        if farm.returncode == 0 and _supervisor(store) is None:  # The other one was on its way down.
            farm = _spawn(store, listening)
        time.sleep(0.05)


def stop_farm(store: Store) -> bool:
    """False if none was up."""
    running = recorded(store.home)
    stop_processes(running)
    return bool(running)


def _spawn(store: Store, listening: Listening | None) -> "subprocess.Popen[bytes]":
    with log_path(store.home).open("ab") as log:
        return subprocess.Popen(
            [*OPFARM, "up", *(listening.arguments() if listening else [])],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            env=_environment(store),
            cwd=store.home,
            start_new_session=True,
        )


def _failure_to_start(store: Store) -> InfrastructureError:
    path = log_path(store.home)
    last = path.read_text(errors="replace").strip().splitlines()[-2:]
    if len(last) == 2 and last[0].startswith("Error: "):
        return InfrastructureError(f"The farm did not start. {last[0].removeprefix('Error: ')}", last[1])
    return InfrastructureError(f"The farm did not start: {' '.join(last)}", f"See {path}.")


def _supervisor(store: Store) -> int | None:
    found = recorded(store.home).get("farm")
    return found.pid if found else None


def _takes_jobs(store: Store) -> bool:
    processes = recorded(store.home)
    if not {"farm", "worker"} <= processes.keys():
        return False
    with store.read() as session:
        return any(worker.id.endswith(f"/{processes['worker'].pid}") for worker in live_workers(session))


def _environment(store: Store) -> dict[str, str]:
    """The farm's processes run in the home, where a relative path would mean something else."""
    paths = {name: os.path.abspath(path) for name in _PATH_VARIABLES if (path := os.environ.get(name))}
    return {**os.environ, **paths, "OPFARM_HOME": str(store.home)}
