"""Real jobs through Redis and Celery to the lab's devices."""

import json
import os
import signal
from collections import Counter

import numpy as np
import onnxruntime
import pytest

from opfarm_protocol.records import KINDS, parse_record
from tests import networks
from tests.lab.machine import wait_until
from tests.user import ENDLESS, QUICK, artifact, runner_pid


def ops_by_onnxruntime(model, folder):
    options = onnxruntime.SessionOptions()
    options.enable_profiling, options.profile_file_prefix = True, str(folder / "own")
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    session.run(None, {"x": np.ones((1, 32), np.float32)})
    with open(session.end_profiling()) as profile:
        events = [event for event in json.load(profile) if event["name"].endswith("_kernel_time")]
    return {event["name"].removesuffix("_kernel_time"): event["args"]["op_name"] for event in events}


def test_jobs_reach_ssh_and_adb_devices_and_list_onnx_runtimes_own_ops(
    cli, farm_up, model, tmp_path, openssh_board, dropbear_board, busybox_board, phone
):
    devices = {"openssh": openssh_board, "dropbear": dropbear_board, "busybox": busybox_board, "phone": phone}
    for name, device in devices.items():
        cli.add(name, device, "--tag", "lab=yes")
    worker = farm_up()["processes"]["worker"]

    results = cli.json(
        "run", model, "--device", "lab=yes", "--each", "device", "--rounds", 3, "--iterations", 7
    )

    expected = ops_by_onnxruntime(model, tmp_path)
    assert expected == networks.CLASSIFIER_OPS
    runners = {result["device"]["name"]: result["runtime"]["runner"] for result in results}
    assert runners == {"openssh": "python", "dropbear": "python", "busybox": "native", "phone": "native"}
    farm_log = (cli.home / "logs/farm.log").read_text()
    for result in results:
        assert {op["name"]: op["type"] for op in result["ops"]} == expected
        assert sum(op["share"] for op in result["ops"]) == pytest.approx(1)
        assert result["attempts"] == 1
        assert sum((Counter(p["op_type_counts"]) for p in result["partitions"]), Counter()) == Counter(
            expected.values()
        )
        latency = result["latency_us"]
        assert [len(samples) for samples in latency["rounds"]] == [7, 7, 7] and not latency["profiled"]
        assert latency["ci95"][0] <= latency["median"] <= latency["ci95"][1]
        assert result["load_us"]["cold"] > 0 and result["load_us"]["warm"] > 0
        assert result["peak_memory_bytes"] > 5e6
    assert farm_log.count("round-3: median") == len(devices), f"worker {worker} did not run them"
    for device in devices.values():
        device.wait_until_idle()


@pytest.mark.parametrize("kind", ["busybox_board", "phone"])
def test_a_cut_connection_gives_every_record_once_and_no_second_run(cli, model, request, kind):
    device = request.getfixturevalue(kind)
    work_dir = cli.add("d", device)["facts"]["work_dir"]
    job = cli.json(
        "submit",
        model,
        "--device",
        "d",
        "--rounds",
        1,
        "--warmup",
        0,
        "--iterations",
        300_000,
        "--level",
        "off",
    )
    waiting = cli.start("job", "wait", job["id"], "--json")
    pid = runner_pid(device, work_dir, "STOP")
    wait_until(lambda: device.run(f"cat '{work_dir}'/attempts/*/control/*/follower").stdout, "a follower")
    device.cut()
    wait_until(lambda: "Lost the connection" in cli.log(job["id"]), "the loss to be noticed")
    device.relay.cut_after(50_000)  # In the middle of a line.
    on_device = device.shell(f"cat '{work_dir}'/attempts/*/rounds/round-1/records.jsonl")
    device.shell(f"kill -CONT {pid}")

    result = json.loads(waiting.communicate()[0])

    assert (result["status"], result["attempts"]) == ("succeeded", 1)
    assert [len(samples) for samples in result["latency_us"]["rounds"]] == [300_000]
    spool = artifact(result, "round-1/records.jsonl").read_text()
    assert spool.startswith(on_device), "the run that was going on is the one reported"
    records = [parse_record(line.encode()) for line in spool.splitlines()]
    assert all(type(record) is KINDS[record.kind] for record in records)
    assert (records[0].kind, records[0].protocol, records[-1].kind, records[-1].code) == (
        "hello",
        1,
        "exit",
        0,
    )
    for source in ("supervisor", "runner"):
        numbers = [record.seq for record in records if record.source == source]
        assert numbers == list(range(len(numbers)))
    device.wait_until_idle()


