"""The report's formats, each read back by a parser that is not ours."""

import re

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from junitparser import Error, Failure, JUnitXml
from markdown_it import MarkdownIt

from opfarm.reports.sweeps.documents import sweep_junit, sweep_markdown
from opfarm.reports.sweeps.table import cell_state
from opfarm.sweeps.report import CellReport, Finding, SweepReport
from tests.sweeps.nights import CRASH, Nights, cell, measured

MARKDOWN = MarkdownIt("commonmark").enable(["table", "strikethrough"])


def report_about(name, count=1):
    names = {"model": name, "device": name, "configuration": name}
    op = {"name": name, "type": name, "change": name}
    finding = Finding(**names, kind="latency", state="new", summary=name, culprits=[op])
    cells = [CellReport(**names, status="measured", latency_us=5, findings=[finding], notes=[name])] * count
    nothing = dict.fromkeys(("gate", "slot", "finished_at"))
    lists = {"regressions": [finding] * count, "still_open": [], "improvements": [], "missed": []}
    identity = {"id": "1", "name": name, "owner": name, "labels": {name: name}, "started_at": 0}
    ending = {"status": "finished", "counts": {}, "headline": "Worse", "exit_code": 3}
    return SweepReport(**identity, **ending, **nothing, **lists, cells=cells)


def structure(markdown):
    tokens = MARKDOWN.parse(markdown)
    inline = [child for token in tokens for child in token.children or () if child.type != "text"]
    return [token.type for token in (*tokens, *inline)]


@pytest.fixture
def morning(sqlite_store):
    nights = Nights(sqlite_store)
    cells = [cell("fine"), cell("big", latency_us=900), cell("broken"), cell("slower"), cell(device="gone")]
    nights.steady(2, cells=cells)
    outcomes = {"broken.onnx": CRASH, "slower.onnx": measured(2000, ops={"conv": 1000, "gelu": 1000})}
    return nights.run(lambda job: outcomes.get(job.model_name, measured()), cells=cells)


@pytest.mark.parametrize("form", ["text", "markdown"])
def test_it_leads_with_what_got_worse_where_since_when_and_the_op(morning, cli, form):
    text = cli("sweep", "report", "--format", form, code=3).stdout

    order = [
        "Got worse",
        "slower on rb3",
        "gelu",
        "Since commit=c3",
        "New failures",
        "Broken budgets",
        "Holes",
    ]
    places = [text.index(words) for words in [*order, "configuration"]]
    assert places == sorted(places)


def test_files_are_written_by_suffix_and_junit_counts_each_cell(morning, cli, tmp_path):
    files = [tmp_path / name for name in ("r.xml", "r.md", "r.html", "r.json")]

    printed = cli.json("sweep", "report", "nightly", *(f"-o{file}" for file in files), code=3)

    xml = JUnitXml.fromfile(str(files[0]))
    results = {case.name.split()[0]: [type(r) for r in case.result] for suite in xml for case in suite}
    assert results == {"fine": [], "big": [Failure], "broken": [Failure], "slower": [Failure], "net": [Error]}
    assert (xml.tests, xml.failures, xml.errors) == (5, 3, 1)
    assert all("gelu" in file.read_text() for file in files)
    assert SweepReport.model_validate(printed) == SweepReport.model_validate_json(files[3].read_text())


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.text(st.sampled_from("ab\\`*_[]()<>|~!&#@:/\"' \n\r\0\x1b\ufffe=-+1."), max_size=12))
@example("<img src=x> [a](b) ]]> &amp; @team")
def test_no_name_can_break_the_xml_or_add_markup(name):
    report = report_about(f"m{name}m")

    assert JUnitXml.fromstring(sweep_junit(report).encode()).failures == 1
    assert structure(sweep_markdown(report)) == structure(sweep_markdown(report_about("plain")))
    assert not re.search(r"[@#]\w", sweep_markdown(report))


@pytest.mark.parametrize(("ratio", "state"), [(1.01, "ok"), (1.5, "unconfirmed"), (0.5, "ok")])
def test_a_cell_that_rose_without_a_finding_is_not_called_ok(ratio, state):
    names = {"model": "net", "device": "rb3", "configuration": "onnxruntime/cpu"}
    risen = CellReport(**names, status="measured", judged=True, ratio=ratio)

    assert cell_state(risen, report_about("net"))[0] == state


def test_markdown_fits_a_comment_however_large_the_sweep():
    markdown = sweep_markdown(report_about("é_" * 500, count=5000))

    assert len(markdown.encode()) < 65536 and "opfarm sweep report 1" in markdown
