"""The one-file reports, opened from disk in Chromium with the network off."""

import re
import xml.etree.ElementTree
from datetime import UTC, datetime
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from playwright.sync_api import expect

from opfarm.analysis.breakdown import partition_of, set_shares
from opfarm.analysis.comparison.compare import compare_results
from opfarm.reports.html import comparison_page, figures, job_page, sweep_page
from opfarm.reports.html.partitions import strip
from opfarm.reports.html.sweep import sparkline
from opfarm.reports.summary import job_verdict
from opfarm.sweeps.report import CellReport, Finding, SweepReport
from opfarm_protocol.base import Node
from opfarm_protocol.result import Fallback, Op, Result
from tests.lab.browser import HOSTILE, assert_inert, chromium, tab  # noqa: F401
from tests.networks import TWO_PARTITIONS

NOON = datetime(2026, 3, 1, 12, tzinfo=UTC)
FIXTURES = TWO_PARTITIONS.parents[1]


def result(*layout, **fields):
    """Made-up figures. Each op of `layout` is (name, type, backend, partition, time_us)."""
    ops = [
        Op(**dict(zip(("name", "type", "backend", "partition", "time_us"), op, strict=True))) for op in layout
    ]
    set_shares(ops)
    members = {}
    for op in ops:
        members.setdefault(op.partition, []).append(op)
    partitions = [
        partition_of(group[0].backend, "", [Node(name=op.name, type=op.type) for op in group])
        for _, group in sorted(members.items())
    ]
    usual = {
        "id": "abc123",
        "status": "succeeded",
        "attempts": 1,
        "owner": "ana",
        "submitted_at": NOON,
        "model": {"name": "net.onnx"},
        "runtime": {"name": "onnxruntime", "backend": "qnn-htp"},
        "latency_us": {"median": 2000, "rounds": [[1900, 2000], [2000, 2100], [2000, 2000]]},
    }
    return Result.model_validate({**usual, "ops": ops, "partitions": partitions, **fields})


def split(**fields):
    """As ONNX Runtime lists it: the accelerator's partitions first."""
    fallback = Fallback(name="odd", type="Hardmax", backend="cpu", partition=2, share=0.01, splits_graph=True)
    ops = [
        ("stem", "Conv", "qnn-htp", 0, 390),
        ("odd", "Hardmax", "cpu", 2, 10),
        ("head", "Conv", "qnn-htp", 1, 600),
    ]
    return result(*ops, **{"fallbacks": [fallback], **fields})


def sweep(cells, **fields):
    usual = {
        **dict.fromkeys(("gate", "slot", "finished_at")),
        **{name: [] for name in ("regressions", "still_open", "improvements", "missed")},
        "id": "s1",
        "name": "nightly",
        "status": "finished",
        "owner": "ana",
        "labels": {},
        "counts": {},
        "started_at": NOON,
        "headline": "1 regression",
        "exit_code": 3,
    }
    return SweepReport.model_validate({**usual, "cells": cells, **fields})


@pytest.fixture
def opened(tab, tmp_path):  # noqa: F811
    def open_offline(html):
        path = tmp_path / "report.html"
        path.write_text(html, "utf-8")
        tab.context.set_offline(True)
        tab.page.goto(path.as_uri())
        return tab.page

    yield open_offline
    assert set(tab.requests) == {(tmp_path / "report.html").as_uri()}


def column(page, number):
    return page.locator(f"#ops tbody tr:not(.details) td:nth-child({number})").all_text_contents()


@pytest.mark.parametrize(
    ("fields", "sentence"),
    [
        (
            {},
            "2.00 ms per inference, and odd (Hardmax) fell off qnn-htp to cpu, splitting the graph"
            " and taking 1.0% of op time.",
        ),
        ({"fallbacks": []}, "2.00 ms per inference, and no op fell off qnn-htp."),
        ({"fallbacks": [], "partitions": [], "latency_us": {"mean": 30}}, "30.0 µs per inference (mean)."),
        ({"fallbacks": [], "partitions": [], "latency_us": None}, "Latency was not measured."),
        ({"status": "queued", "waiting_for": "a device"}, "Queued, waiting for a device."),
        (
            {"status": "failed", "error": {"kind": "model", "message": "No op Foo."}},
            "Failed (model): No op Foo.",
        ),
        (
            {"outputs": [{"name": "y", "dtype": "float32", "shape": [1], "verdict": "non_finite"}]},
            "2.00 ms per inference, but the output is wrong: y.",
        ),
    ],
)
def test_the_verdict_says_what_matters_most(fields, sentence):
    assert job_verdict(split(**fields)).sentence == sentence


