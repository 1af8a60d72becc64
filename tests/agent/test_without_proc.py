"""The scripts as a Mac runs them: on bash, with no /proc, flock or setsid.

/proc is hidden in a mount namespace. Linux's ps needs it, so ps alone gets it back.
"""

import shlex
import shutil
import subprocess
import time

import pytest

from opfarm.execution.supervisor import runner_script, supervisor_script
from opfarm.runtimes.rounds import Command
from opfarm.transports.shell import _wrap
from tests.agent.test_supervisor import Attempt, with_series_of
from tests.lab.machine import wait_until
from tests.lab.packages import unavailable

TOOLS = ("cat", "df", "find", "head", "ln", "mkdir", "readlink", "rm", "sleep")


class Mac:
    def __init__(self, host, folder):
        self._host = host
        self.tools = folder / "bin"
        self.tools.mkdir()
        for name in TOOLS:
            (self.tools / name).symlink_to(shutil.which(name))
        (self.tools / "sh").symlink_to(shutil.which("bash"))
        unshare, mount, ps = map(shutil.which, ("unshare", "mount", "ps"))
        (proc := folder / "proc").mkdir()
        uncover = f'{mount} -n --rbind {proc} /proc && exec {ps} "$@"'
        (self.tools / "ps").write_text(f"#!/bin/sh\nexec {unshare} -m /bin/sh -c '{uncover}' ps \"$@\"\n")
        (self.tools / "ps").chmod(0o755)
        hide = f'mount --rbind /proc {proc} && mount -t tmpfs none /proc && PATH={self.tools} exec sh "$@"'
        self.sh = ["unshare", "-rm", "sh", "-c", hide, "sh"]

    def run(self, script):
        return self._host.run(shlex.join([*self.sh, "-c", script]))


@pytest.fixture
def mac(local_device, tmp_path):
    if not shutil.which("ps") or subprocess.run(["unshare", "-rm", "true"], capture_output=True).returncode:
        unavailable("this machine has no ps, or allows no user namespace")
    return Mac(local_device, tmp_path)


@pytest.fixture
def attempt(mac, tmp_path):
    (tmp_path / "supervisor.sh").write_bytes(supervisor_script())
    made = Attempt(mac, str(tmp_path))
    made("open")
    yield made
    made.other(token=99, name="last")


def test_stopping_a_round_ends_the_runners_children_too(attempt, local_device):
    attempt.launch("sleep 321 & sleep 322; wait")
    wait_until(lambda: {"sleep 321", "sleep 322"} <= set(local_device.processes()), "the runner's children")
    assert attempt.launch("true", "second") == "busy"

    attempt("stop")

    assert attempt.follow()[-1]["reason"] == "stopped"
    wait_until(lambda: not any("sleep 3" in line for line in local_device.processes()), "them to end")


def test_an_old_series_ends_without_an_uptime_too(attempt, tmp_path):
    (tmp_path / "supervisor.sh").write_bytes(with_series_of(1))

    assert len(attempt.play("a b", "sleep 1").rounds) == 1


@pytest.mark.parametrize("crashed", [False, True])
def test_a_process_that_has_the_pid_of_an_earlier_one_is_left_alone(attempt, mac, tmp_path, crashed):
    attempt.launch("true")
    attempt.follow()
    control = tmp_path / "attempts/a1/control/r"
    _, start, *boot = (control / "runner").read_text().split(":")
    if crashed:
        (control / "ended").unlink()
        time.sleep(1.1)  # ps gives a start in whole seconds.
    else:
        (mac.tools / "ps").unlink()
        start, boot = "0", boot[-1:]
    with subprocess.Popen(["sleep", "300"]) as bystander:
        try:
            for who in ("supervisor", "runner", "watchdog", "sampler"):
                (control / who).write_text(":".join([str(bystander.pid), start, *boot]))

            attempt("close")

            assert bystander.poll() is None and not control.exists()
        finally:
            bystander.kill()


def test_a_caller_that_has_gone_takes_its_scripts_children_with_it(mac, local_device):
    """The shell leads no process group here, so its family must be looked up."""
    words = ["env", "--default-signal=HUP", *mac.sh]  # As a link starts it, even if pytest is under nohup.
    with subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, text=True) as shell:
        shell.stdin.write(_wrap("sleep 323; :", "exit $code"))
        shell.stdin.flush()
        wait_until(lambda: "sleep 323" in local_device.processes(), "the script to start")

        shell.stdin.close()

        wait_until(lambda: "sleep 323" not in local_device.processes(), "the script to end")


def test_libraries_are_on_the_path_of_both_loaders(local_device):
    script = runner_script(Command(["env"], library_folders=["/bundle/lib"]))
    own = "OPFARM_DYLD_LIBRARY_PATH=/own LD_LIBRARY_PATH=/own"

    shown = local_device.shell(f"{supervisor_script().decode()}\n{own}\n{script}").splitlines()

    assert {"DYLD_LIBRARY_PATH=/bundle/lib:/own", "LD_LIBRARY_PATH=/bundle/lib:/own"} <= set(shown)
