"""The supervisor on dash, on BusyBox without flock or setsid, and on mksh with toybox."""

import hashlib
import json
import os
import re
import secrets
import shlex
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from opfarm.analysis.conditions import Battery, Sample, read_trace
from opfarm.execution.supervisor import runner_script, shared_script, supervisor_script
from opfarm.execution.transcript import Transcript
from opfarm.runtimes.rounds import Command
from tests.agent import sensors
from tests.lab.machine import wait_until

SUPERSEDED = 90


class Attempt:
    def __init__(self, device, work, scope="farm", token=5, name="a1"):
        self.device, self.work, self.name = device, work, name
        self.words = [f"{work}/supervisor.sh", work, scope, str(token), name]

    def run(self, *words):
        return self.device.run(shlex.join(["sh", *self.words, *map(str, words)]))

    def __call__(self, *words):
        done = self.run(*words)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def launch(self, script, name="r", timeout_s=300, sources="", hold="", cpus=None, writes_records=True):
        script = runner_script(Command(["sh", "-c", script], writes_records=writes_records), cpus)
        return self("launch", name, timeout_s, script, sources, hold)

    def read(self, path):
        return self.device.run(f"cat {self.work}/{path}").stdout

    def follow(self, name="r", lines=0):
        spool = self("follow", "@@", name, lines).split("@@")[1].splitlines()[1:]
        return [json.loads(line) for line in spool if line]

    def play(self, names, script, lines=0, sources="", check="", writes_records=True):
        transcript, script = (
            Transcript(),
            runner_script(Command(["sh", "-c", script], {}, (), writes_records)),
        )
        mark = transcript.resume()[0]
        transcript.feed(f"{self('play', mark, lines, names, 300, script, sources, '', check)}\n".encode())
        return transcript

    def pid(self, who):
        path = f"{self.work}/attempts/{self.name}/control/r/{who}"
        return wait_until(lambda: self.device.run(f"cat {path}").stdout, who).partition(":")[0]

    def other(self, **identity):
        made = Attempt(self.device, self.work, **identity)
        made("open")
        return made


def with_series_of(seconds):
    """The supervisor, for a test that must not depend on how long rounds take."""
    return re.sub(rb"(?m)^SERIES_S=.*", b"SERIES_S=%d" % seconds, supervisor_script())


@pytest.fixture(params=["dropbear_board", "busybox_board", "phone"])
def attempt(request):
    device = request.getfixturevalue(request.param)
    work = f"{device.home}/{secrets.token_hex(4)}"
    device.shell(f"mkdir -p {work} && cat > {work}/supervisor.sh", with_series_of(9999))
    made = Attempt(device, work)
    made("open")
    yield made
    Attempt(device, work, token=99, name="last")("open")
    device.wait_until_idle()
    device.shell(f"rm -r {work}")


def test_a_launch_repeated_at_once_runs_once_and_its_exit_is_recorded(attempt):
    with ThreadPoolExecutor(4) as pool:
        answers = list(
            pool.map(lambda _: attempt.launch(f"echo ran >> {attempt.work}/runs; exit 7"), range(4))
        )

    assert answers == ["launched"] * 4
    assert attempt.follow()[-1] == {
        "source": "supervisor",
        "seq": 1,
        "kind": "exit",
        "code": 7,
        "reason": "exited",
    }
    assert [record["kind"] for record in attempt.follow(lines=1)] == ["exit"]
    assert attempt.launch("true") == "launched"
    assert attempt.device.shell(f"cat {attempt.work}/runs") == "ran\n"


def test_killing_only_the_supervisor_lets_no_second_runner_start(attempt):
    rival = attempt.other(scope="another-farm", name="b1")
    attempt.launch("sleep 300")
    runner = attempt.pid("runner")
    wait_until(lambda: "sleep 300" in attempt.device.processes() and attempt.pid("watchdog"), "the runner")
    assert rival.launch("true") == "busy"

    attempt.device.shell(f"kill -9 {attempt.pid('supervisor')}")
    assert rival.launch("true") == "busy"

    attempt("stop")
    assert attempt.device.run(f"kill -0 {runner}").returncode != 0
    wait_until(lambda: rival.launch("true") == "launched", "the device to be free")


