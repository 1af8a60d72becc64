"""The QNN plugin on Qualcomm's HTP emulator, on every runner."""

import platform
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

from opfarm.runtimes.diagnosis import diagnose
from opfarm.runtimes.onnxruntime.failures import FAILURES
from opfarm.runtimes.onnxruntime.qnn_log import read_compose_times
from tests.agent.runner_support import input_words
from tests.lab.packages import unavailable

MODEL = Path(__file__).parents[1] / "fixtures/onnxruntime/two_partitions.qdq.onnx"
IMAGE = np.random.default_rng(0).standard_normal((1, 3, 32, 32), np.float32)
QNN = "QNNExecutionProvider"


@pytest.fixture
def on_htp(tmp_path):
    """The plugin's path is relative, and the required libraries crash a process that loads them first."""
    if platform.machine() != "x86_64":
        pytest.skip("the HTP emulator exists only for x86_64")
    try:
        import onnxruntime_qnn
    except ImportError:
        unavailable("onnxruntime-qnn is not installed")
    (tmp_path / "qnn").symlink_to(Path(onnxruntime_qnn.__file__).parent)
    return [
        *("--model", MODEL, *input_words(tmp_path, {"x": IMAGE})),
        *("--require", "../qnn/libQnnSystem.so", "--require", "../qnn/libQnnHtp.so"),
        *("--provider", "QNN", "--provider-library", "../qnn/libonnxruntime_providers_qnn.so"),
        *("--provider-option", "backend_path", tmp_path / "qnn/libQnnHtp.so"),
    ]


def profiling(level):
    return [
        "--provider-option",
        "profiling_level",
        level,
        "--provider-option",
        "profiling_file_path",
        "qnn.csv",
    ]


def test_a_model_runs_on_the_emulator_with_its_placement_and_cycles(runner, on_htp):
    outcome = runner(*on_htp, *profiling("detailed"), "--iterations", 2, "--outputs", "--profile")

    on_cpu = {kind for provider, nodes in outcome.partitions() if provider != QNN for _, kind in nodes}
    assert on_cpu == {"QuantizeLinear", "Hardmax", "DequantizeLinear"}
    assert [provider for provider, _ in outcome.partitions()].count(QNN) == 2
    csv = (outcome.folder / "qnn.csv").read_text()
    assert csv.count(",QNN (execute) time") == 2 * 3
    assert ",CYCLES," in csv
    assert (outcome.folder / "qnn_qnn.log").stat().st_size > 0
    (expected,) = onnxruntime.InferenceSession(MODEL).run(None, {"x": IMAGE})
    actual = np.frombuffer(outcome.outputs()["y"][2], np.float32)
    np.testing.assert_allclose(actual, expected[0], atol=0.1 * np.abs(expected).max())


def test_qnns_own_lines_come_only_with_everything_logged_and_none_is_taken_for_a_failure(runner, on_htp):
    session_only = runner(*on_htp, "--load-only", "--log-severity", 0).log
    everything = runner(*on_htp, "--load-only", "--log-everything").log

    assert "QnnLogging" in everything and "QnnLogging" not in session_only
    assert diagnose(everything, FAILURES) is None


def test_a_context_binary_is_compiled_with_the_refusals_logged_and_then_runs(runner, on_htp, tmp_path):
    context = tmp_path / "context.onnx"
    options = {"ep.context_enable": "1", "ep.context_embed_mode": "0", "ep.context_file_path": context}
    words = [word for option in options.items() for word in ("--session-option", *option)]

    compiled = runner(*on_htp, *words, *profiling("optrace"), "--load-only", "--log-severity", 0)
    reloaded = runner(*on_htp, "--model", context, "--iterations", 1)

    assert "REASON : Operators of type `Hardmax` are not supported" in compiled.log
    assert len(read_compose_times(compiled.log)) == 2
    assert len(list(tmp_path.glob("context*.bin"))) == 1
    assert list(tmp_path.rglob("*_schematic.bin"))
    on_qnn = [kind for provider, nodes in reloaded.partitions() if provider == QNN for _, kind in nodes]
    assert on_qnn == ["EPContext", "EPContext"]
