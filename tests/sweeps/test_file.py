"""Reading a sweep file: its labels, its mistakes, and the ways in which editors save it."""

import subprocess

import pytest
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from opfarm.errors import SpecError
from opfarm.sweeps.file import parser
from opfarm.sweeps.file import settings as run_settings
from opfarm_protocol.metrics import METRICS
from tests.sweeps.folders import Folder


@pytest.fixture
def folder(tmp_path):
    return Folder(tmp_path)


@pytest.mark.parametrize(
    ("second_line", "words"),
    [
        ("device: rb3", "Did you mean 'devices'?"),
        ("devices: rb33", "Did you mean 'rb3'?"),
        ("devices: sco=SM8650", "Did you mean 'soc'?"),
        ("devices: [soc=SM8650,os=android]", "two selectors"),
        ("devices: []", "is empty"),
        ("backends: qnn-hpt", "Did you mean 'qnn-htp'?"),
        ("backends: litert", "is a runtime"),
        ("runtimes: onnxrutime", "Did you mean 'onnxruntime'?"),
        ("runtimes: executorch", None),
        ("bundles: nwe", "Did you mean 'new'?"),
        ("run: {thread: 2}", "Did you mean 'threads'?"),
        ("run: {threads: 0}", "cannot be 0"),
        ("run: {threads:2}", "with a space"),
        ("run: {rounds: [3, 5]}", "takes one value"),
        ("run: {precision: 0.02}", "percentage"),
        ("options: {threads: 2}", "under `run`"),
        ("options: {htp_performance_mod: burst}", "Did you mean 'htp_performance_mode'?"),
        ("options: {htp_performance_mode: burst}", "No backend here"),
        ("budgets: {latency: 12}", "such as 12ms"),
        ("budgets: {latency: '1,5ms'}", "decimal point"),
        ("budgets: {model: aa, latency: 1ms}", "Did you mean 'a'?"),
        ("budgets: {memory: 0MB}", "memory cannot be 0"),
        ("budgets: {model: a}", "sets no limit"),
        ("exclude: {backend: xnnpack}", "matches no backend"),
        ("include: {model: z}", "matches no model"),
        ("labels: {commit: $SHA}", "{env: SHA}"),
        ("labels: {token: {env: OPFARM_TOKEN}}", "secrets"),
        ("schedule: 0 2 * *", "five fields"),
        ("schedule: {cron: '@daily', timezone: Europe/Berln}", "Did you mean 'Europe/Berlin'?"),
        ("models: b.onnx", "comes twice"),
        ("devices: *.x", "Put quotes"),
        ("\tdevices: rb3", "no tab"),
    ],
)
def test_a_mistake_is_named_with_its_line_and_the_way_out(folder, second_line, words):
    checked = folder.check(f"models: [a.onnx]\n{second_line}\n")

    (problem,) = checked.problems
    assert not checked.ok and problem.line == (2 if words else 1)
    assert (words or "executorch cannot run") in f"{problem.message} {problem.hint}"


@pytest.mark.parametrize(
    ("models", "words"),
    [
        ("aa.onnx", "Did you mean 'a.onnx'?"),
        ("{name: n, file: '*.onnx'}", "matches both"),
        ("{files: [a.onnx]}", "needs a `name`"),
        ("{name: n, file: '{SoC}.onnx'}", "no placeholder"),
        ("{name: n, file: '{soc}.onnx', devices: os=android}", "each: soc"),
        ("[{name: n, file: a.onnx}, {name: n, file: b.onnx}]", "Two models"),
        (f"{{name: {'n' * 201}, file: a.onnx}}", "Shorten it"),
    ],
)
def test_a_model_that_means_no_single_file_is_an_error(folder, models, words):
    (problem,) = folder.check(f"models: {models}").problems

    assert words in f"{problem.message} {problem.hint}"


