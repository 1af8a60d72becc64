"""What QNN's log lines mean, under any runtime.

Codes 14001, 4000 and 1008 end a cascade, so they are symptoms at most. Healthy runs also print
`PrepareLib isn't loaded` and `expected magic number`, so neither is here.
"""

from opfarm.bundles.linking import LIBRARY_CURES
from opfarm.errors import DeviceError, ModelError, RuntimeFailure
from opfarm.runtimes.diagnosis import Signature


class QnnNotStarted(RuntimeFailure):
    """QNN's backend did not start, and the log does not say why."""


class ContextRefused(ModelError):
    """QNN did not load a context binary, and the log does not say why."""


def _code(number: int) -> str:
    """QNN's libraries print a code in hexadecimal, and the runtimes print it in decimal."""
    return rf"\b(?i:(err|error|code|failed)\b\W{{1,3}}({number}|0x0*{number:x}))\b"


QNN_FAILURES = (
    Signature(
        r"remote_handle64_open failed|qnn_open failed|Unable to load Skel",
        "The DSP could not load the Skel library for its Hexagon version.",
        "Use a bundle that holds the Skel for this SoC; `opfarm device show` gives its Hexagon version.",
    ),
    Signature(
        r"Stub lib id mismatch",
        "The OS's own QNN libraries were mixed with the bundle's.",
        "Use a bundle with one whole, matched QNN set, or only the device's own with --bundle system.",
    ),
    Signature(
        r"libcdsprpc\.so.*(not found|No such file|not accessible)",
        "The device has no FastRPC library (libcdsprpc.so) in reach, so the NPU cannot be opened.",
        LIBRARY_CURES["libcdsprpc.so"],
    ),
    Signature(
        r"libatomic\.so\.1.*(not found|No such file)",
        "The device has no libatomic.so.1.",
        LIBRARY_CURES["libatomic.so.1"],
    ),
    Signature(
        r"No Snapdragon SOC detected",
        "This QNN SDK does not recognise the device's SoC as a Snapdragon.",
        "If it is one, layer a newer QNN SDK into the bundle. Otherwise use --backend cpu.",
    ),
    Signature(
        r"Unable to find a valid (system )?interface|System [Ll]ib.*mismatched|mismatched.*System [Ll]ib",
        "The QNN SDK is older than the one that the runtime was built with.",
        "Layer a newer QNN SDK into the bundle, or use an older runtime.",
    ),
    Signature(
        rf"{_code(5000)}|newer context binary on old SDK",
        "The context binary was compiled with a newer QNN SDK, or for another target.",
        "Compile it again with this bundle's SDK and for this SoC, or use a bundle with the newer SDK.",
        ModelError,
    ),
    Signature(
        rf"{_code(5005)}|Request feature (vtcm size|arch).*unsupported",
        "The model was compiled for a bigger chip than this one.",
        "Compile it for this SoC, or lower the option vtcm_mb.",
        ModelError,
    ),
    Signature(
        r"Unsupported HTP arch \d+",
        "The model was compiled for a newer Hexagon than this device or this QNN SDK has.",
        "Compile it for this SoC, and leave out options that name another, such as htp_arch or soc_model.",
        ModelError,
    ),
    Signature(
        r"NPU crashed\. SSR detected",
        "The DSP restarted during the run.",
        "Run it again. If it happens each time, the model brings the NPU down: see the kept system log.",
        DeviceError,
        retry=True,
    ),
    Signature(
        _code(6001),
        "QNN lost the graph: its handle was no longer valid when it was to run.",
        "Run it again, with nothing else using the NPU. If it happens each time, use another QNN SDK.",
    ),
    Signature(
        r"Failed to load skel",
        "The DSP could not load the Skel library.",
        "Use a bundle that holds the Skel for this SoC. `opfarm doctor DEVICE` checks FastRPC.",
        QnnNotStarted,
        symptom=True,
    ),
)
