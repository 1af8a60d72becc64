"""Runs sweeps on a real store, and ends their jobs with made-up results in place of a device."""

import hashlib
from datetime import UTC, datetime

from sqlalchemy import select

from opfarm import Farm
from opfarm.fleet.device import device_info
from opfarm.fleet.inventory import DeviceDefinition, add_device
from opfarm.scheduling.queue import end_job
from opfarm.store.jobs import note_summary, save_measurements
from opfarm.store.tables import DeviceRow, JobRow, OutboxRow
from opfarm.sweeps.plan import Budgets, Cell, Plan
from opfarm.sweeps.report import Gate
from opfarm.sweeps.runs.launch import start_sweep
from opfarm.sweeps.runs.progress import advance_sweep
from opfarm_protocol.result import JobError, Measurements
from opfarm_protocol.spec import JobSpec

FACTS = {"arch": "aarch64", "os": "linux", "os_version": "12", "work_dir": "/w", "soc": "SM8650"}
CRASH = JobError(kind="model", message="It cannot be loaded.")
UNPLUGGED = JobError(kind="device", message="It does not answer.")
MAIN = Gate(label="branch", value="main", fail_above=0.03)


def utc(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC).timestamp()


def sha(version):
    return hashlib.sha256(version.encode()).hexdigest()


def cell(model="net", device="rb3", version="v1", backend="qnn-htp", **budgets):
    file = {"name": f"{model}.onnx", "sha256": sha(version), "size_bytes": 1}
    spec = JobSpec(model={**file, "files": [file]}, runtime="onnxruntime", backend=backend)
    return Cell(model=model, device=device, configuration=backend, spec=spec, budgets=Budgets(**budgets))


def measured(latency=1000.0, *, memory=10**8, error=None, verdict="match", fallbacks=(), ops=None, **runtime):
    """`latency` is one figure or each round's, `ops` is times by name, and `fallbacks` is names."""
    rounds = latency if isinstance(latency, list) else [latency] * 3
    ops = ops or {"conv": rounds[0]}
    return Measurements(
        runtime={"name": "onnxruntime", "runner": "native", "bundle": "system", **runtime},
        latency_us={"median": sorted(rounds)[len(rounds) // 2], "rounds": [[value] for value in rounds]},
        rounds=[{"number": n, "median_us": value} for n, value in enumerate(rounds, 1)],
        peak_memory_bytes=memory,
        outputs=[{"name": "y", "dtype": "float32", "shape": [1], "max_error": error, "verdict": verdict}],
        ops=[{"name": n, "type": n.title(), "backend": "cpu", "time_us": time} for n, time in ops.items()],
        partitions=[{"backend": "cpu", "native_backend": "CPU", "op_type_counts": {}, "nodes": []}],
        fallbacks=[{"name": n, "type": n.rstrip("0123456789").title(), "backend": "cpu"} for n in fallbacks],
    )


def against(baseline, candidate):
    side = {"model": {"name": "net.onnx"}, "measurements": baseline}
    return Measurements.model_validate({**dict(candidate), "baseline": side})


class Nights:
    def __init__(self, store):
        self.store = store
        self.sweeps = Farm(store.home).sweeps
        self.ran = []
        self._count = 0
        self.add_device("rb3")

    def add_device(self, name):
        add_device(self.store, DeviceDefinition(name, f"ssh://user@{name}.invalid"), check=False)
        self.change_device(name, facts=FACTS)

    def change_device(self, name, /, **columns):
        with self.store.write() as session:
            row = session.scalar(select(DeviceRow).filter_by(name=name))
            for column, value in columns.items():
                setattr(row, column, value)

    def start(self, cells=None, *, gate=None, labels=None, **settings):
        self._count += 1
        labels = labels or {"commit": f"c{self._count}", "branch": "main"}
        plan = Plan(name="nightly", cells=[cell()] if cells is None else cells, labels=labels, **settings)
        with self.store.write() as session:
            return start_sweep(session, plan, "ci", gate=gate)

    def store_files(self, *versions):
        for version in versions:
            self.store.files.add_bytes(version.encode(), version)

    def run(self, *outcomes, cells=None, **settings):
        return self.finish(self.start(cells, **settings), *outcomes)

    def steady(self, count=4, outcome=None, **settings):
        for night in range(count):
            assert not self.run(outcome or measured(1000 + night % 3 * 5), **settings).regressions

    def finish(self, sweep, *outcomes):
        """Its jobs end in these ways in turn, and the last way repeats. One may be a function of the job."""
        self.ran = []
        for _ in range(1000):
            advance_sweep(self.store, sweep.number)
            if not self.end_jobs(sweep, *outcomes) and self.sweeps.report(sweep.id).status != "running":
                return self.sweeps.report(sweep.id)
        raise AssertionError("The sweep does not end.")

    def end_jobs(self, sweep, *outcomes, limit=None):
        with self.store.write() as session:
            queued = select(JobRow).filter_by(sweep_id=sweep.id, status="queued").order_by(JobRow.number)
            jobs = session.scalars(queued.limit(limit)).all()
            for job in jobs:
                outcome = outcomes[min(len(self.ran), len(outcomes) - 1)]
                _end(session, job, outcome(job) if callable(outcome) else outcome)
                self.ran.append(job)
            return len(jobs)

    def points(self, **names):
        (series,) = self.sweeps.series(**names)
        return self.sweeps.history(series.id, limit=1000).points

    def webhooks(self):
        with self.store.read() as session:
            return list(session.scalars(select(OutboxRow.payload).order_by(OutboxRow.queued_at)))


def _end(session, job, outcome):
    device = session.scalar(select(DeviceRow).filter_by(name=job.selector))
    note_summary(job, {"device": device_info(device).model_dump()})
    if isinstance(outcome, JobError):
        end_job(session, job, "failed", outcome)
    else:
        save_measurements(job, outcome)
        end_job(session, job, "succeeded")
