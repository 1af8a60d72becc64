"""The wait for an idle device, with what the supervisor says scripted."""

from unittest import mock

import pytest

from opfarm.execution import readiness
from opfarm.execution.context import Journal
from opfarm.execution.readiness import Readiness
from tests.simulation import spec_of


def wait(monkeypatch, beside_last_round, loads, max_wait_s=200, turns=1):
    """The pause, and the window of each survey. Loads are in percent."""
    windows, loads = [], iter(loads)

    def survey(_, window_s):
        windows.append(window_s)
        said = ["at 10.10"]
        if beside_last_round is not None:
            busy, idle = 50 + beside_last_round, 50 - beside_last_round
            said.append(f"last 9.00 0 0 cpu  0 0 0 0 0, 10.00 50 0 cpu  {busy} 0 0 {idle} 0")
        if window_s:
            load = next(loads)
            said += ["file /proc/stat cpu  0 0 0 0 0", f"file /proc/stat cpu  {load} 0 0 {100 - load} 0"]
        return "\n".join(said)

    monkeypatch.setattr(readiness, "_POLL_S", 0)
    monkeypatch.delenv("OPFARM_MAX_IDLE_LOAD", raising=False)
    supervisor, context = mock.Mock(call=survey), mock.Mock(journal=Journal())
    ready = Readiness(supervisor, context, spec_of(max_wait_s=max_wait_s), local=False)
    return [ready.wait(f"turn-{number}") for number in range(turns)][-1], windows


def test_a_device_that_was_idle_beside_its_last_runner_gets_no_rest(monkeypatch):
    pause, windows = wait(monkeypatch, 5, [])
    assert (pause.idle_load, pause.unmet, windows) == (pytest.approx(0.05), [], [0])


@pytest.mark.parametrize("beside_last_round", [None, 20])
def test_any_other_is_watched_at_rest_until_it_is_idle(monkeypatch, beside_last_round):
    pause, windows = wait(monkeypatch, beside_last_round, [90, 40, 25])
    assert (pause.idle_load, pause.unmet, windows.count(0.1)) == (0.25, [], 3)
    assert pause.waited_s.keys() == {"busy"}


def test_one_that_stays_busy_is_flagged(monkeypatch):
    pause, _ = wait(monkeypatch, 45, iter(lambda: 90, None), max_wait_s=0.01)
    assert (pause.idle_load, pause.unmet) == (0.9, ["busy"])


@pytest.mark.parametrize(("lasts_s", "load", "rests"), [(1000, 0.9, 1), (-1, 0.7, 3)])
def test_with_waiting_off_a_busy_device_is_still_flagged(monkeypatch, lasts_s, load, rests):
    monkeypatch.setattr(readiness, "_READING_LASTS_S", lasts_s)
    pause, windows = wait(monkeypatch, None, [90, 80, 70], max_wait_s=0, turns=3)
    assert (pause.idle_load, pause.unmet, pause.waited_s, windows.count(0.1)) == (load, ["busy"], {}, rests)
