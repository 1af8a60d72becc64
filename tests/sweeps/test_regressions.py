"""What a night's results mean, given the nights before."""

import pytest

from opfarm.errors import SpecError
from opfarm.sweeps.history import series
from opfarm.sweeps.plan import Cell, Hole
from opfarm.sweeps.runs.progress import advance_sweeps
from opfarm.sweeps.sentences import sections
from opfarm_protocol.conditions import Method
from opfarm_protocol.result import Measurements
from tests.sweeps.nights import CRASH, FACTS, MAIN, UNPLUGGED, Nights, against, cell, measured

SLOW = measured(1500, ops={"conv": 1000, "erf": 500})


@pytest.fixture
def nights(sqlite_store):
    made = Nights(sqlite_store)
    made.steady()
    return made


def told(findings):
    return [(finding.kind, finding.state) for finding in findings]


def test_a_slowdown_is_confirmed_blamed_told_once_and_accepted(store):
    nights = Nights(store)
    nights.steady()

    report = nights.run(SLOW, cells=[cell(version="v2")])

    (finding,) = report.regressions
    assert len(nights.ran) > 1 and report.exit_code == 3
    assert (finding.model, finding.device, finding.kind) == ("net", "rb3", "latency")
    assert finding.ratio == pytest.approx(1.5, abs=0.01)
    assert (finding.previous.labels["commit"], finding.since.labels["commit"]) == ("c4", "c5")
    assert finding.culprits[0].name == "erf" and [mark.kind for mark in finding.marks] == ["model"]

    again = nights.run(SLOW, cells=[cell(version="v2")])
    assert (again.regressions, again.exit_code, len(nights.ran)) == ([], 0, 1)
    assert again.still_open[0].since.labels["commit"] == "c5"
    assert ["erf" in call["text"] for call in nights.webhooks()] == [False] * 4 + [True, False]

    assert told(nights.sweeps.accept(model="net")) == [("latency", "new")]
    after = nights.run(SLOW, cells=[cell(version="v2")])
    assert not after.cells[0].findings and after.cells[0].ratio == pytest.approx(1)
    assert [mark.kind for mark in nights.points()[4].marks] == ["model", "accepted"]
    assert nights.run(measured(3000)).regressions[0].before == 1500


def test_a_spike_is_run_again_and_nobody_is_told(nights):
    report = nights.run(measured(1500), measured(1001))

    assert (report.exit_code, report.cells[0].latency_us, len(report.cells[0].reruns)) == (0, 1001, 1)
    assert nights.points()[-1].runs["latency"] == [1500, 1001]


def test_nobody_is_told_before_the_reruns_are_in(nights):
    sweep = nights.start()
    advance_sweeps(nights.store)
    nights.end_jobs(sweep, SLOW)
    advance_sweeps(nights.store)

    report = nights.sweeps.report(sweep.id)
    assert (report.status, report.regressions, len(nights.webhooks())) == ("running", [], 4)


def test_a_suspect_that_cannot_be_run_again_waits_for_the_next_night(nights):
    report = nights.run(SLOW, UNPLUGGED)
    assert not report.regressions and "No rerun could confirm" in report.cells[0].notes[0]

    assert nights.run(SLOW).regressions[0].since.labels["commit"] == "c5"


def test_a_language_models_slowdown_is_told_once_for_each_phase_and_blamed_on_its_own_ops(sqlite_store):
    def generated(**times):
        rates = {f"{phase}_tokens_per_s": {"median": 1e6 / time} for phase, time in times.items()}
        ops = [
            {"name": p, "type": "MatMul", "backend": "cpu", "time_us": t, "phase": p}
            for p, t in times.items()
        ]
        return Measurements.model_validate(
            dict(measured(times["decode"])) | {"generation": rates, "ops": ops}
        )

    nights = Nights(sqlite_store)
    nights.run(generated(prefill=1000, decode=1000))

    found = nights.run(generated(prefill=2000, decode=2000)).regressions

    blamed = {finding.kind: [op.name for op in finding.culprits] for finding in found}
    assert blamed == {"latency": ["decode"], "prefill_rate": ["prefill"]}
    for finding in found:
        (op,) = finding.culprits
        assert f"slower in {op.name}" in finding.summary and op.change.startswith(f"{op.name}: ")