def test_the_verdict_names_where_the_time_goes():
    assert job_verdict(split()).detail == "Conv takes 99% of op time in 2 ops; head alone takes 60%."


def test_the_verdict_says_when_the_device_held_the_model_back():
    rounds = [
        {"number": 1, "median_us": 2000},
        {"number": 2, "median_us": 3000, "flags": ["throttled"]},
        {"number": 3, "median_us": 3000, "flags": ["throttled", "hot"], "counted": False},
    ]
    verdict = job_verdict(split(fallbacks=[], rounds=rounds))

    assert verdict.tone == "warn" and verdict.detail.endswith("%. The device was throttled in 1 of 2 rounds.")


@pytest.mark.parametrize(
    ("ratio", "text"), [(0.5, "-50.0%"), (1.99, "+99.0%"), (1.9999, "2.0×"), (41.4, "41×")]
)
def test_a_large_change_is_written_as_a_factor(ratio, text):
    assert figures.change(ratio) == text


def test_a_command_in_a_message_is_set_as_code_and_stays_text():
    error = {"kind": "model", "message": "No op `<b>`.", "hint": "Run `opfarm doctor`, or `not"}
    html = job_page(result(status="failed", error=error))

    assert "No op <code>&lt;b&gt;</code>." in html and "Run <code>opfarm doctor</code>, or `not" in html


def test_the_strip_follows_the_ops_and_a_cheap_fallback_stays_visible():
    stem, odd, head = strip(split())

    assert [one.indexes for one in (stem, odd, head)] == [[0], [2], [1]]
    assert odd.fell_back and odd.width >= 4 and head.width > stem.width


@settings(derandomize=True, deadline=None, max_examples=40)
@given(
    st.lists(
        st.tuples(st.sampled_from(["cpu", "qnn-htp"]), st.none() | st.floats(0, 1e6)), min_size=1, max_size=60
    )
)
def test_the_strip_holds_every_partition_once_and_fills_its_width(ops):
    segments = strip(result(*((f"n{i}", "Add", backend, i, time) for i, (backend, time) in enumerate(ops))))

    assert [index for one in segments for index in one.indexes] == list(range(len(ops)))
    assert sum(one.width for one in segments) == pytest.approx(100, abs=0.1)
    assert not any(a.backend == b.backend == "cpu" for a, b in pairwise(segments))


def test_a_trend_breaks_at_a_hole_and_keeps_noise_flat():
    assert sparkline([100, 100, None, 200]) == "M2.0,18.0h0L34.0,18.0M98.0,2.0h0"
    assert sparkline([99, 101]) == "M2.0,10.8h0L98.0,9.2"
    assert sparkline([None, 5]) == ""


def test_a_report_opens_offline_with_its_verdict_first_and_marks_emulated_figures(opened):
    page = opened(job_page(split(runtime={"name": "onnxruntime", "backend": "qnn-htp", "emulated": True})))

    expect(page.locator("main > section").first).to_contain_text("2.00 ms per inference (emulated)")
    for card in (".figures", "#partitions", "#types", "#rounds", "#ops"):
        expect(page.locator(f"{card} .tag.emulated").first).to_be_visible()
    assert page.locator(".strip > svg").evaluate_all("all => all.map(one => one.classList[0])") == [
        *("backend-0", "fallback", "backend-0")
    ]
    expect(page.locator(".strip .fallback text")).to_contain_text("▲")
    expect(page.locator("#rounds svg")).to_contain_text("Temperature unknown")
    assert column(page, 2) == ["head", "stem", "odd"]


def test_the_policy_allows_only_the_reports_own_script_and_style():
    policy = re.search(r'Content-Security-Policy" content="([^"]*)"', job_page(split()))[1]

    assert policy.startswith("default-src &#39;none&#39;") and "unsafe" not in policy and "http" not in policy


