"""The count of jobs ahead, against the order in which dispatch then runs them."""

import random
import re

import pytest


def ahead(sim, job):
    found = re.search(r"(\d+) jobs? (is|are) ahead", sim.jobs.show(job).waiting_for)
    return int(found[1]) if found else 0


@pytest.mark.parametrize("seed", range(3))
def test_as_many_jobs_run_first_as_were_said_to_be_ahead(sim, seed):
    pick = random.Random(seed).choice
    sim.add("d")
    jobs = [
        sim.submit(pick(["d", "os=linux"]), owner=pick(["ada", "bob", "cy"]), priority=pick([0, 0, 1]))
        for _ in range(10)
    ]
    jobs.remove(sim.turn("d"))

    said = {job: ahead(sim, job) for job in jobs}

    assert [said[sim.turn("d")] for _ in jobs] == list(range(9))


def test_jobs_that_a_reservation_holds_back_are_not_ahead_of_its_holders(sim):
    sim.add("d")
    sim.submit_many(3, "d", owner="bob", priority=5)
    with sim.as_user("ada"):
        sim.devices.reserve("d")

    assert [ahead(sim, job) for job in sim.submit_many(2, "d", owner="ada")] == [0, 1]
