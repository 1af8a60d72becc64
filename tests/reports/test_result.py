"""A result and a comparison as a pipe gets them."""

import re

import pytest

from opfarm.analysis.breakdown import Breakdown, partition_of
from opfarm.analysis.comparison.compare import compare_interleaved
from opfarm.cli import output
from opfarm.reports.html import job_page
from opfarm.reports.terminal.comparison import render_comparison
from opfarm.reports.terminal.result import render_results
from opfarm_protocol.base import Node
from opfarm_protocol.result import Phase
from tests.results import interleaved, op, result

SENTENCES = " ".join(["QNN takes no such op."] * 15)
NAME = "/backbone/stage3/block12/attention/projection/MatMul_quantized"


@pytest.fixture
def shown(capsys, monkeypatch):
    monkeypatch.delenv("COLUMNS", raising=False)

    def show(renderable):
        output.show(None, False, lambda: renderable)
        text = capsys.readouterr().out
        assert [line for line in text.splitlines() if len(line) > 100 or line.endswith(" ")] == []
        return " ".join(text.split())

    return show


def test_a_long_reason_and_a_long_warning_are_wrapped_and_whole(shown):
    fallbacks = [
        {"name": f"{NAME}{n}", "type": "MatMul", "backend": "cpu", "reason": SENTENCES} for n in range(3)
    ]
    made = result(
        ops=[op(NAME, "MatMul", 5)], fallbacks=fallbacks, warnings=[{"code": "c", "message": SENTENCES}]
    )

    text = shown(render_results([made], 2))

    assert text.count(SENTENCES) == 2
    assert "Fell off cpu, 2 of 3" in text


def test_a_narrow_report_breaks_no_phrase_and_puts_fallback_before_flagged_rounds(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    on_cpu = [Node(name="odd", type="Hardmax"), Node(name="x", type="QuantizeLinear")]
    made = result(
        (90_100, 79_000, 105_000),
        runtime={"backend": "qnn-htp", "emulated": True},
        partitions=[
            partition_of("qnn-htp", "QNN", [Node(name=f"conv{n}", type="Conv") for n in range(29)]),
            partition_of("cpu", "CPU", on_cpu),
        ],
        fallbacks=[{"name": "odd", "type": "Hardmax", "backend": "cpu"}],
        rounds=[{"number": 1, "median_us": 43_600, "flags": ["warming"], "counted": False}],
    )

    output.show_results([made], False)

    text = capsys.readouterr().out
    assert re.search(r"95% interval .* over 3 rounds\n", text) and " ·\n" not in text
    assert "1 op fell back · qnn-htp: 29 nodes in 1 partition\n" in text
    assert "Not listed: 1 quantize or dequantize node outside qnn-htp." in text
    assert text.index("Fell off qnn-htp") < text.index("Flagged rounds")


def test_a_comparison_fits_and_its_job_points_to_it(shown):
    old = result(ops=[op("stem", "Conv", 100)], runtime={"options": {"key": "value " * 30}})
    job = interleaved(old, result((150, 151, 152), [op("stem", "Conv", 100), op(NAME, "MatMul", 50)]))

    assert "MatMul new, 50.0 µs +50.0 µs" in shown(render_comparison(compare_interleaved(job)))
    assert f"opfarm compare {job.id}" in shown(render_results([job], 10))


def test_a_wait_that_outlasts_the_whole_inference_is_no_overhead():
    waits = {"VTCM acquire": (3000, 2900), "HVX and HMX power-up": (255_000, 9000)}
    overheads = [
        Phase(name=name, partition=index, time_us=time_us)
        for name, times_us in waits.items()
        for index, time_us in enumerate(times_us)
    ]
    breakdown = Breakdown(overheads=overheads, inference_times_us=[353_000, 55_800, 59_100])

    assert breakdown.possible_overheads() == overheads[:2]


@pytest.mark.parametrize(
    ("own", "heading"), [("33.0.0", "armnn 23.08 / 33.0.0 ·"), ("23.08", "armnn 23.08 ·")]
)
def test_a_runtime_is_named_with_its_packages_version_too(shown, own, heading):
    runtime = {"name": "armnn", "version": own, "components": {"armnn": "23.08"}}
    assert heading in shown(render_results([result(runtime=runtime)], 10))


@pytest.mark.parametrize(
    ("latency", "figure"),
    [
        ({"min": 1500}, "1.50 ms minimum"),
        ({"min": 1500, "mean": 2000}, "2.00 ms mean"),
        ({"min": 1500, "mean": 2000, "median": 1800}, "1.80 ms median"),
    ],
)
def test_the_terminal_and_the_page_lead_with_the_same_latency(shown, latency, figure):
    imported = result(latency_us=latency)

    page = job_page(imported)

    assert f"Latency {figure}" in shown(render_results([imported], 10))
    assert f"<dt>Latency</dt><dd><b>{figure}</b>" in page and f"{figure[:7]} per inference" in page


def test_the_terminal_and_the_page_group_op_types_alike(shown):
    made = result(ops=[op(f"n{n}", f"Type{n}", 10 * n) for n in range(1, 13)])

    assert "4 other types 4 100 µs 12.8%" in shown(render_results([made], 9))
    assert re.search(r"4 other types\s*<td class=.n.>12.8%", job_page(made))
