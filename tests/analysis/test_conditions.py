"""Reading a device's sensors, and judging whether latency held still."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from opfarm.analysis.conditions import Battery, Sample, as_series, ceilings_of, read_trace
from opfarm.analysis.latency import percentiles
from opfarm.analysis.steadiness import drift_of, slice_run
from opfarm_protocol.conditions import Reading
from tests.agent.sensors import BATTERY, BATTERY_SERVICE, BOARD, COOLER, POLICY, THERMAL_SERVICE, ZONE


def printed(files, **services):
    lines = ["at 12.50", *(f"file /{path} {value}" for path, value in files.items())]
    return "\n".join([*lines, *(f"service {name}\n{text}" for name, text in services.items())]) + "\n"


SENSORS = Sample(printed(BOARD)).sensors()


def test_only_the_chips_sensors_and_coolers_that_slow_it_count():
    expected = Reading(time_s=12.5, temperature_c=41, clock_khz=1_800_000, throttled=False)
    assert Sample(printed(BOARD)).reading(SENSORS) == expected


@pytest.mark.parametrize("change", [{f"{COOLER}/cur_state": 2}, {f"{POLICY}/scaling_max_freq": 1_400_000}])
def test_an_active_cooler_or_a_lowered_top_clock_is_throttling(change):
    assert Sample(printed(BOARD | change)).reading(SENSORS).throttled


def under(*ceilings_khz):
    return "".join(printed(BOARD | {f"{POLICY}/scaling_max_freq": khz}) for khz in ceilings_khz)


def test_fixed_performance_mode_sets_a_new_ceiling_below_which_is_still_throttling():
    trace = read_trace("held fixed-performance\n" + under(1_400_000, 1_400_000, 1_100_000), SENSORS)
    assert trace.clocks_held == "fixed-performance"
    assert [reading.throttled for reading in trace.readings] == [False, False, True]


@pytest.mark.parametrize(
    ("before_khz", "head", "during_khz", "capped"),
    [
        (1_200_000, "", 1_200_000, True),
        (1_200_000, "", 2_000_000, False),
        (1_999_000, "", 1_999_000, False),
        (2_000_000, "held fixed-performance\n", 1_400_000, False),
        (1_200_000, "held fixed-performance\n", 1_100_000, True),
    ],
)
def test_a_ceiling_is_a_cap_unless_holding_the_clocks_made_it(before_khz, head, during_khz, capped):
    sensors = Sample(under(before_khz)).sensors()
    (ceiling,) = ceilings_of([read_trace(head + under(during_khz), sensors)], sensors)
    assert (ceiling.ceiling_khz, ceiling.max_khz, ceiling.capped) == (during_khz, 2_000_000, capped)


def zones(readings):
    folders = (f"{ZONE[:-1]}{number}" for number in range(len(readings)))
    return {
        f"{folder}/{file}": value
        for folder, reading in zip(folders, readings, strict=True)
        for file, value in zip(("type", "temp"), reading, strict=True)
    }


@pytest.mark.parametrize("last", ["cpu-1-1-1", "nsphmx-3", "gpuss-10", "qmx-1-4", "ddr", "soc-thermal"])
def test_the_hottest_real_zone_counts_however_many_come_before_it(last):
    """The names are those of Snapdragon phones, and of a Rockchip board."""
    others = [("cpu-hw-trip-0", 95000), ("cpu-hw-trip-1", 105000), ("socd", 90000), ("soc", 88000)]
    others += [("lmh-dcvs-00", 75000), ("pmih010x_lite_tz", 66000), ("sdr0_pa", -273000)]
    survey = Sample(printed(zones([*others, *[("cpu-0-0-0", 36600)] * 130, (last, 58500)])))
    assert survey.reading(survey.sensors()).temperature_c == 58.5


@pytest.mark.parametrize(("said", "on"), [("true", True), ("false", False), ("Can't find service", None)])
def test_the_screen_is_on_off_or_unknown(said, on):
    assert Sample(printed({}, deviceidle=said)).screen_on() is on


def test_a_pinned_runners_clock_is_its_own_clusters():
    prime = POLICY.replace("policy0", "policy7")
    survey = Sample(printed(BOARD | {f"{prime}/related_cpus": 7, f"{prime}/scaling_cur_freq": 3_000_000}))
    clocks = [survey.reading(survey.sensors().on_cpus(cpus)).clock_khz for cpus in (None, [7], [0, 1])]
    assert clocks == [3_000_000, 3_000_000, 1_800_000]


@pytest.mark.parametrize(
    ("status", "ready", "expected"),
    [(0, "true", (44.5, False)), (3, "true", (44.5, True)), (0, "false", (None, None))],
)
def test_android_is_read_from_its_hals_current_temperatures(status, ready, expected):
    survey = Sample(printed({}, thermalservice=THERMAL_SERVICE.format(status=status, ready=ready)))
    reading = survey.reading(survey.sensors())
    assert (reading.temperature_c, reading.throttled) == expected


def test_the_battery_is_the_devices_own():
    assert Sample(printed({}, battery=BATTERY_SERVICE)).battery() == Battery(64, charging=True)
    assert (
        Sample(printed({}, battery=BATTERY_SERVICE.replace("present: true", "present: false"))).battery()
        is None
    )
    assert Sample(printed(BOARD | {f"{BATTERY}/scope": "Device"})).battery() is None


@pytest.mark.parametrize(
    ("said", "load"), [("25", 0.25), ("100", 1), ("", None), ("101", None), ("-3", None)]
)
def test_idle_load_is_the_percentage_that_the_device_found(said, load):
    assert Sample(f"at 1.0\nload {said}\n").idle_load() == load


@pytest.mark.parametrize("value", ["-273000", "0", "2147483647", "hot", "٤١٠٠٠"])
def test_an_impossible_temperature_is_unknown(value):
    assert Sample(printed(BOARD | {f"{ZONE}/temp": value})).reading(SENSORS).temperature_c is None


def test_a_device_that_shows_nothing_has_nothing_known():
    survey = Sample("at \n")
    assert survey.sensors().sources() == []
    assert (survey.reading(survey.sensors()), survey.battery(), survey.idle_load()) == (Reading(), None, None)


WHOLE = printed(BOARD, thermalservice=THERMAL_SERVICE.format(status=0, ready="true"), battery=BATTERY_SERVICE)
WHOLE = WHOLE.replace("\n", "\nload 25\n", 1)


@settings(derandomize=True, deadline=None, max_examples=200)
@given(
    st.integers(0, len(WHOLE)),
    st.integers(0, 30),
    st.text() | st.sampled_from(["9" * 5000, "$(x) *", "\nat "]),
)
def test_damaged_output_gives_plausible_values_and_only_plain_paths(start, length, noise):
    text = WHOLE[:start] + noise + WHOLE[start + length :]
    survey = Sample(text)

    assert all(source.replace("/", "").replace("_", "").isalnum() for source in survey.sensors().sources())
    assert all(0 < (r.temperature_c or 1) <= 150 for r in read_trace(text, survey.sensors()).readings)
    assert 0 <= (survey.idle_load() or 0) <= 1
    assert survey.battery() is None or 0 <= survey.battery().percent <= 100


def test_a_long_series_is_bounded_and_keeps_its_peak():
    readings = [Reading(time_s=500 + s, temperature_c=90 if s == 333 else 40) for s in range(1000)]
    series = as_series(readings, 120)
    assert len(series) <= 120
    assert (series[-1].time_s, max(point.temperature_c for point in series)) == (999, 90)


@pytest.mark.parametrize(
    ("times", "flag"),
    [
        (np.linspace(100, 130, 60), "drifting"),
        ([150] * 20 + [100] * 40, "warming"),
        (np.linspace(100, 105, 60), None),
        ([100] * 20 + [300] * 20 + [115] * 20, None),
    ],
)
def test_a_round_drifts_when_its_level_moves_one_way(times, flag):
    assert drift_of(list(times)).flag == flag


def test_scatter_is_not_drift_and_a_few_samples_tell_nothing():
    random = np.random.default_rng(1)
    assert sum(bool(drift_of(list(random.lognormal(0, 0.3, 30))).flag) for _ in range(300)) <= 6
    assert drift_of([3, 2, 1]) is None


def test_a_sustained_run_is_cut_by_time_and_joined_to_its_readings():
    times_us = [1e5] * 20 + [2e5] * 10
    readings = [Reading(time_s=700 + s, temperature_c=40 + 10 * s, throttled=s > 2) for s in range(5)]

    points = slice_run(times_us, readings, (10, 14), 4)

    assert [(p.time_s, p.median_us, p.temperature_c, p.throttled) for p in points] == [
        (11, 1e5, 50, False),
        (12, 1e5, 60, False),
        (13, 2e5, 70, True),
        (14, 2e5, 80, True),
    ]


@given(st.lists(st.floats(0, 1e9), min_size=1, max_size=50), st.lists(st.integers(0, 100), min_size=1))
@settings(derandomize=True, deadline=None)
def test_percentiles_are_numpys(times, percents):
    assert percentiles(np.array(times), percents) == pytest.approx(np.percentile(times, percents), abs=1e-4)
