"""A sweep's course: devices, holes, budgets, resuming and cancelling."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import event, select, update

from opfarm.errors import SpecError
from opfarm.scheduling.presence import announce
from opfarm.store.tables import JobRow
from opfarm.store.tables.base import Base
from opfarm.store.tables.sweeps import SweepRow
from opfarm.sweeps.plan import MAX_CELLS, Plan
from opfarm.sweeps.retention import files_in_use
from opfarm.sweeps.runs.launch import begin_sweep, note_missed, resume_sweep
from opfarm.sweeps.runs.progress import advance_sweep, advance_sweeps
from tests.sweeps.nights import CRASH, UNPLUGGED, Nights, cell, measured, sha


@pytest.fixture
def nights(sqlite_store):
    return Nights(sqlite_store)


def statuses(report):
    return {one.device: one.status for one in report.cells}


def job_statuses(nights):
    with nights.store.read() as session:
        return Counter(session.scalars(select(JobRow.status)))


@pytest.mark.parametrize(
    "columns", [{"health": "quarantined"}, {"drained": "ann: new fan"}, {"host": "lab2"}]
)
def test_a_device_that_is_away_leaves_holes_and_the_rest_runs(nights, columns):
    nights.add_device("away")
    nights.change_device("away", **columns)
    cells = [cell(f"m{n}", "away") for n in range(20)] + [cell(device=d) for d in ("gone", "soc=X", "rb3")]

    report = nights.run(measured(), cells=cells)

    assert statuses(report) == {"away": "hole", "gone": "hole", "soc=X": "hole", "rb3": "measured"}
    assert report.counts == {"hole": 22, "measured": 1} and report.exit_code == 1
    assert "queued" not in job_statuses(nights) and "20 cells on away" in nights.webhooks()[0]["text"]


def test_a_farm_waits_for_a_device_up_to_the_sweeps_limit(nights):
    with nights.store.write() as session:
        announce(session, "local")
    nights.change_device("rb3", health="quarantined")
    sweep = nights.start(device_wait_s=600)

    advance_sweeps(nights.store)
    assert "waiting for rb3" in nights.sweeps.list()[0].headline

    with nights.store.write() as session:
        session.get(SweepRow, sweep.number).absent = {"rb3": sweep.started_at - 601}
    advance_sweeps(nights.store)
    assert statuses(nights.sweeps.report()) == {"rb3": "hole"}


def test_a_selector_keeps_to_its_unit_while_that_exists(nights):
    cells = [cell(device="soc=SM8650")]
    nights.run(measured(), cells=cells)
    nights.add_device("a-newer-one")

    both = nights.run(measured(), cells=[*cells, cell("other", "soc=SM8650")])
    assert [one.device for one in both.cells] == ["rb3", "rb3"]
    nights.change_device("rb3", health="quarantined")
    assert statuses(nights.run(measured(), cells=cells)) == {"rb3": "hole"}
    nights.change_device("rb3", name="retired", facts={})
    report = nights.run(measured(5000), cells=cells)
    assert statuses(report) == {"a-newer-one": "measured"} and not report.regressions


def test_two_selectors_of_one_device_run_once_under_the_tighter_budget(nights):
    cells = [cell(latency_us=2000), cell(device="soc=SM8650", latency_us=1500, fallback_ops=0)]

    (only,) = nights.run(measured(), cells=cells).cells

    assert {check.name: check.limit for check in only.budgets} == {"latency_us": 1500, "fallback_ops": 0}


@pytest.mark.parametrize(
    ("budget", "outcome", "state", "code"),
    [
        ({"latency_us": 1000}, measured(1000), "met", 0),
        ({"latency_us": 999}, measured(1000), "broken", 3),
        ({"peak_memory_bytes": 10**7}, measured(), "broken", 3),
        ({"peak_memory_bytes": 10**9}, measured(memory=None), "not_measured", 4),
        ({"fallback_ops": 0}, measured(fallbacks=["erf"]), "broken", 3),
        ({"fallback_ops": 0}, measured().model_copy(update={"partitions": []}), "not_measured", 4),
        ({"output_error": 0.1}, measured(error=0.2), "broken", 3),
        ({"output_error": 0.1}, measured(error=0.0, verdict="non_finite"), "broken", 3),
        ({"output_error": 0.1}, measured(verdict="not_compared"), "not_measured", 4),
        ({"latency_us": 5000}, UNPLUGGED, "not_measured", 1),
    ],
)
def test_a_budget_is_met_only_by_a_measurement(nights, budget, outcome, state, code):
    report = nights.run(outcome, cells=[cell(**budget)])

    assert ([check.state for check in report.cells[0].budgets], report.exit_code) == ([state], code)


def test_the_cpu_needs_no_output_error_to_meet_a_sweeps_budget(nights):
    assert nights.run(measured(), cells=[cell(backend="cpu", output_error=0.1)]).exit_code == 0


def test_one_spike_does_not_break_a_latency_budget(nights):
    assert nights.run(measured(1300), measured(1000), cells=[cell(latency_us=1100)]).exit_code == 0


def test_a_broken_budget_outranks_a_failure(nights):
    assert nights.run(CRASH, measured(), cells=[cell("a"), cell("b", latency_us=1)]).exit_code == 3
    assert nights.run(CRASH, measured(), cells=[cell("a"), cell("b")]).exit_code == 1


def test_the_same_plan_resumes_without_redoing_a_cell(nights):
    plan = Plan(name="nightly", cells=[cell("a"), cell("b"), cell("c")])
    first = begin_sweep(nights.store, plan, None, "ci").sweep
    advance_sweeps(nights.store)
    nights.end_jobs(first, measured(), limit=2)

    again = begin_sweep(nights.store, plan, None, "ci")
    assert again.resumed and again.sweep.id == first.id
    with nights.store.read() as session:
        sweep = session.scalar(select(SweepRow))
    assert nights.finish(sweep, measured()).counts == {"measured": 3}
    assert job_statuses(nights) == {"succeeded": 3}
    assert not begin_sweep(nights.store, plan, None, "ci").resumed


def test_an_interrupted_sweep_is_not_resumed_with_other_model_files(nights):
    old, new = (Plan(name="nightly", cells=[cell(version=version)]) for version in ("v1", "v2"))
    first = begin_sweep(nights.store, old, None, "ci").sweep
    with nights.store.write() as session:
        session.execute(update(SweepRow).values(follower=""))

    with pytest.raises(SpecError, match="have changed"):
        resume_sweep(nights.store, first.id, new)
    started = begin_sweep(nights.store, new, None, "ci")
    assert (started.resumed, started.superseded) == (False, [first.id])


def test_cancelling_ends_the_jobs_and_keeps_what_was_measured_out_of_the_history(nights):
    sweep = nights.start([cell(f"m{n}") for n in range(12)])
    advance_sweeps(nights.store)
    nights.end_jobs(sweep, measured(), limit=1)
    advance_sweeps(nights.store)

    nights.sweeps.cancel(sweep.id)
    advance_sweeps(nights.store)

    report = nights.sweeps.report(sweep.id)
    assert (report.status, report.exit_code, report.counts) == ("cancelled", 1, {"measured": 1, "hole": 11})
    assert "queued" not in job_statuses(nights) and not nights.sweeps.series() and not nights.webhooks()


def test_many_processes_advance_a_sweep_without_doubling_anything(store):
    nights = Nights(store)
    sweep = nights.start([cell(f"m{n}") for n in range(10)])

    with ThreadPoolExecutor(4) as pool:
        for _ in range(4):
            list(pool.map(lambda _: advance_sweep(store, sweep.number), range(4)))
            nights.end_jobs(sweep, measured())

    assert nights.sweeps.report().counts == {"measured": 10} and job_statuses(nights) == {"succeeded": 10}
    assert len(nights.webhooks()) == 1 and len(nights.sweeps.series()) == 10


def test_a_step_of_the_largest_sweep_loads_only_the_cells_under_way(nights):
    one = cell()
    nights.start([one.model_copy(update={"model": f"m{n}"}) for n in range(MAX_CELLS)])
    loaded = []
    count = lambda row, _: loaded.append(row)  # noqa: E731
    event.listen(Base, "load", count, propagate=True)
    try:
        advance_sweeps(nights.store)
    finally:
        event.remove(Base, "load", count)

    assert 0 < len(loaded) < 100 and job_statuses(nights) == {"queued": 8}


def test_a_missed_slot_and_a_vanished_model_are_in_the_next_report_only(nights):
    nights.run(measured(), cells=[cell("a"), cell("b")])
    with nights.store.write() as session:
        note_missed(session, "nightly", 86400, "The farm was down.")

    report, later = (nights.run(measured(), cells=[cell("a")]) for _ in range(2))

    assert [slot.reason for slot in report.missed] == ["The farm was down."]
    assert report.notes[0].endswith(": b.") and (later.missed, later.notes) == ([], [])


def test_the_files_of_running_sweeps_and_of_the_last_good_night_are_in_use(store):
    nights = Nights(store)
    for version, outcome in (("v1", measured()), ("v2", measured()), ("v3", CRASH)):
        nights.run(outcome, cells=[cell(version=version)])
    nights.start([cell(version="v4")])

    with store.read() as session:
        assert files_in_use(session) == {sha("v2"), sha("v4")}
