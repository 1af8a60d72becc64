import os
import signal
import subprocess
import sys

import pytest

from opfarm.transports import connect
from tests.lab.machine import wait_until

CALLER = """
import pathlib, sys
from opfarm.transports import Endpoint, connect
transport = connect(Endpoint("local://", pathlib.Path("unused")))
"""


def test_a_script_is_outside_the_terminals_session(endpoint):
    done = connect(endpoint("local://")).run(f"{sys.executable} -S -c 'import os; print(os.getsid(0))'")
    assert int(done.stdout) != os.getsid(0)


@pytest.mark.parametrize("launcher", [[], ["nohup"]])
def test_a_caller_that_is_killed_leaves_no_script_behind(local_device, launcher):
    program = CALLER + "transport.stream('sleep 611; :', print, print, idle_s=600)"
    with subprocess.Popen([*launcher, sys.executable, "-c", program], stdout=subprocess.DEVNULL) as caller:
        wait_until(lambda: "sleep 611" in local_device.processes(), "the script to start")
        caller.kill()
    wait_until(lambda: "sleep 611" not in local_device.processes(), "the script to end")


def test_cancelling_works_under_nohup(local_device, endpoint):
    def interrupt(_):
        wait_until(lambda: "sleep 612" in local_device.processes(), "the script to start")
        raise KeyboardInterrupt

    before = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        with pytest.raises(KeyboardInterrupt):
            connect(endpoint("local://")).stream("echo go; sleep 612; :", interrupt, print, idle_s=600)
    finally:
        signal.signal(signal.SIGHUP, before)
    wait_until(lambda: "sleep 612" not in local_device.processes(), "the script to end")


def test_a_local_call_imports_no_ssh_or_adb_library():
    program = CALLER + "transport.run('true'); print({'paramiko', 'adbutils'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"
