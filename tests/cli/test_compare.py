import json
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jsonschema
import pytest

import opfarm
from opfarm.analysis.latency import summarize_latency
from opfarm.store import jobs
from opfarm.store.database import Store
from tests import networks
from tests.lab.machine import wait_until
from tests.user import ENDLESS, QUICK, codes

ROOT = Path(__file__).parents[2]
FIXTURES = ROOT / "tests/fixtures"
ETDUMP = FIXTURES / "executorch/xnnpack.etdump"


@pytest.fixture
def costly(tmp_path):
    """The classifier, and one op that takes some hundred times as long as all the others."""
    graph = """g (float[1, 32] x) => (float[1, 8] scores, float[512, 512] square) {
        hidden = MatMul(x, w1)
        squashed = Erf(hidden)
        logits = MatMul(squashed, w2)
        scores = Softmax(logits)
        wide = Mul(hidden, w3)
        square = MatMul(wide, w4)
    }"""
    return networks.save(tmp_path / "costly.onnx", graph, w1=(32, 32), w2=(32, 8), w3=(512, 1), w4=(32, 512))


def stored(cli, *medians):
    """An imported job whose rounds are then set, since no real run's verdict is certain."""
    job = cli.json("import", ETDUMP)["id"]
    with opfarm.Farm(cli.home) as farm:
        result = farm.jobs.show(job)
    result.latency_us = summarize_latency([[median] for median in medians], profiled=False)
    store = Store(cli.home)
    with store.write() as session:
        jobs.save_measurements(jobs.find_job(session, job), result)
    store.close()
    return job


def test_two_files_run_interleaved_and_the_new_op_is_named(cli, model, costly, tmp_path):
    page = tmp_path / "report.html"
    made = cli.json("compare", model, costly, "--rounds", 3, "--iterations", 5, "--threads", 1, "-o", page)

    assert (made["interleaved"], made["a"]["name"], made["b"]["name"]) == (True, model.name, costly.name)
    assert made["ci95"][0] <= made["ratio"] <= made["ci95"][1]
    assert made["ratio"] > 2
    assert len(made["a"]["round_medians_us"]) == len(made["b"]["round_medians_us"]) == 3
    assert {change["name"] for change in made["ops"] if change["status"] == "added"} == {"wide", "square"}
    assert "square" in page.read_text()

    job = made["b"]["job"]
    assert cli.json("compare", job) == made
    again = cli("compare", job[:6])
    assert " ".join(again.stdout.split()).startswith(made["headline"]) and not again.stderr
    schema = json.loads((ROOT / "docs/schema/result.schema.json").read_text())
    jsonschema.validate(json.loads(cli("export", job, "--format", "json").stdout), schema)


def test_one_model_is_varied_and_a_gate_without_an_interval_is_undecided(cli, model):
    made = cli.json(
        "compare", model, "--vary", "threads=1,2", *QUICK, "--level", "off", "--fail-above", "3%", code=4
    )

    assert made["differences"][0] == {"subject": "options", "name": "threads", "a": "1", "b": "2"}
    assert (made["a"]["name"], made["verdict"], made["ci95"]) == ("threads=1", "too_noisy", None)


def test_a_remote_user_runs_a_job_again_against_a_file_though_its_own_is_gone(
    cli, server, model, costly, tmp_path, monkeypatch
):
    """The server has no worker, so a thread of the test runs the job on its side."""
    with opfarm.Farm(server.store.home) as own:
        old = own.run(model, rounds=1, iterations=3, warmup=1, threads=1, level="off")
    model.unlink()
    monkeypatch.setenv("OPFARM_URL", server.url)
    monkeypatch.setenv("OPFARM_TOKEN", server.token("user"))

    def work():
        with opfarm.Farm(server.store.home) as own:
            own.jobs.wait(wait_until(lambda: own.jobs.list(status=["queued"]), "the comparison")[0])

    with ThreadPoolExecutor(1) as pool:
        worked = pool.submit(work)
        made = cli.json("compare", old.id, costly, "--rounds", 1, "--fail-above", "3%", code=4)
        worked.result()

    assert made["interleaved"] and made["a"]["job"] != old.id
    assert (made["a"]["name"], made["b"]["name"]) == (model.name, costly.name)
    assert made["a"]["runtime"]["threads"] == made["b"]["runtime"]["threads"] == 1
    apart = cli.json("compare", old.id, made["b"]["job"], "--margin", "5%")
    assert (apart["a"]["job"], apart["interleaved"], apart["margin"]) == (old.id, False, 0.05)
    cli("export", old.id, "-o", tmp_path / "job.json")
    assert json.loads((tmp_path / "job.json").read_text())["latency_us"]["count"] == 3


