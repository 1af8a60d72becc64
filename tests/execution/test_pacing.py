"""The stopping rule, on simulated rounds whose true median is known."""

import math
import re

import numpy as np
import pytest
from scipy.special import stdtrit

from opfarm.analysis.latency import median_interval, ratio_in_turns, ratio_interval
from opfarm.errors import SpecError
from opfarm.execution import pacing
from opfarm.execution.pinning import cluster_cpus
from opfarm.execution.supervisor import supervisor_script
from opfarm_protocol.conditions import RoundInfo
from opfarm_protocol.facts import CpuCluster, DeviceFacts
from opfarm_protocol.spec import JobSpec

FILE = {"name": "m.onnx", "sha256": "0" * 64, "size_bytes": 1}


def spec(**fields):
    return JobSpec(model={**FILE, "files": [FILE]}, runtime="onnxruntime", backend="cpu", **fields)


def run(job, medians, cost_s=0.5, flags=lambda number: []):
    """`medians` gives a turn's medians, one for each side. Returns the turns, and why they ended."""
    turns = []
    while not (stopped := pacing.reason_to_stop(job, turns)):
        number = len(turns) + 1
        rounds = [RoundInfo(number=number, median_us=each, flags=flags(number)) for each in medians()]
        turns.append(pacing.RoundSet(rounds, cost_s * len(rounds)))
    return turns, stopped


def sides(turns):
    return [[done.median_us for done in side] for side in zip(*(turn.rounds for turn in turns), strict=True)]


def naive_covers(logs, precision):
    """Stops at the first ordinary 95% interval that is tight."""
    for count in range(3, len(logs) + 1):
        reach = stdtrit(count - 1, 0.975) * logs[:count].std(ddof=1) / count**0.5
        if reach <= precision:
            break
    return abs(logs[:count].mean()) <= reach


NOISE = {
    "normal": lambda random, size: random.normal(0, 0.03, size),
    "heavy tails": lambda random, size: 0.025 * random.standard_t(3, size),
    "skewed": lambda random, size: 0.04 * (random.exponential(1, size) - np.log(2)),
}


@pytest.mark.parametrize("noise", NOISE)
def test_intervals_hold_the_true_median_under_the_stopping_rule_and_not_under_the_naive_one(noise):
    random, job, trials = np.random.default_rng(7), spec(budget_s=15), 600
    covered = naive = 0
    for _ in range(trials):
        logs = NOISE[noise](random, 30)
        turns, _ = run(job, iter(np.exp(logs)[:, None]).__next__)
        low, high = median_interval(*sides(turns))
        covered += low <= 1 <= high
        naive += naive_covers(logs, 0.02)

    assert covered / trials >= 0.95 > naive / trials


@pytest.mark.parametrize(("work", "called_slower"), [(1, (0, 0.025)), (1.1, (0.9, 1))])
def test_a_comparison_on_a_noisy_machine_sees_a_tenth_more_work_and_no_false_change(work, called_slower):
    random, job, trials = np.random.default_rng(8), spec(baseline=spec()), 200

    def pair():
        hiccups = np.where(random.random(2) < 0.05, 1.3, 1)
        return random.lognormal(0, 0.2) * random.lognormal(0, 0.05, 2) * hiccups * [work, 1]

    intervals = [ratio_interval(*sides(run(job, pair, 0.7)[0])[::-1]).ci95 for _ in range(trials)]

    assert called_slower[0] <= sum(low > 1 for low, _ in intervals) / trials <= called_slower[1]
    assert sum(low <= work <= high for low, high in intervals) / trials >= 0.95


def in_turns(job, ratios):
    """The ratios of each side but the baseline, until the rule stops."""
    sets = []
    while not pacing.reason_to_stop(job, sets):
        rounds = [RoundInfo(number=1, median_us=100, turns=10, ratio=each) for each in (*ratios(), None)]
        sets.append(pacing.RoundSet(rounds, 0.5))
    return [one.rounds[0] for one in sets]


@pytest.mark.parametrize(("work", "most_pairs"), [(1, 30), (1.15, 12), (2, 5)])
def test_a_large_difference_is_settled_early_and_its_interval_still_holds(work, most_pairs):
    random, job = np.random.default_rng(3), spec(baseline=spec(), budget_s=15)

    trials = [in_turns(job, lambda: [work * random.lognormal(0, 0.025)]) for _ in range(200)]

    assert np.median([len(rounds) for rounds in trials]) <= most_pairs
    assert np.mean([low <= work <= high for low, high in (ratio_in_turns(t).ci95 for t in trials)]) >= 0.95


