import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.regressions import CORRELATED, STANDARD, opfarm_steps
from benchmarks.regressions_series import false_alarms, steps_found
from opfarm.analysis.regressions import find_changes, find_regressions
from opfarm.errors import SpecError


def noisy(*levels, noise=0.01):
    """Each level is (value, points)."""
    values = np.concatenate([np.full(points, float(value)) for value, points in levels])
    return list(values * np.random.default_rng(5).normal(1, noise, len(values)))


def test_false_alarms_and_detections_meet_their_targets():
    assert false_alarms(opfarm_steps, STANDARD, 1000, seed=31) <= 20
    assert steps_found(opfarm_steps, STANDARD, 1000, seed=31) >= 900


def test_wandering_noise_is_seldom_taken_for_steps_and_hides_few():
    assert false_alarms(opfarm_steps, CORRELATED, 600, seed=32) <= 36
    assert steps_found(opfarm_steps, CORRELATED, 200, seed=32) >= 130


def test_a_gradual_slowdown_is_reported():
    assert find_regressions(np.array(noisy((100, 60))) * np.linspace(1, 1.3, 60))


def test_a_step_has_its_first_slow_point_and_its_ratio():
    [regression] = find_regressions([10] * 5 + [12] * 3)
    assert (regression.index, regression.ratio) == (5, pytest.approx(1.2))


def test_several_steps_are_found_also_after_an_improvement_and_when_undone():
    values = noisy((100, 20), (80, 20), (90, 20), (120, 10), (90, 20))
    assert opfarm_steps(values) == [40, 60]
    assert [c.index for c in find_changes(values)] == [20, 40, 60, 70]
    assert [c.ratio for c in find_changes(values)] == pytest.approx([0.8, 9 / 8, 4 / 3, 0.75], rel=0.015)


def test_a_short_slow_stretch_is_found_in_a_long_series():
    assert opfarm_steps(noisy((100, 10_000), (108, 15), (100, 10_000))) == [10_000]


@pytest.mark.parametrize("spiked", [[0], [39], [38, 39], [5, 6, 7], [10, 12, 14], [0, 1]])
@pytest.mark.parametrize("factor", [0.5, 1.3, 100])
def test_spikes_and_dips_are_no_steps(spiked, factor):
    values = noisy((100, 40))
    for index in spiked:
        values[index] *= factor
    assert find_changes(values) == []


@pytest.mark.parametrize("values", [[], [1], [1, 9], [None] * 9, [7.1] * 99, [1000] * 30 + [1001] * 30])
def test_short_constant_and_trivially_changed_series_have_no_step(values):
    assert find_changes(values) == []


@pytest.mark.parametrize("centre", [10.0, 10.3, 10.5])
def test_a_coarse_clock_does_not_make_steps(centre):
    rng = np.random.default_rng(3)
    series = np.round(rng.normal(centre, 0.3, (300, 60)))
    assert sum(bool(find_regressions(values)) for values in series) <= 6
    series[:, 40:] += 3
    assert sum(any(abs(i - 40) <= 2 for i in opfarm_steps(values)) for values in series) >= 294


def test_indices_count_the_holes():
    assert opfarm_steps([None, 10, 10, math.nan, 10, 10, None, 15, 15, None, 15]) == [7]


@pytest.mark.parametrize("bad", [0, -1.5, math.inf, "3", [1]])
def test_a_value_that_is_no_latency_is_refused_by_its_index(bad):
    with pytest.raises(SpecError, match=r"Point 1 .* not a positive"):
        find_regressions([1, bad])


@pytest.mark.parametrize("scale", [1e-9, 1e12])
def test_the_unit_does_not_matter(scale):
    assert opfarm_steps([scale * value for value in noisy((100, 30), (110, 30))]) == [30]


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.lists(st.tuples(st.none() | st.floats(1e-300, 1e300) | st.integers(1, 4), st.integers(1, 9))))
def test_any_series_gives_ordered_changes_at_measured_points(stretches):
    values = [value for value, points in stretches for _ in range(points)]
    changes = find_changes(values)
    assert [c.index for c in changes] == sorted({c.index for c in changes})
    assert all(values[c.index] is not None and math.isfinite(c.ratio) for c in changes)