def test_rounds_stand_above_their_temperatures_and_flagged_ones_are_marked(opened):
    rounds = [
        {"number": 1, "median_us": 2000, "temperature_c": 41},
        {"number": 2, "median_us": 3000, "temperature_c": 79, "flags": ["throttled"], "counted": False},
        {"number": 3, "median_us": 2000},
    ]
    sustained = [{"time_s": s, "median_us": 2000 + s, "count": 9, "clock_khz": 2_000_000} for s in (10, 20)]
    page = opened(job_page(split(rounds=rounds, sustained=sustained)))

    expect(page.locator("#rounds svg")).to_contain_text(re.compile("throttled.*°C"))
    expect(page.locator("#sustained svg")).to_contain_text(re.compile("Temperature unknown.*2 GHz"))
    rows = page.locator("#rounds tr").all_text_contents()
    assert "79.0 °C" in rows[2] and "throttled, not counted" in rows[2] and "°C" not in rows[3]


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_every_text_has_the_contrast_that_wcag_asks_for(opened, scheme):
    page = opened(job_page(split(runtime={"name": "onnxruntime", "emulated": True})))
    page.emulate_media(color_scheme=scheme)
    pairs = page.evaluate("""() => [...document.querySelectorAll("main *:not(script, .strip *)")]
        .filter(one => [...one.childNodes].some(node => node.nodeType === 3 && node.data.trim()))
        .map(one => {
            let under = one;
            const paper = () => getComputedStyle(under).backgroundColor;
            while (paper() === "rgba(0, 0, 0, 0)") under = under.parentElement;
            const style = getComputedStyle(one);
            return [one.tagName === "text" ? style.fill : style.color, paper()];
        })""")

    def luminance(colour):
        channels = [int(value) / 255 for value in re.findall(r"\d+", colour)]
        red, green, blue = (c / 12.92 if c <= 0.04045 else ((c + 0.055) / 1.055) ** 2.4 for c in channels)
        return 0.2126 * red + 0.7152 * green + 0.0722 * blue + 0.05

    ratios = {(ink, paper): luminance(ink) / luminance(paper) for ink, paper in pairs}
    assert {pair for pair, ratio in ratios.items() if 1 / 4.5 < ratio < 4.5} == set()
    assert all((ratio > 1) == (scheme == "dark") for ratio in ratios.values())


def test_ten_thousand_ops_are_sorted_searched_and_paged_with_one_page_in_the_document(opened):
    many = result(*((f"op{i}", "Conv" if i % 2 else "Relu", "cpu", i, i or None) for i in range(10_000)))
    many.ops[4321].details = {"inputs": [{"dtype": "float", "shape": [1, 3, 224]}], "kernel": "FusedConv"}
    page = opened(job_page(many))
    status = page.locator("#ops [role=status]")

    assert column(page, 2)[:2] == ["op9999", "op9998"]
    expect(status).to_have_text("1–25 of 10,000")
    assert page.locator("main *").count() < 1000
    page.get_by_role("button", name="share").click()
    assert column(page, 2)[:2] == ["op1", "op2"]  # op0 was not measured, which is not the same as fastest.
    page.get_by_role("button", name="op", exact=True).click()
    page.get_by_role("button", name="Next").click()
    assert column(page, 2)[:2] == ["op25", "op26"]
    page.get_by_role("searchbox").fill("relu op999")
    assert column(page, 2) == ["op9990", "op9992", "op9994", "op9996", "op9998"]
    page.get_by_role("searchbox").fill("1x3x224")
    page.get_by_role("button", name="op4321").click()
    expect(page.locator("#ops .details dd:visible")).to_have_text(["float 1×3×224", "FusedConv"])
    page.get_by_role("searchbox").fill("absent")
    expect(status).to_have_text("No op matches")


def hostile_result(time_us):
    made = result(
        (HOSTILE, HOSTILE, HOSTILE, 0, time_us),
        model={"name": HOSTILE},
        device={"name": HOSTILE, "soc": HOSTILE},
        runtime={"name": HOSTILE, "backend": HOSTILE, "options": {HOSTILE: HOSTILE}},
        latency_us={"median": time_us, "rounds": [[time_us + step] for step in range(4)]},
        labels={HOSTILE: HOSTILE},
        warnings=[{"code": HOSTILE, "message": HOSTILE}],
        phases=[{"name": HOSTILE, "parent": HOSTILE, "time_us": 1}],
        fallbacks=[{"name": HOSTILE, "type": HOSTILE, "backend": HOSTILE, "partition": 0, "reason": HOSTILE}],
    )
    made.ops[0].details = {
        HOSTILE: HOSTILE,
        "inputs": [{"shape": [HOSTILE]}],
        "outputs": 7,
        "nan": float("nan"),
    }
    return made