def test_every_side_must_be_settled_and_a_given_precision_must_be_reached():
    random, job = np.random.default_rng(4), spec(baseline=spec(), budget_s=10)

    assert len(in_turns(job, lambda: [2, 1])) == 5
    assert len(in_turns(job, lambda: [2, random.lognormal(0, 0.1)])) == 20
    job.precision = 0.001
    assert len(in_turns(job, lambda: [2 * random.lognormal(0, 0.02)])) == 20


def test_three_pairs_give_students_interval():
    ratio = ratio_interval([100, 200, 400], np.exp([0.1, 0.2, 0.3]) * [100, 200, 400])
    assert np.log([ratio.value, *ratio.ci95]) == pytest.approx([0.2, -0.04841, 0.44841], abs=1e-5)
    assert ratio_interval([1, 1], [2, 2]).ci95 is None
    assert ratio_interval([1, 0, 1], [2, 2, 2]) is None


def test_unpaired_rounds_give_welchs_interval():
    from scipy.stats import ttest_ind

    old, new = [100, 104, 98, 101], [120, 135, 118]
    expected = ttest_ind(np.log(new), np.log(old), equal_var=False).confidence_interval()
    assert np.log(ratio_interval(old, new, paired=False).ci95) == pytest.approx(tuple(expected))


@pytest.mark.parametrize(
    ("fields", "cost_s", "expected"),
    [
        ({}, 0.3, (5, "precision")),
        ({}, 10, (3, "budget")),
        ({}, 60, (1, "budget")),
        ({"budget_s": 1}, 10, (1, "budget")),
        ({"timeout_s": 30}, 10, (1, "budget")),
        ({"rounds": 7}, 60, (7, "rounds")),
        ({"baseline": spec()}, 0.3, (6, "precision")),
        ({"baseline": spec(), "budget_s": 1}, 60, (3, "budget")),
    ],
)
def test_fast_and_slow_models_both_answer_soon(fields, cost_s, expected):
    turns, stopped = run(spec(**fields), lambda: [100] * (1 + ("baseline" in fields)), cost_s)
    assert (len(turns), stopped) == expected


def inferences(count, budget_ms, least, each_s, spent_s=0):
    """How many a runner makes: it starts one more for as long as its time is not up."""
    in_time = count if budget_ms is None else math.ceil((budget_ms / 1000 - spent_s) / each_s)
    return max(least, min(count, in_time))


@pytest.mark.parametrize(
    ("each_s", "noise", "most_s", "least_rounds", "least_samples"),
    [
        (20e-6, 0.005, 3, 5, 1000),
        (20e-6, 0.2, 6, 10, 1000),
        (0.02, 0.2, 6, 5, 9),
        (2, 0.2, 40, 3, 2),
        (20, 0.2, 85, 1, 2),
    ],
)
def test_default_pacing_answers_soon_from_20_microseconds_to_20_seconds(
    each_s, noise, most_s, least_rounds, least_samples
):
    job, random, start_s, turns = spec(), np.random.default_rng(9), 0.3, []
    while not pacing.reason_to_stop(job, turns):
        known_us = each_s * 1e6 if turns else None
        loop = pacing.timed_loop(job, turns, known_us or 0, known_us)
        warmup = inferences(loop.warmup, loop.warmup_ms, 0, each_s, spent_s=each_s)
        timed = inferences(loop.iterations, loop.budget_ms, loop.min_iterations, each_s)
        assert timed >= least_samples
        done = RoundInfo(number=len(turns) + 1, median_us=each_s * 1e6 * random.lognormal(0, noise))
        turns.append(pacing.RoundSet([done], start_s + (1 + warmup + timed) * each_s))
    profiled_s = start_s + (1 + pacing.profiled_loop(job, each_s * 1e6).iterations) * each_s

    assert len(turns) >= least_rounds
    assert sum(turn.cost_s for turn in turns) + profiled_s <= most_s


def numbers(job, turns):
    return [turn.rounds[0].number for turn in pacing.counted(job, turns)]


