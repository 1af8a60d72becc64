import signal
import subprocess
import sys
import time

import psutil
import pytest

from tests.lab.machine import wait_until
from tests.user import ENDLESS


def close_the_pipe(process):
    process.stdout.close()
    process.stdout = None


def hang_up(process):
    close_the_pipe(process)
    process.send_signal(signal.SIGHUP)


def interrupt_again_and_again(process):
    for _ in range(3):
        process.send_signal(signal.SIGINT)
        time.sleep(0.05)


@pytest.mark.parametrize("end", [hang_up, interrupt_again_and_again, close_the_pipe])
def test_however_a_run_is_ended_its_job_is_cancelled_and_its_runner_gone(cli, model, end):
    before = signal.signal(signal.SIGHUP, signal.SIG_DFL)  # The tests may be running under nohup.
    process = cli.start("run", model, *ENDLESS, stderr=subprocess.STDOUT)
    signal.signal(signal.SIGHUP, before)
    started = wait_until(lambda: list(cli.home.glob("**/attempts/*/control/*/runner")), "a runner")
    runner = psutil.Process(int(wait_until(started[0].read_text, "its pid").partition(":")[0]))

    end(process)

    assert process.wait(100) == 130
    assert [job["status"] for job in cli.json("job", "list")] == ["cancelled"]
    assert not runner.is_running() or runner.status() == psutil.STATUS_ZOMBIE
    assert cli.json("status")["devices"]["busy"] == 0


SWALLOWING = {
    "an import": "import swallowing",
    "a finalizer": "type('Dying', (), {'__del__': lambda _: signal.raise_signal(signal.SIGINT)})()",
}


@pytest.mark.parametrize("place", SWALLOWING)
def test_ctrl_c_is_not_lost_where_exceptions_are(tmp_path, place):
    (tmp_path / "swallowing.py").write_text(
        "import signal\ntry: signal.raise_signal(signal.SIGINT)\nexcept BaseException: pass"
    )
    program = f"""
import signal, time
from opfarm.cli.signals import interrupt_on_signals
interrupt_on_signals()
try:
    {SWALLOWING[place]}
    time.sleep(60)
except KeyboardInterrupt:
    print("interrupted")
"""
    done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True)

    assert (done.stdout, done.stderr) == ("interrupted\n", "")


def test_a_backup_whose_terminal_closes_leaves_no_file(cli, tmp_path):
    cli("status")
    large = cli.home / "files/00" / ("0" * 64)
    large.parent.mkdir(parents=True)
    with large.open("wb") as sparse:
        sparse.truncate(1 << 38)
    before = signal.signal(signal.SIGHUP, signal.SIG_DFL)
    process = cli.start("backup", tmp_path / "farm.zip")
    signal.signal(signal.SIGHUP, before)
    try:
        wait_until(lambda: list(tmp_path.glob(".opfarm-*/partial")), "the backup to begin")
        process.send_signal(signal.SIGHUP)
        assert (process.wait(100), list(tmp_path.iterdir())) == (130, [])
    finally:
        large.unlink()


def test_a_library_that_fails_because_it_was_interrupted_shows_no_traceback(cli, tmp_path):
    script = """if True:
        import signal
        from opfarm.cli import main
        from opfarm.service import backups

        def write_files(store, archive, backup):
            half_made = archive.open("files/0", "w")
            signal.raise_signal(signal.SIGINT)

        backups._write_files = write_files
        main()
    """
    done = subprocess.run([sys.executable, "-c", script, "backup", tmp_path / "a.zip"], capture_output=True)

    assert (done.returncode, list(tmp_path.iterdir())) == (130, [])
    assert b"Traceback" not in done.stderr


def test_a_command_ends_only_after_its_threads_and_exit_handlers_and_loses_none_of_their_output():
    script = """if True:
        import atexit, threading
        from opfarm import cli

        def after_main():
            threading.main_thread().join()
            print("thread")

        def invoke(_):
            atexit.register(print, "handler")
            threading.Thread(target=after_main).start()
            return 3

        cli.invoke = invoke
        cli.main()
    """
    done = subprocess.run([sys.executable, "-E", "-c", script], capture_output=True, text=True)  # Buffered.

    assert (done.returncode, done.stdout, done.stderr) == (3, "thread\nhandler\n", "")