def test_the_deadline_ends_a_runner_and_its_children(attempt):
    attempt.launch("sleep 301 & sleep 302; wait", timeout_s=1)

    assert attempt.follow()[-1]["reason"] == "timeout"
    attempt.device.wait_until_idle()


LEAVES_A_PROCESS = "trap '' TERM; sleep 303 &"


@pytest.mark.parametrize("attempt", ["dropbear_board", "phone"], indirect=True)
def test_what_a_program_leaves_behind_ends_with_its_round(attempt):
    played = attempt.play("a b", LEAVES_A_PROCESS, writes_records=False).rounds

    assert [each.exited_well for each in played] == [True, True]
    attempt.device.wait_until_idle()


@pytest.mark.parametrize("attempt", ["dropbear_board", "phone"], indirect=True)
@pytest.mark.parametrize("shared", [False, True])
def test_so_does_what_is_left_in_a_group_that_the_runner_made(attempt, shared):
    script = runner_script(Command(["setsid", "sh", "-c", LEAVES_A_PROCESS]))

    attempt("launch", "r", 300, shared_script([script]) if shared else script)

    assert attempt.follow()[-1]["code"] == 0
    attempt.device.wait_until_idle()


@pytest.mark.parametrize("attempt", ["dropbear_board", "phone"], indirect=True)
def test_a_daemon_that_escapes_its_round_does_not_keep_the_device(attempt):
    escape = "setsid sh -c 'echo $$ >../daemon; exec sleep 304' & until [ -s ../daemon ]; do sleep 0.01; done"
    attempt.launch(escape)
    attempt.follow()
    try:
        assert attempt.launch("true", "next") == "launched"
    finally:
        attempt.device.shell(f"kill {attempt.read('attempts/a1/rounds/daemon')}")


@pytest.mark.parametrize("attempt", ["dropbear_board", "phone"], indirect=True)
def test_a_shell_that_calls_the_supervisor_as_a_function_is_left_with_neither_lock(attempt):
    path, *who = attempt.words
    play = shlex.join(["opfarm_supervisor", *who, "play", "@@", "0", "r", "300", "true", "", "", ""])

    held = attempt.device.shell(shlex.join(["sh", "-c", f". {path}; {play}; ls -l /proc/$$/fd; true"]))

    assert " 1 -> " in held and "/mutex" not in held and "/lock" not in held


def test_a_program_may_set_a_path_of_its_own(attempt):
    program = Command([attempt.device.shell("command -v sh").strip(), "-c", "echo $PATH"], {"PATH": "/own"})

    attempt("launch", "r", 300, runner_script(replace(program, writes_records=False)))

    assert attempt.follow()[-1]["code"] == 0
    assert attempt.read("attempts/a1/rounds/r/log.txt") == "/own\n"


def test_a_superseded_token_can_neither_launch_nor_kill_nor_clean_up(attempt):
    attempt.launch("sleep 300")
    adopter = attempt.other(token=6)

    for operation in (
        ["open"],
        ["launch", "r2", 5, "true"],
        ["play", "@@", 0, "r2", 5, "true"],
        ["stop"],
        ["close"],
        ["pin", 1, "t"],
        ["inventory"],
        ["evict", "t"],
    ):
        assert attempt.run(*operation).returncode == SUPERSEDED
    attempt.device.shell(f"kill -0 {adopter.pid('runner')}")


def test_the_next_attempt_stops_what_the_last_one_left(attempt):
    attempt.launch("sleep 300")
    attempt.pid("runner")

    attempt.other(token=6, name="a2")

    attempt.device.wait_until_idle()
    assert attempt.device.shell(f"ls {attempt.work}/attempts") == "a2\n"


