"""The farm under test. Its database, its broker, each lab host and each device has its own network."""

import os
import socket
import subprocess
import sys
import time
from contextlib import closing
from functools import partial
from unittest import mock

import onnxruntime
from sqlalchemy import select

import opfarm
from opfarm.bundles.bundle import Bundle
from opfarm.runtimes.onnxruntime.runtime import RECIPE
from opfarm.store.database import Store
from opfarm.store.tables import AttemptRow, BundleRow, JobRow, LeaseRow
from opfarm.toolchains.runners import native_runner
from opfarm_protocol.facts import DeviceFacts
from tests import networks
from tests.lab import boards
from tests.lab.chaos import witness
from tests.lab.lab_host import LabHost
from tests.lab.phone import Phone
from tests.lab.postgres import Postgres
from tests.lab.programs import Redis
from tests.lab.relay import free_ports
from tests.lab.small_disk import SmallDisk

LEASE_S = 4
ROUNDS, ITERATIONS = 2, 20
_PATIENCE_S = 300


class FaultyFarm:
    def __init__(self, folder, stack, generator):
        self.folder, self.random, self._stack = folder, generator, stack
        self.accepted, self.seen_tasks = [], set()
        self.processes, self.hosts, self.devices = {}, {}, {}
        self.postgres = self._keep(Postgres(self._new("postgres")))
        self.redis = self._keep(Redis(self._new("redis")))
        self.disk = self._keep(SmallDisk(folder / "disk"))
        home = self.disk.outside / "home"
        shared = {
            "OPFARM_DATABASE_URL": self.postgres.url(self.postgres.create_database()),
            "OPFARM_BROKER_URL": self.redis.url,
            "OPFARM_LEASE_S": str(LEASE_S),
            "OPFARM_MAX_WAIT_S": "0",
        }
        stack.enter_context(mock.patch.dict(os.environ, {**shared, "OPFARM_HOME": str(home)}))
        self.api, self.store = self._keep(opfarm.Farm()), self._keep(Store(home))
        stack.callback(lambda: [self.kill(service) for service in self.processes])
        (port,) = free_ports(1)
        self.start("serve", "--port", str(port))
        self.start("worker")
        for name in ("lab1", "lab2"):
            self._add_host(name, port, shared)
        self._equip()

    def start(self, service, *arguments):
        """On the orchestrator."""
        words = ["setpriv", "--pdeathsig=KILL", sys.executable, "-m", "opfarm", service, *arguments]
        with (self.folder / f"{service}.log").open("ab") as log:
            self.processes[service] = subprocess.Popen(words, stdout=log, stderr=log, start_new_session=True)

    def kill(self, service):
        self.processes[service].kill()
        self.processes[service].wait()

    def host_of(self, device):
        return self.hosts[device.partition("-")[0]]

    def submit(self, selector="name=lab*"):
        """A model each, since opfarm blocks one under which devices keep going down."""
        more, batch = divmod(len(self.accepted), 8)
        model = networks.classifier(self.folder / "model.onnx", batch=8 + batch, width=100 + more)
        work = {"rounds": ROUNDS, "iterations": ITERATIONS, "warmup": self.random.randrange(100, 5000)}
        self.accepted.append(self.api.submit(model, device=selector, threads=1, **work).id)

    def rows(self, query):
        with self.store.read() as session:
            return session.scalars(query).all()

    def attempt(self, attempt_id):
        (found,) = self.rows(select(AttemptRow).filter_by(id=attempt_id))
        self.seen_tasks.add((found.host, found.id, found.token))
        return found

    def running(self):
        attempts = self.rows(select(AttemptRow).join(LeaseRow).where(AttemptRow.claimed_by.is_not(None)))
        self.seen_tasks |= {(attempt.host, attempt.id, attempt.token) for attempt in attempts}
        return attempts

    def is_healthy(self):
        return all(device.health == "good" for device in self.api.devices.list())

    def unfinished(self):
        return self.rows(select(JobRow.id).where(JobRow.finished_at.is_(None)))

    def await_a_run(self):
        """A fault tests little unless it strikes work. False once there is none left."""
        self.wait_until(lambda: self.running() or not self.unfinished(), "a job to run")
        return bool(self.unfinished())

    def wait_until(self, condition, what):
        """Meanwhile it restarts, as systemd would, a worker that started while its database was away."""
        deadline = time.monotonic() + _PATIENCE_S
        while not (value := condition()):
            assert time.monotonic() < deadline, f"gave up waiting for {what}; the logs are in {self.folder}"
            for host in self.hosts.values():
                if not host.worker_pids():
                    host.start_worker()
            if self.processes["worker"].poll() is not None:
                self.start("worker")
            time.sleep(0.1)
        return value

    def _keep(self, thing):
        return self._stack.enter_context(closing(thing))

    def _new(self, name):
        (self.folder / name).mkdir()
        return self.folder / name

    def _add_host(self, name, server_port, shared):
        host = self.hosts[name] = self._keep(LabHost(name, self._new(name)))
        boards.write_key(host.home / "key")
        board = self._keep(boards.DropbearBoard(self._new(f"{name}-board"), host.home / "key"))
        phone = self._keep(Phone(self._new(f"{name}-phone")))
        self.devices |= {f"{name}-board": board, f"{name}-phone": phone}
        for port in (server_port, self.postgres.relay.port, self.redis.relay.port, board.port, phone.port):
            host.cable_to(partial(socket.create_connection, ("127.0.0.1", port)), port)
        host.environment |= {
            **shared,
            "OPFARM_SERVER_URL": f"http://127.0.0.1:{server_port}",
            "OPFARM_WORKER_TOKEN": self.api.admin.create_token(name, "worker").token,
        }
        host.start_worker()

    def _equip(self):
        facts = DeviceFacts(
            arch=os.uname().machine, os="linux", work_dir="/", libc="glibc", libc_version="2.28"
        )
        built = native_runner(RECIPE, Bundle(name="none"), facts, self.store.files)
        runner = self.store.files.path(built.sha256).read_bytes()
        self.witnesses = {name: witness.Witness(device, runner) for name, device in self.devices.items()}
        self._put_witness_in_default_bundle()
        for name, device in self.devices.items():
            key, host = "/farm/key" if device.key_file else None, self.host_of(name).name
            self.api.devices.add(name, device.url, key=key, host=host, work_dir=f"{device.home}/work")

    def _put_witness_in_default_bundle(self):
        """So that the runners of health checks are on record too."""
        program = self._new("witness") / RECIPE.program
        program.parent.mkdir()
        program.write_text(witness.SCRIPT)
        program.chmod(0o755)
        name, requirement = (f"onnxruntime{joint}{onnxruntime.__version__}" for joint in ("-", "=="))
        self.api.bundles.add(name, requirement, program.parents[1])
        with self.store.write() as session:
            row = session.scalars(select(BundleRow).filter_by(name=name)).one()
            row.definition = {**row.definition, "sources": [requirement]}
