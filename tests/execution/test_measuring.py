"""Real rounds on the lab's devices, beside stand-in sensors."""

import os
import signal

import pytest

from opfarm.execution import held_device, turns
from opfarm.execution.round_failure import out_of_time
from opfarm.execution.supervisor import runner_script
from opfarm.scheduling.attempt_lease import AttemptLease
from opfarm.scheduling.queue import Ticket, enqueue
from opfarm.scheduling.request import RunRequest, build_spec
from opfarm.store.database import Store
from tests import networks
from tests.agent import sensors
from tests.lab.machine import wait_until
from tests.user import QUICK, artifact, codes

FEW = {"iterations": 5, "warmup": 1}
STALLING_DUMPSYS = f"""#!/bin/sh
cd "${{0%/sysroot/*}}"
[ ! -e attempts/*/control/shared-round-2/runner ] || until [ -e go ]; do touch stalled; sleep 0.1; done
echo "{sensors.THERMAL_SERVICE.format(status=0, ready="true")}"
"""


@pytest.fixture
def add(cli, tmp_path, local_cache):
    """Adds a device as `d`, with a work folder of its own that holds these sensors."""

    def add(device, files):
        work_dir = f"{device.home}/{tmp_path.name}"
        sensors.install(device, work_dir, files)
        cache = local_cache if device.url == "local://" else f"{device.home}/shared-cache"
        device.shell(f"mkdir -p {cache} && ln -s {cache} {work_dir}/cache")
        cli.add("d", device, "--work-dir", work_dir)
        return work_dir

    return add


def submit_pair(cli, candidate, baseline):
    store = Store(cli.home)
    spec, other = (build_spec(request, store.files) for request in (candidate, baseline))
    with store.write() as session:
        (job,) = enqueue(session, spec.model_copy(update={"baseline": other}), Ticket(selector="d"))
        job_id = job.id
    store.close()
    return job_id


def rounds_logged(cli, job):
    return list(dict.fromkeys(line.split(":")[0] for line in cli.log(job).splitlines() if ": median" in line))


def test_models_too_large_for_turns_alternate_and_a_throttled_round_takes_its_partner_with_it(
    cli, add, model, tmp_path, phone, monkeypatch
):
    monkeypatch.setattr(turns, "_MEMORY_SHARE", 0)
    add(phone, sensors.BOARD | {"bin/dumpsys": sensors.dumpsys("baseline-round-2"), "bin/cmd": sensors.CMD})
    other = networks.save(tmp_path / "relu.onnx", "g (float[2, 4] a) => (float[2, 4] b) { b = Relu(a) }")
    job = submit_pair(cli, RunRequest(model, rounds=3, hold_clocks=True, **FEW), RunRequest(other, **FEW))

    result = cli.json("job", "wait", job)

    order = " ".join(rounds_logged(cli, job)).replace("baseline/round-", "B").replace("round-", "A")
    assert order == "A1 B1 B2 A2 A3 B3 B4 A4"
    baseline = result["baseline"]["measurements"]
    assert {op["name"]: op["type"] for op in result["ops"]} == networks.CLASSIFIER_OPS
    assert [op["type"] for op in baseline["ops"]] == ["Relu"]
    assert (result["baseline"]["model"]["name"], result["baseline"]["inputs"][0]["shape"]) == (
        "relu.onnx",
        [2, 4],
    )
    for side, flag in ((result, "partner"), (baseline, "throttled")):
        assert [(r["flags"], r["counted"]) for r in side["rounds"]] == [
            ([], True),
            ([flag], False),
            *[([], True)] * 2,
        ]
        assert [sorted(times)[2] for times in side["latency_us"]["rounds"]] == [
            r["median_us"] for r in side["rounds"] if r["counted"]
        ]
        assert {(r["temperature_c"], r["battery_percent"], r["screen_on"]) for r in side["rounds"]} == {
            (44.5, 64, False)
        }
        assert side["load_us"]["cold"] and side["outputs"]
    assert (result["method"]["clocks_held"], baseline["method"]["clocks_held"]) == ("fixed-performance", None)
    assert "Thermal Status: 2" in artifact(result, "baseline/round-2/conditions").read_text()
    assert [side["method"]["ceilings"][0]["ceiling_khz"] for side in (result, baseline)] == [1400000, 2000000]
    assert "clock_capped" not in codes(result)
    assert result["method"]["interleaving"] == "rounds" and "whole_rounds" in codes(result)
    shown = cli("job", "show", job).stdout
    assert "its partner was flagged" in shown and "screen off" in shown