def test_only_verified_files_are_cached_and_a_tree_in_use_is_never_evicted(attempt):
    sums = f"{hashlib.sha256(b'whole').hexdigest()}  a b"
    incoming = f"{attempt.work}/attempts/a1/incoming"
    size_past_32_bits = 5_000_000_000
    for content, code in ((b"who", 1), (b"whole", 0)):
        assert attempt("pin", 1, "tree") == ""
        attempt.device.shell(f"mkdir -p {incoming} && cat > '{incoming}/a b'", content)
        assert attempt.run("commit", "tree", 1, size_past_32_bits, sums).returncode == code
    rival = attempt.other(scope="another-farm", name="b1")

    assert f"tree tree {size_past_32_bits} 1 pinned" in rival("inventory")
    rival("evict", "tree")
    assert attempt("pin", 3, "absent", "tree") == "tree"

    attempt("close")
    rival("evict", "tree")
    assert rival("pin", 4, "tree") == ""


GOVERNOR = f"sysroot/{sensors.POLICY}/scaling_governor"
OUTPUT = "attempts/a1/rounds/r"


def test_conditions_are_sampled_while_the_runner_runs(attempt):
    sensors.install(attempt.device, attempt.work, sensors.BOARD)
    survey = Sample(attempt("survey"))
    assert survey.battery() == Battery(80, charging=False)
    heat = f"echo 81500 > {attempt.work}/sysroot/{sensors.ZONE}/temp"
    seen = "until grep -q 81500 conditions; do sleep 0.1; done"
    cool = heat.replace("81500", "50000")

    attempt.launch(f"{heat}; {seen}; {cool}", sources=" ".join(survey.sensors().sources()))

    assert attempt.follow()[-1]["code"] == 0
    readings = read_trace(attempt.read(f"{OUTPUT}/conditions"), survey.sensors()).readings
    assert [reading.temperature_c for reading in (readings[0], readings[-1])] == [41, 50]
    assert {(reading.clock_khz, reading.throttled) for reading in readings} == {(1_800_000, False)}


def test_a_runner_is_pinned_and_its_clocks_are_held_only_while_it_runs(attempt):
    sensors.install(attempt.device, attempt.work, sensors.BOARD)
    cpu = max(os.sched_getaffinity(0))

    look = f"cat {attempt.work}/{GOVERNOR}; grep Cpus_allowed_list /proc/$$/status"
    attempt.launch(look, hold="hold", cpus=[cpu])
    attempt.follow()

    assert attempt.read(f"{OUTPUT}/log.txt").split() == ["performance", "Cpus_allowed_list:", str(cpu)]
    assert attempt.read(f"{OUTPUT}/conditions").startswith("held cpufreq")
    assert attempt.read(GOVERNOR) == "schedutil\n"


def refusing_taskset(attempt, times):
    """Refuses as the kernel does for a paused core, and then is the real one."""
    real = attempt.device.shell("command -v taskset").strip()
    refuse = 'echo "taskset: failed to set $3\'s affinity: Invalid argument" >&2; exit 1'
    count = f'echo >>"$0.tries"; [ $(wc -l <"$0.tries") -gt {times} ]'
    script = f'#!/bin/sh\n{count} || {{ {refuse}; }}\nexec {real} "$@"'
    sensors.install(attempt.device, attempt.work, {"bin/taskset": script})


@pytest.mark.parametrize("attempt", ["phone"], indirect=True)
def test_a_users_program_is_pinned_once_a_paused_core_is_back(attempt):
    refusing_taskset(attempt, 2)
    cpu = max(os.sched_getaffinity(0))

    attempt.launch("grep Cpus_allowed_list /proc/$$/status", cpus=[cpu], writes_records=False)

    assert "unpinned" not in attempt.follow()[-1]
    assert attempt.read(f"{OUTPUT}/log.txt").split() == ["Cpus_allowed_list:", str(cpu)]


@pytest.mark.parametrize("attempt", ["phone"], indirect=True)
def test_a_users_program_that_cannot_be_pinned_never_starts(attempt):
    attempt.launch("echo started", cpus=[os.cpu_count() + 1], writes_records=False)

    assert attempt.follow()[-1]["unpinned"] == "unavailable"
    assert attempt.read(f"{OUTPUT}/log.txt") == ""
    attempt.device.wait_until_idle()


