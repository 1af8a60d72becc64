"""Each fault ends in a short message with its cause, the logs kept, and the device free and idle."""

import json
import socket

import onnx
import pytest

from tests import networks
from tests.lab import boards
from tests.lab.machine import wait_until
from tests.user import ENDLESS, QUICK, artifact, runner_pid

HOSTILE = 'it\'s "a" $(touch pwned) `touch pwned` ;& \\n [red]模型 é'


def assert_left_clean(cli, device, result):
    assert result["status"] == "failed" and result["error"]["hint"]
    assert result["latency_us"] is None and result["ops"] == []
    assert cli.json("device", "show", "d")["job"] is None
    device.wait_until_idle()


@pytest.mark.parametrize("kind", ["openssh_board", "phone"])
def test_a_runner_that_crashes_is_named_and_its_logs_are_kept(cli, model, request, kind):
    device = request.getfixturevalue(kind)
    work_dir = cli.add("d", device)["facts"]["work_dir"]
    if kind == "phone":
        device.shell("echo '12-25 10:00:00.000  1  1 F libc: Fatal signal 11' >> /data/logcat.txt")
    running = cli.start("run", model, "--device", "d", *ENDLESS, "--json")

    runner_pid(device, work_dir, "SEGV")
    out, err = running.communicate()

    result = json.loads(out)
    assert running.returncode == 1 and "Traceback" not in err
    assert (result["error"]["kind"], result["attempts"]) == ("runtime", 1)
    assert result["error"]["message"].startswith("d: The runner crashed with SIGSEGV")
    assert result["id"] in result["error"]["hint"]
    assert "first_inference" in artifact(result, "round-1/records.jsonl").read_text()
    if kind == "phone":
        assert "Fatal signal 11" in artifact(result, "system.log").read_text()
    assert_left_clean(cli, device, result)


def test_a_runner_that_hangs_is_stopped_at_the_timeout(cli, model, busybox_board):
    cli.add("d", busybox_board)
    cli("run", model, "--device", "d", *QUICK)

    result = cli.json("run", model, "--device", "d", *ENDLESS, "--timeout", 4, code=1)

    assert (result["error"]["kind"], result["attempts"]) == ("timeout", 1)
    assert_left_clean(cli, busybox_board, result)


@pytest.mark.parametrize("kind", ["dropbear_board", "phone"])
def test_a_disk_too_small_is_refused_before_pushing_and_a_full_one_is_named(cli, model, request, kind):
    device = request.getfixturevalue(kind)
    cli.add("d", device, "--work-dir", f"{device.small_dir}/small")
    before = device.relay.bytes_in

    result = cli.json("run", model, "--device", "d", *QUICK, code=1)

    assert result["error"]["kind"] == "device" and "disk is full" in result["error"]["message"]
    assert device.relay.bytes_in - before < 1e6
    assert_left_clean(cli, device, result)

    device.run(f"cat /dev/zero > {device.small_dir}/small/filler")
    try:
        assert "disk is full" in cli.json("run", model, "--device", "d", *QUICK, code=1)["error"]["message"]
    finally:
        device.shell(f"rm -r {device.small_dir}/small")


def test_a_disk_that_fills_during_the_run_is_named(cli, model, busybox_board):
    work_dir = cli.add("d", busybox_board)["facts"]["work_dir"]
    running = cli.start("run", model, "--device", "d", *ENDLESS, "--json")
    runner_pid(busybox_board, work_dir)

    busybox_board.run("cat /dev/zero > filler")
    try:
        result = json.loads(running.communicate()[0])
    finally:
        busybox_board.shell("rm filler")

    assert "disk is full" in result["error"]["message"]
    assert_left_clean(cli, busybox_board, result)


def test_an_unreachable_device_is_not_added_and_fails_its_job(cli, model):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        url = f"ssh://nobody@127.0.0.1:{unused.getsockname()[1]}"
        assert cli.json("device", "add", "d", url, code=1)["error"]["kind"] == "device"
        assert cli.json("device", "list") == []
        cli("device", "add", "d", url, "--no-check")

        result = cli.json("run", model, "--device", "d", code=1)

    assert (result["error"]["kind"], result["attempts"]) == ("device", 3)
    assert "refused" in result["error"]["message"].lower()


def test_a_refused_key_is_named(cli, dropbear_board, tmp_path):
    boards.write_key(tmp_path / "other")
    error = cli.json("device", "add", "d", dropbear_board.url, "--key", tmp_path / "other", code=1)["error"]
    assert "refused" in error["message"] and error["hint"]


def test_a_changed_host_key_fails_the_job_until_the_device_is_added_again(cli, model, private_board):
    cli.add("d", private_board)
    private_board.change_host_key()

    result = cli.json("run", model, "--device", "d", code=1)

    assert "host key" in result["error"]["message"] and result["attempts"] == 1
    cli("device", "remove", "d")
    assert cli.add("d", private_board)["facts"]["os"] == "linux"