def test_check_lists_every_mistake_and_run_refuses_with_the_same(folder, cli, sqlite_store):
    folder.file.write_text("models: a.onnx\nbackend: cpu\n\nrun: {rounds: many}\ndevices: gone\n")

    checked = cli("sweep", "check", folder.file, code=2).stdout
    refused = cli("sweep", "run", folder.file, code=2).stderr

    assert all(f"nightly.yaml:{line}: error" in checked.replace("\n", "") for line in (2, 4, 5))
    assert "line 2" in refused and "line 4" in refused and cli.json("sweep", "list") == []


def test_check_shows_the_expansion_and_stores_nothing(folder, cli, sqlite_store):
    folder.file.write_text("models: '*.onnx'\nbudgets: {latency: 5ms}")
    before = set(cli.home.rglob("*"))

    shown = cli("sweep", "check", folder.file, "--label", "commit=abc").stdout

    assert all(words in shown for words in ("b.onnx", "5.00 ms", "2 cells of at most 5,000", "commit=abc"))
    assert set(cli.home.rglob("*")) == before


def test_labels_stay_as_typed_or_are_looked_up_and_the_command_line_wins(folder, monkeypatch):
    git = ["git", "-C", folder.path, "-c", "user.name=t", "-c", "user.email=t@example.invalid"]
    for command in (["init", "-q"], ["commit", "-qm.", "--allow-empty"], ["rev-parse", "HEAD"]):
        head = subprocess.run([*git, *command], check=True, capture_output=True, text=True).stdout.strip()
    (folder.path / "VERSION").write_text("\ufeff2.0\r\nnotes")
    monkeypatch.setenv("BUILD", "77")
    text = """
    models: a.onnx
    labels:
      {sdk: 1.10, short: 012e3, commit: {git: .}, version: {file: VERSION}, build: {env: BUILD},
       spare: {env: NOT_SET, default: none}, lost: {env: NOT_SET}, branch: main}"""

    checked = folder.check(text, branch="dev")

    typed = {"sdk": "1.10", "short": "012e3", "spare": "none", "branch": "dev"}
    assert checked.labels == typed | {"commit": head, "version": "2.0", "build": "77"}
    assert checked.ok and [problem.severity for problem in checked.problems] == ["warning"]
    with pytest.raises(SpecError, match="cannot be stored"):
        folder.check(text, branch="x" * 201)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_from_windows_with_anchors_reads_the_same(folder, encoding):
    text = "x-quick: &quick {threads: 2}  # é\r\nmodels:\r\n- file: a.onnx \r\n  run: {<<: *quick}\r\n"

    assert folder.cells(text.encode(encoding), "configuration") == ["onnxruntime/cpu threads=2"]


_WORDS = [
    "a.onnx",
    "*",
    "**/",
    "rb3",
    "os=android",
    "=",
    "cpu",
    "1",
    "-1",
    "5ms",
    "",
    "{soc}",
    "~x",
    "\0",
    "é",
]
_LIMITS = [metric.budget_key for metric in METRICS.values()]
_KEYS = sorted({*parser._TOP, *parser._MODEL, *parser._MATCH, *_LIMITS, "match", "each", "soc", "git"})
_VALUES = st.recursive(
    st.none() | st.sampled_from(_WORDS),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from([*_KEYS, *run_settings.RUN_SETTINGS]), inner, max_size=2)
    ),
    max_leaves=4,
)


@settings(derandomize=True, deadline=None, max_examples=150, suppress_health_check=list(HealthCheck))
@given(st.sampled_from(parser._TOP), st.sampled_from(parser._MODEL), _VALUES, st.booleans())
def test_any_file_gives_cells_or_a_problem_on_one_of_its_lines(folder, top, own, value, in_model):
    model = {"name": "n", "file": "a.onnx"}
    text = yaml.safe_dump({"models": [model | {own: value}]} if in_model else {"models": [model], top: value})

    checked = folder.check(text)

    assert checked.cells or not checked.ok
    assert all(1 <= problem.line <= text.count("\n") and problem.hint for problem in checked.problems)
