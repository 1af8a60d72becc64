"""The cost of one dispatch in a large farm, beside a small one: simulated devices, on real stores."""

import os
import secrets
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from unittest import mock

from sqlalchemy import insert, inspect, update

from benchmarks.rig import seconds, side_by_side
from benchmarks.rows import Row, main
from opfarm.fleet.inventory import DeviceDefinition, insert_device, new_row
from opfarm.scheduling.dispatcher import Dispatcher
from opfarm.scheduling.outcome import end_attempt
from opfarm.scheduling.queue import Ticket, enqueue_many
from opfarm.store.database import Store
from opfarm.store.tables import AttemptRow, JobRow
from opfarm_protocol.spec import JobSpec
from tests.lab.postgres import Postgres

SIZES = {"small": (1_000, 10), "large": (100_000, 1_000)}
"""Queued jobs, and devices."""
_SOCS = 5
_FILE = {"name": "net.onnx", "sha256": "0" * 64, "size_bytes": 1}
_SPEC = JobSpec.model_validate(
    {"model": {**_FILE, "files": [_FILE]}, "runtime": "onnxruntime", "backend": "cpu"}
)


class Fleet:
    """Every device is busy, and the queue stays as long as it is."""

    def __init__(self, store: Store, jobs: int, devices: int) -> None:
        self._store = store
        self._running: list[AttemptRow] = []
        self._dispatcher = Dispatcher(store, "local", self._running.append)
        self._fill(jobs + devices, devices)
        self._settle()
        assert len(self._running) == devices

    def one_dispatch(self) -> float:
        """From a device's release until its next job is bound, committed and handed to the broker."""
        self._settle()
        oldest = self._running.pop(0)
        with self._store.write() as session:
            attempt = session.get_one(AttemptRow, oldest.id)
            end_attempt(session, attempt, None)
            job = attempt.job
            enqueue_many(session, [(_SPEC, Ticket(job.selector or "", None, job.priority, {}, job.owner))])
        taken_s = seconds(self._dispatcher.step)
        assert self._running[-1].device_id == oldest.device_id
        self._claim()
        return taken_s

    def _settle(self) -> None:
        """As a worker's loop does. Without its chores, the host would soon count as having no worker."""
        more = True
        while more:
            self._dispatcher.chores()
            more = self._dispatcher.step()
            self._claim()

    def _claim(self) -> None:
        with self._store.write() as session:
            session.execute(update(AttemptRow).filter_by(claimed_by=None).values(claimed_by="simulated/0"))

    def _fill(self, jobs: int, devices: int) -> None:
        with self._store.write(patient=True) as session:
            for number in range(devices):
                row = new_row(DeviceDefinition(f"d{number}", f"ssh://user@d{number}.invalid"))
                row.facts = {"arch": "aarch64", "os": "linux", "work_dir": "/w", "soc": f"S{number % _SOCS}"}
                insert_device(session, row, None)
            firsts = []
            for outcome in enqueue_many(session, [(_SPEC, ticket) for ticket in _tickets(devices)]):
                assert isinstance(outcome, list)
                firsts += outcome
            columns = [column.key for column in inspect(JobRow).columns if column.key != "number"]
            models = [{key: getattr(job, key) for key in columns} for job in firsts]
            copies = [
                models[n % len(models)] | {"id": secrets.token_hex(8)} for n in range(jobs - len(models))
            ]
            session.execute(insert(JobRow), copies)


def _tickets(devices: int) -> Iterator[Ticket]:
    """A sweep on each device, three people on each SoC, and one on anything."""
    yield from (Ticket(f"d{number}", priority=-10, owner="ci") for number in range(devices))
    yield from (Ticket(f"soc=S{soc}", owner=owner) for soc in range(_SOCS) for owner in ("a", "b", "c"))
    yield Ticket("os=linux", owner="d")


def _compare(name: str, trials: int, folder: Path, database_url: Callable[[], str]) -> Row:
    with ExitStack() as stack:
        fleets = {}
        for size, (jobs, devices) in SIZES.items():
            with mock.patch.dict(os.environ, OPFARM_DATABASE_URL=database_url()):
                store = stack.enter_context(closing(Store(folder / f"{name}-{size}")))
            fleets[size] = Fleet(store, jobs, devices)
        taken = side_by_side(trials, {size: fleet.one_dispatch for size, fleet in fleets.items()})
    ratio = taken["large"] / taken["small"]
    return Row(
        f"One dispatch on {name}: 100,000 jobs and 1,000 simulated devices, against 1,000 and 10",
        f"{ratio:.2f}×",
        "≤ 2×",
        ratio <= 2,
        f"{taken['large'] * 1e3:.1f} ms against {taken['small'] * 1e3:.1f} ms; medians of {trials}",
    )


def run(quick: bool) -> list[Row]:
    with (
        tempfile.TemporaryDirectory(prefix="opfarm-") as folder,
        mock.patch.dict(os.environ, OPFARM_LEASE_S="86400", OPFARM_CHECK_INTERVAL_S="0"),
    ):
        (Path(folder) / "postgres").mkdir()
        compare = partial(_compare, trials=30 if quick else 200, folder=Path(folder))
        with closing(Postgres(Path(folder) / "postgres")) as server:
            return [
                compare("SQLite", database_url=lambda: ""),
                compare("PostgreSQL", database_url=lambda: server.url(server.create_database())),
            ]


if __name__ == "__main__":
    sys.exit(main(run))
