import math

import pytest
from scipy import stats

from opfarm.analysis.comparison.compare import compare_interleaved, compare_results
from opfarm.analysis.comparison.verdicts import gate_verdict, verdict_of
from opfarm.errors import SpecError
from opfarm.reports.terminal.comparison import render_comparison
from opfarm.reports.terminal.console import console
from tests.results import interleaved, op, result

SLOWER = (150, 150, 150)


def codes(made):
    return {notice.code for notice in made.warnings}


def shown(made):
    with (terminal := console()).capture() as capture:
        terminal.print(render_comparison(made))
    return capture.get()


@pytest.mark.parametrize(
    ("ci95", "verdict"),
    [
        ((0.99, 1.01), "no_change"),
        ((1.005, 1.015), "no_change"),
        ((1.005, 1.03), "slower"),
        ((0.9, 0.99), "faster"),
        ((0.99, 1.03), "too_noisy"),
        ((0.97, 1.01), "too_noisy"),
        (None, "too_noisy"),
    ],
)
def test_the_verdict_follows_from_the_interval_and_the_margin(ci95, verdict):
    assert verdict_of(ci95, 0.02) == verdict


@pytest.mark.parametrize(
    ("ci95", "verdict"),
    [((0.5, 1.029), "passed"), ((1.031, 2), "slower"), ((1.02, 1.04), "too_noisy"), (None, "too_noisy")],
)
def test_a_gate_decides_only_when_the_whole_interval_is_on_one_side(ci95, verdict):
    assert gate_verdict(ci95, 0.03) == verdict


def test_interleaved_rounds_are_pairs_so_a_drift_that_both_share_cancels():
    old, new = (100, 150, 200, 250), (110, 166, 219, 276)
    paired = compare_interleaved(interleaved(result(old), result(new)))
    apart = compare_results(result(old), result(new))

    logs = [math.log(b / a) for a, b in zip(old, new, strict=True)]
    expected = stats.ttest_1samp(logs, 0).confidence_interval()
    assert paired.ci95 == pytest.approx((math.exp(expected.low), math.exp(expected.high)))
    assert (paired.verdict, apart.verdict) == ("slower", "too_noisy")
    assert paired.headline.startswith("B is slower by 10.1%")
    assert (codes(apart) - codes(paired)) == {"not_interleaved"}


@pytest.mark.parametrize(
    ("times", "words"),
    [
        (1410, "slower: it takes 1,410×"),
        (3, "slower: it takes 3.00×"),
        (1 / 400, "faster: it takes 0.00250×"),
    ],
)
def test_a_large_difference_is_a_factor_and_no_percentage(times, words):
    assert compare_results(result((100,) * 3), result((100 * times,) * 3)).headline.startswith(
        f"B is {words}"
    )


@pytest.mark.parametrize(("warm", "expected"), [(31, (30, 31)), (None, (34, 109))])
def test_loads_are_warm_where_both_are_since_the_first_side_to_run_warms_the_caches(warm, expected):
    a, b = result(load_us={"cold": 34, "warm": 30}), result(load_us={"cold": 109, "warm": warm})
    made = compare_interleaved(interleaved(a, b))

    assert (made.a.load_us, made.b.load_us) == expected


def test_two_rounds_give_a_ratio_but_no_verdict():
    made = compare_results(result((100, 100)), result((300, 300, 300)))

    assert (made.verdict, made.ratio, made.ci95) == ("too_noisy", pytest.approx(3), None)
    assert "three rounds" in made.headline


def test_an_emulator_is_compared_only_with_an_emulator():
    emulated = result(runtime={"emulated": True})
    for pair in ((emulated, result()), (result(), emulated)):
        for made in (compare_results(*pair), compare_interleaved(interleaved(*pair))):
            assert (made.ratio, made.ci95, made.ops) == (None, None, []) and "emulator" in made.headline

    assert "emulated" in shown(compare_results(emulated, emulated)).partition("\n\n")[0]


def test_aggregates_are_compared_like_with_like_and_a_profiler_is_named():
    aggregates = result(latency_us={"mean": 400, "profiled": True})
    made = compare_results(result((100, 100, 400)), aggregates)

    assert (made.statistic, made.ratio, made.ci95) == ("mean", 2, None)
    assert {"aggregates_only", "profiled_latency"} <= codes(made)


def test_without_a_latency_there_is_no_ratio_but_the_ops_are_still_compared():
    made = compare_results(result((), [op("a", "Conv", 10)]), result((), [op("a", "Conv", 30)]))

    assert (made.ratio, made.verdict, made.ops[0].delta_us) == (None, "too_noisy", 20)