def test_a_reboot_in_mid_job_is_named_and_the_job_runs_again(cli, model, phone):
    work_dir = cli.add("d", phone)["facts"]["work_dir"]
    job = cli.json("submit", model, "--device", "d", "--rounds", 1, "--warmup", 400_000, "--iterations", 3)[
        "id"
    ]
    waiting = cli.start("job", "wait", job, "--json")
    runner_pid(phone, work_dir, "STOP")

    phone.reboot()

    result = json.loads(waiting.communicate()[0])
    assert (result["status"], result["attempts"]) == ("succeeded", 2)
    assert "rebooted" in cli.log(job)
    assert artifact(result, "attempt-1/round-1/records.jsonl").stat().st_size


def test_a_push_cut_short_is_sent_again_and_never_counts_as_cached(cli, tmp_path, openssh_board, monkeypatch):
    model = networks.classifier(tmp_path / "wide.onnx", width=1201)
    work_dir = cli.add("d", openssh_board)["facts"]["work_dir"]
    cli("run", networks.classifier(tmp_path / "small.onnx"), "--device", "d", *QUICK)
    cached = openssh_board.shell(f"ls '{work_dir}/cache'")
    openssh_board.relay.cut_after(2_000_000)
    running = cli.start("run", model, "--device", "d", *QUICK, "--json")
    connections = openssh_board.relay.connections
    wait_until(lambda: openssh_board.relay.connections > connections, "the job to connect")
    openssh_board.block()
    wait_until(lambda: "Lost the connection" in cli.log(cli.json("job", "list")[0]["id"]), "the cut")

    assert openssh_board.shell(f"ls '{work_dir}/cache'") == cached
    openssh_board.unblock()
    result = json.loads(running.communicate()[0])
    assert (result["status"], result["pushed_bytes"]["model"]) == ("succeeded", model.stat().st_size)


def test_the_cache_keeps_to_its_quota_by_evicting_the_least_recently_used(cli, tmp_path, dropbear_board):
    models = [networks.classifier(tmp_path / f"{width}.onnx", width=width) for width in (1500, 1501, 1502)]
    work_dir = f"{dropbear_board.home}/quota"
    cli.add("d", dropbear_board, "--work-dir", work_dir)
    libraries = cli.json("run", models[0], "--device", "d", *QUICK, "--level", "off")["pushed_bytes"][
        "libraries"
    ]
    quota = libraries + 20_000_000  # Room for two of the 9 MB models.
    cli("device", "remove", "d")
    cli.add("d", dropbear_board, "--work-dir", work_dir, "--cache-quota", quota)

    pushed = [
        cli.json("run", models[n], "--device", "d", *QUICK, "--level", "off")["pushed_bytes"]
        for n in (1, 0, 2, 0, 1)
    ]

    assert [bool(sent["model"]) for sent in pushed] == [True, False, True, False, True]
    assert not any(sent["libraries"] for sent in pushed)
    assert (
        int(dropbear_board.shell(f"cat {work_dir}/cache/*/* {work_dir}/cache/*/lib/* 2>/dev/null | wc -c"))
        <= quota
    )
    too_big = networks.classifier(tmp_path / "big.onnx", width=2400)
    assert "quota" in cli.json("run", too_big, "--device", "d", code=1)["error"]["message"]


@pytest.mark.parametrize("kind", ["local_device", "dropbear_board", "phone"])
def test_hostile_names_stay_text_in_every_shell_command(cli, tmp_path, request, kind):
    device = request.getfixturevalue(kind)
    network = networks.parse("g (float[n, 300] x) => (float[n, 4] y) { y = MatMul(x, w) }", w=(300, 4))
    network.graph.input[0].name = network.graph.node[0].input[0] = network.graph.node[0].name = HOSTILE
    network.graph.input[0].type.tensor_type.shape.dim[0].dim_param = HOSTILE
    model = tmp_path / f"{HOSTILE}.onnx"
    onnx.save(network, model, save_as_external_data=True, location="w $(touch pwned) 'é'.bin")
    name, work_dir = "d $(touch pwned) 'é'", f"{device.home}/w $(touch pwned) 'é\""
    cli.add(name, device, "--work-dir", work_dir)

    result = cli.json(
        "run", model, "--device", name, "--dim", f"{HOSTILE}=2", "--label", f"note={HOSTILE}", *QUICK
    )

    assert (result["model"]["name"], result["labels"]["note"]) == (model.name, HOSTILE)
    assert (result["inputs"][0]["name"], result["inputs"][0]["shape"]) == (HOSTILE, [2, 300])
    assert [op["name"] for op in result["ops"]] == [HOSTILE]
    assert HOSTILE in cli("job", "show", result["id"]).stdout
    assert device.shell("find . -name pwned") == ""
    device.shell("rm -r w\\ *")
