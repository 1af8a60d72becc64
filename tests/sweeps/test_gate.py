"""The pull-request gate, on made-up rounds."""

import pytest

from opfarm.sweeps.plan import Plan
from opfarm.sweeps.runs.launch import begin_sweep
from opfarm.sweeps.runs.progress import advance_sweeps
from tests.sweeps.nights import CRASH, MAIN, UNPLUGGED, Nights, against, cell, measured, sha

BASE = measured([1000.0] * 6)
PULL = {"gate": MAIN, "labels": {"branch": "main", "pull": "7"}}


def candidate(ratio, spread=0.001, **more):
    return against(BASE, measured([1000 * ratio * (1 + spread * (n % 3 - 1)) for n in range(6)], **more))


@pytest.fixture
def nights(sqlite_store):
    made = Nights(sqlite_store)
    made.run(measured(), cells=[cell(version="main"), cell("other", version="main")])
    return made


def test_it_runs_the_newest_labelled_files_again_and_writes_no_history(store):
    nights = Nights(store)
    nights.run(measured(), cells=[cell(version="old")])
    nights.run(measured(), cells=[cell(version="main")])
    nights.run(CRASH, cells=[cell(version="broken")])
    nights.run(measured(), cells=[cell(version="dev")], labels={"branch": "dev"})
    before = nights.sweeps.series(), nights.points(), nights.webhooks()

    for _ in range(2):
        nights.run(candidate(1.5), measured(), cells=[cell(version="pull"), cell("new")], **PULL)
        spec = nights.ran[0].spec
        assert (spec["model"]["sha256"], spec["baseline"]["model"]["sha256"]) == (sha("pull"), sha("main"))
        assert (spec["bundle"], spec["baseline"]["bundle"]) == (None, "system")

    assert (nights.sweeps.series(), nights.points(), nights.webhooks()) == before
    assert nights.sweeps.report().gate is None


@pytest.mark.parametrize(
    ("outcome", "code"),
    [
        (candidate(1.0), 0),
        (candidate(0.7), 0),
        (candidate(1.02), 0),
        (candidate(1.05), 3),
        (candidate(1.03), 4),
        (candidate(1.0, spread=0.2), 4),
        (against(measured([1000.0]), measured([1000.0])), 4),
        (candidate(1.0, fallbacks=["erf"]), 3),
        (candidate(1.0, verdict="mismatch"), 3),
        (candidate(1.0, runner="python"), 4),
        (candidate(1.0, emulated=True), 4),
        (measured(), 4),
        (UNPLUGGED, 4),
        (CRASH, 1),
    ],
)
def test_it_passes_only_when_the_interval_shows_it(nights, outcome, code):
    assert nights.run(outcome, **PULL).exit_code == code


def test_slower_outranks_a_failure_and_names_the_op(nights):
    slower = candidate(1.5, ops={"conv": 1000, "erf": 500})

    report = nights.run(CRASH, slower, cells=[cell(), cell("other")], **PULL)

    assert report.exit_code == 3 and report.regressions[0].culprits[0].name == "erf"


@pytest.mark.parametrize(
    ("cells", "code"),
    [([], 4), ([cell(), cell("new")], 4), ([cell(), cell(device="gone")], 4), ([cell(latency_us=900)], 3)],
)
def test_one_cell_that_passes_is_not_enough(nights, cells, code):
    outcome = lambda job: candidate(1.0) if job.spec["baseline"] else measured()  # noqa: E731

    assert nights.run(outcome, cells=cells, **PULL).exit_code == code


def test_a_baseline_whose_bundle_is_gone_is_none(nights):
    nights.run(measured(bundle="removed"))

    report = nights.run(measured(), **PULL)

    assert nights.ran[0].spec["baseline"] is None and report.cells[0].gate.verdict == "no_baseline"


def test_a_baseline_whose_files_were_pruned_is_none(nights):
    started = begin_sweep(nights.store, Plan(name="nightly", cells=[cell()]), MAIN, "ci").sweep
    advance_sweeps(nights.store)
    nights.end_jobs(started, measured())
    advance_sweeps(nights.store)

    assert nights.ran[-1].spec["baseline"] is None and nights.sweeps.report(started.id).exit_code == 4


def test_a_running_or_cancelled_gate_does_not_pass(nights, cli):
    sweep = nights.start([cell(), cell("other")], **PULL)
    advance_sweeps(nights.store)
    nights.end_jobs(sweep, candidate(1.0), limit=1)
    advance_sweeps(nights.store)

    assert cli.json("sweep", "report", sweep.id, code=4)["cells"][0]["gate"]["verdict"] == "passed"
    assert cli.json("sweep", "cancel", sweep.id)["exit_code"] == 4
