"""Which job goes to which device, and when."""

import re
from collections import Counter

import pytest

from opfarm.errors import SpecError
from opfarm.scheduling.queue import SWEEP_PRIORITY


def test_the_first_free_match_takes_the_job_and_a_device_has_only_one(sim):
    sim.add("a", "b", tags={"Rack": "2"})
    sim.add("small", tags={"rack": "2"}, facts={"memory_bytes": 3 * 10**9})
    sim.add("elsewhere")
    first, second, third = (sim.submit("rack=2,memory_gb>=8") for _ in range(3))

    assert sim.dispatch() == sim.dispatch() == {"a": first, "b": second}
    sim.end("b")

    assert sim.dispatch() == {"a": first, "b": third}
    assert [attempt.job_id for attempt in sim.sent] == [first, second, third]


def test_a_job_for_the_last_device_of_a_large_fleet_starts_without_a_pause(sim):
    sim.add(*(f"d{number:02}" for number in range(70)))
    job = sim.submit("d69")

    assert sim.dispatch() == {"d69": job}


def test_the_orchestrator_takes_only_jobs_that_name_it(sim):
    named = sim.submit("local")
    assert sim.turn("local") == named
    sim.add("board")
    first, _ = sim.submit("os=linux"), sim.submit("os=linux")

    assert sim.dispatch() == {"board": first}


def test_each_runs_on_every_match_or_on_any_one_device_of_each_soc(sim):
    sim.add("a1", "a2")
    sim.add("b1", facts={"soc": "SM8750"})
    sim.add("odd", facts={"soc": None})
    sim.add("phone", facts={"os": "android"})
    sim.devices.drain("a1")

    by_soc = sim.submit("os=linux", each="soc")
    by_device = sim.submit("os=linux", each="device")

    assert sim.dispatch() == dict(zip(["a2", "b1", "odd"], [job.id for job in by_soc], strict=True))
    assert [job.selector for job in by_device] == ["a1", "a2", "b1", "odd"]


def test_a_higher_priority_goes_first_and_equals_go_in_order(sim):
    sim.add("d")
    low, first, high, second = (sim.submit("d", priority=level) for level in (-1, 0, 5, 0))

    assert [sim.turn("d") for _ in range(4)] == [high, first, second, low]


def test_users_take_turns_however_many_jobs_or_selectors_each_has(sim):
    sim.add("d")
    ada = [sim.submit(selector) for selector in ("d", "os=linux", "soc=SM8650", "d")]
    bob, eve = sim.submit_many(2, "d", owner="bob"), sim.submit_many(1, "d", owner="eve")

    assert [sim.turn("d") for _ in range(7)] == [ada[0], bob[0], eve[0], ada[1], bob[1], ada[2], ada[3]]


def test_a_job_that_is_passed_over_gains_a_level_every_two_minutes(sim):
    sim.add("d")
    low, high = sim.submit("d", priority=-3), sim.submit_many(8, "d", owner="ada")
    order = []
    for _ in range(5):
        order.append(sim.turn("d"))
        sim.wait(120)

    assert order == [*high[:3], low, high[3]]


def test_a_persons_job_goes_ahead_of_a_sweep_of_5000_that_has_run_for_hours(sim):
    sim.add("a", "b")
    sweep = sim.submit_many(5000, "soc=SM8650", owner="ci", priority=SWEEP_PRIORITY)
    for _ in range(4):
        sim.dispatch()
        sim.end("a"), sim.end("b")
        sim.wait(1800)
    assert sim.dispatch() == {"a": sweep[8], "b": sweep[9]}

    own = sim.submit("soc=SM8650")
    sim.end("b")

    assert sim.dispatch() == {"a": sweep[8], "b": own}
    assert sim.jobs.show(sweep[-1]).waiting_for.endswith("over 1,000 jobs are ahead of it")


def test_the_count_of_jobs_ahead_holds_after_all_other_lanes_have_run_out(sim):
    sim.add("d")
    jobs = [*sim.submit_many(6, "d", owner="ada"), *sim.submit_many(2, "d", owner="bob")]
    said = {job: re.search(r"(\d+) jobs? (is|are) ahead", sim.jobs.show(job).waiting_for) for job in jobs}

    order = [sim.turn("d") for _ in jobs]

    assert [int(said[job][1]) if said[job] else 0 for job in order] == list(range(8))


def test_a_sweep_ends_even_though_people_never_stop_submitting(sim):
    sim.add("d")
    sweep = sim.submit_many(3, "d", owner="ci", priority=SWEEP_PRIORITY)
    owners = {job: who for who in ("ada", "bob") for job in sim.submit_many(50, "d", owner=who, priority=99)}

    order = [sim.turn("d") for _ in range(30)]

    assert order[9::10] == sweep
    assert Counter(owners.get(job, "ci") for job in order) == {"ada": 14, "bob": 13, "ci": 3}


def test_a_job_that_waits_says_why(sim):
    sim.add("busy", "drained", "held", "sick")
    sim.add("far", host="lab2")
    sim.quarantine("sick")
    sim.devices.drain("drained", reason="new image")
    with sim.as_user("bob"):
        sim.devices.reserve("held", duration_s=3591, reason="driver bug")
    running, _ = sim.submit("busy", owner="bob"), sim.submit("busy", priority=1)
    sim.submit("busy", priority=1)
    running = sim.dispatch()["busy"]

    def reason(selector):
        return sim.jobs.show(sim.submit(selector)).waiting_for.removeprefix("a device: ")

    assert reason("busy") == f"busy is running ada's job {running}; 2 jobs are ahead of it"
    assert reason("drained").endswith(": new image)")
    assert reason("held") == "held is reserved by bob until 2027-01-15 09:00 UTC (driver bug)"
    assert reason("sick") == "sick is quarantined (It does not answer.)"
    assert reason("far") == "far's host lab2 has no worker"
    assert "; and 2 more" in reason("os=linux")


def test_a_job_that_no_device_could_run_is_refused_at_once_with_the_cause(sim):
    sim.add("rb3", tags={"rack": "2"})
    refusals = {
        "rb4": "Did you mean 'rb3'",
        "os=linux,soc=SM8750": "soc=sm8750 leaves none: soc is sm8650",
        "rakc=2": "No device has a fact or tag 'rakc'",
        "memory_gb>=lots": "not a number",
        "soc=": "is not KEY=VALUE",
    }
    for selector, words in refusals.items():
        with pytest.raises(SpecError) as refused:
            sim.submit(selector)
        assert words in f"{refused.value.message} {refused.value.hint}"

    assert sim.jobs.list() == []


def test_the_queue_follows_the_fleet_and_a_job_left_with_no_device_fails(sim):
    sim.add("old", tags={"rack": "2"})
    sim.devices.drain("old")
    named, first, second = sim.submit("old"), sim.submit("rack=2"), sim.submit("rack=2")
    sim.add("new")
    assert sim.dispatch() == {}

    sim.devices.set("new", tags={"rack": "2"})
    assert sim.dispatch() == {"new": first}
    sim.devices.remove("old")
    assert [sim.jobs.show(job).status for job in (named, second)] == ["failed", "queued"]
    sim.devices.set("new", untag=["rack"])

    assert sim.jobs.show(second).error.message == "No device that matches rack=2 can run it any more."
