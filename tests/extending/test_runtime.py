"""A runtime is one folder and one line in the registry. This module is the folder of a toy one."""

import re
from pathlib import Path

import pytest

from opfarm.analysis.breakdown import Breakdown, set_shares
from opfarm.importing.format import Format, ImportedProfile, measurements_of
from opfarm.models.description import ModelDescription
from opfarm.runtimes.base import Driver, Runtime
from opfarm.runtimes.diagnosis import Signature
from opfarm.runtimes.options import check_options
from opfarm.runtimes.registry import RUNTIMES, runtime_named
from opfarm.runtimes.rounds import Command, Setup
from opfarm_protocol.result import Op, RuntimeInfo
from tests.user import QUICK

SOURCE = Path(__file__).parents[2]
# The model is its own profile: each line after the first is an op and its time.
RUNNER = """
grep jammed "$1" && exit 1
cp "$1" profile.txt
printf '{"source": "runner", "seq": %s, "kind": %s}\\n' \\
    0 '"hello", "protocol": 1, "program": "abacus"' \\
    1 '"samples", "phase": "timed", "times_ns": [40000, 40000, 40000]' \\
    2 '"done"' >> records.jsonl
"""


def breakdown_of(source):
    rows = [line.split() for line in source.lines()][1:]
    ops = [Op(name=name, type="Slide", backend="beads", time_us=float(time)) for name, time in rows]
    set_shares(ops)
    return Breakdown(level="detailed", ops=ops)


def import_profile(sources):
    (source,) = sources.values()
    return ImportedProfile(measurements_of(breakdown_of(source), RuntimeInfo(name="abacus")))


class AbacusDriver(Driver):
    def __init__(self, spec, bundle, device):
        super().__init__(spec, bundle, device)
        self.command = Command(["sh", "-c", RUNNER, "sh", f"{device.stage('model', spec.model.files)}/model"])
        self.setup = Setup(runtime=RuntimeInfo(name=spec.runtime, options=spec.options))

    def timed(self, name, loop):
        return self.device.run(name, "timed", self.command)

    def profile(self, loop):
        self.device.run("profile", "profile", self.command)


class Abacus(Runtime):
    name, title, suffixes = "abacus", "The abacus", (".abacus",)
    backends, default_backend = ("beads", "pebbles"), "beads"
    options = {"hands": ("one", "two")}
    failures = (Signature("jammed", "A rod is bent.", "Straighten it."),)

    def accepts(self, path, head):
        return head.startswith(b"ABACUS")

    def describe(self, request):
        check_options(request.options, self.options, self.title)
        return ModelDescription({"model": request.path}, [], self.choose_backend(request))

    def start(self, spec, bundle, device):
        return AbacusDriver(spec, bundle, device)

    def collate(self, spec, rounds, files):
        return breakdown_of(rounds[-1].source(files, "profile.txt"))

    def import_formats(self):
        return [
            Format(
                "abacus", "abacus profile", lambda source: source.head.startswith(b"ABACUS"), import_profile
            )
        ]


@pytest.fixture
def toy(tmp_path, monkeypatch):
    monkeypatch.setitem(RUNTIMES, "abacus", f"{__name__}:Abacus")
    (tmp_path / "sum.abacus").write_text("ABACUS\ncarry 30\nunits 10\n")
    return tmp_path / "sum.abacus"


def test_it_runs_from_the_command_line_and_is_reported(cli, toy, tmp_path):
    result = cli.json("run", toy, "--backend", "pebbles", "--option", "hands=two", *QUICK)
    assert (result["runtime"]["name"], result["runtime"]["backend"]) == ("abacus", "pebbles")
    assert result["latency_us"]["median"] == 40
    assert {op["name"]: op["share"] for op in result["ops"]} == {"carry": 0.75, "units": 0.25}

    cli("export", result["id"], "-o", tmp_path / "report.html")
    for report in (cli("job", "show", result["id"]).stdout, (tmp_path / "report.html").read_text()):
        assert all(word in report for word in ("abacus", "hands=two", "carry"))


def test_its_mistakes_and_failures_are_named(cli, toy):
    assert "Did you mean 'beads'?" in cli("run", toy, "--backend", "beeds", code=2).stderr
    assert "Did you mean 'hands'?" in cli("run", toy, "--option", "hand=one", code=2).stderr
    toy.write_text("ABACUS\njammed 1\n")
    assert cli.json("run", toy, *QUICK, code=1)["error"]["message"].startswith("local: A rod is bent.")


def test_its_profiles_are_imported(cli, toy):
    assert [op["name"] for op in cli.json("import", toy)["ops"]] == ["carry", "units"]


def test_a_sweep_finds_its_files_backends_and_options(cli, toy):
    sweep = toy.with_name("nightly.yaml")
    sweep.write_text(
        "models: '*'\ndevices: local\nbackends: pebbles\noptions: {hands: two}\nrun: {rounds: 1}\n"
    )
    (cell,) = cli.json("sweep", "run", sweep)["cells"]
    assert (cell["configuration"], cell["error"]) == ("abacus/pebbles hands=two", None)


@pytest.mark.parametrize("name", RUNTIMES)
def test_a_runtime_is_named_in_the_registry_and_at_most_three_other_files(name):
    # The wheel onnxruntime-qnn is where every runtime gets QNN from.
    spelling = re.compile(f"({name}|{runtime_named(name).title})(?![-_]qnn)", re.IGNORECASE)
    files = [
        path.relative_to(SOURCE)
        for folder in ("orchestrator", "protocol")
        for path in (SOURCE / folder).rglob("*.*")
        if path.suffix != ".pyc" and name not in path.parts and spelling.search(path.read_text())
    ]
    assert Path("orchestrator/opfarm/runtimes/registry.py") in files
    assert len(files) <= 4, files
    assert [path for path in files if "analysis" in path.parts] == []
