"""What QNN's log lines are taken to mean."""

import pytest

from opfarm.execution.round_failure import RoundEnding, explain
from opfarm.runtimes.diagnosis import diagnose
from opfarm.runtimes.executorch.failures import FAILURES as EXECUTORCH
from opfarm.runtimes.onnxruntime.failures import FAILURES as ONNXRUNTIME
from opfarm.runtimes.qnn.failures import QNN_FAILURES
from opfarm_protocol.records import Failed

NOT_STARTED = "QNN SetupBackend failed Failed to create device. Error: 14001"
FORBIDDEN = "fallback to CPU EP has been explicitly disabled by the user."


def failed(stage, message):
    record = Failed(source="runner", seq=1, kind="error", stage=stage, message=message)
    return RoundEnding([record], writes_records=True, rebooted=False)


@pytest.mark.parametrize(
    ("line", "cause", "retry"),
    [
        ("Error 0x80000406: remote_handle64_open failed for libQnnHtpV73Skel.so", "Skel", False),
        ("QnnDsp <E> DspTransport.openSession qnn_open failed, 0x80000406", "Skel", False),
        ("QnnDsp <E> Unable to load Skel Library. transportStatus: 9", "Skel", False),
        ("QnnDsp <E> Stub lib id mismatch: expected (v2.27.0), detected (v2.20.0)", "mixed", False),
        ('dlopen failed: library "libcdsprpc.so" not found', "FastRPC", False),
        ("libcdsprpc.so: cannot open shared object file: No such file or directory", "FastRPC", False),
        ("<E> No Snapdragon SOC detected", "does not recognise", False),
        ("Unable to find a valid interface for libQnnHtp.so", "older", False),
        ("Qnn System library version 1.1.0 is mismatched", "older", False),
        ("QnnDsp <E> Failed to create context from binary with err 5000", "newer QNN SDK", False),
        ("Using newer context binary on old SDK", "newer QNN SDK", False),
        ("Failed to register context to backend with err 5005", "bigger chip", False),
        ("Request feature vtcm size with value 8388608 unsupported", "bigger chip", False),
        ("NPU crashed. SSR detected. Caused QNN graph execute error. Error code: 1007", "restarted", True),
    ],
)
def test_a_failure_is_classified_by_its_first_telling_line(line, cause, retry):
    healthy = "PrepareLib isn't loaded\nexpected magic number 1\nloaded tensor of 5005 bytes"
    error = diagnose(f"{healthy}\n{line}\nUnable to find a valid interface: 14001", QNN_FAILURES)

    assert cause in error.message and line in error.message and error.hint
    assert error.retryable == retry
    assert diagnose(healthy, QNN_FAILURES) is None


@pytest.mark.parametrize(
    ("signatures", "stage", "log", "kind", "cause"),
    [
        (
            ONNXRUNTIME,
            "load",
            "<E> Failed to create context from binary with err 0x1388",
            "model",
            "newer QNN",
        ),
        (ONNXRUNTIME, "load", "<E> Failed to create context from binary with err 0x138d", "model", "bigger"),
        (
            ONNXRUNTIME,
            "load",
            "Failed to create context from binary with err 0x13880",
            "model",
            "cannot load",
        ),
        (EXECUTORCH, "load", "Can't create context from binary. Error 5005.", "model", "bigger chip"),
        (
            EXECUTORCH,
            "load",
            "<E> Unsupported HTP arch 79 from device custom config",
            "model",
            "newer Hexagon",
        ),
        (ONNXRUNTIME, "load", "<E> Failed to load skel, error: 1008", "runtime", "load the Skel"),
        (ONNXRUNTIME, "run", "QNN graph execute error. Error code: 6001", "runtime", "lost the graph"),
        (
            ONNXRUNTIME,
            "load",
            "Node 'conv' was inserted using the NHWC format as requested by QNNExecutionProvider, "
            "but was not selected by that EP",
            "model",
            "at this precision",
        ),
        (ONNXRUNTIME, "load", f"{NOT_STARTED}\n{FORBIDDEN}", "runtime", "could not start"),
        (ONNXRUNTIME, "load", FORBIDDEN, "model", "only on the CPU"),
        (ONNXRUNTIME, "run", "Failed to create serialization target handle: 3", "runtime", "profiling level"),
        (ONNXRUNTIME, "load", "Failed to get system profile API pointers.", "runtime", "profiling level"),
    ],
)
def test_a_failed_round_gets_its_cause_and_not_its_stages(signatures, stage, log, kind, cause):
    error = explain(failed(stage, log), "", "", signatures)

    assert error.kind == kind and cause in error.message.partition("The log says")[0]
    assert "--dim" not in error.hint


def test_a_cause_in_the_system_log_outranks_the_symptoms_before_it():
    ending = failed("load", FORBIDDEN)
    logcat = "01-02 03:04:05.678 77 77 E runner: Error 0x80000406: remote_handle64_open failed"

    error = explain(ending, f"Failed to load skel, error: 1008\n{NOT_STARTED}", logcat, ONNXRUNTIME)

    assert "for its Hexagon version" in error.message and logcat in error.message
