"""`opfarm compare` with more than two sides, on the real ONNX Runtime."""

import csv
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

import opfarm
from tests import networks
from tests.cli.test_compare import stored
from tests.lab.machine import wait_until
from tests.user import ENDLESS, QUICK

FAST = (*QUICK, "--level", "off")


@pytest.fixture
def unloadable(tmp_path):
    return networks.save(
        tmp_path / "bad.onnx", "g (float[2] x) => (float[2] y) { y = MatMul(x, w) }", w=(3, 3)
    )


def test_a_side_that_fails_is_a_row_and_the_others_are_judged(cli, model, tmp_path):
    vary = ("--vary", "backend=cpu,xnnpack,cpu", "--across", f"model={tmp_path}/*.onnx")
    first, failed, same = cli.json("compare", *vary, *FAST, "-o", tmp_path / "t.csv", code=1)["rows"]

    assert (first["across"], failed["side"]) == ({"model": model.name}, {"backend": "xnnpack"})
    assert (first["ratio"], first["job"], first["error"]) == (1, same["job"], None)
    assert same["ratio"] > 0 and same["similarity"] == pytest.approx(1) and same["peak_memory_bytes"]
    assert "onnxruntime-android" in failed["error"]["hint"] and failed["latency_us"] is None
    with (tmp_path / "t.csv").open() as file:
        assert [row["job"] for row in csv.DictReader(file)] == [row["job"] for row in (first, failed, same)]
    assert cli.json("compare", same["job"])["ratio"] == same["ratio"]


def test_on_a_remote_farm_the_others_run_alone_if_the_first_fails(server, model, unloadable):
    """The server has no worker, so the test runs the jobs on its side."""
    quick = {"rounds": 1, "iterations": 3, "warmup": 1, "level": "off", "idempotency_key": "once"}
    with (
        opfarm.Farm(url=server.url, token=server.token("user")) as farm,
        opfarm.Farm(server.store.home) as own,
        ThreadPoolExecutor(1) as pool,
    ):
        asked = pool.submit(farm.compare, unloadable, model, across={"threads": [1]}, **quick)
        while wait_until(lambda: asked.done() or own.jobs.list(status=["queued"]), "a job") is not True:
            own.jobs.wait_all(own.jobs.list(status=["queued"]))
        first, other = asked.result().rows

        assert (first.error.kind, first.ratio) == ("model", None) and "baseline" not in first.error.message
        assert other.latency_us and other.best and (other.ratio, other.verdict, other.error) == (None,) * 3
        assert farm.compare(unloadable, model, across={"threads": [1]}, **quick) == asked.result()


def test_stored_jobs_make_a_table_and_a_gate_its_exit_code(cli):
    usual, slow, noisy = (
        stored(cli, *times) for times in [(999, 1000, 1001), (1099, 1100, 1101), (700, 1000, 1500)]
    )

    shown = cli("compare", usual, slow, noisy).stdout
    assert "1 slower, 1 too noisy" in shown and "1.10× (1.10–1.10)" in shown and "different times" in shown
    assert "Gate failed for 1 side" in cli("compare", usual, slow, noisy, "--fail-above", "3%", code=3).stdout
    cli("compare", usual, slow, noisy, "--fail-above", "20%", code=4)
    cli("compare", usual, slow, usual, "--fail-above", "20%")
    cli("compare", usual, slow, usual, "--min-similarity", "0.9", code=4)


def test_a_table_that_cannot_work_is_refused_before_anything_runs(cli, model):
    for arguments, said in [
        ((), "Missing argument"),
        ((model, model, "ffff0000"), "all model files or all jobs"),
        ((model, "--vary", "threads=1,2,4", "--device", "nowhere"), "nowhere"),
        ((model, "--vary", "colour=red,green,blue"), "colour"),
        ((model, "--across", "threads=1,2", "--fail-above", "3%"), "only one side"),
        ((model, model, "--across", "threads=" + ",".join(map(str, range(1, 130)))), "258 cells"),
    ]:
        assert said in cli("compare", *arguments, code=2).stderr
    assert not cli.json("job", "list")


def test_ctrl_c_cancels_every_job(cli, model):
    with opfarm.Farm(cli.home) as farm:
        assert not farm.jobs.list()
        process = cli.start("compare", model, model, model, *ENDLESS)
        wait_until(lambda: farm.jobs.list(status=["running"]), "a job to run")

    process.send_signal(signal.SIGINT)
    process.communicate(timeout=100)

    assert process.returncode == 130
    assert [job["status"] for job in cli.json("job", "list")] == ["cancelled"] * 2
