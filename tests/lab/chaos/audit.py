"""What must hold once the faults are over."""

from collections import Counter
from dataclasses import dataclass

from sqlalchemy import select

from opfarm.store.tables import AttemptRow, EventRow, JobRow, LeaseRow
from tests.lab import postgres
from tests.lab.chaos.farm import ITERATIONS, ROUNDS
from tests.lab.machine import wait_until

_ENDINGS = ("Succeeded.", "Cancelled.", "Failed: ")


@dataclass
class Outcome:
    statuses: Counter
    faults: Counter
    adoptions: int
    retries: int
    runners: int
    errors: list[str]
    violations: list[str]


def audit(farm, faults, violations) -> Outcome:
    _rest(farm)
    jobs = farm.rows(select(JobRow).where(JobRow.kind == "run"))
    events, attempts = farm.rows(select(EventRow)), farm.rows(select(AttemptRow))
    return Outcome(
        statuses=Counter(job.status for job in jobs),
        faults=faults,
        adoptions=sum("taken up again" in event.message for event in events),
        retries=sum(job.attempts - 1 for job in jobs),
        runners=sum(len(witness.record()) for witness in farm.witnesses.values()),
        errors=[job.error["message"] for job in jobs if job.error],
        violations=[
            *violations,
            *_of_jobs(farm, jobs, events, attempts),
            *(line for witness in farm.witnesses.values() for line in witness.violations()),
            *_leftovers(farm),
            *_of_logs(farm),
        ],
    )


def _rest(farm):
    """Draining keeps health checks from starting, which would hold leases by right."""
    farm.wait_until(lambda: not farm.unfinished(), "every job to end")
    for name in farm.devices:
        farm.api.devices.drain(name)
    farm.wait_until(lambda: not farm.unfinished(), "every check to end")


def _of_jobs(farm, jobs, events, attempts):
    if sorted(job.id for job in jobs) != sorted(farm.accepted):
        yield "jobs were lost or doubled"
    endings = Counter(event.job_id for event in events if event.message.startswith(_ENDINGS))
    results = Counter(attempt.job_id for attempt in attempts if attempt.finished_at and attempt.error is None)
    for job in jobs:
        succeeded = job.status == "succeeded"
        if endings[job.id] != 1 or results[job.id] != succeeded:
            yield f"{job.id} ended {endings[job.id]} times, with {results[job.id]} results"
        elif succeeded and [*map(len, farm.api.jobs.show(job.id).latency_us.rounds)] != [ITERATIONS] * ROUNDS:
            yield f"{job.id} lost or doubled samples"
    for attempt in attempts:
        error = attempt.error or {"kind": "device", "message": ""}
        if not attempt.finished_at:
            yield f"{attempt.id} never ended"
        elif "No space left" in error["message"]:
            yield f"{attempt.id} was spent on a full disk"
        elif error["kind"] not in ("device", "infrastructure") or "opfarm broke" in error["message"]:
            yield f"{attempt.id} took a fault for something else: {error}"


def _leftovers(farm):
    yield from (f"{attempt} kept its lease" for attempt in farm.rows(select(LeaseRow.attempt_id)))
    # With its worker still up, which keeps an idle shell on a device for a moment after a job.
    yield from _still_running(farm.devices)
    for host in farm.hosts.values():
        host.signal(host.worker_pids(), "TERM")
    yield from _still_running({name: host.machine for name, host in farm.hosts.items()})


def _still_running(machines):
    for name, machine in machines.items():
        try:
            wait_until(lambda machine=machine: not machine.processes(), "its processes to end", limit_s=60)
        except AssertionError:
            yield f"{name} still runs {machine.processes()}"


def _of_logs(farm):
    secrets = [host.environment["OPFARM_WORKER_TOKEN"] for host in farm.hosts.values()]
    for log in [*farm.folder.glob("*.log"), *(host.log for host in farm.hosts.values())]:
        if any(secret in log.read_text() for secret in (*secrets, postgres.PASSWORD)):
            yield f"{log} holds a secret"