def test_only_a_gate_turns_a_verdict_into_an_exit_code(cli):
    usual, slow, noisy = (
        stored(cli, 1000, 1001, 999),
        stored(cli, 1100, 1101, 1099),
        stored(cli, 700, 1000, 1500),
    )

    assert cli("compare", usual, slow).stdout.startswith("B is slower by 10.0%")
    assert cli.json("compare", usual, noisy)["verdict"] == "too_noisy"
    assert cli.json("compare", usual, usual)["verdict"] == "no_change"
    assert cli.json("compare", usual, slow, "--margin", "15%")["verdict"] == "no_change"
    assert "Gate failed" in cli("compare", usual, slow, "--fail-above", "3%", code=3).stdout
    cli("compare", usual, slow, "--fail-above", "12%")
    cli("compare", slow, usual, "--fail-above", "3%")
    cli("compare", usual, noisy, "--fail-above", "3%", code=4)


def test_imported_profiles_are_compared_but_never_an_emulators_with_hardware(cli):
    names = ("qnn_two_partitions", "fallback_at_the_end")
    a, b = (
        cli.json("import", *(FIXTURES / f"onnxruntime/{n}.{e}" for e in ("json", "csv")))["id"] for n in names
    )

    made = cli.json("compare", a, b)
    assert {"emulated", "profiled_latency", "estimated_op_times", "not_interleaved"} <= codes(made)
    assert any(change["delta_cycles"] for change in made["ops"])
    assert cli.json("compare", a, cli.json("import", ETDUMP)["id"])["ratio"] is None


def test_a_side_that_fails_gives_its_error_and_exit_code_1(cli, model, tmp_path):
    broken = networks.save(
        tmp_path / "broken.onnx", "g (float[2] x) => (float[2] y) { y = MatMul(x, w) }", w=(3, 3)
    )

    failed = cli.json("compare", broken, model, *QUICK, code=1)
    assert (failed["status"], failed["error"]["kind"]) == ("failed", "model")
    assert "The baseline: " in failed["error"]["message"]


def test_bad_input_is_refused_before_anything_runs(cli, model, tmp_path):
    job = cli.json("import", ETDUMP)["id"]
    for arguments, said in [
        ((model,), "nothing to compare"),
        ((job,), "ran one model alone"),
        ((job, "ffff0000"), "no job 'ffff0000'"),
        ((model, "missing.onnx"), "missing.onnx"),
        ((job, model), "was imported"),
        ((job, model, "--vary", "threads=1,2"), "--vary cannot apply"),
        ((job, job, "--threads", 2), "threads cannot apply"),
        ((model, model, "--fail-above", "3"), "such as 3%"),
        ((model, model, "--margin", "100%"), "margin cannot be"),
        ((model, model, "--sustained", 60), "cannot be interleaved"),
        ((model, "--vary", "bundle=nowhere,system"), "no bundle 'nowhere'"),
        ((model, model, "-o", tmp_path / "missing/a.html"), "Cannot write"),
        ((model, model, "-o", tmp_path / "a.pdf"), ".html"),
    ]:
        assert said in cli("compare", *arguments, code=2).stderr
    assert [listed["id"] for listed in cli.json("job", "list")] == [job]


def test_ctrl_c_cancels_the_job(cli, model):
    with opfarm.Farm(cli.home) as farm:
        assert not farm.jobs.list()
        process = cli.start("compare", model, model, *ENDLESS)
        wait_until(lambda: farm.jobs.list(status=["running"]), "the job to run")

    process.send_signal(signal.SIGINT)
    process.communicate(timeout=100)

    assert process.returncode == 130
    assert [job["status"] for job in cli.json("job", "list")] == ["cancelled"]
