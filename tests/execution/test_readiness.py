"""The wait for an idle device, with what the supervisor says scripted."""

from unittest import mock

import pytest

from opfarm import startup_load
from opfarm.analysis.conditions import Policy, Sensors
from opfarm.execution import readiness
from opfarm.execution.context import Journal
from opfarm.execution.readiness import Readiness
from tests.agent.sensors import POLICY
from tests.simulation import spec_of


@pytest.fixture
def ready(monkeypatch):
    """Makes one whose surveys find these loads, in percent."""
    monkeypatch.setattr(readiness, "_POLL_S", 0)
    monkeypatch.delenv("OPFARM_MAX_IDLE_LOAD", raising=False)

    def make(loads, max_wait_s=200, journal=None, local=False):
        found = iter(loads)
        supervisor = mock.Mock(call=lambda _, *terms: f"at 1.0\nload {next(found)}" if terms else "at 1.0")
        context = mock.Mock(journal=journal or Journal())
        return Readiness(supervisor, context, spec_of(max_wait_s=max_wait_s), local=local)

    return make


def test_a_busy_device_is_watched_until_it_is_idle(ready):
    pause = ready([90, 40, 25]).wait("turn-1")
    assert (pause.idle_load, pause.unmet, pause.waited_s.keys()) == (0.25, [], {"busy"})


@pytest.mark.parametrize(
    ("local", "while_starting", "reported"),
    [(True, 0.15, 0.15), (True, 0, 0), (True, 0.16, 0.07), (True, None, 0.07), (False, 0.15, 0.07)],
)
def test_only_this_machine_if_surely_idle_while_the_command_started_needs_no_rest(
    ready, monkeypatch, local, while_starting, reported
):
    monkeypatch.setattr(startup_load, "take", lambda: while_starting)
    assert ready([7], local=local).wait("turn-1").idle_load == reported


def test_one_that_stays_busy_is_flagged_and_is_not_held_to_that_limit_again(ready):
    waiting = ready(iter(lambda: 90, None), max_wait_s=0.01)
    assert waiting.check() == "15 0 load 0 30"

    pause = waiting.wait("turn-1")

    assert (pause.idle_load, pause.unmet, waiting.check()) == (0.9, ["busy"], "15 0")


def test_with_waiting_off_a_busy_device_is_still_flagged_and_a_reading_at_rest_lasts(ready):
    waiting = ready([], max_wait_s=0)

    waiting.note("turn-1", "at 1.0\nload 90")

    pause = waiting.wait("turn-1")
    assert (pause.idle_load, pause.unmet, pause.waited_s, waiting.check()) == (0.9, ["busy"], {}, "15 200")


def test_the_ceiling_that_counts_is_that_of_this_jobs_first_survey_and_not_of_the_last_jobs(ready):
    journal = Journal(sensors=Sensors(policies=[Policy(folder=f"/{POLICY}", cpus=[0], ceiling_khz=3000)]))
    waiting = ready([], max_wait_s=0, journal=journal)

    for name, khz in (("turn-1", 2000), ("turn-2", 1000)):
        waiting.note(name, f"at 1.0\nfile /{POLICY}/related_cpus 0\nfile /{POLICY}/scaling_max_freq {khz}")

    assert [pause.unmet for pause in journal.pauses.values()] == [[], ["hot"]]