def test_a_mended_regression_is_closed_and_its_return_is_told(nights):
    nights.run(SLOW)

    assert told(nights.run(measured(1000)).improvements) == [("latency", "recovered")]
    assert nights.sweeps.series(open_only=True) == []
    nights.steady(3)
    assert told(nights.run(SLOW).regressions) == [("latency", "new")]


def test_a_second_step_is_told_while_the_first_is_open(nights):
    for _ in range(3):
        nights.run(SLOW)

    report = nights.run(measured(3000))

    assert report.regressions[0].ratio == pytest.approx(2) and len(report.still_open) == 1


def test_an_open_regression_outlives_the_window_of_recent_nights(nights, monkeypatch):
    monkeypatch.setattr(series, "RECENT_POINTS", 4)
    monkeypatch.setattr(series, "_AROUND_A_CHANGE", 2)
    reports = [nights.run(SLOW) for _ in range(8)]

    assert [len(report.regressions) for report in reports] == [1] + [0] * 7 and reports[-1].still_open
    assert told(nights.run(measured(1000)).improvements) == [("latency", "recovered")]


def test_a_lasting_improvement_is_told_once(nights):
    reports = [nights.run(measured(700)) for _ in range(5)]

    (finding,) = [finding for report in reports for finding in report.improvements]
    assert finding.state == "improved" and finding.since.labels["commit"] == "c5"


@pytest.mark.parametrize(
    ("kind", "before", "after"),
    [
        ("peak_memory", measured(), measured(memory=2 * 10**8)),
        ("output_error", measured(error=0.0), measured(error=0.2)),
        ("fallback", measured(fallbacks=["erf1"]), measured(fallbacks=["erf1", "topk2"])),
        ("wrong_output", measured(), measured(verdict="non_finite")),
        ("failure", measured(), CRASH),
    ],
)
def test_more_than_latency_can_get_worse_stay_open_and_recover(sqlite_store, kind, before, after):
    nights = Nights(sqlite_store)
    nights.steady(3, before)

    report = nights.run(after)
    assert told(report.regressions) == [(kind, "new")] and report.exit_code == 3 and len(nights.ran) > 1

    report = nights.run(after)
    assert (report.regressions, told(report.still_open)) == ([], [(kind, "open")])
    assert report.exit_code == (1 if kind == "failure" else 0)
    assert told(nights.run(before).improvements) == [(kind, "recovered")]


def test_new_fallback_names_the_new_op_and_ignores_renaming(sqlite_store):
    nights = Nights(sqlite_store)
    nights.run(measured(fallbacks=["erf1"]))

    assert not nights.run(measured(fallbacks=["erf7"])).regressions
    (finding,) = nights.run(measured(fallbacks=["erf8", "topk2"])).regressions
    assert [op.name for op in finding.culprits] == ["topk2"]


def test_a_failure_that_does_not_repeat_is_only_noted(nights):
    report = nights.run(CRASH, measured())

    assert report.exit_code == 0 and CRASH.message in report.cells[0].notes[0]


def test_an_unconfirmed_failure_is_not_tomorrows_normal(nights):
    assert not nights.run(CRASH, UNPLUGGED).regressions
    assert told(nights.run(CRASH).regressions) == [("failure", "new")]


def test_a_model_file_that_became_unreadable_is_a_new_failure(nights):
    broken = Cell(model="net", device="rb3", configuration="qnn-htp", hole=Hole(kind="model", message="Cut."))

    assert told(nights.run(cells=[broken]).regressions) == [("failure", "new")]


