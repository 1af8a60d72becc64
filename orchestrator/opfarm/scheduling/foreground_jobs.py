"""Where no worker will run the jobs that a process waits for, it does, under the same leases and rules."""

import threading
from collections.abc import Collection, Mapping
from contextlib import suppress

from sqlalchemy import select
from sqlalchemy.orm import Session

from opfarm.errors import InfrastructureError
from opfarm.fleet.device import LOCAL
from opfarm.fleet.reservations import obstacle
from opfarm.notifications.webhook import deliver_next
from opfarm.scheduling.dispatch import dispatch_own
from opfarm.scheduling.health_checks import queue_check
from opfarm.scheduling.lanes import devices_of
from opfarm.scheduling.leases import lapsed, unclaimed
from opfarm.scheduling.outcome import abandon_orphans, recover_lapsed
from opfarm.scheduling.presence import live_hosts
from opfarm.scheduling.queue import end_job
from opfarm.store.database import Store, now
from opfarm.store.jobs import ENDED, find_job, log_event
from opfarm.store.tables import AttemptRow, DeviceRow, JobRow, LaneRow, RouteRow
from opfarm_protocol.result import JobError

Queued = Mapping[str, list[int]]
"""Jobs' numbers, by lane."""


class OwnJobs:
    def __init__(self, store: Store) -> None:
        self.has_worker = False
        """As of the last step."""
        self._store = store
        self._threads: dict[str, threading.Thread] = {}
        self._stopping = threading.Event()
        self._checks: dict[str, str] = {}
        """The check that this process gave each quarantined device."""

    @property
    def running(self) -> list[str]:
        return [job_id for job_id, thread in self._threads.items() if thread.is_alive()]

    def close(self) -> None:
        """Hand over whatever still runs, and make the webhook calls that no worker is there to make."""
        self._stopping.set()
        for thread in self._threads.values():
            thread.join()
        with suppress(InfrastructureError):
            while self._threads and deliver_next(self._store):
                pass

    def step(self, job_ids: Collection[str], queued: Queued) -> None:
        if self._store.lack_of_room():
            return
        with self._store.read() as session:
            hosts = live_hosts(session)
            self.has_worker = LOCAL in hosts
            if self.has_worker or not (queued or unclaimed(session) or lapsed(session)):
                return
        with self._store.write() as session:
            recover_lapsed(session, {*hosts, LOCAL})
            checks = self._see_to_quarantines(session, queued, hosts)
            ours = {*job_ids, *self._checks.values()}
            if queued:
                abandon_orphans(session, but=ours)  # One may hold the device that we wait for.
                dispatch_own(session, {**queued, **checks}, hosts)
            ready = [a for a in unclaimed(session) if a.job_id in ours and a.host == LOCAL]
        for attempt in ready:
            if attempt.job_id not in self.running:
                self._start(attempt)

    def _see_to_quarantines(self, session: Session, queued: Queued, hosts: set[str]) -> Queued:
        """No farm will bring a device back, so check each once, then fail. Returns the queued checks."""
        quarantined = select(RouteRow.lane_id).join(DeviceRow).where(DeviceRow.health == "quarantined")
        lanes = select(LaneRow).where(
            LaneRow.id.in_(queued), LaneRow.kind == "run", LaneRow.id.in_(quarantined)
        )
        checks: dict[str, list[int]] = {}
        for lane in session.scalars(lanes).all():
            devices, moment = devices_of(session, lane.id), now(session)
            ailing = [
                device
                for device in devices
                if device.health == "quarantined"
                and device.host not in hosts
                and not (device.drained or obstacle(device, lane.owner, moment, is_check=True))
            ]
            if any(d.host in {*hosts, LOCAL} and not obstacle(d, lane.owner, moment) for d in devices):
                continue
            given = [self._check(session, d, lane, queued[lane.id]) for d in ailing if d.host == LOCAL]
            checks |= {check.lane_id: [check.number] for check in given if check.lane_id}
            if len(ailing) == len(devices) and all(check.status in ENDED for check in given):
                _fail(session, lane, queued[lane.id], ailing[0])
        return checks

    def _check(self, session: Session, device: DeviceRow, lane: LaneRow, numbers: list[int]) -> JobRow:
        if device.id not in self._checks:
            self._checks[device.id] = queue_check(session, device, lane.owner).id
            waiting = session.get_one(JobRow, numbers[0])
            log_event(session, waiting.id, f"{device.name} is quarantined, and no farm is up: checking it.")
        return find_job(session, self._checks[device.id])

    def _start(self, attempt: AttemptRow) -> None:
        from opfarm.scheduling.task import run_attempt  # Slow to import, and a farm's client never needs it.

        def run() -> None:
            with suppress(InfrastructureError):  # Its lease will lapse, and it will be taken up again.
                run_attempt(self._store, attempt.id, attempt.token, self._stopping)

        self._threads = {job_id: self._threads[job_id] for job_id in self.running}
        thread = self._threads[attempt.job_id] = threading.Thread(target=run, daemon=True)
        thread.start()


def _fail(session: Session, lane: LaneRow, numbers: list[int], device: DeviceRow) -> None:
    error = JobError(
        kind="device",
        message=f"{device.name} is quarantined: {device.last_fault}",
        hint=f"Mend it, then run `opfarm device check {device.name}`.",
    )
    for job in [session.get_one(JobRow, number) for number in numbers]:
        if job.lane_id == lane.id:
            end_job(session, job, "failed", error)