@pytest.mark.parametrize("flag", ["throttled", "drifting"])
def test_a_flagged_round_is_replaced_and_a_wait_in_vain_is_not(flag):
    job = spec(rounds=3)
    turns, _ = run(job, lambda: [100], flags=lambda number: [flag] if number == 2 else ["busy"])
    assert numbers(job, turns) == [1, 3, 4]


@pytest.mark.parametrize(("rounds", "run_in_all", "kept"), [(1, 2, 1), (3, 5, 3), (20, 25, 20), (None, 8, 8)])
def test_a_device_that_always_throttles_still_answers(rounds, run_in_all, kept):
    job = spec(rounds=rounds)
    turns, _ = run(job, lambda: [100], flags=lambda _: ["throttled"])
    assert (len(turns), len(numbers(job, turns))) == (run_in_all, kept)


def test_the_warm_up_grows_until_a_round_is_steady_unless_it_was_given():
    turns, _ = run(spec(rounds=3), lambda: [100], flags=lambda number: ["warming"] * (number in (1, 2, 4)))

    loops = [pacing.timed_loop(spec(), turns[:done], 0, 100) for done in range(5)]
    assert [loop.warmup_ms for loop in loops] == [150, 600, 2400, 2400, 2400]
    given = pacing.timed_loop(spec(warmup=4, iterations=9), turns, 0, 100)
    assert given.arguments() == ["--warmup", "4", "--iterations", "9", "--min-iterations", "9"]


@pytest.mark.parametrize(
    ("fields", "flags", "cost_s", "last", "may_end"),
    [
        ({}, [], 0.5, 5, True),
        ({"rounds": 3}, ["throttled"], 0.5, 4, True),
        ({"rounds": 1000}, [], 0.01, 17, False),
        ({"budget_s": 1.6}, [], 0.5, 3, True),
        ({}, [], 2, 5, True),
        ({}, ["warming"], 0.5, 2, False),
        ({"baseline": spec()}, [], 0.5, 2, False),
    ],
)
def test_only_rounds_that_are_certain_and_alike_are_sent_ahead(fields, flags, cost_s, last, may_end):
    first = pacing.RoundSet([RoundInfo(number=1, median_us=100, flags=flags)], cost_s)

    assert pacing.certain_rounds(spec(**fields), []) == {"round-1": "turn-1"}
    assert list(pacing.certain_rounds(spec(**fields), [first])) == [f"round-{n}" for n in range(2, last + 1)]
    assert pacing.may_end_with(last - 1, spec(**fields), [first]) is may_end


@pytest.mark.parametrize("left_open", [None, "rounds", "warmup", "iterations"])
def test_a_first_round_takes_the_others_along_only_if_the_user_gave_every_count(left_open):
    job = spec(**{name: 3 for name in ("rounds", "warmup", "iterations") if name != left_open})

    certain = pacing.certain_rounds(job, [])

    assert list(certain) == (["round-1"] if left_open else ["round-1", "round-2", "round-3"])
    assert pacing.may_end_with(len(certain), job, []) is (left_open is None)


def test_clusters_are_named_by_their_top_clock():
    speeds = {(0, 1): 2_000_000, (2, 3, 4): 3_100_000, (5, 6): 2_900_000, (7,): 3_300_000}
    clusters = [CpuCluster(cpus=cpus, max_frequency_khz=khz) for cpus, khz in speeds.items()]
    phone = DeviceFacts(arch="aarch64", os="android", work_dir="/", cpu_clusters=clusters)

    chosen = [cluster_cpus(name, phone) for name in ("little", "big", "prime", "2")]
    assert chosen == [[0, 1], [2, 3, 4], [7], [5, 6]]
    assert cluster_cpus("big", phone.model_copy(update={"cpu_clusters": clusters[:2]})) == [2, 3, 4]
    with pytest.raises(SpecError, match="no CPU cluster 4"):
        cluster_cpus("4", phone)


@pytest.mark.parametrize("iterations", [1, 7, 20, 500])
def test_a_profiled_pass_sent_with_the_first_round_is_the_one_that_its_median_would_ask_for(iterations):
    """The device starts it only while the series is young, which bounds that median."""
    series_s = int(re.search(rb"(?m)^SERIES_S=(\d+)", supervisor_script())[1])
    job = spec(rounds=1, warmup=0, iterations=iterations)

    assert pacing.profiled_loop(job, series_s * 1e6 / iterations) == pacing.profiled_loop(job, None)
