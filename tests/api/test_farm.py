"""`Farm`, in a script and in a notebook."""

import functools
import html
import subprocess

import numpy as np
import pytest
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

import opfarm
from opfarm.api import notebook
from opfarm.api.operations.uploads import NewSpec
from opfarm.api.options import RunOptions
from opfarm.cli.run import submit
from opfarm.diagnostics.findings import CheckResult
from tests import networks
from tests.api.manual import example
from tests.api.samples import OWN_PROGRAM, PROFILES
from tests.bundles.builds import folder
from tests.cli.commands import commands
from tests.sweeps.nights import Nights, measured

GROUPS = {"job": "jobs", "device": "devices", "bundle": "bundles", "sweep": "sweeps"}
RENAMED = {
    "import": "import_profiles",
    "bundle build-runner": "bundles.build_runner",
    "device import": "devices.import_file",
    "sweep schedule": "schedules.add",
    "token create": "admin.create_token",
    "token list": "admin.list_tokens",
    "token revoke": "admin.revoke_token",
    **{name: f"admin.{name}" for name in ("backup", "restore", "prune")},
}
ONLY_COMMANDS = {"demo", "completion", "worker", "serve", "beat"}
SIDE_ROW = {"across": {}, "side": {"threads": 1}, "first": True, "latency_us": 100}
TUNED = {
    "verdict": "faster",
    "headline": "Found.",
    "best": {"threads": 2},
    "ratio": 0.6,
    "ci95": (0.5, 0.7),
    "flags": ["--threads", "2"],
    "code": None,
    "cpus": [4, 5],
    "model": {"name": "<b>m"},
    "device": "rb3",
    "runtime": {"name": "r"},
    "job": "j",
    "spent_s": 9,
    "complete": True,
    "offered": 3,
    "warnings": [],
    "tried": [{"settings": {"threads": 2}, "outcome": "best", "ratio": 0.6}],
}


@pytest.fixture
def farm(sqlite_store):
    with opfarm.Farm() as opened:
        yield opened


def test_every_command_has_its_method(farm):
    for path, command in commands():
        if not hasattr(command, "commands") and path[0] not in ONLY_COMMANDS:
            name = RENAMED.get(" ".join(path), ".".join([GROUPS.get(path[0], path[0]), *path[1:]]))
            assert callable(functools.reduce(getattr, name.split("."), farm)), path


def test_the_flags_the_keywords_and_the_request_are_the_same_options():
    keywords = set(RunOptions.__annotations__)
    assert {parameter.name for parameter in submit.params} - {"model", "each", "as_json"} == keywords
    of_the_queue = {"device", "priority", "labels", "idempotency_key"}
    assert set(NewSpec.model_fields) - {"model", "files", "reference_files"} == keywords - of_the_queue


def test_the_manuals_script_runs(sqlite_store, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    networks.classifier(tmp_path / "model.onnx")
    names = {}

    exec(example("python", "opfarm.Farm()").replace("rounds=3", "rounds=1, iterations=2"), names)

    assert "squashed" in capsys.readouterr().out and "squashed" in (tmp_path / "report.html").read_text()
    assert isinstance(names["result"], opfarm.Result) and names["result"].labels == {"build": "7"}


def test_the_manuals_curl_commands_queue_a_job(server, tmp_path, monkeypatch):
    networks.classifier(tmp_path / "model.onnx")
    for name, value in {
        "OPFARM_URL": server.url,
        "OPFARM_TOKEN": server.token("user"),
        "no_proxy": "*",
    }.items():
        monkeypatch.setenv(name, value)
    for _ in range(2):
        assert subprocess.check_output(["sh", "-c", example("sh", "curl")], cwd=tmp_path) == b"queued\n"
    assert [job.model.name for job in server.farm("viewer").jobs.list()] == ["model.onnx"]


def test_an_array_is_the_same_input_as_its_file(farm, model, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    values = np.arange(32, dtype="f").reshape(1, 32)
    np.save(tmp_path / "x.npy", values)

    # One key is refused for two requests that differ.
    givens = ({"x": values}, {"x": "~/x.npy"}, tmp_path / "x.npy")
    jobs = {farm.submit(f"~/{model.name}", inputs=given, idempotency_key="k").id for given in givens}

    assert len(jobs) == 1
    with pytest.raises(opfarm.OpfarmError, match=r"needs the shape \[1, 32\]"):
        farm.submit(model, inputs={"x": [1.0, 2.0]})


def test_one_value_serves_for_a_list_and_a_slip_is_named(farm, model):
    imported = farm.import_profiles(str(PROFILES[0]), labels={"build": 7})
    assert [job.id for job in farm.jobs.list(status="succeeded", labels={"build": 7})] == [imported.id]
    for slip, words in [
        (lambda: farm.submit(model, iteration=2), "no option 'iteration'"),
        (lambda: farm.submit(model, rounds="many"), "rounds cannot be 'many'"),
        (lambda: farm.submit_each(model, "phone"), "each cannot be 'phone'"),
        (lambda: farm.jobs.list(status="done"), "no status 'done'"),
        (farm.dashboard, "No farm is up"),
    ]:
        with pytest.raises(opfarm.OpfarmError, match=words):
            slip()


@pytest.fixture
def display(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    shell = InteractiveShell.instance(config=Config(HistoryManager={"enabled": False}))
    yield lambda value: shell.display_formatter.format(value)[0]
    shell.cleanup()
    InteractiveShell.clear_instance()


def test_a_notebook_shows_each_value_as_the_cli_does(display, farm, sqlite_store, tmp_path):
    job = farm.import_profiles(PROFILES, model="<b>two")
    report = Nights(sqlite_store).run(measured())
    bundle = farm.bundles.add("own", folder(tmp_path / "own", OWN_PROGRAM))
    farm.devices.drain("rb3", reason="new image")
    shown = [
        (job, "odd_one"),
        (farm.jobs.list()[:5], job.id),
        (farm.jobs.logs(farm.jobs.list()[0]), "Succeeded"),
        (farm.compare(job, job), "<b>two"),
        (farm.devices.show("rb3"), "SM8650"),
        (farm.devices.list(), "SM8650"),
        (farm.devices.history("rb3"), "new image"),
        ([CheckResult(subject="host", check="disk", status="ok", message="It has room.")], "It has room."),
        (bundle, "own"),
        ([bundle], "own"),
        (farm.status(), str(sqlite_store.home.name)),
        (report, "nightly"),
        (farm.sweeps.show(report.id), "nightly"),
        (farm.sweeps.list(), "nightly"),
        (farm.sweeps.series(), "rb3"),
        (farm.sweeps.history(farm.sweeps.series()[0].id), "c1"),
        (opfarm.SideTable(margin=0.02, interleaved=True, rows=[SIDE_ROW]), "100 µs"),
        (opfarm.Tuning.model_validate(TUNED), "--threads 2"),
    ]

    assert len(shown) == len(notebook._ONE) + len(notebook._MANY)
    for value, words in shown:
        forms = display(value)
        assert html.escape(words) in forms["text/html"] and "<b>" not in forms["text/html"], forms[
            "text/html"
        ]
        assert isinstance(value, list) or words in forms["text/plain"]
    assert display([1, 2]) == {"text/plain": "[1, 2]"} and "text/html" not in display([job, 1])
    assert "<testsuite" in farm.sweeps.render(report, "junit")