@pytest.mark.parametrize("kind", ["dropbear_board", "phone"])
def test_a_repeat_job_pushes_no_model_or_library_bytes(cli, tmp_path, request, kind):
    device = request.getfixturevalue(kind)
    model = networks.classifier(tmp_path / "wide.onnx", width=601)
    cli.add("d", device)
    first = cli.json("run", model, "--device", "d", *QUICK)
    before = device.relay.bytes_in

    again = cli.json("run", model.rename(tmp_path / "renamed.onnx"), "--device", "d", *QUICK)

    assert first["pushed_bytes"]["model"] > 601 * 601 * 4
    assert again["pushed_bytes"] == {"model": 0, "inputs": 0, "libraries": 0, "agent": 0}
    assert device.relay.bytes_in - before < 100_000


@pytest.mark.parametrize("with_farm", [False, True])
def test_ctrl_c_cancels_the_job_and_stops_the_runner(cli, farm_up, model, openssh_board, with_farm):
    work_dir = cli.add("d", openssh_board)["facts"]["work_dir"]
    if with_farm:
        farm_up()
    running = cli.start("run", model, "--device", "d", *ENDLESS, "--json", start_new_session=True)
    pid = runner_pid(openssh_board, work_dir)

    os.killpg(running.pid, signal.SIGINT)
    out, err = running.communicate()

    assert running.returncode == 130 and "Traceback" not in err
    assert json.loads(out)["status"] == "cancelled"
    assert openssh_board.run(f"kill -0 {pid}").returncode != 0
    assert cli.json("device", "show", "d")["state"] == "idle"
    openssh_board.wait_until_idle()


def test_the_next_farm_takes_up_the_run_that_is_still_going(cli, farm_up, model, dropbear_board):
    """test_measuring.py has the worker that is killed."""
    work_dir = cli.add("d", dropbear_board)["facts"]["work_dir"]
    farm_up()
    job = cli.json("submit", model, "--device", "d", "--rounds", 1, "--warmup", 300_000, "--iterations", 5)[
        "id"
    ]
    pid = runner_pid(dropbear_board, work_dir, "STOP")
    so_far = dropbear_board.shell(f"cat '{work_dir}'/attempts/*/rounds/round-1/records.jsonl")

    assert cli.json("down")["jobs"]["running"] == 1
    farm_up()
    wait_until(lambda: "taken up again" in cli.log(job), "adoption")
    dropbear_board.shell(f"kill -CONT {pid}")

    result = cli.json("job", "wait", job)
    assert result["attempts"] == 1
    assert artifact(result, "round-1/records.jsonl").read_text().startswith(so_far)
    dropbear_board.wait_until_idle()


def test_a_killed_run_does_not_hold_its_device(cli, model, openssh_board):
    work_dir = cli.add("d", openssh_board)["facts"]["work_dir"]
    running = cli.start("run", model, "--device", "d", *ENDLESS)
    runner_pid(openssh_board, work_dir)
    running.kill()
    running.wait()

    assert cli.json("run", model, "--device", "d", *QUICK)["status"] == "succeeded"
    assert [job["status"] for job in cli.json("job", "list")] == ["succeeded", "queued"]
    openssh_board.wait_until_idle()
