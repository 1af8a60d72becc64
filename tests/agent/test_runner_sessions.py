"""Libraries, providers and session options, on every runner."""

import re
import zipfile
from pathlib import Path

import pytest

import opfarm_agent
from opfarm_agent.python.onnxruntime_api import FUNCTIONS
from opfarm_protocol.records import RuntimeOpened
from tests.agent.runner_support import LIBRARY, shared_library
from tests.lab.packages import cached, wheel

CPU = "CPUExecutionProvider"


@pytest.fixture(scope="module")
def old_library():
    """The oldest release on PyPI that has both the C library and a wheel for Python 3.13."""
    name, archive = "onnxruntime/capi/libonnxruntime.so.1.20.1", wheel("onnxruntime==1.20.1")

    def unpack(folder):
        with zipfile.ZipFile(archive) as files:
            files.extract(name, folder)

    return cached("old-onnxruntime", archive.name, unpack) / name


def test_both_runners_agree_on_the_slots_of_the_api():
    header = (Path(opfarm_agent.__file__).parent / "native/onnxruntime/api.h").read_text()
    native = {name: int(slot) for slot, name in re.findall(r"F\((\d+), \w+, (\w+)", header)}

    assert {name: slot for name, (slot, _) in FUNCTIONS.items()}.items() <= native.items()


def test_placement_lists_the_nodes_that_optimization_left(runner, network):
    def placed(*words):
        partitions = runner(*network, "--load-only", *words).partitions()
        assert {provider for provider, _ in partitions} == {CPU}
        return {node for _, nodes in partitions for node in nodes}

    assert placed() == {("dense", "MatMul"), ("scores", "Softmax")}
    assert placed("--optimization", 0) == {("dense", "MatMul"), ("idle", "Identity"), ("scores", "Softmax")}


def test_a_fixed_dimension_binds_the_session(runner, network):
    assert "Got: 2 Expected: 5" in runner.fails("run", *network, "--dim", "batch", 5)


def test_threads_and_session_options_reach_the_runtime_and_its_log_is_kept(runner, network):
    words = ["--threads", 3, "--session-option", "some.key", "some välue", "--log-severity", 0]
    log = runner(*network, "--load-only", *words).log

    assert "thread_pool_size: 3" in log
    assert "some.key: some välue" in log


def test_telemetry_is_off_before_any_library_loads(runner, network, tmp_path):
    source = """#include <stdio.h>
    #include <stdlib.h>
    __attribute__((constructor)) void tell(void) { dprintf(2, "off=%s", getenv("ORT_DISABLE_TELEMETRY")); }
    """
    outcome = runner(*network, "--load-only", "--require", shared_library(tmp_path, "libtell.so", source))

    assert "off=1" in outcome.log


@pytest.mark.parametrize("installed_as", ["libonnxruntime.so", "libonnxruntime.so.1"])
def test_the_loader_finds_the_devices_own_runtime(runner, network, tmp_path, old_library, installed_as):
    (tmp_path / installed_as).symlink_to(old_library)

    outcome = runner(*network, library="libonnxruntime.so", environment={"LD_LIBRARY_PATH": str(tmp_path)})

    assert outcome.one(RuntimeOpened).version == "1.20.1"


def test_a_runtime_that_pip_installed_for_the_user_is_found(runner, network, tmp_path, old_library):
    packages = tmp_path / ".local/lib/python3.8/site-packages"
    packages.mkdir(parents=True)
    (packages / "onnxruntime").symlink_to(old_library.parents[1])

    assert runner(*network, library="libonnxruntime.so").one(RuntimeOpened).version == "1.20.1"


def test_an_old_runtime_runs_and_profiles_without_placement(runner, network, old_library):
    outcome = runner(*network, "--iterations", 2, "--profile", "--outputs", library=old_library)

    assert (len(outcome.times("timed")), outcome.partitions(), outcome.log) == (2, [], "")
    assert outcome.outputs()["y"][:2] == ("float32", [2, 4])
    assert "dense_kernel_time" in (outcome.folder / "profile.json").read_text()


def test_an_old_runtime_refuses_a_plugin(runner, network, old_library):
    words = ["--provider", "QNN", "--provider-library", "plugin.so"]

    assert "1.20.1 is too old" in runner.fails("provider", *network, *words, library=old_library)


def test_a_provider_with_its_own_function_gets_its_options_as_flags(runner, network, tmp_path):
    """NNAPI exists only on Android, so a library that adds its function to the real runtime stands in."""
    source = """#include <stdio.h>
    void *OrtSessionOptionsAppendExecutionProvider_Nnapi(void *options, unsigned flags) {
        printf("flags=%u;", flags);
        return NULL;
    }"""
    (tmp_path / "libonnxruntime.so.1").symlink_to(LIBRARY)
    library = shared_library(tmp_path, "libnnapi.so", source, "-Wl,--no-as-needed", LIBRARY)
    how = {"library": library, "environment": {"LD_LIBRARY_PATH": str(tmp_path)}}
    options = {"use_fp16": "1", "use_nchw": "0", "cpu_disabled": "True"}
    words = [
        *network,
        "--provider",
        "NNAPI",
        *(w for o in options.items() for w in ("--provider-option", *o)),
    ]

    assert "flags=5;" in runner(*words, **how).log  # NNAPI_FLAG_USE_FP16 | NNAPI_FLAG_CPU_DISABLED
    assert "takes 0 or 1" in runner.fails("provider", *words, "--provider-option", "cpu_only", "2", **how)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("--provider qnn", "QNN execution provider is not supported in this build"),
        ("--provider NNAPI", "has no Nnapi provider"),
        ("--provider CUDA", "CUDA execution provider is not enabled"),
        ("--provider tensorrt", "TensorRT execution provider is not enabled"),
        ("--provider CANN", "CANN execution provider is not enabled"),
        ("--provider DNNL", "oneDNN execution provider is not enabled"),
        ("--provider Abacus", "Unknown provider name"),
        ("--provider cpu --provider-option speed high", "has no option speed"),
        ("--provider QNN --provider-library ./absent.so", "absent.so"),
    ],
)
def test_a_provider_that_cannot_be_had_is_an_error_and_never_the_cpu(runner, network, words, cause):
    assert cause in runner.fails("provider", *network, *words.split())
