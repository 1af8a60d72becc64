"""A metric is one declaration. These two are worse when they are lower, and opfarm has never seen them."""

import pytest
from pydantic import ValidationError

from opfarm.sweeps.plan import Budgets
from opfarm.web.dashboard.history_chart import history_chart
from opfarm_protocol.metrics import METRICS, Metric
from tests.sweeps.folders import Folder
from tests.sweeps.nights import Nights, cell, measured

FRAMES = Metric(
    "frames", "frame rate", "per_s", lambda m: m.accelerator.get("frames"),
    worse="lower", least_change=0.03, timed=True,
)  # fmt: skip
OVERLAP = Metric(
    "overlap", "overlap", "fraction", lambda m: m.accelerator.get("overlap"),
    worse="lower", least_change=0.5, best=1,
)  # fmt: skip


@pytest.fixture(autouse=True)
def declared(monkeypatch):
    for metric in (FRAMES, OVERLAP):
        monkeypatch.setitem(METRICS, metric.key, metric)


@pytest.fixture
def nights(sqlite_store):
    return Nights(sqlite_store)


def giving(latency=1000, **values):
    return measured(latency).model_copy(update={"accelerator": values})


def test_a_sweep_file_takes_it_as_a_floor(cli, tmp_path):
    folder = Folder(tmp_path)

    plan = folder.plan("models: a.onnx\ndevices: rb3\nbundles: new\nbudgets: {frames: 30, overlap: 0.99}")
    (problem,) = folder.check("models: a.onnx\nbudgets: {overlap: 99}").problems

    assert plan.cells[0].budgets == Budgets(frames=30, overlap=0.99)
    assert problem.message == "overlap cannot be 99."
    folder.file.write_text("models: a.onnx\nbudgets: {frames: 30}")
    assert "frame rate ≥ 30.00/s" in cli("sweep", "check", folder.file).stdout


def test_a_plan_from_a_client_keeps_only_budgets_that_mean_something():
    assert Budgets.model_validate({"frames": 30, "later": "x"}).model_dump(exclude_none=True) == {
        "frames": 30
    }
    for wrong in ({"frames": "fast"}, {"frames": -1}, {"latency_us": 0}, {"output_error": -1}):
        with pytest.raises(ValidationError):
            Budgets.model_validate(wrong)


@pytest.mark.parametrize(
    ("runs", "state", "code"),
    [([30], "met", 0), ([29, 29], "broken", 3), ([None], "not_measured", 4), ([0], "not_measured", 4)],
)
def test_the_higher_of_two_floors_holds(nights, runs, state, code):
    cells = [cell(frames=20), cell(device="soc=SM8650", frames=30)]

    report = nights.run(*(giving(frames=value) for value in runs), cells=cells)

    assert [(check.name, check.limit, check.state) for check in report.cells[0].budgets] == [
        ("frames", 30, state)
    ]
    assert (report.exit_code, len(nights.ran)) == (code, len(runs))


def test_a_fall_is_a_regression_in_every_report_until_it_recovers(nights, cli):
    nights.steady(outcome=giving(frames=60))

    report = nights.run(giving(frames=30), cells=[cell(frames=50)])

    (finding,) = report.regressions
    assert (finding.kind, finding.before, finding.after, finding.ratio) == ("frames", 60, 30, 0.5)
    for form in ("text", "markdown", "junit", "html"):
        text = cli("sweep", "report", "--format", form, code=None).stdout
        assert "50.0% lower frame rate, 60.00/s → 30.00/s" in text
        assert "frame rate 30.00/s, under the budget of 50.00/s" in text
    assert cli.json("sweep", "report", code=None)["cells"][0]["frames"] == 30
    assert [point["frames"] for point in cli.json("sweep", "history", 1)["points"]] == [60] * 4 + [30]
    assert cli("sweep", "history", 1).stdout.count("60.00/s") == 5
    assert "frame rate" in history_chart(nights.sweeps.history(1))
    assert [one.state for one in nights.run(giving(frames=30)).cells[0].findings] == ["open"]
    assert [one.state for one in nights.run(giving(frames=60)).cells[0].findings] == ["recovered"]


def test_a_job_and_a_comparison_show_it(nights, cli, tmp_path):
    a, b = (nights.run(giving(frames=frames)).cells[0].job for frames in (60, 61))

    assert "Frame rate 60.00/s" in " ".join(cli("job", "show", a).stdout.split())
    assert [cli.json("compare", a, b)[side]["frames"] for side in "ab"] == [60, 61]
    assert "61.00/s" in cli("compare", a, b, "-o", tmp_path / "both.html").stdout
    assert 'Frame rate<td class="n">60.00/s<td class="n">61.00/s' in (tmp_path / "both.html").read_text()


def test_a_rise_and_a_single_dip_are_no_regression_and_a_lasting_rise_is_told_once(nights):
    nights.steady(outcome=giving(frames=60))
    assert nights.run(giving(frames=30), giving(frames=60)).exit_code == 0

    reports = [nights.run(giving(frames=90)) for _ in range(5)]

    told = [(one.state, one.summary) for report in reports for one in report.cells[0].findings]
    assert told == [("improved", "50.0% higher frame rate, 60.00/s → 90.00/s")]


@pytest.mark.parametrize(
    ("tonight", "told"),
    [
        (1, []),
        (0.99988, []),
        (0.99, ["lower overlap, 0.9999 → 0.99"]),
        (-0.58, ["lower overlap, 0.9999 → -0.58"]),
    ],
)
def test_beside_a_best_value_the_distance_from_it_is_judged(nights, tonight, told):
    nights.steady(outcome=giving(overlap=0.9999))

    assert [finding.summary for finding in nights.run(giving(overlap=tonight)).regressions] == told
