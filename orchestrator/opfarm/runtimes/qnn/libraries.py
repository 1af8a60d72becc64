"""The part of a QNN SDK that one backend needs on one device."""

import re

from opfarm.bundles.bundle import SYSTEM, Bundle, BundleFile
from opfarm.bundles.components import Component
from opfarm.bundles.linking import with_dependencies
from opfarm.errors import RuntimeFailure, SpecError
from opfarm_protocol.facts import QUALCOMM, DeviceFacts

QNN = Component(
    "qnn",
    library=r"lib/libQnn(Htp|Gpu|Dsp|Cpu|System)\.so",
    members=r"(lib|dsp)/lib(Qnn(?!TFLite)|HtpPrepare|Genie).*|bin/qnn-.*|include/QNN/.*",
    package=r"qnn-runtime",
    stamp=rb"v(\d\.\d+\.\d+)\.\d{12}",
)
BACKEND_LIBRARIES = {"qnn-htp": "libQnnHtp.so", "qnn-gpu": "libQnnGpu.so", "qnn-dsp": "libQnnDsp.so"}
SYSTEM_LIBRARY = "libQnnSystem.so"
WHEEL_VERSION = "2.7.0"
"""Of `onnxruntime-qnn`, where none is installed."""
_OLDEST_HTP = 68
# Setting the variable hides FastRPC's own folders, from which a Skel loads the DSP's libc++.
_SYSTEM_DSP_FOLDERS = {
    "android": ("/vendor/lib/rfsa/adsp", "/vendor/dsp/cdsp", "/system/lib/rfsa/adsp", "/dsp"),
    "linux": ("/usr/lib/rfsa/adsp", "/usr/lib/dsp/cdsp", "/usr/lib/dsp", "/dsp"),
}
_ADD_SDK = (
    "Add a bundle with a QNN SDK as its last source: a QAIRT folder or zip, `onnxruntime-qnn` for Linux, "
    "or `com.qualcomm.qti:qnn-runtime:VERSION` for Android."
)


def qnn_files(bundle: Bundle, backend: str, facts: DeviceFacts) -> list[BundleFile]:
    """The backend's library comes first. The `system` bundle needs no files."""
    if backend not in BACKEND_LIBRARIES:
        raise SpecError(f"{backend} is not a QNN backend.", f"Use one of {', '.join(BACKEND_LIBRARIES)}.")
    check_hexagon(backend, facts)
    if bundle.name == SYSTEM:
        return []
    library = bundle.find(f"lib/{BACKEND_LIBRARIES[backend]}")
    if not library:
        raise RuntimeFailure(
            f"Bundle {bundle.name} has no {BACKEND_LIBRARIES[backend]}, which {backend} needs.", _ADD_SDK
        )
    roots = [library, *bundle.matching(f"lib/{SYSTEM_LIBRARY}")]
    if backend != "qnn-gpu" and not is_emulator(backend, facts):
        stem = library.basename.removesuffix(".so")
        roots += [*bundle.matching(f"lib/{stem}Prepare.so"), *_stubs_and_skels(bundle, stem, facts)]
    return with_dependencies(bundle, roots)


def lacks_hexagon(facts: DeviceFacts) -> bool:
    """True only if that is certain: a chip of which nothing is known gets its chance."""
    return facts.soc_vendor not in (None, QUALCOMM) and not (facts.hexagon or facts.fastrpc_nodes)


def check_hexagon(backend: str, facts: DeviceFacts) -> None:
    if backend != "qnn-gpu" and not is_emulator(backend, facts) and lacks_hexagon(facts):
        raise RuntimeFailure(
            f"{backend} needs a Snapdragon's Hexagon, and this device has none: "
            f"its SoC is {facts.soc or 'one'} from {facts.soc_vendor}.",
            "Use --backend cpu, or a device with a Snapdragon. One model of phone may be sold with either.",
        )


def is_emulator(backend: str, facts: DeviceFacts) -> bool:
    """Whether the backend's library imitates a Hexagon on the processor."""
    return backend in ("qnn-htp", "qnn-dsp") and facts.arch == "x86_64"


def qnn_environment(folder: str, facts: DeviceFacts) -> dict[str, str]:
    """For a bundle staged in `folder`, which holds `lib/` and `dsp/`."""
    if facts.arch == "x86_64":
        return {}
    system = _SYSTEM_DSP_FOLDERS["android" if facts.libc == "bionic" else "linux"]
    path = ";".join((f"{folder}/dsp", *system))
    return {"ADSP_LIBRARY_PATH": path, "DSP_LIBRARY_PATH": path}  # Newer FastRPC prefers the second name.


def _stubs_and_skels(bundle: Bundle, stem: str, facts: DeviceFacts) -> list[BundleFile]:
    pairs = {}
    for stub in bundle.files:
        found = re.fullmatch(rf"lib/{stem}V(\d+)Stub\.so", stub.name)
        if found and (skel := bundle.find(f"dsp/{stem}V{found[1]}Skel.so")):
            pairs[f"v{found[1]}"] = [stub, skel]
    if facts.hexagon in pairs:
        return pairs[facts.hexagon]
    if pairs and not facts.hexagon:
        return [file for pair in pairs.values() for file in pair]
    wanted = f"Hexagon {facts.hexagon} ({facts.soc or 'this SoC'})" if facts.hexagon else "any Hexagon"
    raise RuntimeFailure(
        f"Bundle {bundle.name} has no {stem} Stub and Skel for {wanted}. "
        f"It has: {', '.join(pairs) or 'none'}.",
        _other_backend(stem, facts) or _ADD_SDK,
    )


def _other_backend(stem: str, facts: DeviceFacts) -> str | None:
    if not (number := re.search(r"\d+", facts.hexagon or "")):
        return None
    right = "qnn-htp" if int(number[0]) >= _OLDEST_HTP else "qnn-dsp"
    return None if BACKEND_LIBRARIES[right] == f"{stem}.so" else f"This Hexagon needs --backend {right}."
