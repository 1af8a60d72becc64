import platform
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from onnx import helper, numpy_helper

import opfarm_agent
from opfarm.bundles.bundle import Bundle
from opfarm.runtimes.onnxruntime.runtime import RECIPE
from opfarm.store.files import FileStore
from opfarm.toolchains.runners import native_runner
from opfarm_protocol.facts import DeviceFacts
from tests.agent.runner_support import Runner, job, tensor
from tests.lab.packages import CACHE, unavailable

# Without -no-pie, GCC 12's sanitizer crashes now and then on kernels that randomize addresses widely.
SANITIZED = ("-fsanitize=address,undefined", "-fno-sanitize-recover=all", "-no-pie")
STRICT = ("-Wall", "-Wextra", "-Wshadow", "-Wconversion", "-Werror")


@pytest.fixture(scope="session", params=["python", "native", "sanitized"])
def runner_command(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("a runner's folder")
    if request.param == "python":
        for source in Path(opfarm_agent.__file__).with_name("python").glob("*.py"):
            shutil.copy(source, folder)
        return [request.getfixturevalue("python38"), "-I", "-B", folder / "onnxruntime_runner.py"]
    if sys.platform != "linux":
        unavailable("native runners are for Linux and Android")
    libc, version = platform.libc_ver()
    facts = DeviceFacts(arch=platform.machine(), os="linux", work_dir="/", libc=libc, libc_version=version)
    recipe, store = RECIPE, FileStore(folder)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OPFARM_CACHE", str(CACHE / "opfarm"))
        if request.param == "sanitized":
            patch.setenv(f"OPFARM_CC_{facts.arch}_GLIBC".upper(), "gcc")
            recipe = replace(recipe, flags=(*SANITIZED, *STRICT))
        built = native_runner(recipe, Bundle(name="none"), facts, store)
    program = Path(shutil.copy(store.path(built.sha256), folder / "runner"))
    program.chmod(0o755)
    return [program]


@pytest.fixture
def runner(runner_command, tmp_path):
    return Runner(runner_command, tmp_path)


@pytest.fixture
def features():
    return np.random.default_rng(0).standard_normal((2, 8), np.float32)


@pytest.fixture
def network(tmp_path, features):
    """The arguments for a small network whose first dimension is free."""
    weights = numpy_helper.from_array(np.random.default_rng(1).standard_normal((8, 4), np.float32))
    nodes = [
        helper.make_node("Constant", [], ["w"], value=weights),
        helper.make_node("MatMul", ["x", "w"], ["product"], "dense"),
        helper.make_node("Identity", ["product"], ["same"], "idle"),
        helper.make_node("Softmax", ["same"], ["y"], "scores"),
    ]
    return job(tmp_path, nodes, {"x": features}, [tensor("y")], shapes={"x": ["batch", 8]})
