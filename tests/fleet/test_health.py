"""Checks, quarantine and the order of the recovery ladder."""

import pytest

from opfarm.errors import RuntimeFailure
from tests.simulation import BAD_MODEL, UNREACHABLE


@pytest.fixture
def store(sqlite_store):
    """`tests/scheduling/test_invariants.py` takes these rules through PostgreSQL."""
    return sqlite_store


def test_a_device_is_checked_once_an_hour_has_passed_with_no_success(sim):
    sim.add("idle", "working", "failing", "drained", "reserved")
    sim.devices.drain("drained"), sim.devices.reserve("reserved", duration_s=7200)
    sim.wait(3000)
    sim.submit("working"), sim.submit_many(2, "failing")
    sim.turn("working"), sim.end("failing", BAD_MODEL)
    sim.wait(601)

    assert sim.dispatch() == {"idle": "check", "failing": "check"}
    sim.end("idle")
    assert sim.history("idle")[-1] == ("good", "A check passed.")
    assert {job.model.name for job in sim.jobs.list()} == {"net.onnx"}


def test_only_faults_in_a_row_count(sim):
    sim.add("d")
    sim.submit_many(2, "d")
    for error in (UNREACHABLE, UNREACHABLE, None, UNREACHABLE, UNREACHABLE):
        sim.turn("d", error)
        sim.wait(3)

    assert [change for change, _ in sim.history("d")] == ["added", "suspect", "good", "suspect"]
    assert sim.webhooks() == []


def test_a_quarantine_climbs_the_ladder_then_keeps_checking_and_a_pass_ends_it(sim):
    sim.add("d", power_cycle=["uhubctl"])
    sim.quarantine("d")
    job = sim.submit("d")

    assert [sim.turn("d", UNREACHABLE) for _ in range(3)] == ["recovery"] * 3
    assert sim.dispatch() == {}
    sim.wait(600)
    assert [sim.turn("d"), sim.turn("d")] == ["recovery", job]

    assert sim.rungs == [("d", "reconnect"), ("d", "reboot"), ("d", "power-cycle")]
    assert sim.history("d")[1:] == [
        ("suspect", "It does not answer."),
        ("quarantined", "3 faults in a row. The last: It does not answer."),
        ("recovery", "Trying a reconnect."),
        ("recovery", "Trying a reboot."),
        ("recovery", "Trying a power-cycle."),
        ("good", "A check passed."),
    ]
    assert [call["text"] for call in sim.webhooks()] == [
        "opfarm: d is quarantined after 3 faults in a row. The last: It does not answer.",
        "opfarm: d is back in service. A check passed.",
    ]


def test_a_device_is_never_restarted_under_whoever_has_reserved_it(sim):
    sim.add("d", power_cycle=["uhubctl"])
    sim.quarantine("d")
    sim.devices.reserve("d", duration_s=900)
    sim.turn("d", UNREACHABLE)
    sim.wait(600)
    sim.turn("d", UNREACHABLE)
    assert sim.rungs == [("d", "reconnect")]

    sim.wait(300)
    sim.turn("d")

    assert sim.rungs == [("d", "reconnect"), ("d", "reboot")]


def test_a_drained_device_is_left_alone_and_resuming_starts_the_ladder_again(sim):
    sim.add("d")
    sim.quarantine("d")
    sim.turn("d", UNREACHABLE), sim.turn("d", UNREACHABLE)
    sim.devices.drain("d")
    sim.wait(7200)
    assert sim.dispatch() == {}

    assert sim.devices.resume("d")[0].state == "quarantined"
    sim.turn("d")

    assert [rung for _, rung in sim.rungs] == ["reconnect", "reboot", "reconnect"]
    assert sim.devices.show("d").state == "idle"


def test_a_device_that_answers_but_has_no_onnx_runtime_is_not_at_fault(sim):
    sim.add("d")
    sim.wait(3600)

    assert sim.turn("d", RuntimeFailure("There is no wheel for it.")) == "check"
    assert sim.devices.show("d").health == "good"
