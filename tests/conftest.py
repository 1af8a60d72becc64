import gc
import os
import signal

import pytest

pytest.register_assert_rewrite("tests.lab", "tests.simulation", "tests.user")

from tests.lab.packages import CACHE  # noqa: E402

for name in [name for name in os.environ if name.startswith("OPFARM_") and "_LAB_" not in name]:
    del os.environ[name]  # The tests must never reach a developer's own farm.
os.environ["OPFARM_CACHE"] = str(CACHE / "opfarm")
os.environ["OPFARM_MAX_WAIT_S"] = "0"  # The machine that runs the tests is never idle.
os.environ["OPFARM_MAX_IDLE_LOAD"] = "1"
os.environ["OPFARM_KEEP_CONNECTION_S"] = "3"  # Tests wait for a device to have no process.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
# A shell starts a background job with Ctrl-C ignored, and the programs under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
gc.set_threshold(200_000)  # As the command has it. Each full search of pytest's own objects takes long.

pytest_plugins = ["tests.lab.fixtures", "tests.serving", "tests.simulation", "tests.stores", "tests.user"]
