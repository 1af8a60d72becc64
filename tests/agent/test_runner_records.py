"""The contract of docs/agent.md, on every runner: records, counts, budgets and memory."""

import json
import subprocess
from itertools import groupby

import numpy as np
import onnxruntime
import pytest
from onnx import helper

from opfarm_protocol.records import PROTOCOL_VERSION, Hello, Memory, RuntimeOpened, Samples
from tests.agent.runner_support import LIBRARY, job, tensor
from tests.lab.packages import unavailable

AN_HOUR_MS = 3_600_000


def test_a_round_writes_every_record_of_the_protocol_in_order(runner, network):
    outcome = runner(*network, "--warmup", 3, "--iterations", 7, "--outputs")

    assert [kind for kind, _ in groupby(record.kind for record in outcome.records)] == [
        *("hello", "runtime", "loaded", "partition", "first_inference", "output", "samples", "memory", "done")
    ]
    assert outcome.one(Hello).protocol == PROTOCOL_VERSION
    assert outcome.one(RuntimeOpened).version == onnxruntime.__version__
    assert (len(outcome.times("warmup")), len(outcome.times("timed"))) == (3, 7)
    assert min(outcome.times("timed")) > 0
    assert outcome.one(Memory).peak_dma_bytes is None
    assert {file.name for file in outcome.folder.iterdir()} == {"records.jsonl", "output-0.bin"}


@pytest.mark.parametrize(
    ("words", "warmup", "timed"),
    [
        ("", 0, 0),
        ("--warmup 9 --warmup-ms 0 --iterations 9 --budget-ms 0 --min-iterations 4", 0, 4),
        (
            f"--warmup 2 --warmup-ms {AN_HOUR_MS} --iterations 3 --budget-ms {AN_HOUR_MS} --min-iterations 9",
            2,
            3,
        ),
    ],
)
def test_counts_are_ceilings_that_budgets_cut_short(runner, network, words, warmup, timed):
    outcome = runner(*network, *words.split())

    assert (len(outcome.times("warmup")), len(outcome.times("timed"))) == (warmup, timed)
    assert outcome.outputs() == {}


def test_a_budget_ends_a_loop_that_its_count_never_would(runner, network):
    endless = 2**31 - 1
    outcome = runner(
        *network, "--warmup", endless, "--warmup-ms", 20, "--iterations", endless, "--budget-ms", 20
    )

    for phase in ("warmup", "timed"):
        assert sum(outcome.times(phase)[:-1]) < 20_000_000


def test_a_long_loop_loses_no_sample_and_keeps_its_lines_short(runner, network):
    outcome = runner(*network, "--iterations", 9000)

    assert len(outcome.times("timed")) == 9000
    assert max(len(samples.times_ns) for samples in outcome.all(Samples)) <= 4096


def test_load_only_runs_no_inference(runner, network):
    outcome = runner(*network[:2], "--load-only", "--iterations", 5)

    assert {record.kind for record in outcome.records} == {"hello", "runtime", "loaded", "partition", "done"}


def test_the_profile_holds_every_inference_and_has_a_fixed_name(runner, network):
    outcome = runner(*network, "--profile", "--warmup", 1, "--iterations", 2)

    names = [event["name"] for event in json.loads((outcome.folder / "profile.json").read_text())]
    assert names.count("model_run") == names.count("dense_kernel_time") == 4
    assert [file.name for file in outcome.folder.glob("*.json")] == ["profile.json"]


def test_records_follow_those_that_the_supervisor_wrote(runner, network):
    wrapper = ["sh", "-c", 'echo earlier > records.jsonl; exec "$@"', "sh"]
    outcome = runner.start("--library", LIBRARY, *network, wrapper=wrapper)

    assert outcome.lines[0] == b"earlier"
    assert json.loads(outcome.lines[-1])["kind"] == "done"


def test_peak_memory_counts_a_tensor_that_is_gone_by_the_end(runner, tmp_path):
    def peak_bytes(elements):
        nodes = [
            helper.make_node("ConstantOfShape", ["n"], ["big"]),
            helper.make_node("Size", ["big"], ["y"]),
        ]
        words = job(tmp_path, nodes, {"n": np.array([elements])}, [tensor("y", np.int64)])
        return runner(*words).one(Memory).peak_memory_bytes

    assert peak_bytes(25_000_000) - peak_bytes(1) == pytest.approx(100_000_000, rel=0.25)


def test_peak_memory_counts_what_is_in_swap(runner, network, tmp_path):
    """This machine has no swap, so a file in the kernel's format stands in for /proc/self/status."""
    if subprocess.run(["unshare", "-rm", "true"], capture_output=True).returncode:
        unavailable("this machine allows no user namespace")
    status = tmp_path / "status"
    status.write_text("VmHWM:\t    5790 kB\nVmRSS:\t    5000 kB\nVmSwap:\t    1275 kB\n")
    wrapper = ["unshare", "-rm", "sh", "-c", 'mount --bind "$0" /proc/$$/status && exec "$@"', status]

    assert runner(*network, wrapper=wrapper).one(Memory).peak_memory_bytes == 6275 * 1024


def test_each_open_dma_buffer_counts_once(runner, network, tmp_path):
    """No driver here exports a dma-buf, so files in the kernel's format stand in for /proc/self/fdinfo."""
    if subprocess.run(["unshare", "-rm", "true"], capture_output=True).returncode:
        unavailable("this machine allows no user namespace")
    fdinfo = tmp_path / "fdinfo"
    fdinfo.mkdir()
    buffer = "pos:\t0\nflags:\t02000002\nmnt_id:\t15\n{}size:\t{}\ncount:\t2\nexp_name:\tqcom,system\n".format
    twice, before_inodes = buffer("ino:\t71\n", 5 << 30), buffer("", 4096)
    texts = [twice, twice, buffer("ino:\t72\n", 100), before_inodes, before_inodes, "ino:\t9\nsize:\t7\n"]
    for descriptor, text in enumerate(texts):
        (fdinfo / str(descriptor)).write_text(text)
    wrapper = ["unshare", "-rm", "sh", "-c", 'mount --bind "$0" /proc/$$/fdinfo && exec "$@"', fdinfo]

    assert runner(*network, wrapper=wrapper).one(Memory).peak_dma_bytes == (5 << 30) + 100 + 2 * 4096
