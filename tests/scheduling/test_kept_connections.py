import threading
from unittest import mock

from opfarm.scheduling import task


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
