"""Sweeps check the answers too, and pass on what their jobs warn of."""

from xml.etree import ElementTree

import numpy as np
import pytest

from opfarm.analysis.outputs import sketch_of
from opfarm_protocol.base import Notice
from opfarm_protocol.result import OutputCheck
from tests.sweeps.folders import Folder
from tests.sweeps.nights import MAIN, Nights, against, cell, measured, sha

Y = {"name": "y", "dtype": "float32", "shape": [3]}


@pytest.fixture
def nights(sqlite_store):
    return Nights(sqlite_store)


def giving(*values, **runtime):
    output = OutputCheck(**Y, sha256=sha(str(values)), sketch=sketch_of(np.float32(values)))
    return measured(**runtime).model_copy(update={"outputs": [output]})


def test_wrong_outputs_are_a_finding_on_the_first_night_and_told_once(nights):
    wrong = measured(verdict="mismatch")

    report = nights.run(wrong)

    assert (report.exit_code, report.regressions[0].summary) == (3, "gives wrong outputs: y")
    assert report.headline.startswith("1 cell with wrong outputs")
    assert "<failure" in nights.sweeps.render(report, "junit")
    assert nights.run(wrong).still_open and nights.sweeps.accept(1)
    assert not nights.run(wrong).cells[0].findings


def test_outputs_may_change_only_with_the_model(nights):
    nights.run(giving(1, 2, 3))
    assert nights.run(giving(1, 2, 3.001)).exit_code == 0

    (finding,) = nights.run(giving(3, -2, 1, version="2")).regressions

    assert finding.kind == "changed_output" and len(nights.ran) == 2
    assert nights.run(giving(3, -2, 1, version="2")).still_open
    assert nights.run(giving(1, 2, 3)).improvements[0].summary == "its outputs are as they were"
    assert nights.run(giving(9, 0, 0), cells=[cell(version="v2")]).exit_code == 0
    random = nights.run(giving(0, 9, 0), giving(0, 0, 9), cells=[cell(version="v2")])
    assert random.exit_code == 0 and "from run to run" in random.cells[0].notes[0]


@pytest.mark.parametrize(
    ("compared", "budget", "code", "differs"),
    [
        ({"cosine": -0.58, "verdict": "mismatch"}, None, 0, True),
        ({"cosine": -0.58, "verdict": "mismatch"}, 0.99, 3, True),
        ({"verdict": "non_finite"}, 0.0, 3, True),
        ({"cosine": 0.999, "verdict": "match"}, 0.99, 0, False),
        ({}, 0.99, 4, False),
    ],
)
def test_a_gate_says_when_outputs_differ_and_fails_only_by_a_budget(nights, compared, budget, code, differs):
    nights.run(measured(), cells=[cell(backend="cpu")])
    outcome = against(measured(verdict="not_compared"), measured(verdict="not_compared"))
    outcome.baseline.compared_outputs = [OutputCheck(**Y, **compared)]

    report = nights.run(outcome, cells=[cell(backend="cpu", version="v2", similarity=budget)], gate=MAIN)

    assert (report.exit_code, "outputs differ" in report.headline) == (code, differs)


def test_a_gate_on_the_same_files_is_unchanged_however_noisy_and_keeps_its_budgets(nights):
    nights.run(measured())
    noisy = against(measured([1000.0] * 3), measured([700.0, 1000.0, 1500.0]))

    reports = [nights.run(noisy, cells=[cell(latency_us=limit)], gate=MAIN) for limit in (None, 900)]

    assert [(r.cells[0].gate.verdict, r.exit_code) for r in reports] == [("unchanged", 0), ("unchanged", 3)]


def test_a_budget_that_applies_to_no_cell_is_an_error_and_stops_a_gate(cli, tmp_path):
    folder = Folder(tmp_path)
    text = "devices: rb3\nbundles: new\nbackends: cpu\nbudgets: {output_error: 0.05}\nmodels: "

    (problem,) = folder.check(text + "a.onnx").problems
    assert (problem.line, problem.severity) == (4, "error") and "applies to no cell" in problem.message
    folder.file.write_text("models: a.onnx\nbudgets: {output_error: 0.05}")
    assert "applies to no cell" in cli("sweep", "run", folder.file, "--baseline", "a=b", code=2).stderr
    (planned,) = folder.plan(text + "{file: a.onnx, reference: b.onnx}").cells
    assert (planned.spec.reference.name, planned.budgets.output_error) == ("b.onnx", 0.05)


def test_warnings_reach_every_format_and_junit_has_the_attributes_that_jenkins_knows(nights):
    warnings = [Notice(code="clock_capped", message="Capped."), Notice(code="viewer_failed", message="No.")]

    report = nights.run(measured().model_copy(update={"warnings": warnings}))

    for form in ("text", "markdown", "junit", "html", "json"):
        text = nights.sweeps.render(report, form)
        assert "Capped." in text and "viewer" not in text
    root = ElementTree.fromstring(nights.sweeps.render(report, "junit"))
    assert root.attrib.keys() == {"name", "time", "tests", "failures", "errors"}
    assert all(float(each.get("time")) >= 0 for each in (root, root[0], root[0][0]))


def test_an_emulator_that_imitates_another_soc_starts_a_baseline(nights):
    nights.steady(2, measured(error=0.0, emulated=True))

    report = nights.run(measured(3000, error=0.01, emulated=True, emulated_soc="SM8650"))

    assert report.exit_code == 0 and "now imitates SM8650" in report.cells[0].marks[-1].message
