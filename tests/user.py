"""The `cli` fixture: opfarm's command line, with a home of its own."""

import contextlib
import io
import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

import opfarm
from opfarm.cli import invoke
from opfarm.store.database import Store
from tests import networks
from tests.lab.machine import wait_until

QUICK = ("--rounds", "1", "--iterations", "3", "--warmup", "1")
ENDLESS = ("--rounds", "1", "--iterations", "1", "--warmup", "1000000000", "--threads", "1")
PROGRAM = Path(sys.executable).with_name("opfarm")


class Cli:
    """Calls run in this process, which saves a second each. `start` runs the installed program."""

    def __init__(self, home):
        self.home = home
        self._started = []

    def __call__(self, *arguments, code=0):
        out, err = (io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2))
        with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
            returned = invoke([str(argument) for argument in arguments])
        done = subprocess.CompletedProcess(
            arguments, returned, *(s.buffer.getvalue().decode() for s in (out, err))
        )
        assert code is None or returned == code, (
            f"exit {returned}\n{done.stdout[-3000:]}\n{done.stderr[-3000:]}"
        )
        return done

    def json(self, *arguments, code=0):
        return json.loads(self(*arguments, "--json", code=code).stdout)

    def add(self, name, device, *arguments):
        key = ("--key", device.key_file) if device.key_file else ()
        return self.json("device", "add", name, device.url, *key, *arguments)

    def start(self, *arguments, **options):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, **options}
        self._started.append(subprocess.Popen([PROGRAM, *map(str, arguments)], **options))
        return self._started[-1]

    def wait_for(self, job, condition, what):
        wait_until(lambda: condition(self.json("job", "show", job)), what)

    def log(self, job):
        return "\n".join(event["message"] for event in self.json("job", "logs", job)["events"])

    def close(self):
        for process in self._started:
            process.kill()
            process.communicate()
        if (self.home / "run" / "processes.json").exists():
            with opfarm.Farm(self.home) as farm:
                farm.down()
        # A round outlives its host. One that a failed test left would take a core from all the others.
        for noted in self.home.glob("device/attempts/*/control/*/supervisor"):
            with contextlib.suppress(OSError, ValueError, psutil.Error):
                supervisor = psutil.Process(int(noted.read_text().partition(":")[0]))
                if str(self.home / "device") in supervisor.cmdline():
                    os.killpg(supervisor.pid, signal.SIGKILL)


@pytest.fixture(scope="session")
def _sqlite_template(tmp_path_factory):
    home = tmp_path_factory.mktemp("template")
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("OPFARM_DATABASE_URL", raising=False)
        Store(home).close()
    return home / "opfarm.db"


@pytest.fixture(scope="session")
def local_cache(tmp_path_factory):
    """Of this machine as a device. The tests share it, so that each library is pushed and checked once."""
    return tmp_path_factory.mktemp("local-cache")


@pytest.fixture
def cli(request, tmp_path_factory, monkeypatch, _sqlite_template, local_cache):
    """Its store is empty but migrated, unless the test is marked `new_home`."""
    user = Cli(tmp_path_factory.mktemp("home"))
    if not request.node.get_closest_marker("new_home"):
        shutil.copy(_sqlite_template, user.home)
        (user.home / "device").mkdir()
        (user.home / "device/cache").symlink_to(local_cache)
    monkeypatch.setenv("OPFARM_HOME", str(user.home))
    monkeypatch.delenv("COLUMNS", raising=False)
    yield user
    user.close()


@pytest.fixture
def model(tmp_path):
    return networks.classifier(tmp_path / "classifier.onnx")


@pytest.fixture
def farm_up(cli, redis_server_path, monkeypatch):
    """Call it to start the farm, once the test has set the environment."""
    monkeypatch.setenv("PATH", f"{redis_server_path}{os.pathsep}{os.environ['PATH']}")
    return lambda: cli.json("up", "--detach")


def artifact(result, name):
    return Path(next(found["path"] for found in result["artifacts"] if found["name"] == name))


def codes(result):
    return {warning["code"] for warning in result["warnings"]}


def runner_pid(device, work_dir, signal="0"):
    """Of the runner that is timing inferences on the device, once there is one. It is sent `signal`."""
    script = f"""cd '{work_dir}/attempts' || exit
        for spool in */rounds/*/records.jsonl; do
            control=${{spool%%/*}}/control/$(basename "${{spool%/*}}")
            grep -q first_inference "$spool" && [ ! -e "$control/ended" ] || continue
            IFS=: read -r pid _ <"$control/runner" && kill -{signal} "$pid" && echo "$pid"
        done"""
    return int(wait_until(lambda: device.run(script).stdout, "a runner to start"))
