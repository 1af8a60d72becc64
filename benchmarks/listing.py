"""Lists, histories and the dashboard's pages with 100,000 results, beside 1,000.

The results are made up. The stores, the sweeps that wrote the histories, and the server are real.
Each view is timed at an HTTP client on loopback.
"""

import os
import sys
import tempfile
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import psycopg
from sqlalchemy import ColumnElement, Table, case, func, insert, select, update
from sqlalchemy.orm import InstrumentedAttribute, Session

from benchmarks.rig import seconds, side_by_side
from benchmarks.rows import Row, main
from opfarm.scheduling.queue import Ticket, end_job, enqueue_many
from opfarm.store.database import Store
from opfarm.store.jobs import note_summary, save_measurements
from opfarm.store.tables import JobRow
from opfarm.store.tables.base import Base
from opfarm.store.tables.jobs import JobLabelRow
from opfarm.store.tables.schema import SCHEMA
from opfarm.store.tables.sweeps import CellRow, PointRow, SeriesRow, SweepRow
from tests.lab.postgres import Postgres
from tests.serving import Server
from tests.sweeps.nights import CRASH, Nights, against, cell, measured

_DEVICES = [f"d{number}" for number in range(10)]
_NIGHTS, _NIGHTLY, _WIDE_MODELS, _SINGLE_JOBS = 51, 3, 6, 787
"""1,000 results, of which every list has a full page: 51 sweeps of 3 cells, one of 60, and single jobs."""
_STRIDE = 1000
"""A copy of a row has a number that is greater by a multiple of this."""
_RARE = 5
_Tables = Mapping[Table, list[dict[str, Any]]]
_Views = Mapping[str, Callable[[], object]]
_OPS = {f"op{number}": 10.0 + number for number in range(5)}


def _first_thousand(home: Path) -> _Tables:
    with mock.patch.dict(os.environ, OPFARM_DATABASE_URL=""), closing(Store(home)) as store:
        _run_sweeps(store)
        _add_single_jobs(store)
        with store.read() as session:
            tables = SCHEMA.sorted_tables
            return {
                table: [dict(row) for row in session.execute(select(table)).mappings()] for table in tables
            }


def _run_sweeps(store: Store) -> None:
    nights, outcome = Nights(store), measured(ops=_OPS)
    for name in _DEVICES:
        nights.add_device(name)
    nightly = [cell(f"net{number}", _DEVICES[number]) for number in range(_NIGHTLY)]
    wide = [cell(f"zoo{number}", name) for number in range(_WIDE_MODELS) for name in _DEVICES]
    for cells in [*[nightly] * _NIGHTS, wide]:
        nights.run(outcome, cells=cells)


def _add_single_jobs(store: Store) -> None:
    """Ten models, each on a device of its own. One always fails, and one is always a comparison."""
    alone = measured(ops=_OPS)
    with store.write(patient=True) as session:
        for number in range(_SINGLE_JOBS):
            turn, owner = number % 10, "guest" if number < _RARE else f"user{number % 7}"
            spec = cell(f"model{turn}").spec
            assert spec
            spec.baseline = spec.model_copy() if turn == 3 else None
            (queued,) = enqueue_many(session, [(spec, Ticket(_DEVICES[turn], owner=owner))])
            assert isinstance(queued, list)
            (job,) = queued
            job.device_name = _DEVICES[turn]
            note_summary(job, {"device": {"name": job.device_name}})
            if turn == 0:
                end_job(session, job, "failed", CRASH)
            else:
                save_measurements(job, against(alone, alone) if spec.baseline else alone)
                end_job(session, job, "succeeded")


class Shelf:
    """A store's first 1,000 results, then copies of them, and the ways to look at it."""

    def __init__(self, store: Store, first: _Tables, thousands: int, stack: ExitStack) -> None:
        self._store = store
        self._fill(first, thousands)
        self._client = stack.enter_context(closing(Server(store))).client("viewer")

    def views(self) -> dict[str, _Views]:
        jobs = partial(self._get, "/api/v1/jobs")
        with self._store.read() as session:
            old = session.scalars(select(JobRow.id).filter_by(number=501)).one()
            sweep = session.scalars(select(SweepRow.id).filter_by(number=_NIGHTS + 1)).one()
        filters = {
            "newest": {},
            "an old page": {"cursor": old},
            "status": {"status": "failed"},
            "two statuses": {"status": ["failed", "succeeded"]},
            "model": {"model": "model1.onnx"},
            "device": {"device": "d1"},
            "a rare owner": {"owner": "guest"},
            "label": {"label": "branch=main"},
            "an old sweep": {"sweep": sweep},
            "model and device": {"model": "model1.onnx", "device": "d1"},
            "a rare owner and a common status": {"owner": "guest", "status": "succeeded"},
            "a model that never ran on the device": {"model": "model1.onnx", "device": "d2"},
            "a device that never failed": {"status": "failed", "device": "d2"},
            "a model that never failed": {"status": "failed", "model": "model2.onnx"},
            "a model that the owner never ran": {"owner": "ci", "model": "model2.onnx"},
            "a label that the model never had": {"label": "branch=main", "model": "model2.onnx"},
            "label and status": {"label": "branch=main", "status": "succeeded"},
        }
        pages = (
            *("/", "/devices/d1", "/queue", "/jobs", "/jobs?status=failed", f"/jobs/{old}", "/comparisons"),
            *("/sweeps", f"/sweeps/{sweep}", "/history", "/history?open=true", "/history/1"),
        )
        series = partial(self._get, "/api/v1/series")
        return {
            "Job list": {name: partial(jobs, **query) for name, query in filters.items()},
            "History": {
                "all histories": series,
                "a model's": partial(series, model="net0"),
                "the open ones": partial(series, open_only=True),
                "one history": partial(self._get, "/api/v1/series/1", limit=50),
                "an old page of it": partial(self._get, "/api/v1/series/1", before=_NIGHTS, limit=50),
                "sweeps": partial(self._get, "/api/v1/sweeps", name="nightly"),
            },
            "Dashboard": {
                page.replace(old, "JOB").replace(sweep, "SWEEP"): partial(self._get, page) for page in pages
            },
        }

    def _get(self, path: str, **query: object) -> None:
        self._client.get(path, params=query or None).raise_for_status()

    def _fill(self, first: _Tables, thousands: int) -> None:
        """The nightly histories grow longer, and each copy of the wide sweep has models of its own."""
        with self._store.write(patient=True) as session:
            for table, rows in first.items():
                if rows:
                    session.execute(insert(table), rows)
            assert session.scalar(select(func.max(JobRow.number))) == _STRIDE
            for copy in range(1, thousands):
                _add_copy(session, copy)
            newest = SeriesRow.last_sweep + (thousands - 1) * _STRIDE
            session.execute(update(SeriesRow).where(SeriesRow.number <= _NIGHTLY).values(last_sweep=newest))
        if self._store.location.startswith("postgresql"):
            with psycopg.connect(os.environ["OPFARM_DATABASE_URL"], autocommit=True) as connection:
                connection.execute("VACUUM ANALYZE")  # As autovacuum would have, while the store grew.


