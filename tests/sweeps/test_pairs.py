"""A night whose model or bundle is new is paired with the last night's files."""

import pytest

from tests.sweeps.nights import CRASH, Nights, against, cell, measured, sha


def pair(ratio, spread=0.001, base=1000.0):
    rounds = [base * ratio * (1 + spread * (n % 3 - 1)) for n in range(6)]
    return against(measured([base] * 6), measured(rounds))


@pytest.fixture
def nights(sqlite_store):
    made = Nights(sqlite_store)
    made.store_files("v1", "v2")
    made.run(measured())
    return made


def new_model(nights, *outcomes):
    return nights.run(*outcomes, cells=[cell(version="v2")])


def test_a_small_step_is_told_on_its_first_night_and_stays_open_until_a_pair_clears_it(nights):
    report = new_model(nights, measured(1010), pair(1.05))

    (finding,) = report.regressions
    assert [job.spec["baseline"] and job.spec["baseline"]["model"]["sha256"] for job in nights.ran] == [
        None,
        sha("v1"),
    ]
    assert (finding.summary, finding.cause) == ("5.0% slower, 1.00 ms → 1.05 ms", "files")
    assert report.cells[0].latency_us == 1010, "the history holds only jobs that ran alone"
    assert new_model(nights, measured(990)).still_open[0].summary == finding.summary and len(nights.ran) == 1
    assert [one.state for one in nights.run(measured(), pair(1 / 1.05)).cells[0].findings] == ["recovered"]


@pytest.mark.parametrize(
    ("pairs", "code"),
    [
        ([pair(1.0)], 0),
        ([pair(1.02)], 0),
        ([CRASH], 0),
        ([pair(1.04, spread=0.02), pair(1.0)], 0),
        ([pair(1.04, spread=0.02)] * 2, 3),
    ],
)
def test_a_doubtful_pair_needs_a_second_and_a_failed_one_is_no_failure(nights, pairs, code):
    assert (new_model(nights, measured(), *pairs).exit_code, len(nights.ran)) == (code, 1 + len(pairs))


def test_a_pair_that_cannot_rule_a_step_out_says_so(nights):
    assert "too noisy to tell" in new_model(nights, measured(), pair(1.05, spread=0.3)).cells[0].notes[0]


def test_a_step_that_the_old_files_made_too_is_the_devices(nights):
    (finding,) = new_model(nights, measured(2000), pair(1.0, base=2000), measured(2000)).regressions

    assert finding.cause == "device"


@pytest.mark.parametrize(("spread", "told"), [(0.001, [0, 1]), (0.3, [1, 0])])
def test_a_rise_waits_for_a_second_night_if_a_pair_cleared_the_new_files(nights, spread, told):
    nights.steady(5)
    first = new_model(nights, measured(1400), pair(1.0, spread, base=1400), measured(1400))
    reports = [first, new_model(nights, measured(1400))]

    assert [len(report.regressions) for report in reports] == told
    assert [finding.cause for finding in reports[1].regressions] == ["device"] * told[1]


def test_a_bundle_that_was_chosen_tonight_is_paired_with_the_one_before(nights):
    report = nights.run(measured(bundle="newer"), pair(1.05))

    assert report.exit_code == 3 and nights.ran[1].spec["baseline"]["bundle"] == "system"


def test_without_the_old_files_the_history_judges(nights):
    nights.store.files.path(sha("v1")).unlink()

    report = new_model(nights, measured(2000))

    assert report.exit_code == 3 and "files are gone" in report.cells[0].notes[0]
