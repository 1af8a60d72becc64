"""The `sim` fixture: the real queue, dispatch, task and store, with made-up devices and time."""

import hashlib
import threading
from unittest import mock

import pytest
from sqlalchemy import select

from opfarm import Farm
from opfarm.errors import ConnectionLost, DeviceRebooted, ModelError
from opfarm.fleet.inventory import DeviceDefinition, insert_device, new_row
from opfarm.runtimes.rounds import Round
from opfarm.scheduling import attempt_lease, task
from opfarm.scheduling.dispatcher import Dispatcher
from opfarm.scheduling.queue import Ticket, enqueue, enqueue_many, follow_fleet
from opfarm.store import database
from opfarm.store.tables import AttemptRow, DeviceRow, LeaseRow, OutboxRow
from opfarm_protocol.facts import DeviceFacts
from opfarm_protocol.spec import JobSpec

FACTS = {"arch": "aarch64", "os": "linux", "work_dir": "/w", "soc": "SM8650", "memory_bytes": 8 * 10**9}
UNREACHABLE = ConnectionLost("It does not answer.", "Check its cable.")
REBOOT = DeviceRebooted("The device rebooted during the run.")
BAD_MODEL = ModelError("The model would not load.")
START = 1_800_000_000
_A_ROUND = Round(name="round-1", purpose="timed", files=[])


def spec_of(model="net", **fields):
    file = {"name": f"{model}.onnx", "sha256": hashlib.sha256(model.encode()).hexdigest(), "size_bytes": 1}
    return JobSpec(model={**file, "files": [file]}, runtime="onnxruntime", backend="cpu", **fields)


class Simulation:
    """Time stands still until `wait`. An attempt lasts until `end` says how it went."""

    def __init__(self, store, patch):
        self.store, self.farm = store, Farm(store.home)
        self.devices, self.jobs = self.farm.devices, self.farm.jobs
        self.sent, self.rungs, self.facts = [], [], {}
        self.time, self._patch, self._outcome = START, patch, None
        self.dispatcher = Dispatcher(store, "local", self.sent.append)
        patch.setattr(task, "run_on_device", self._run_on_device)
        patch.setattr(task, "collate", lambda *_: None)
        patch.setattr(task, "climb", lambda rung, device, *_: self.rungs.append((device.name, rung)))
        patch.setattr(attempt_lease, "spec_of_check", lambda *_: spec_of("probe"))
        self.wait(0)

    def wait(self, seconds):
        self.time += seconds
        for dialect in ("sqlite", "postgresql"):
            self._patch.setitem(database._CLOCKS, dialect, lambda _, at=self.time: at)
        self.dispatcher.chores()

    def add(self, *names, facts=(), **settings):
        with self.store.write() as session:
            for name in names:
                row = new_row(DeviceDefinition(name, f"ssh://user@{name}.invalid", **settings))
                row.facts = self.facts[name] = DeviceFacts(**FACTS | dict(facts)).model_dump(mode="json")
                insert_device(session, row, "admin")
                follow_fleet(session, [row])

    def submit(self, selector, *, model="net", owner="ada", **ticket):
        """The job's id, or with `each` the jobs."""
        with self.store.write() as session:
            jobs = enqueue(session, spec_of(model), Ticket(selector, owner=owner, **ticket))
        return jobs if ticket.get("each") else jobs[0].id

    def submit_many(self, count, selector, **ticket):
        with self.store.write() as session:
            entries = [(spec_of(), Ticket(selector, **ticket))] * count
            return [job.id for (job,) in enqueue_many(session, entries)]

    def as_user(self, name):
        return mock.patch.dict("os.environ", OPFARM_USER=name)

    def dispatch(self):
        """What each device is running afterwards: a job's id, `check` or `recovery`."""
        while self.dispatcher.step():
            pass
        return {name: a.job_id if a.job.kind == "run" else a.job.kind for name, a in self.leases().items()}

    def leases(self):
        held = select(DeviceRow.name, AttemptRow).select_from(LeaseRow).join(DeviceRow).join(AttemptRow)
        with self.store.read() as session:
            return {name: attempt for name, attempt in session.execute(held) if attempt.job}

    def end(self, device, error=None):
        attempt = self.leases()[device]
        self.deliver(attempt.id, attempt.token, error)
        return attempt.job_id

    def deliver(self, attempt_id, token, error=None):
        self._outcome = error
        task.run_attempt(self.store, attempt_id, token, threading.Event())

    def turn(self, device, error=None):
        """Dispatch, and end what the device got."""
        started = self.dispatch()[device]
        self.end(device, error)
        return started

    def quarantine(self, device):
        job = self.submit(device)
        for _ in range(3):
            assert self.turn(device, UNREACHABLE) == job
            self.wait(3)
        assert self.devices.show(device).state == "quarantined"

    def history(self, device):
        return [(event.change, event.cause) for event in reversed(self.devices.history(device))]

    def webhooks(self):
        with self.store.read() as session:
            return list(session.scalars(select(OutboxRow.payload).order_by(OutboxRow.queued_at)))

    def _run_on_device(self, store, spec, target, context):
        error = self._outcome
        if error is not UNREACHABLE:
            context.journal.facts = DeviceFacts(**self.facts.get(context.attempt.device["name"], FACTS))
        if error and error is not UNREACHABLE:
            context.journal.failed_rounds.append(_A_ROUND)
        if error:
            raise error


@pytest.fixture
def sim(store, monkeypatch):
    simulation = Simulation(store, monkeypatch)
    yield simulation
    simulation.farm.close()
