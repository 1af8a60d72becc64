import math
from statistics import median

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.regressions_replay import Lab, replay
from opfarm.analysis.nightly import judge
from opfarm.analysis.nightly_series import Night, Series, sweep_noise
from opfarm.analysis.regressions import Change
from opfarm.errors import SpecError
from opfarm_protocol.metrics import LATENCY, METRICS

CALM = list(np.random.default_rng(2).normal(100, 1, 20))


def settle(
    past, tonight, *, reruns=None, interval=None, metric=LATENCY, open_changes=(), others=0, changed=True
):
    """The final verdict and the reruns it took. Reruns repeat tonight's value unless they are given."""
    done = []
    while True:
        nights = [*(Night(value, interval) for value in past), Night(tonight, interval, tuple(done), changed)]
        series = Series(nights, metric, open_changes)
        verdict = judge(series, sweep_noise([series] + [Series([Night(v) for v in CALM])] * others))
        if verdict.state != "rerun":
            return verdict, len(done)
        assert len(done) < 3
        done.append(tonight if reruns is None else reruns[len(done)])


def test_an_ordinary_night_needs_no_rerun():
    verdict, reruns = settle(CALM, 101)
    assert (verdict.state, reruns) == ("steady", 0)


def test_a_slow_night_is_reported_only_after_reruns():
    verdict, reruns = settle(CALM, 130)
    assert (verdict.state, verdict.index, verdict.ratio) == ("worse", 20, pytest.approx(1.3, rel=0.01))
    assert reruns >= 1


def test_a_spike_is_cleared_by_the_first_rerun_that_is_normal():
    verdict, reruns = settle(CALM, 130, reruns=[131, 100], others=199)
    assert (verdict.state, reruns) == ("steady", 2)


def test_a_spiked_rerun_does_not_inflate_the_ratio():
    verdict, _ = settle(CALM, 120, reruns=[156, 120, 120], others=199)
    assert verdict.ratio == pytest.approx(1.2, rel=0.01)


def test_reruns_without_a_value_confirm_nothing():
    assert settle(CALM, 130, reruns=[math.nan] * 3)[0].state == "steady"


@pytest.mark.parametrize("past", [[100], [100, 103], [100, None, 98], [130, 100], CALM[:5], CALM[:9]])
@pytest.mark.parametrize("others", [0, 199])
def test_a_large_jump_is_caught_on_a_short_history(past, others):
    verdict, _ = settle(past, 150, interval=(92, 108), others=others)
    assert verdict.state == "worse"


def test_a_jump_within_the_jobs_own_interval_is_not_reported():
    assert settle([100], 150, interval=(55, 180))[0].state == "steady"


def test_a_small_step_adds_up_over_nights_and_is_dated_to_its_first():
    assert settle(CALM, 105)[0].state == "steady"
    verdict, _ = settle([*CALM, None, *[105] * 8], 105)
    assert (verdict.state, verdict.index) == ("worse", 21)


@pytest.mark.parametrize(("past", "slow"), [(CALM, 112), (CALM[:12], 130)])
def test_a_rise_that_no_change_explains_needs_a_second_night(past, slow):
    assert settle(past, slow, changed=True)[0].state == "worse"
    assert settle(past, slow, changed=False)[0].state == "steady"
    verdict, _ = settle([*past, slow], slow, changed=False)
    assert (verdict.state, verdict.index) == ("worse", len(past))


@pytest.mark.parametrize(("past", "slow"), [(CALM, 125), (CALM[:1], 160)])
def test_a_large_rise_needs_no_change_to_be_told_at_once(past, slow):
    assert settle(past, slow, changed=False)[0].state == "worse"


def test_one_bad_night_does_not_carry_a_middling_one():
    assert settle([*CALM, 111], 104.5, changed=False)[0].state == "steady"


@pytest.mark.parametrize(
    ("flukes", "changed", "state"), [(1, False, "worse"), (2, False, "steady"), (2, True, "worse")]
)
def test_two_flukes_that_were_no_bad_commits_make_the_whole_sweep_wait(flukes, changed, state):
    calm = [Night(value) for value in CALM]
    other = Series([*calm[:10], Night(130, reruns=[130] * 3, changed=changed), *calm[10:]])
    series = Series([*calm, Night(130, reruns=[130] * 3)])
    assert judge(series, sweep_noise([series, *[other] * flukes])).state == state


