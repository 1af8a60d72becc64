"""Both ONNX Runtime runners on an aarch64 board, through the command line, with nothing prepared for it."""

import platform

import onnxruntime

from tests.lab.packages import CACHE
from tests.user import QUICK


def layout(job):
    ops = sorted((op["name"], op["type"], op["backend"]) for op in job["ops"])
    return ops, [(partition["backend"], partition["nodes"]) for partition in job["partitions"]]


def test_an_arm_board_reports_the_same_ops_and_partitions_as_this_host(cli, arm_board, network, monkeypatch):
    monkeypatch.setenv("OPFARM_CACHE", str(CACHE / "opfarm"))
    cli.add("arm", arm_board)
    run = ("run", network[1], *QUICK, "--threads", 1)
    local = layout(cli.json(*run))
    assert local[0] == [("dense", "MatMul", "cpu"), ("scores", "Softmax", "cpu")]

    for kind in ("python", "native"):
        job = cli.json(*run, "--device", "arm", "--runner", kind)

        assert (job["status"], job["device"]["arch"]) == ("succeeded", "aarch64")
        assert (job["runtime"]["runner"], job["runtime"]["version"]) == (kind, onnxruntime.__version__)
        assert job["runtime"]["emulated"] == arm_board.emulated
        assert [len(samples) for samples in job["latency_us"]["rounds"]] == [3]
        assert layout(job) == local
    platforms = cli.json("bundle", "show", job["runtime"]["bundle"])["platforms"]
    assert platforms == sorted({"aarch64 glibc", f"{platform.machine()} glibc"})
    arm_board.wait_until_idle()
