"""Whatever happens in whatever order, the promises hold. Each seed is one walk of the state machine."""

import random
import threading
from collections import Counter
from contextlib import suppress

import pytest
from sqlalchemy import select

from opfarm.errors import DeadlineExceeded, DeviceError, InfrastructureError, SpecError
from opfarm.scheduling.attempt_lease import AttemptLease
from opfarm.scheduling.queue import request_cancel
from opfarm.store.jobs import ENDED
from opfarm.store.tables import AttemptRow, DeviceRow, EventRow, JobRow, LaneRow, LeaseRow, RouteRow
from tests.simulation import BAD_MODEL, REBOOT, UNREACHABLE

NAMES, USERS = ["a", "b", "c"], ["ada", "bob"]
OUTCOMES = [
    *(None, None, BAD_MODEL, REBOOT, *[UNREACHABLE] * 5),
    *(DeviceError("Full.", retryable=False), InfrastructureError("Disk."), DeadlineExceeded("Slow.")),
]


class Walk:
    def __init__(self, sim, seed):
        self.sim, self.pick = sim, random.Random(seed).choice
        self.ended, self.tokens, self.bound = {}, {}, set()
        for name in NAMES:
            self.add(name)

    def step(self):
        moves = [self.submit] * 4 + [self.end] * 8 + [self.wait] * 3
        moves += [self.hold, self.free, self.free, self.cancel, self.crash, self.repeat, self.rearrange]
        with suppress(SpecError), self.sim.as_user(self.pick(USERS)):
            self.pick(moves)()
        self.sim.dispatch()
        self.check()

    def add(self, name):
        self.sim.add(name, tags={"rack": self.pick("12")}, power_cycle=["true"])

    def submit(self):
        selector, model = self.pick([*NAMES, "rack=1", "os=linux"]), self.pick(["one", "two", "three"])
        self.sim.submit(selector, model=model, owner=self.pick(USERS), priority=self.pick([-10, 0, 0, 1]))

    def end(self):
        if busy := sorted(self.sim.leases()):
            self.sim.end(self.pick(busy), self.pick(OUTCOMES))

    def wait(self):
        self.sim.wait(self.pick([3, 3, 11, 40, 700, 4000]))

    def hold(self):
        name, devices = self.pick(NAMES), self.sim.devices
        self.pick([lambda: devices.drain(name), lambda: devices.reserve(name, duration_s=30)])()

    def free(self):
        self.pick([self.sim.devices.resume, self.sim.devices.release])(self.pick(NAMES))

    def cancel(self):
        if jobs := self.sim.jobs.list(status=["queued", "running"]):
            request_cancel(self.sim.store, self.pick(jobs).id)

    def crash(self):
        """A worker takes an attempt, and is never heard of again."""
        if self.sim.sent:
            AttemptLease.claim(
                self.sim.store, self.sim.sent[-1].id, self.sim.sent[-1].token, threading.Event()
            )

    def repeat(self):
        if self.sim.sent:
            late = self.pick(self.sim.sent)
            self.sim.deliver(late.id, late.token)

    def rearrange(self):
        name, devices = self.pick(NAMES), self.sim.devices
        self.pick(
            [
                lambda: devices.set(name, tags={"rack": self.pick("12")}),
                lambda: devices.replace(name, f"ssh://user@{name}.invalid", check=False),
                lambda: (devices.remove(name), self.add(name)),
            ]
        )()

    def check(self):
        with self.sim.store.read() as session:
            tables = (JobRow, AttemptRow, DeviceRow, LaneRow, LeaseRow, RouteRow)
            jobs, attempts, devices, lanes, leases, routes = (
                session.scalars(select(t)).all() for t in tables
            )
            going = [attempt for attempt in attempts if not attempt.finished_at]
            assert sorted(a.job_id for a in going) == sorted(j.id for j in jobs if j.status == "running")
            assert {(a.device_id, a.id) for a in going} == {(x.device_id, x.attempt_id) for x in leases}
            assert all((job.status == "queued") == bool(job.lane_id) for job in jobs)
            assert {x.id for x in lanes} == {x.lane_id for x in routes} == {j.lane_id for j in jobs} - {None}
            assert max(Counter(a.job_id for a in attempts if a.started_at).values(), default=0) <= 3
            for job in jobs:
                if job.status in ENDED or job.id in self.ended:
                    end = job.status, job.finished_at, job.attempts
                    assert self.ended.setdefault(job.id, end) == end
            for device in devices:
                attempt = next((a for a in going if a.device_id == device.id), None)
                self.check_device(device, attempt, lanes)

    def check_device(self, device, attempt, lanes):
        def wants(work):
            holder = device.reserved_by if (device.reserved_until or 0) > self.sim.time else None
            allowed = not device.drained and device.health != "quarantined" and holder in (None, work.owner)
            return allowed and work.selector in (device.name, f"rack={device.tags['rack']}", "os=linux")

        assert (device.health == "quarantined") == (device.faults >= 3)
        if attempt is None:
            fresh = [lane for lane in lanes if not (lane.avoided or lane.barred or lane.not_before)]
            assert not (device.facts and any(map(wants, fresh))), "a free device leaves a job waiting"
        elif (attempt.id, attempt.token) not in self.bound:
            assert attempt.token > self.tokens.get(device.id, 0)
            is_new = not any(attempt.id == known for known, _ in self.bound)
            assert not is_new or attempt.job.kind != "run" or wants(attempt.job)
            self.tokens[device.id] = attempt.token
            self.bound.add((attempt.id, attempt.token))

    def settle(self):
        """Once devices work and people let go of them, every job ends."""
        self.sim.devices.resume("name=*")
        for _ in range(100):
            self.sim.wait(601)
            self.sim.dispatch()
            self.check()
            for name in self.sim.leases():
                self.sim.end(name)
            if not self.sim.jobs.list(status=["queued", "running"]):
                return
        raise AssertionError("Some job never ends.")


@pytest.mark.parametrize(("store", "seed"), [("sqlite", 1), ("postgres", 3)], indirect=["store"])
def test_no_device_has_two_jobs_none_runs_what_it_must_not_and_every_job_ends_once(sim, seed):
    walk = Walk(sim, seed)
    for _ in range(150):
        walk.step()
    walk.settle()

    with sim.store.read() as session:
        last_words = EventRow.message.regexp_match("^(Succeeded|Failed|Cancelled)")
        endings = Counter(session.scalars(select(EventRow.job_id).where(last_words)))
    jobs = sim.jobs.list(limit=1000)
    assert len(jobs) > 10 and all(endings[job.id] == 1 for job in jobs)
