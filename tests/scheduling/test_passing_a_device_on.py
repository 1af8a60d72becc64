import threading
from unittest import mock

from sqlalchemy import select

from opfarm.errors import InfrastructureError
from opfarm.scheduling import task
from opfarm.settings import LEASE_S
from opfarm.store.tables import AttemptRow
from tests.simulation import REBOOT


def test_no_kept_connection_can_remove_an_attempts_files_before_its_release_is_committed(sim, monkeypatch):
    def run_on_device(store, spec, target, context):
        target.connections.keep("key", mock.Mock())

    sim.add("d")
    sim.submit("d")
    sim.dispatch()
    attempt, leased_when_kept = sim.leases()["d"], []
    shared = mock.Mock(keep=lambda *_: leased_when_kept.append(list(sim.leases())))
    monkeypatch.setattr(task, "run_on_device", run_on_device)

    task.run_attempt(sim.store, attempt.id, attempt.token, threading.Event(), None, shared)

    assert leased_when_kept == [[]]


def work(sim, stopping):
    """The first task, as a worker runs it."""
    sim.dispatch()
    (attempt,) = sim.sent
    task.run_attempt(sim.store, attempt.id, attempt.token, stopping, sim.dispatcher)


def test_a_devices_queue_needs_one_task_and_keeps_its_order(sim):
    sim.add("d")
    jobs = [sim.submit("d", priority=priority) for priority in (2, 0, 1)]

    work(sim, threading.Event())

    assert [sim.jobs.show(job).status for job in jobs] == ["succeeded"] * 3
    assert [job for job, _ in started(sim)] == [jobs[0], jobs[2], jobs[1]]
    assert sim.dispatch() == {} and len(sim.sent) == 1


def test_a_job_that_the_last_ones_outcome_ended_is_not_the_next(sim, monkeypatch):
    def run_on_device(store, spec, target, context):
        sim._outcome = REBOOT if spec.model.name == "killer.onnx" else None
        sim._run_on_device(store, spec, target, context)

    sim.add("a", "d")
    sim.submit("a", model="killer")
    sim.turn("a", REBOOT)
    sim.sent.clear()
    jobs = [sim.submit("d", model=model) for model in ("killer", "killer", "net")]
    monkeypatch.setattr(task, "run_on_device", run_on_device)

    work(sim, threading.Event())

    ended = [(sim.jobs.show(job).status, sim.jobs.show(job).attempts) for job in jobs]
    assert ended == [("failed", 1), ("failed", 0), ("succeeded", 1)]


def test_a_device_that_is_drained_during_a_job_gets_no_next_one(sim, monkeypatch):
    sim.add("d")
    jobs = sim.submit_many(2, "d")
    monkeypatch.setattr(task, "run_on_device", lambda *_: sim.devices.drain("d"))

    work(sim, threading.Event())

    assert [sim.jobs.show(job).status for job in jobs] == ["succeeded", "queued"] and sim.leases() == {}


def test_a_worker_that_is_stopping_leaves_the_next_job_to_another(sim, monkeypatch):
    stopping = threading.Event()
    sim.add("d")
    first, second = sim.submit("d"), sim.submit("d")
    monkeypatch.setattr(task, "run_on_device", lambda *_: stopping.set())

    work(sim, stopping)

    assert sim.jobs.show(first).status == "succeeded"
    assert started(sim)[1] == (second, None)
    assert sim.dispatch() == {"d": second} and sim.sent[-1].job_id == second


def test_a_job_that_is_let_go_does_not_end_the_queue_and_is_taken_up_again(sim, monkeypatch):
    conclude = task._conclude

    def conclude_but_the_second(store, lease):
        if lease.attempt.job_id == jobs[1] and not lease.attempt.adoptions:
            raise InfrastructureError("The file server is away.")
        conclude(store, lease)

    sim.add("d")
    jobs = [sim.submit("d") for _ in range(3)]
    monkeypatch.setattr(task, "_conclude", conclude_but_the_second)

    work(sim, threading.Event())

    assert [sim.jobs.show(job).status for job in jobs] == ["succeeded", "running", "succeeded"]
    sim.wait(LEASE_S.read() + 1)
    sim.dispatch()
    sim.deliver(sim.sent[-1].id, sim.sent[-1].token)
    assert sim.jobs.show(jobs[1]).status == "succeeded"


def started(sim):
    with sim.store.read() as session:
        return session.execute(
            select(AttemptRow.job_id, AttemptRow.started_at).order_by(AttemptRow.token)
        ).all()