def test_a_new_worker_takes_up_a_comparison_where_it_was(cli, add, farm_up, model, dropbear_board):
    work_dir = add(dropbear_board, {"bin/dumpsys": STALLING_DUMPSYS})
    worker = farm_up()["processes"]["worker"]
    job = submit_pair(cli, RunRequest(model, rounds=2, **FEW), RunRequest(model, iterations=5, warmup=2))
    wait_until(lambda: dropbear_board.run(f"ls {work_dir}/stalled").stdout, "the second pair")
    spool = dropbear_board.shell(f"cat {work_dir}/attempts/*/rounds/shared-round-2+0/records.jsonl")

    os.kill(worker, signal.SIGKILL)
    wait_until(lambda: "taken up again" in cli.log(job), "adoption")
    dropbear_board.shell(f"touch {work_dir}/go")

    result = cli.json("job", "wait", job)
    assert result["attempts"] == 1
    assert artifact(result, "baseline/round-2/records.jsonl").read_text().startswith(spool)
    assert [(r["warmup"], r["turns"]) for r in result["rounds"]] == [(1, 5), (1, 5)]
    assert cli.log(job).count("baseline/round-1: median") == 1
    assert [r["warmup"] for r in result["baseline"]["measurements"]["rounds"]] == [2, 2]


def test_a_failure_of_the_baseline_says_whose_it_is(cli, add, model, local_device):
    add(local_device, sensors.BOARD)
    job = submit_pair(cli, RunRequest(model), RunRequest(model, cluster="99"))

    assert (
        "The baseline: The device has no CPU cluster 99"
        in cli.json("job", "wait", job, code=1)["error"]["message"]
    )


def test_rounds_that_were_sent_ahead_stop_for_heat_and_each_is_told_its_own_conditions(
    cli, add, model, local_device
):
    heat = f"""#!/bin/sh
        cd "${{0%/sysroot/*}}"; [ "$1" = thermalservice ] || exit
        if [ -e attempts/*/control/round-3/runner ] && mkdir heated; then
            echo 85000 >sysroot/{sensors.ZONE}/temp
        fi
        echo "{sensors.THERMAL_SERVICE.format(status=0, ready="true")}"
    """
    work_dir = add(local_device, sensors.BOARD | {"bin/dumpsys": heat})
    job = cli.json("submit", model, "--device", "d", "--max-wait", 100, *QUICK, "--rounds", 5)["id"]
    waiting = cli.start("job", "wait", job)
    wait_until(lambda: "to cool down" in cli.log(job), "the wait")
    assert local_device.run(f"ls {work_dir}/attempts/*/control/round-4/runner").returncode

    sensors.install(local_device, work_dir, {f"{sensors.ZONE}/temp": 45000})

    assert waiting.wait(100) == 0
    rounds = cli.json("job", "show", job)["rounds"]
    assert [(r["flags"], r["waited_s"] > 0) for r in rounds] == [([], n == 3) for n in range(5)]
    assert [(r["temperature_c"], r["battery_percent"]) for r in rounds[3:]] == [(45, 80)] * 2


@pytest.fixture
def before_each_runner(monkeypatch, series_of):
    """Runs some sh in each round's folder first. All rounds that are certain go in one call."""
    series_of(9999)
    return lambda words: monkeypatch.setattr(
        held_device, "runner_script", lambda *given: f"{words}\n{runner_script(*given)}"
    )


def test_a_round_that_is_run_again_follows_the_profiled_pass_which_runs_once(
    cli, add, model, local_device, tmp_path, before_each_runner
):
    add(local_device, {"bin/dumpsys": sensors.dumpsys("round-3")})
    before_each_runner(f'echo "${{PWD##*/}}" >>{tmp_path}/order')

    result = cli.json("run", model, "--device", "d", *QUICK, "--rounds", 3)

    assert (tmp_path / "order").read_text().split() == ["round-1", "round-2", "round-3", "profile", "round-4"]
    assert [done["counted"] for done in result["rounds"]] == [True, True, False, True]
    assert {op["name"]: op["type"] for op in result["ops"]} == networks.CLASSIFIER_OPS


@pytest.mark.parametrize(("fault", "kind"), [("exit 3", "runtime"), ("exec sleep 300", "timeout")])
def test_rounds_keep_their_files_if_the_profiled_pass_behind_them_fails_or_is_interrupted(
    cli, add, model, local_device, before_each_runner, monkeypatch, fault, kind
):
    def check(lease):
        if kind == "timeout" and lease._progress == "profile: loading":
            raise out_of_time()

    add(local_device, sensors.BOARD)
    before_each_runner(f'[ "${{PWD##*/}}" != profile ] || {fault}')
    monkeypatch.setattr(AttemptLease, "check", check)

    result = cli.json("run", model, "--device", "d", *QUICK, "--rounds", 3, code=1)

    assert result["error"]["kind"] == kind
    names = [found["name"] for found in result["artifacts"]]
    assert {"round-2/conditions", "round-3/conditions", "profile/records.jsonl"} <= set(names)
    assert len(names) == len(set(names))