def test_a_device_fault_is_a_hole_that_leaves_a_regression_open(nights):
    nights.run(SLOW)

    report = nights.run(UNPLUGGED)

    assert (report.cells[0].status, report.regressions, len(report.still_open)) == ("hole", [], 1)
    assert nights.points()[-1].latency_us is None


@pytest.mark.parametrize(
    ("device", "runtime", "words"),
    [
        ({"facts": FACTS | {"os_version": "13"}}, {}, "from 12 to 13"),
        ({"unit": "another"}, {}, "replaced"),
        ({}, {"emulated": True}, "emulated"),
        ({}, {"runner": "python"}, "from native to python"),
    ],
)
def test_a_change_of_environment_starts_a_baseline_and_blames_nobody(nights, device, runtime, words):
    nights.change_device("rb3", **device)

    report = nights.run(measured(2000, fallbacks=["erf"], **runtime))

    assert (report.exit_code, report.cells[0].trend, report.cells[0].ratio) == (0, [2000], None)
    (mark,) = nights.points()[-1].marks
    assert mark.kind == "environment" and words in mark.message
    assert bool(report.cells[0].notes) == (not runtime), "only like is compared with like"
    assert nights.run(measured(4000, fallbacks=["erf"], **runtime)).regressions[0].before == 2000


def test_a_history_continues_across_a_new_bundle(nights):
    (finding,) = nights.run(measured(1500, bundle="qnn-2.40")).regressions

    assert "system → qnn-2.40" in finding.marks[0].message and len(nights.points()) == 5


def test_a_sweep_that_a_later_one_overtook_raises_no_alert(nights):
    late = nights.start()
    nights.run(measured())

    assert not nights.finish(late, SLOW).regressions
    assert [point.latency_us for point in nights.points()[-2:]] == [1500, 1000]


def test_history_comes_in_pages(nights):
    (found,) = nights.sweeps.series()
    last = nights.sweeps.history(found.id, limit=3)
    first = nights.sweeps.history(found.id, limit=3, before=last.earlier)

    assert [p.origin.labels["commit"] for p in first.points + last.points] == ["c1", "c2", "c3", "c4"]
    assert first.earlier is None


def test_accepting_a_misspelt_model_is_refused(nights):
    with pytest.raises(SpecError) as refused:
        nights.sweeps.accept(model="nett")
    assert "'net'" in refused.value.hint


def test_an_empty_list_of_histories_says_why_and_a_late_cancel_says_so(nights, cli):
    assert cli("sweep", "history", "--open").stdout == "No open regressions.\n"
    assert cli("sweep", "history", "--after", 999).stdout == "No history matches.\n"
    assert "had already finished" in cli("sweep", "cancel", "nightly").stderr


def test_a_change_of_clock_ceiling_is_noted_and_quoted_beside_what_it_slowed(nights):
    def under(ceiling_khz, latency=1000):
        method = Method(stopped="rounds", ceilings=[{"cpus": [7], "ceiling_khz": ceiling_khz}])
        return measured(latency).model_copy(update={"method": method})

    assert not nights.run(under(2_990_000)).cells[0].marks
    gate = nights.run(against(under(1_840_000), under(1_840_000)), gate=MAIN)
    capped = nights.run(under(1_840_000, 1600))

    note = "The clock ceiling went from 2.99 to 1.84 GHz on CPU 7."
    assert (gate.exit_code, gate.cells[0].marks) == (0, [])
    assert [mark.message for mark in capped.regressions[0].marks] == [note]
    assert [(mark.kind, mark.message) for mark in nights.points()[-1].marks] == [("clocks", note)]
    assert not nights.run(under(1_840_000, 1600)).cells[0].marks
    lifted = nights.run(under(2_990_000))
    assert "from 1.84 to 2.99 GHz" in sections(lifted)[-1].entries[0].text
