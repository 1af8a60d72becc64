"""What ExecuTorch's log lines mean."""

from opfarm.errors import ModelError, SpecError
from opfarm.runtimes.diagnosis import Signature
from opfarm.runtimes.qnn.failures import QNN_FAILURES
from opfarm_protocol.base import Notice

NO_TRACER = Notice(
    code="no_event_tracer",
    message="This ExecuTorch was built without the event tracer, so it cannot time ops or dump tensors. "
    "Use a bundle built with -DEXECUTORCH_ENABLE_EVENT_TRACER=ON and -DEXECUTORCH_BUILD_DEVTOOLS=ON.",
)

FAILURES = (
    *QNN_FAILURES,
    Signature(
        r"Backend \S+ is not (registered|available)",
        "The program was exported for a backend that this ExecuTorch lacks.",
        "Use a bundle built with that backend (lib/libexecutorch_backend_NAME.so), or export for another.",
    ),
    Signature(
        r"kernel '[^']+' not found|Missing operator: ",
        "The program calls an operator for which this ExecuTorch has no kernel.",
        "Add the library that registers it to the bundle, and name it with --option libraries=NAME.",
    ),
    Signature(
        r"schema version \d+ is newer",
        "The model was exported by a newer ExecuTorch than the bundle's.",
        "Use a bundle with a newer ExecuTorch, or export with an older one.",
        ModelError,
    ),
    Signature(
        r"Verification failed; data may be truncated|failed FlatBuffer verification",
        "ExecuTorch finds the program damaged.",
        "Copy it again, or export it again.",
        ModelError,
    ),
    Signature(
        r"Attempted to resize a (static|bounded) tensor|Error resizing tensor at input",
        "A tensor's shape is outside what the program was exported for.",
        "Give inputs within the exported bounds, or export with those dimensions dynamic.",
        SpecError,
    ),
    Signature(
        r"KernelCall failed at instruction",
        "A kernel refused its arguments.",
        "If the inputs were generated, give real ones with --input NAME=FILE.npy.",
        ModelError,
    ),
    Signature(
        r"Cannot Open QNN library|Cannot load symbol QnnInterface_getProviders",
        "QNN's backend library could not be loaded.",
        "Use a bundle with a whole QNN SDK for this device as its last source.",
    ),
    Signature(
        r"version [\d.]+ is not supported\. The minimum supported version",
        "The QNN SDK is too old for this ExecuTorch.",
        "Layer a newer QNN SDK into the bundle.",
    ),
    Signature(
        r"Can't create context from binary",
        "QNN cannot load the context binary in this program.",
        "Export it again for this SoC, with the QNN SDK version that the bundle has.",
        ModelError,
    ),
    Signature(
        r"Unable to load shared buffer|QNN gave no shared buffer",
        "The device gives no shared buffers.",
        "Run with --option shared_buffer=false.",
    ),
    Signature(
        r"built without a thread pool",
        "This ExecuTorch runs on one thread only.",
        "Leave out --threads, or use a bundle built with -DEXECUTORCH_BUILD_PTHREADPOOL=ON.",
    ),
)