def test_a_power_hal_that_moves_no_limit_is_not_believed_nor_asked_again(attempt):
    files = {path: text for path, text in sensors.BOARD.items() if "governor" not in path}
    sensors.install(attempt.device, attempt.work, {**files, "bin/cmd": sensors.IDLE_CMD})

    for name in ("r", "r2"):
        attempt.launch("true", name, hold="hold")
        attempt.follow(name)

    assert attempt.read(f"{OUTPUT}/conditions").startswith("at ")
    assert attempt.read("sysroot/cmd.log").split()[2::3] == ["true", "false"]


def test_clocks_are_restored_with_no_host_after_the_supervisor_is_killed(attempt):
    sensors.install(attempt.device, attempt.work, sensors.BOARD)
    attempt.launch("exec sleep 300", hold="hold")
    runner = attempt.pid("runner")
    assert attempt.read(GOVERNOR) == "performance\n"

    attempt.device.shell(f"kill -9 {attempt.pid('supervisor')} {runner}")

    wait_until(lambda: attempt.read(GOVERNOR) == "schedutil\n", "the governor to be restored")


def test_the_watchdog_restores_the_clocks_when_it_alone_is_left(attempt):
    sensors.install(attempt.device, attempt.work, sensors.BOARD)
    control = f"{attempt.work}/attempts/a1/control/r"
    kill = f"""until [ -s {control}/watchdog ]; do sleep 0.05; done
        for who in supervisor sampler; do IFS=: read -r pid _ <{control}/$who; kill -9 $pid; done"""

    attempt.launch(f"{kill}; exec sleep 300", timeout_s=2, hold="hold")
    attempt.device.wait_until_idle()

    assert attempt.read(f"{OUTPUT}/conditions").startswith("held cpufreq")
    assert attempt.read(GOVERNOR) == "schedutil\n"


@pytest.mark.parametrize("operation", ["open", "close"])
def test_an_undo_record_that_outlived_every_process_is_honoured(attempt, operation):
    sensors.install(attempt.device, attempt.work, {**sensors.BOARD, "bin/cmd": sensors.CMD})
    attempt.launch("exec sleep 300", hold="hold")
    pids = [attempt.pid(who) for who in ("watchdog", "sampler", "supervisor", "runner")]
    everyone = " ".join(pids)
    naps = f"$(grep -lE '^PPid:.({'|'.join(pids)})$' /proc/[0-9]*/status | cut -d/ -f3)"
    attempt.device.run(f"kill -STOP {everyone}; kill -9 {everyone} {naps}")
    attempt.device.wait_until_idle()
    assert attempt.read("sysroot/cmd.log") == "power set-fixed-performance-mode-enabled true\n"

    attempt(operation)

    assert attempt.read("sysroot/cmd.log").split()[2::3] == ["true", "false"]
    assert attempt.read("clocks.undo") == ""


def test_after_a_reboot_only_a_governor_that_is_still_ours_is_put_back(attempt):
    governors = [f"{sensors.POLICY[:-1]}{number}/scaling_governor" for number in (0, 4, 7)]
    sensors.install(attempt.device, attempt.work, {governors[0]: "performance", governors[1]: "powersave"})
    record = "".join(
        f"an-earlier-boot governor schedutil {path.split('cpufreq/')[1]}\n" for path in governors
    )
    attempt.device.shell(f"cat > {attempt.work}/clocks.undo", record.encode())

    attempt("open")

    assert [attempt.read(f"sysroot/{path}") for path in governors] == ["schedutil\n", "powersave\n", ""]
    assert attempt.read("clocks.undo") == ""


def test_clocks_that_cannot_all_be_held_are_left_as_they_were(attempt):
    sensors.install(attempt.device, attempt.work, {**sensors.BOARD, "bin/cmd": "#!/bin/sh\nexit 255"})
    attempt.device.shell(f"mkdir -p {attempt.work}/{GOVERNOR.replace('policy0', 'policy4')}")

    attempt.launch(f"cat {attempt.work}/{GOVERNOR}", hold="hold")
    attempt.follow()

    assert attempt.read(f"{OUTPUT}/log.txt") == "schedutil\n"
    assert "held" not in attempt.read(f"{OUTPUT}/conditions")