def test_names_stay_text_in_a_job_a_comparison_and_a_sweep(opened):
    names = dict.fromkeys(("model", "device", "configuration"), HOSTILE)
    finding = Finding(**names, kind="latency", state="new", summary=HOSTILE)
    cell = CellReport(
        **names, status="failed", error={"kind": "model", "message": HOSTILE}, findings=[finding]
    )

    assert_inert(opened(sweep_page(sweep([cell], name=HOSTILE, headline=HOSTILE, regressions=[finding]))))
    for html in (
        comparison_page(compare_results(hostile_result(100), hostile_result(900))),
        job_page(hostile_result(1)),
    ):
        page = opened(html)
        page.locator("#ops button.row").click()
        assert column(page, 2) == [HOSTILE]
        assert_inert(page)


def test_a_name_that_is_not_unicode_still_makes_a_file():
    broken = split()
    broken.model.name = broken.ops[0].name = "bad\udcff\x00\u202e"

    assert "bad\ufffd\ufffd\ufffd" in job_page(broken).encode().decode()


@pytest.mark.parametrize("status", ["queued", "running", "failed", "cancelled", "succeeded"])
def test_a_job_without_figures_shows_none(status):
    text = job_page(result(status=status, latency_us=None)).partition("<main>")[2].partition("</main>")[0]

    assert not re.search(r"None|µs|\bms\b|<svg", text)


@pytest.mark.parametrize(
    "name",
    [
        *("aihub/profile.json", "armnn/armnn_23.08_details.json", "executorch/qnn_emulated.etdump"),
        *("litert/benchmark_model.txt", "onnxruntime/qnn_two_partitions.csv", "onnxruntime/viewer_qhas.json"),
        "onnxruntime/perf_test_result.csv",
    ],
)
def test_every_kind_of_imported_profile_makes_a_report(cli, name):
    imported = Result.model_validate(cli.json("import", FIXTURES / name))
    html = job_page(imported)

    assert "None" not in html.partition("<script")[0]
    assert ('id="ops"' in html) == bool(imported.ops)
    for chart in re.findall(r'<svg viewBox[^>]*class="chart".*?</svg>', html):
        assert not any("style" in one.attrib for one in xml.etree.ElementTree.fromstring(chart).iter())


def test_a_comparison_leads_with_its_verdict_and_the_op_to_blame(opened):
    before = result(("conv", "Conv", "cpu", 0, 2000))
    slow = {"median": 3000, "rounds": [[3000], [3010], [2990]]}
    after = result(("conv", "Conv", "cpu", 0, 2000), ("copy", "Transpose", "cpu", 0, 1000), latency_us=slow)
    page = opened(comparison_page(compare_results(before, after)))

    expect(page.locator("#verdict")).to_contain_text(
        re.compile(r"slower.*copy \(Transpose\): new, 1.00 ms", re.S)
    )
    assert column(page, 2) == ["copy", "conv"] and column(page, 8)[0] == "+1.00 ms"


def test_a_sweep_shows_what_got_worse_above_a_heat_map_with_trends_and_holes(opened):
    def cell(model, device, **fields):
        return CellReport(model=model, device=device, configuration="cpu", **{"status": "measured", **fields})

    worse = Finding(
        model="a", device="p1", configuration="cpu", kind="latency", state="new", summary="30% slower"
    )
    cells = [
        cell("a", "p1", latency_us=1300, ratio=1.3, trend=[1000, 1000, 1300], findings=[worse]),
        cell("a", "p2", status="hole", error={"kind": "device", "message": "p2 is quarantined."}),
        cell("b", "p2", latency_us=500, ratio=1.01, emulated=True),
    ]
    page = opened(sweep_page(sweep(cells, regressions=[worse])))
    tiles = page.locator(".heat-map td")

    assert page.locator("h2").all_text_contents() == ["Got worse", "Models × devices cpu", "Holes"]
    expect(page.locator("#verdict")).to_have_text("1 regression a on p1: 30% slower.")
    expect(tiles).to_have_class(["slower-3", "hole", "absent", "steady"])
    expect(tiles).to_have_text(
        ["1.30 ms +30.0% ▲ slower", "○ hole p2 is quarantined.", "not in the sweep", "500 µs +1.0% emulated"]
    )
    expect(tiles.first.get_by_role("img")).to_have_accessible_name("Trend of 3 sweeps")
