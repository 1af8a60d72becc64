"""What is tried again, and who is blamed."""

import pytest

from opfarm.errors import DeadlineExceeded, DeviceError, InfrastructureError, RuntimeFailure, SpecError
from tests.simulation import BAD_MODEL, REBOOT, UNREACHABLE


@pytest.mark.parametrize("fault", [UNREACHABLE, InfrastructureError("The host's disk is full.")])
def test_a_fault_is_tried_again_elsewhere_even_if_that_means_waiting(sim, fault):
    sim.add("a", "b")
    other, job = sim.submit("b"), sim.submit("os=linux")
    assert sim.turn("a", fault) == job
    sim.wait(3)

    assert sim.dispatch() == {"b": other}
    assert "a has failed it once" in sim.jobs.show(job).waiting_for
    sim.end("b")
    assert sim.turn("b") == job
    done = sim.jobs.show(job)
    assert (done.status, done.attempts, done.device.name, done.error) == ("succeeded", 2, "b", None)
    assert sim.devices.show("a").health == ("suspect" if fault is UNREACHABLE else "unknown")


def test_three_attempts_are_the_most(sim):
    sim.add("a", "b", "c", "d")
    job = sim.submit("os=linux")
    for device in "abc":
        assert sim.turn(device, UNREACHABLE) == job
        sim.wait(3)

    done = sim.jobs.show(job)
    assert (done.status, done.attempts, done.error.kind) == ("failed", 3, "device")
    assert sim.dispatch() == {}


def test_a_device_that_is_too_small_is_never_tried_twice(sim):
    sim.add("a", "b")
    job, full = sim.submit("os=linux"), DeviceError("Its disk is too small.", retryable=False)
    for device in "ab":
        assert sim.turn(device, full) == job
        sim.wait(3)

    assert (sim.jobs.show(job).status, sim.jobs.show(job).attempts) == ("failed", 2)


def test_a_bad_model_is_not_retried_and_never_quarantines_a_device(sim):
    sim.add("d")
    for error in [BAD_MODEL, RuntimeFailure("SIGSEGV"), DeadlineExceeded("Too slow."), SpecError("No.")] * 2:
        job = sim.submit("d")
        assert sim.turn("d", error) == job
        done = sim.jobs.show(job)
        assert (done.status, done.attempts, done.error.kind) == ("failed", 1, error.kind)

    assert [change for change, _ in sim.history("d")] == ["added"]


def test_a_device_on_which_every_job_hangs_is_found_out_by_checks(sim):
    sim.add("d")
    jobs = sim.submit_many(5, "d")
    order = []
    for _ in range(4):
        order.append(sim.turn("d", DeadlineExceeded("The job ran past its timeout.")))
        sim.wait(600)

    assert order == [jobs[0], "check", "check", "check"]
    assert sim.devices.show("d").state == "quarantined"


def test_a_model_that_takes_two_devices_down_is_stopped_everywhere(sim):
    sim.add("a", "b", "c", "d")
    sim.devices.drain("d")
    killers = [job.id for job in sim.submit("os=linux", model="killer", each="device")]
    innocent = sim.submit("a")
    sim.dispatch()

    sim.end("a", REBOOT), sim.end("b", REBOOT)
    assert sim.leases()["c"].job.cancel_requested
    sim.end("c", REBOOT)

    for job in killers:
        error = sim.jobs.show(job).error
        assert error.kind == "model" and "killer.onnx is blocked: a, b rebooted or vanished" in error.message
    assert [call["details"]["event"] for call in sim.webhooks()] == ["model.blocked"]
    assert sim.dispatch() == {"a": innocent}
    with pytest.raises(SpecError, match="is blocked"):
        sim.submit("c", model="killer")
    sim.jobs.unblock("killer.onnx")
    assert sim.jobs.show(sim.submit("c", model="killer")).status == "queued"


def test_a_model_that_reboots_its_only_device_is_blocked_and_the_device_stays_in_service(sim):
    sim.add("d")
    job = sim.submit("d", model="killer")
    for _ in range(3):
        assert sim.turn("d", REBOOT) == job
        sim.wait(3)
    sim.wait(10)

    assert sim.turn("d") == "check"
    assert [block.model for block in sim.jobs.blocked()] == ["killer.onnx"]
    assert [change for change, _ in sim.history("d")] == ["added", "suspect", "good"]


def test_a_device_that_reboots_under_a_model_it_has_run_before_is_itself_to_blame(sim):
    sim.add("d")
    sim.submit_many(2, "d")
    sim.turn("d")
    for _ in range(3):
        sim.turn("d", REBOOT)
        sim.wait(3)

    assert sim.devices.show("d").state == "quarantined" and sim.jobs.blocked() == []