def _add_copy(session: Session, copy: int) -> None:
    def again(row: type[Base], original: ColumnElement[bool], /, **changed: object) -> None:
        columns = row.__table__.c
        rows = select(*(changed.get(one.key, one) for one in columns)).where(original)
        session.execute(insert(row).from_select(columns.keys(), rows))

    def series(number: InstrumentedAttribute[Any]) -> ColumnElement[int]:
        return case((number <= _NIGHTLY, number), else_=number + shift)

    shift, suffix = copy * _STRIDE, f"{copy:02x}"
    again(
        JobRow,
        JobRow.number <= _STRIDE,
        number=JobRow.number + shift,
        id=JobRow.id + suffix,
        sweep_id=JobRow.sweep_id + suffix,
        owner=func.replace(JobRow.owner, "guest", f"guest{suffix}"),
    )
    again(JobLabelRow, JobLabelRow.job <= _STRIDE, job=JobLabelRow.job + shift)
    again(SweepRow, SweepRow.number <= _STRIDE, number=SweepRow.number + shift, id=SweepRow.id + suffix)
    again(
        SeriesRow,
        SeriesRow.number.between(_NIGHTLY + 1, _STRIDE),
        number=SeriesRow.number + shift,
        model=SeriesRow.model + suffix,
        last_sweep=SeriesRow.last_sweep + shift,
    )
    again(
        CellRow,
        CellRow.number <= _STRIDE,
        number=CellRow.number + shift,
        sweep=CellRow.sweep + shift,
        series=series(CellRow.series),
    )
    again(
        PointRow,
        PointRow.sweep <= _STRIDE,
        series=series(PointRow.series),
        sweep=PointRow.sweep + shift,
        cell=PointRow.cell + shift,
    )


def _compare(
    name: str, trials: int, first: _Tables, folder: Path, database_url: Callable[[], str]
) -> list[Row]:
    with ExitStack() as stack:
        views = []
        for thousands in (1, 100):
            with mock.patch.dict(os.environ, OPFARM_DATABASE_URL=database_url()):
                store = stack.enter_context(closing(Store(folder / f"{name}-{thousands}")))
                views.append(Shelf(store, first, thousands, stack).views())
        small, large = views
        return [_row(f"{kind} on {name}", trials, small[kind], large[kind]) for kind in small]


def _row(name: str, trials: int, small: _Views, large: _Views) -> Row:
    """The view whose time grows most stands for them all."""
    taken = {}
    for view in small:
        sizes = {"small": partial(seconds, small[view]), "large": partial(seconds, large[view])}
        taken[view] = side_by_side(trials, sizes)
    ratios = {view: times["large"] / times["small"] for view, times in taken.items()}
    worst = max(ratios, key=ratios.__getitem__)
    times = f"{taken[worst]['large'] * 1e3:.1f} ms against {taken[worst]['small'] * 1e3:.1f} ms"
    return Row(
        f"{name}: 100,000 made-up results, against 1,000",
        f"{ratios[worst]:.2f}×",
        "≤ 2×",
        ratios[worst] <= 2,
        f"The worst of {len(ratios)} views is `{worst}`: {times}; medians of {trials}",
    )


def run(quick: bool) -> list[Row]:
    with tempfile.TemporaryDirectory(prefix="opfarm-") as folder:
        first = _first_thousand(Path(folder) / "first")
        compare = partial(_compare, trials=5 if quick else 15, first=first, folder=Path(folder))
        rows = compare("SQLite", database_url=lambda: "")
        (Path(folder) / "postgres").mkdir()
        with closing(Postgres(Path(folder) / "postgres")) as server:
            return rows + compare("PostgreSQL", database_url=lambda: server.url(server.create_database()))


if __name__ == "__main__":
    sys.exit(main(run))