def test_a_device_that_never_cools_answers_with_warnings(cli, add, model, local_device):
    add(local_device, sensors.BOARD | {f"{sensors.COOLER}/cur_state": 1, f"{sensors.BATTERY}/capacity": 5})

    result = cli.json("run", model, "--device", "d", "--max-wait", 0.2, *QUICK)

    assert [r["flags"] for r in result["rounds"]] == [["throttled", "hot", "low_battery"]] * 2
    assert [r["waited_s"] > 0 for r in result["rounds"]] == [True, False]
    assert [len(times) for times in result["latency_us"]["rounds"]] == [3]
    assert codes(result) == {"flagged_rounds", "hot", "low_battery"}


def test_what_a_device_does_not_show_or_allow_is_said(cli, add, model, local_device):
    add(local_device, {"sys/nothing": ""})

    result = cli.json("run", model, "--device", "d", "--hold-clocks", "--cluster", "big", "--budget", 0)

    (done,) = result["rounds"]
    assert [done[name] for name in ("temperature_c", "clock_khz", "throttled", "battery_percent")] == [
        None
    ] * 4
    assert "clocks_not_held" in codes(result)
    assert result["runtime"]["threads"] == len(result["method"]["cpus"])
    shown = cli("job", "show", result["id"]).stdout
    assert "unknown: temperature, clock, throttling, battery" in shown
    assert " \n" not in shown


def test_a_clock_that_was_capped_beforehand_is_told_and_not_waited_for(
    cli, add, model, local_device, tmp_path
):
    work_dir = add(local_device, sensors.BOARD | {"bin/cmd": sensors.IDLE_CMD})
    free = cli.json("run", model, "--device", "d", *QUICK)
    sensors.install(local_device, work_dir, {f"{sensors.POLICY}/scaling_max_freq": 1200000})
    local_device.shell(f"rm {work_dir}/sysroot/{sensors.POLICY}/scaling_governor")

    result = cli.json("run", model, "--device", "d", "--max-wait", 100, "--hold-clocks", *QUICK)

    ceiling = {"cpus": [0, 1, 2, 3], "ceiling_khz": 1200000, "max_khz": 2000000, "capped": True}
    assert result["method"]["ceilings"] == [ceiling]
    assert codes(result) - codes(free) == {"clock_capped", "clocks_not_held"}
    assert not {"hot", "throttled"} & {flag for done in result["rounds"] for flag in done["flags"]}
    assert "1.20 of 2.00 GHz on CPUs 0-3" in cli("job", "show", result["id"]).stdout
    caveats = {c["code"]: c["message"] for c in cli.json("compare", free["id"], result["id"])["warnings"]}
    assert "from 2.00 to 1.20 GHz on CPUs 0-3" in caveats["different_ceilings"]


def test_a_runner_needs_no_taskset_and_tells_where_it_ran(cli, add, model, local_device):
    add(local_device, {"bin/taskset": "#!/bin/sh\nexit 127"})

    result = cli.json("run", model, "--device", "d", "--cluster", "prime", *QUICK)

    for done in result["rounds"]:
        assert done["ran_on_cpus"] and set(done["ran_on_cpus"]) <= set(result["method"]["cpus"])


def test_a_sustained_run_shows_latency_and_temperature_and_leaves_the_figures_alone(
    cli, add, model, busybox_board
):
    add(busybox_board, sensors.BOARD)

    result = cli.json("run", model, "--device", "d", "--sustained", 2.5, *QUICK)

    points = result["sustained"]
    assert points[-1]["time_s"] >= 2.5 and all(point["median_us"] > 0 for point in points)
    assert points[-1]["temperature_c"] == 41
    assert result["latency_us"]["count"] == 3
    assert "41 °C → 41 °C" in cli("job", "show", result["id"]).stdout


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (["--precision", "0.02"], "such as 1%"),
        (["--precision", "0%"], "such as 1%"),
        (["--cluster", "huge"], "cluster cannot be 'huge'"),
        (["--budget", "nan"], "budget_s cannot be nan"),
        (["--sustained", 60, "--timeout", 30], "Raise --timeout"),
    ],
)
def test_a_bad_way_to_measure_is_refused_at_once(cli, model, flags, said):
    assert said in cli("submit", model, *flags, code=2).stderr
