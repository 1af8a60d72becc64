"""Reserving, draining, replacing and removing."""

import pytest

from opfarm.errors import SpecError


@pytest.fixture
def store(sqlite_store):
    """`tests/scheduling/test_invariants.py` takes these rules through PostgreSQL."""
    return sqlite_store


def test_a_reserved_device_runs_only_its_holders_jobs_until_the_reservation_runs_out(sim):
    sim.add("d")
    running, waiting = sim.submit_many(2, "d", owner="bob")
    sim.dispatch()
    with sim.as_user("ada"):
        assert sim.devices.reserve("d", duration_s=100).job == running
    sim.end("d")
    own = sim.submit("d")

    assert sim.turn("d") == own
    sim.wait(99)
    assert sim.dispatch() == {}
    sim.wait(1)
    assert sim.dispatch() == {"d": waiting}
    assert sim.history("d")[-1] == ("released", "ada's reservation ran out.")


def test_a_selector_reserves_one_device_and_prefers_ones_own_then_a_free_one(sim):
    sim.add("a", "b", "c", "d")
    sim.devices.drain("a"), sim.submit("b"), sim.dispatch()
    taken = []
    for user in ("ada", "bob", "ada", "eve", "kim"):
        with sim.as_user(user):
            taken.append(sim.devices.reserve("soc=SM8650").name)

    assert taken == ["c", "d", "c", "b", "a"]
    with pytest.raises(SpecError, match="a is reserved by kim until"):
        sim.devices.reserve("soc=SM8650")


def test_only_force_ends_anothers_reservation(sim):
    sim.add("d")
    with sim.as_user("bob"):
        sim.devices.reserve("d")
    job = sim.submit("d")

    with sim.as_user("ada"):
        with pytest.raises(SpecError, match="reserved by bob"):
            sim.devices.release("d")
        assert sim.devices.release("d", force=True).reservation is None

    assert sim.history("d")[-1] == ("released", "ada ended bob's reservation.")
    assert sim.dispatch() == {"d": job}


def test_a_drained_device_ends_its_job_and_takes_no_more_until_resumed(sim):
    sim.add("a", "b")
    first, second = sim.submit_many(2, "a")
    sim.dispatch()

    assert [device.state for device in sim.devices.drain("name=*", reason="new image")] == ["drained"] * 2
    sim.end("a")
    assert (sim.jobs.show(first).status, sim.dispatch()) == ("succeeded", {})
    sim.devices.resume("a")

    assert sim.dispatch() == {"a": second}
    assert [change for change, _ in sim.history("a")] == ["added", "drained", "good", "resumed"]
    assert [event.change for event in sim.devices.history("a", limit=1)] == ["resumed"]


def test_a_replacement_keeps_the_name_tags_and_queue_but_is_a_new_unit_with_clean_health(sim):
    sim.add("d", tags={"rack": "2"})
    sim.quarantine("d")
    old, job = sim.devices.show("d"), sim.submit("rack=2,soc=SM8650")
    assert sim.dispatch() == {"d": "recovery"}

    new = sim.devices.replace("d", "ssh://user@spare.invalid", check=False)

    assert (new.tags, new.health, new.facts) == ({"rack": "2"}, "unknown", None) and new.unit != old.unit
    assert [sim.turn("d"), sim.turn("d")] == ["check", job]
    assert sim.jobs.show(job).device.unit == new.unit


def test_a_device_is_not_moved_or_removed_under_a_job(sim):
    sim.add("d")
    job, elsewhere = sim.submit("d"), "ssh://user@spare.invalid"
    sim.dispatch()

    for change in (
        lambda: sim.devices.replace("d", elsewhere, check=False),
        lambda: sim.devices.set("d", url=elsewhere),
        lambda: sim.devices.remove("d"),
    ):
        with pytest.raises(SpecError, match=f"is running the job {job}"):
            change()

    sim.end("d")
    sim.devices.remove("d")
    assert (sim.devices.list(), sim.jobs.show(job).device.name) == ([], "d")
