"""Sweeps of real models, through the command line."""

import os
import shutil
import signal
import subprocess
from contextlib import closing

import numpy as np
import pytest
import yaml
from junitparser import JUnitXml
from sqlalchemy import update

from opfarm import Farm
from opfarm.store.database import now
from opfarm.store.tables.sweeps import ScheduleRow
from tests import networks
from tests.lab import slack
from tests.lab.machine import wait_until
from tests.serving import Server
from tests.sweeps.folders import EXAMPLES
from tests.user import PROGRAM


def write_model(path, *, costly=False):
    """The costly op is 100 million multiplications, in a model of about 50,000."""
    extra = "costly = MatMul(wide, w)" if costly else "costly = Identity(wide)"
    graph = f"""g (float[1, 1024] x) => (float y) {{
        squashed = Erf(x)
        wide = Expand(squashed, shape)
        {extra}
        y = ReduceMax<keepdims = 0>(costly)
    }}"""
    weights = {"w": (1024, 2048)} if costly else {}
    return networks.save(path, graph, shape=np.array([48, 1024]), **weights)


def write_sweep(folder, *, rounds, devices="local"):
    write_model(folder / "net.onnx")
    (folder / "COMMIT").write_text("good")
    (folder / "nightly.yaml").write_text(
        f"name: nightly\nmodels: ['*.onnx']\ndevices: [{devices}]\nlabels: {{commit: {{file: COMMIT}}}}\n"
        f"run: {{rounds: {rounds}, iterations: 9, warmup: 2, threads: 1}}\n"
    )
    return folder / "nightly.yaml"


@pytest.fixture
def webhook(monkeypatch):
    """The calls that have arrived."""
    with slack.listening(monkeypatch) as receiver:
        yield receiver.calls


def test_a_model_gains_a_costly_op_overnight_and_the_report_names_it(
    cli, sqlite_store, farm_up, openssh_board, webhook, tmp_path
):
    """Through two beats, Redis and a worker. Only the wait for the night is cut short."""
    cli.add("board", openssh_board)
    cli("sweep", "schedule", write_sweep(tmp_path, devices="board", rounds=2), "--cron", "0 2 29 2 *")
    farm_up()
    second_beat = cli.start("beat")

    def night(number):
        with sqlite_store.write() as session:
            session.execute(update(ScheduleRow).values(next_at=now(session)))
        told = lambda: [call for call in webhook if call["details"]["event"] == "sweep"][number - 1 :]  # noqa: E731
        return wait_until(told, f"night {number}", limit_s=400)[0]

    assert night(1)["details"]["exit_code"] == 0
    write_model(tmp_path / "net.onnx", costly=True)
    (tmp_path / "COMMIT").write_text("bad")
    assert "The op to blame: costly (MatMul)" in night(2)["text"]

    report = cli.json("sweep", "report", code=3)
    worst = report["regressions"][0]
    assert (worst["kind"], worst["device"], worst["since"]["labels"]["commit"]) == ("latency", "board", "bad")
    assert (worst["culprits"][0]["name"], worst["culprits"][0]["type"]) == ("costly", "MatMul")
    assert report["slot"] and report["cells"][0]["reruns"]
    assert "The op to blame: costly (MatMul)" in cli("sweep", "report", code=3).stdout
    assert second_beat.poll() is None and len(cli.json("sweep", "list")) == 2


def test_the_example_ci_job_gates_its_own_files_from_another_machine(cli, sqlite_store, tmp_path):
    """Its commands run in a shell, with a user's token. This process stands in for the farm's worker."""
    nightly, checkout = tmp_path / "nightly", tmp_path / "checkout"
    for folder, rounds in ((nightly, 1), (checkout, 3)):
        folder.mkdir()
        write_sweep(folder, rounds=rounds)
    cli("sweep", "run", nightly / "nightly.yaml", "--label", "branch=main")
    shutil.rmtree(nightly)
    write_model(checkout / "net.onnx", costly=True)
    steps = yaml.safe_load((EXAMPLES / "pull-request.yml").read_text())["jobs"]["gate"]["steps"]
    script = "\n".join(step["run"] for step in steps if "opfarm sweep" in step.get("run", ""))

    with closing(Server(sqlite_store)) as server:
        env = {"OPFARM_URL": server.url, "OPFARM_TOKEN": server.token("user"), "GITHUB_HEAD_REF": "pull"}
        env |= {"OPFARM_HOME": str(tmp_path / "unused"), "PATH": f"{PROGRAM.parent}:{os.environ['PATH']}"}
        options = {"cwd": checkout, "env": os.environ | env, "stderr": subprocess.PIPE, "text": True}
        with subprocess.Popen(["sh", "-ec", script], **options) as ci:
            try:
                said = ci.stderr.readline()
                assert said.startswith("Sweep "), said
                report = cli.json("sweep", "run", "--resume", said.split()[1].rstrip("."), code=3)
                ci.communicate()
            finally:
                ci.kill()

    job = cli.json("job", "show", report["cells"][0]["job"])
    (point,) = cli.json("sweep", "history", cli.json("sweep", "history")[0]["id"])["points"]
    assert (ci.returncode, job["owner"], job["labels"]["branch"]) == (3, "user", "pull")
    assert job["baseline"]["model"]["sha256"] == point["model_sha256"] != job["model"]["sha256"]
    assert "The op to blame: costly" in (checkout / "report.md").read_text()
    assert f"opfarm compare {job['id']}" in (checkout / "report.md").read_text()
    assert JUnitXml.fromfile(str(checkout / "junit.xml")).failures == 1 and not (tmp_path / "unused").exists()


@pytest.mark.parametrize("end", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_sweep_resumes_where_it_was(cli, sqlite_store, tmp_path, end):
    sweep = write_sweep(tmp_path, devices="local, absent", rounds=1)
    for name in "ab":
        write_model(tmp_path / f"{name}.onnx")
    running = cli.start("sweep", "run", sweep)
    with Farm(cli.home) as farm:
        done = wait_until(lambda: farm.jobs.list(status=["succeeded"]), "the first job")
    running.send_signal(end)
    running.communicate(timeout=60)

    report = cli.json("sweep", "run", sweep, code=1)

    assert report["counts"] == {"measured": 3, "hole": 3}
    assert done[0].id in {cell["job"] for cell in report["cells"]}
    assert len(cli.json("sweep", "list")) == 1 and len(cli.json("job", "list")) == 3


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (("run",), "Give a sweep file"),
        (("run", "s.yaml", "--fail-above", "3%"), "needs a baseline"),
        (("run", "s.yaml", "--baseline", "main"), "LABEL=VALUE"),
        (("run", "s.yaml", "--baseline", "a=b", "--fail-above", "3"), "3%"),
        (("run", "s.yaml", "--baseline", "a=b", "--detach"), "--detach"),
        (("run", "s.yaml", "-o", "nowhere/r.md"), "Cannot write"),
        (("run", "s.yaml", "-o", "r.doc"), "--format"),
        (("run", "--resume", "abcdef"), "There is no sweep"),
        (("report",), "No sweep has been run"),
        (("accept",), "--all"),
        (("history", "7"), "no such history"),
    ],
)
def test_bad_usage_is_refused_before_anything_runs(cli, sqlite_store, arguments, words):
    assert words in cli("sweep", *arguments, code=2).stderr
