import csv
import io
import math
import sys

import numpy as np
import pytest
from scipy import stats

import opfarm
from opfarm.analysis.comparison.compare import compare_interleaved
from opfarm.analysis.comparison.rows import rows_of
from opfarm.analysis.comparison.table import Limits, SideOutcome, SideTable
from opfarm.reports.exports import export_comparison
from opfarm.reports.records import records_of
from opfarm.sweeps.report import CellReport, SweepReport
from opfarm_protocol.result import JobError, OutputCheck
from tests.results import interleaved, result

STEADY = np.array([100, 100.1, 99.9])


def output(cosine):
    verdict = "match" if cosine > 0.98 else "mismatch"
    return OutputCheck(name="y", dtype="float32", shape=[2], cosine=cosine, verdict=verdict)


def side(times, cosine=1, memory=100, first=(100, 100, 100), **fields):
    job = interleaved(result(first, peak_memory_bytes=100), result(times, peak_memory_bytes=memory, **fields))
    return SideOutcome({"model": "b.onnx"}, job, job.baseline.measurements, [output(cosine)])


def rows(*sides, **limits):
    first = SideOutcome({"model": "a.onnx"}, sides[0].ended, role="baseline")
    return rows_of([({"dim.n": 16}, [first, *sides])], Limits(0.02, **limits))


def test_intervals_share_the_chance_of_a_miss():
    times = (104, 105, 106)
    alone, among_five = rows(side(times))[1], rows(*[side(times)] * 5)[1]

    test = stats.ttest_1samp(np.log(np.divide(times, 100)), 0)
    assert alone.ci95 == pytest.approx([math.exp(end) for end in test.confidence_interval(0.95)])
    assert among_five.ci95 == pytest.approx([math.exp(end) for end in test.confidence_interval(0.99)])
    assert (alone.verdict, among_five.verdict) == ("slower", "too_noisy")


@pytest.mark.parametrize(
    ("sides", "best"),
    [
        ([side(STEADY / 2), side(STEADY * 2)], [False, True, False]),
        ([side(STEADY / 2, cosine=0.99)], [True, True]),
        ([side(STEADY * 2, memory=50), side(STEADY * 3, memory=51)], [True, True, False]),
        ([side(STEADY * 0.99)], [True, True]),
        ([side((50, 80, 130))], [True, True]),
        ([side(STEADY / 2, outputs=[output(0.1)])], [True, False]),
        ([side(STEADY / 2, runtime={"emulated": True})], [True, False]),
        ([side(STEADY / 2), side(STEADY * 0.8, first=(200, 200, 200))], [False, False, True]),
    ],
    ids=["faster", "less alike", "smaller", "in the margin", "noisy", "wrong", "emulated", "drifted"],
)
def test_a_side_is_best_unless_another_clearly_beats_it(sides, best):
    assert [row.best for row in rows(*sides)] == best


def test_gates_judge_each_side_and_an_emulator_gets_no_ratio():
    emulated = side(STEADY, runtime={"emulated": True})
    made = rows(
        side(STEADY), side(STEADY * 2), side(STEADY / 2, 0.9), emulated, fail_above=0.03, min_similarity=0.99
    )

    assert (made[0].ratio, made[0].verdict, made[0].gate) == (1, None, None)
    assert [(row.verdict, row.gate.verdict, row.similarity_gate.verdict) for row in made[1:]] == [
        ("no_change", "passed", "passed"),
        ("slower", "slower", "passed"),
        ("faster", "passed", "outputs_differ"),
        ("not_compared", "not_compared", "passed"),
    ]
    assert (made[3].best, made[4].ratio, made[4].similarity) == (False, None, 1)
    assert compare_interleaved(emulated.ended).verdict == "not_compared"


@pytest.fixture
def table():
    cause = JobError(kind="model", message="<script>alert(1)</script> | *bold*")
    made = rows(side(STEADY * 2), SideOutcome({"model": "=cmd()|x.onnx"}, cause))
    return SideTable(margin=0.02, interleaved=True, rows=made)


def test_names_and_causes_stay_text_in_every_format(table):
    first, slow, failed = csv.DictReader(io.StringIO(export_comparison(table, "csv").decode()))
    assert (first["ratio"], slow["verdict"], failed["model"]) == ("1.0", "slower", "'=cmd()|x.onnx")
    assert (slow["dim.n"], float(slow["latency_us"]), failed["latency_us"]) == ("16", 200, "")

    markdown = export_comparison(table, "markdown").decode()
    assert r"| \=cmd()\|x.onnx |" in markdown and r"\<script\>" in markdown
    page = export_comparison(table, "html").decode()
    assert "<script>alert" not in page and page.count('<svg class="bar"') == 2
    assert SideTable.model_validate_json(export_comparison(table, "json")) == table


def test_a_page_charts_the_rates_of_each_model_against_depth():
    def row(model, depth, rate):
        rates = {"decode_tokens_per_s": rate, "prefill_tokens_per_s": 10 * rate}
        return {"across": {"depth": depth}, "side": {"model": model}, "first": model == "a", **rates}

    made = [row(model, depth, rate) for depth, rate in ((0, 60), (2048, 20)) for model in ("a", "<b>")]

    page = export_comparison(SideTable(margin=0.02, interleaved=True, rows=made), "html").decode()

    assert page.count('aria-label="Tokens per second by depth"') == 2
    assert all(
        words in page for words in ("by depth: a<", "by depth: &lt;b&gt;", ">2,000<", ">60/s<", ">600/s<")
    )


def test_sides_jobs_and_cells_become_data_frames(table):
    frame = opfarm.to_dataframe(table)
    assert frame.pivot(index="dim.n", columns="model", values="latency_us").loc[16, "b.onnx"] == 200
    assert frame["decode_tokens_per_s"].dtype == float

    pair = opfarm.to_dataframe(compare_interleaved(side(STEADY * 2).ended))
    assert list(pair["ratio"]) == pytest.approx([1, 2])
    jobs = opfarm.to_dataframe([result(labels={"commit": "abc"}, dims={"n": 4}), result((7, 7, 7))])
    assert (list(jobs["latency_us"]), jobs["label.commit"][0], jobs["dim.n"][0]) == ([100, 7], "abc", 4)
    cell = CellReport(
        model="m", device="d", configuration="cpu", status="measured", latency_us=5, ci95=(4, 6)
    )
    cells = opfarm.to_dataframe(SweepReport.model_construct(cells=[cell]))
    assert list(cells.loc[0, ["model", "latency_us", "latency_ci95_high"]]) == ["m", 5, 6]


def test_only_the_data_frame_needs_pandas(table, monkeypatch):
    monkeypatch.setitem(sys.modules, "pandas", None)
    assert len(records_of(table)) == 3
    with pytest.raises(opfarm.OpfarmError, match="needs pandas"):
        opfarm.to_dataframe(table)
    with pytest.raises(opfarm.OpfarmError, match="A str does not make rows"):
        opfarm.to_dataframe(["a1b2c3"])