@pytest.mark.parametrize("margin", [-0.01, 1, math.nan])
def test_a_margin_that_is_no_fraction_is_refused(margin):
    with pytest.raises(SpecError, match="margin"):
        compare_results(result(), result(), margin)


def test_a_job_that_failed_or_ran_alone_holds_no_comparison():
    with pytest.raises(SpecError, match="failed"):
        compare_results(result(), result(status="failed"))
    with pytest.raises(SpecError, match="alone"):
        compare_interleaved(result())


def test_a_new_op_is_blamed_before_a_large_one_that_wandered():
    old = [op("stem", "Conv", 1000), op("head", "Gemm", 50), op("act", "Relu", 5)]
    new = [op("stem", "Conv", 1130), op("gate", "Erf", 100), op("head", "Gemm", 52)]
    made = compare_results(result(ops=old), result(SLOWER, new))

    assert [(c.name, c.summary) for c in made.culprits] == [
        ("gate", "new, 100 µs"),
        ("stem", "1.00 ms → 1.13 ms"),
    ]
    assert {c.type: c.delta_us for c in made.op_types} == {"Conv": 130, "Erf": 100, "Relu": -5, "Gemm": 2}
    assert compare_results(result(SLOWER, new), result(ops=old)).culprits[0].summary == "gone, 100 µs"
    assert compare_results(result(ops=old), result(ops=new)).culprits == []


def test_cycles_stay_cycles_and_a_time_made_from_them_is_marked():
    def npu(name, cycles, share):
        return op(name, name.title(), backend="qnn-htp", cycles=cycles, share=share)

    old = result(ops=[npu("conv", 8000, 0.8), npu("erf", 2000, 0.2)])
    new = result((400,) * 3, [npu("conv", 8000, 0.4), op("erf", "Erf", 120, share=0.6)])
    made = compare_results(old, new)

    (culprit,) = made.culprits  # The convolution's estimate doubles, but its cycles did not move.
    assert made.backend_changes == [culprit]
    assert culprit.summary == "qnn-htp → cpu, 2,000 cycles → 120 µs"
    assert (culprit.a.time_us, culprit.a.estimated_us) == (None, pytest.approx(20))
    assert (culprit.delta_us, culprit.estimated, culprit.delta_cycles) == (pytest.approx(100), True, None)
    assert "estimated_op_times" in codes(made)
    assert "≈ +100 µs" in shown(made)


def test_placement_alone_shows_an_op_that_changed_backend():
    def placed(backend):
        nodes = [{"name": "gate", "type": "Erf"}]
        return result(
            partitions=[{"backend": backend, "native_backend": "", "op_type_counts": {}, "nodes": nodes}]
        )

    made = compare_results(placed("qnn-htp"), placed("cpu"))

    assert [(change.name, change.delta_us) for change in made.backend_changes] == [("gate", None)]
    assert "no_op_times" in codes(made)


def test_what_differs_is_listed_and_what_is_unknown_stays_unknown():
    old = result(
        runtime={"bundle": "old", "runner": "python", "components": {"qnn": "2.40"}, "threads": 4},
        device={"name": "pixel", "unit": "u1", "os_build": "AP1"},
        dims={"batch": 1},
        rounds=[{"number": 1, "temperature_c": 40, "clock_khz": 2_000_000}],
    )
    new = result(
        runtime={"bundle": "new", "runner": "native", "components": {"qnn": "2.51"}, "threads": 4},
        device={"name": "pixel", "unit": "u1", "os_build": "AP2"},
        dims={"batch": 8},
        rounds=[{"number": 1, "temperature_c": 71, "flags": ["throttled"]}],
    )
    new.runtime.options = {"mode": "burst"}
    made = compare_results(old, new)

    assert {found.name: (found.a, found.b) for found in made.differences} == {
        "runner": ("python", "native"),
        "bundle": ("old", "new"),
        "qnn": ("2.40", "2.51"),
        "option.mode": (None, "burst"),
        "dim.batch": ("1", "8"),
        "os build": ("AP1", "AP2"),
        "temperature": ("40 °C", "71 °C"),
        "CPU clock": ("2000 MHz", None),
        "rounds flagged throttled": ("0 of 1", "1 of 1"),
    }
    assert (made.a.name, made.b.name) == ("bundle=old", "bundle=new")
    assert {"different_runners", "throttled"} <= codes(made)
    assert compare_results(old, old).differences == []


def test_names_cannot_drive_the_terminal():
    made = compare_results(result(ops=[op("a", "Add", 1)]), result(SLOWER, [op("\x1b[2J[red]", "Erf", 50)]))

    assert "\ufffd[2J[red]" in shown(made)
