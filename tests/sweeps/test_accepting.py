"""Accepting a change and undoing that, and what a history says of itself."""

import pytest

from opfarm.errors import SpecError
from tests.sweeps.nights import CRASH, UNPLUGGED, Nights, measured

WOBBLE = (1.0, 1.004, 0.997, 1.002, 0.995, 1.005, 0.999, 1.003)


@pytest.fixture
def nights(sqlite_store):
    return Nights(sqlite_store)


def at(nights, level, count):
    return [nights.run(measured(level * wobble)) for wobble in WOBBLE[:count]]


def test_only_the_finding_that_was_seen_is_accepted_and_that_can_be_undone(nights, cli):
    at(nights, 1000, 3)
    first = nights.run(measured(1500))
    (seen,) = nights.sweeps.history(1).open
    nights.run(measured(4500, verdict="mismatch"))

    assert "50.0% slower" in cli("sweep", "accept", "--finding", seen.id).stdout

    history, report = nights.sweeps.history(1), nights.sweeps.report(first.id)
    assert [(one.kind, one.before) for one in history.open] == [("latency", 1500), ("wrong_output", None)]
    assert report.regressions[0].accepted == history.accepted[0].accepted is not None
    assert "1 since accepted" in report.headline and report.exit_code == 3
    assert f"--undo {seen.id}" in cli("sweep", "history", 1).stdout
    assert "is not open" in cli("sweep", "accept", "--finding", seen.id, code=2).stderr

    assert cli.json("sweep", "accept", "--undo", seen.id)[0]["state"] == "open"
    assert nights.sweeps.history(1).open[0] == seen and not nights.points()[3].marks
    assert nights.sweeps.report(first.id).regressions[0].accepted is None
    assert "is not accepted" in cli("sweep", "accept", "--undo", seen.id, code=2).stderr
    assert "no finding" in cli("sweep", "accept", "--finding", "1-x", code=2).stderr


def test_an_accept_keeps_what_the_history_knows_of_its_noise(nights):
    at(nights, 1000, 8)
    assert [len(nights.run(measured(1300)).regressions) for _ in range(2)] == [0, 1]
    nights.sweeps.accept(1)

    (finding,) = [finding for report in at(nights, 1430, 8) for finding in report.regressions]

    assert finding.before == 1300 and finding.ratio == pytest.approx(1.10, abs=0.005)
    assert finding.since.labels["commit"] == "c11" and finding.cause == "device"


def test_an_open_regression_gives_its_present_cost_and_is_accepted_only_at_that(nights):
    at(nights, 1000, 4)
    (stale,) = at(nights, 2000, 2)[0].regressions

    reports = at(nights, 1100, 7)

    assert [report.still_open[0].ratio for report in reports] == pytest.approx([1.1] * 7, abs=0.01)
    with pytest.raises(SpecError, match=r"It is now: (9\.9|10\.\d)% slower"):
        nights.sweeps.accept_finding(stale.id)
    assert nights.sweeps.accept_finding(reports[-1].still_open[0].id).after == pytest.approx(1100, abs=5)
    assert not nights.run(measured(1100)).cells[0].findings


@pytest.mark.parametrize(
    ("outcomes", "night", "words"),
    [
        ([measured()], "measured", "No change is open."),
        ([CRASH], "never_ran", "It has never run"),
        ([UNPLUGGED], "only_holes", "It has had only holes: It does not answer."),
        ([CRASH, UNPLUGGED], "hole", "Its latest night was a hole"),
        ([measured(), CRASH], "failed", "1 change is open. Its latest night failed"),
    ],
)
def test_a_history_says_what_its_latest_night_was(nights, outcomes, night, words):
    for outcome in outcomes:
        nights.run(outcome)

    (series,) = nights.sweeps.series()
    assert series.latest_night == night and series.headline.startswith(words)