def test_losing_an_improvement_is_a_regression():
    verdict, _ = settle(CALM + [value * 0.7 for value in CALM[:6]], 100)
    assert (verdict.state, verdict.index) == ("worse", 26)


@pytest.mark.parametrize(
    ("tonight", "state", "index", "ratio"),
    [
        (131, "open", 20, 1.3),
        (None, "open", 20, 1.3),
        (112, "open", 20, 1.3),
        (169, "worse", 24, 1.3),
        (100, "recovered", 24, 1.0),
    ],
)
def test_an_open_change_stays_open_worsens_or_recovers(tonight, state, index, ratio):
    verdict, _ = settle(CALM + [130] * 4, tonight, open_changes=[Change(20, 1.3)])
    assert (verdict.state, verdict.index, verdict.ratio) == (state, index, pytest.approx(ratio, rel=0.01))


@pytest.mark.parametrize(("slow_nights", "keep_from"), [(1, 0), (5, 25)])
def test_only_a_lasting_change_restarts_the_history_when_it_recovers(slow_nights, keep_from):
    verdict, _ = settle(CALM + [130] * slow_nights, 100, open_changes=[Change(20, 1.3)])
    assert (verdict.state, verdict.keep_from) == ("recovered", keep_from)


@pytest.mark.parametrize(
    ("metric", "usual", "tonight", "state"),
    [
        ("peak_memory", 50e6, 51e6, "steady"),
        ("peak_memory", 50e6, 55e6, "worse"),
        ("output_error", 0, 1e-7, "steady"),
        ("output_error", 0, 1e-2, "worse"),
        ("output_error", 0, 1.7e308, "worse"),
        ("output_error", 0.01, 0.012, "steady"),
        ("output_error", 0.01, 0.03, "worse"),
    ],
)
def test_a_constant_metric_must_change_by_its_least_effect(metric, usual, tonight, state):
    assert settle([usual] * 10, tonight, metric=METRICS[metric])[0].state == state


def test_bad_input_is_refused():
    with pytest.raises(SpecError, match="Point 1"):
        settle([100], 0)
    with pytest.raises(SpecError, match="within these 2 nights"):
        settle([100], 100, open_changes=[Change(5, 1.3)])
    with pytest.raises(SpecError, match="without any latency series"):
        judge(Series([Night(1)]), sweep_noise([]))


@pytest.mark.parametrize(
    "simulated",
    [
        Lab("quiet", nights=30, shared=0.5),
        Lab("heavy tails", nights=30, shared=0.5, heavy_tails=True),
        Lab("whole nights spike", nights=30, shared=0.5, night_spike_rate=0.01),
    ],
    ids=lambda lab: lab.name,
)
def test_a_sweep_in_which_nothing_changes_is_quiet_from_its_first_month(simulated):
    assert replay(simulated, seed=41).false_alerts == []


def test_larger_steps_are_reported_sooner():
    delays = replay(Lab("steps", series=45, shared=0.5, steps=(0.05, 0.1, 0.3)), seed=42).delays
    assert median(delays[0.05]) <= 6
    assert median(delays[0.1]) <= 1
    assert set(delays[0.3]) == {0}


def test_a_lab_whose_whole_nights_spike_stops_alerting_on_them():
    lab = Lab("flukes", series=100, nights=60, shared=0.5, night_spike_rate=0.02, changes=True)
    # About 80 nights spike after the twentieth.
    assert sum(night >= 20 for night in replay(lab, seed=43).false_alerts) <= 3


def test_nights_that_lean_on_each_other_raise_the_bar():
    lab = Lab("wandering", series=100, nights=60, shared=1.0, carry_over=0.5)
    assert len(replay(lab, seed=44).false_alerts) <= 2


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.lists(st.none() | st.floats(1e-9, 1e12) | st.integers(1, 3), max_size=20), st.floats(1e-9, 1e12))
def test_any_history_settles_and_only_a_rerun_rise_is_reported(past, tonight):
    verdict, reruns = settle(past, tonight)
    if verdict.state != "steady":
        assert reruns >= 1 and verdict.ratio >= 1.03 and 0 < verdict.index <= len(past)
