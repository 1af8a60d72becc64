import json
import os
import subprocess
import zipfile
from contextlib import closing

import pytest

from opfarm.service.processes import stop_processes
from opfarm.service.records import recorded
from tests.lab.machine import wait_until
from tests.lab.slack import listening
from tests.lab.small_disk import SmallDisk
from tests.user import PROGRAM, QUICK


@pytest.fixture
def disk(tmp_path):
    with closing(SmallDisk(tmp_path / "disk")) as small:
        yield small


@pytest.fixture
def opfarm(disk, redis_server_path, monkeypatch):
    monkeypatch.setenv("OPFARM_HOME", str(disk.folder / "home"))
    monkeypatch.setenv("PATH", f"{redis_server_path}{os.pathsep}{os.environ['PATH']}")

    def run(*words, code=0):
        done = subprocess.run([*disk.enter, PROGRAM, *words, "--json"], capture_output=True, text=True)
        assert done.returncode == code and "Traceback" not in done.stderr, done.stderr
        return json.loads(done.stdout)

    yield run
    stop_processes(recorded(disk.outside / "home"))


def test_with_no_byte_free_a_job_waits_and_the_commands_that_help_still_work(
    disk, opfarm, model, tmp_path, monkeypatch
):
    job = opfarm("submit", model, *QUICK, "--level", "off")["id"]
    unused = disk.outside / "home/files/00" / ("0" * 64)
    unused.parent.mkdir(exist_ok=True)
    unused.write_bytes(bytes(1 << 20))
    os.utime(unused, (0, 0))

    with listening(monkeypatch) as slack:
        with disk.full():
            assert [listed["id"] for listed in opfarm("job", "list")] == [job]
            assert opfarm("down")["full_disk"] == f"The disk of {disk.folder}/home is full: 0 B is free."
            assert opfarm("backup", tmp_path / "farm.zip")["jobs"] == 1
            assert zipfile.ZipFile(tmp_path / "farm.zip").testzip() is None
            refused = opfarm("backup", disk.folder / "farm.zip", code=1)["error"]
            assert refused["message"] == f"No space left on device: {disk.folder}/farm.zip."
            assert opfarm("prune", "--older-than", "30d")["size_bytes"] == 1 << 20

            opfarm("up", "--detach", "--port", "0")  # That made room for the farm, but not for a job.
            disk.top_up()
            wait_until(lambda: slack.calls, "the webhook")
            status = opfarm("status")
            assert (status["up"], status["waiting_for_room"], status["jobs"]["queued"]) == (True, True, 1)

        result = opfarm("job", "wait", job)
        wait_until(lambda: len(slack.calls) == 2, "the webhook")

    assert (result["status"], result["attempts"]) == ("succeeded", 1)
    assert [call["details"]["event"] for call in slack.calls] == ["disk.full", "disk.recovered"]


@pytest.mark.parametrize("flags", [["--json"], []])
def test_output_with_no_room_is_one_line_that_names_it(cli, flags):
    with open("/dev/full", "w") as full:
        process = subprocess.run([PROGRAM, "status", *flags], stdout=full, stderr=subprocess.PIPE, text=True)
    said = process.stderr.splitlines()
    assert (process.returncode, said[0], len(said)) == (
        1,
        "Error: No space left on device: standard output.",
        2,
    )
