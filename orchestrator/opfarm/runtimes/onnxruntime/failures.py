"""What ONNX Runtime's log lines mean."""

from opfarm.errors import ModelError
from opfarm.runtimes.diagnosis import Signature
from opfarm.runtimes.qnn.failures import QNN_FAILURES, ContextRefused, QnnNotStarted

_CHECK_DRIVER = (
    "Check that the device has this accelerator and its driver (`opfarm doctor DEVICE`), "
    "or choose another --backend."
)

FAILURES = (
    *QNN_FAILURES,
    Signature(
        r"Unsupported model IR version|is under development and support for this is limited",
        "The model is newer than this ONNX Runtime.",
        "Use a newer bundle, or export the model with a lower ir_version and opset.",
        ModelError,
    ),
    Signature(
        r"Failed to allocate memory|std::bad_alloc",
        "The device ran out of memory.",
        "Use smaller --dim sizes, a smaller model or a bigger device.",
    ),
    Signature(
        r"Failed to create serialization target handle|Failed to get system profile API pointers",
        "The QNN SDK is too old for this profiling level.",
        "Use a lower --level, or layer a newer QNN SDK into the bundle.",
    ),
    Signature(
        r"XNNPACK execution provider is not supported in this build",
        "This build of ONNX Runtime has no XNNPACK.",
        "On Android, leave --bundle out: the default, com.microsoft.onnxruntime:onnxruntime-android, has it. "
        "The Linux wheels do not. There, build ONNX Runtime with `--use_xnnpack --build_shared_lib`, "
        "run `opfarm bundle add xnn path/to/libonnxruntime.so`, and give `--bundle xnn`.",
    ),
    Signature(
        r"found no device for QNNExecutionProvider",
        "QNN found no Qualcomm accelerator on this device.",
        _CHECK_DRIVER,
    ),
    Signature(
        r"QNN SetupBackend failed|Unable to load backend",
        "QNN could not start this backend.",
        _CHECK_DRIVER,
        QnnNotStarted,
        symptom=True,
    ),
    Signature(
        r"Failed to create context from binary",
        "QNN cannot load the context binary.",
        "Compile it again for this SoC, with the QNN SDK version that the bundle has.",
        ContextRefused,
        symptom=True,
    ),
    Signature(
        r"inserted using the NHWC format as requested by QNN\w*, but was not selected",
        "QNN took an op and then refused it: this SoC lacks that op, or lacks it at this precision.",
        "Quantize the model to QDQ form, since older Hexagons run no floating point, or replace that op.",
        ModelError,
        symptom=True,
    ),
    Signature(
        r"fallback to CPU EP has been explicitly disabled",
        "Some ops can run only on the CPU, which session.disable_cpu_ep_fallback forbids.",
        "Run without that option to see which, or use --fail-on-fallback.",
        ModelError,
        symptom=True,
    ),
)
