"""LiteRT as the rest of opfarm sees it."""

from collections.abc import Sequence
from pathlib import Path

from opfarm.analysis.breakdown import Breakdown
from opfarm.bundles.bundle import Bundle
from opfarm.bundles.components import Component
from opfarm.errors import ModelError, SpecError
from opfarm.formats.tflite import is_tflite, read_tflite
from opfarm.models.description import ModelDescription
from opfarm.models.tflite import MODEL_FILE, input_slots
from opfarm.runtimes.base import Driver, HeldDevice, Request, Runtime
from opfarm.runtimes.diagnosis import Signature
from opfarm.runtimes.options import check_options
from opfarm.runtimes.rounds import Round
from opfarm.store.files import FileStore
from opfarm.toolchains.recipe import Recipe
from opfarm_protocol.base import Notice
from opfarm_protocol.facts import DeviceFacts
from opfarm_protocol.spec import JobSpec

RECIPE = Recipe("litert", ("litert/runner.c",))
OLDEST_VERSION = "2.1.6"
NEWEST_VERSION = "2.4.1"
"""The runner declares LiteRT's interface itself, so it is known to be right only between these."""
_ANDROID_VERSION = "2.1.6"


class LiteRT(Runtime):
    name = "litert"
    title = "LiteRT"
    suffixes = (".tflite",)
    backends = ("cpu", "xnnpack", "gpu")
    default_backend = "cpu"
    options = {"signature": (), "xnnpack": ("true", "false")}
    formats = "opfarm.runtimes.litert.importers:FORMATS"
    components = (
        Component("litert", library=r"lib/libLiteRt\..*", members=r"lib/libLiteRt.*", package=r".*litert"),
    )
    recipe = RECIPE
    user_options = options
    failures = (
        Signature(
            r"Select TensorFlow op\(s\)|unresolved custom op: Flex",
            "The model uses TensorFlow's own operators, which LiteRT's library does not have.",
            "Convert it with TFLITE_BUILTINS only.",
            ModelError,
        ),
        Signature(
            r"unresolved custom op: DISPATCH_OP",
            "The model was compiled for an NPU, which opfarm does not run through LiteRT.",
            "Run the model as it was before that compilation.",
            ModelError,
        ),
        Signature(
            r"ERROR: \[model_load\.cc.*not yet supported",
            "The model uses a feature that LiteRT's compiled-model interface cannot load.",
            "Convert it without that feature (fused LSTMs and sparse weights are the usual ones).",
            ModelError,
        ),
        Signature(
            r"Node number [0-9]+ .*failed to prepare",
            "An op cannot take the shapes that reach it.",
            "Check each --dim and --input. If the op is a delegate, try --option xnnpack=false.",
            ModelError,
        ),
        Signature(
            r"unresolved custom op",
            "The model has a custom operator that this LiteRT does not have.",
            "Convert the model without it, or use a bundle whose LiteRT was built with it.",
            ModelError,
        ),
        Signature(
            r"Didn't find op for builtin opcode|Op builtin_code out of range",
            "The model is newer than this LiteRT.",
            "Use a newer bundle.",
            ModelError,
        ),
        Signature(
            r"Failed to set custom allocation for output|Custom allocation is too small",
            "The size of an output depends on the input's values, and LiteRT needs it before it runs.",
            "Convert the model with outputs of a fixed size, such as padded detections.",
            ModelError,
        ),
        Signature(
            r"index out of bounds|indices_has_only_positive_elements",
            "An input holds an index outside the table that it looks up.",
            "Give real values with --input NAME=FILE.npy.",
            SpecError,
        ),
        Signature(
            r"LiteRT could load no GPU accelerator",
            "LiteRT's GPU accelerator would not load.",
            "Use a bundle whose libLiteRt*Accelerator.so suits this device, or --backend cpu.",
        ),
        Signature(
            r"No adapters found|Failed to initialize (WebGPU|OpenCL|GPU) environment",
            "LiteRT found no GPU that it can use on the device.",
            "Install the GPU's Vulkan or OpenCL driver, or use --backend cpu.",
        ),
    )

    def accepts(self, path: Path, head: bytes) -> bool:
        return is_tflite(head)

    def describe(self, request: Request) -> ModelDescription:
        backend = self.choose_backend(request)
        model = read_tflite(request.path)
        check_options(request.options, {**self.options, "signature": tuple(model.signatures)}, self.title)
        if backend == "xnnpack" and request.options.get("xnnpack") == "false":
            raise SpecError("--backend xnnpack contradicts --option xnnpack=false.", "Use --backend cpu.")
        if "signature" in request.options and not model.signatures:
            raise SpecError(f"{request.path.name} has no signatures.", "Leave --option signature out.")
        signature = request.options.get("signature", next(iter(model.signatures), ""))
        warnings = []
        if len(model.signatures) > 1 and "signature" not in request.options:
            message = f"This ran the signature {signature}, the first of: {', '.join(model.signatures)}."
            warnings.append(
                Notice(code="first_signature", message=f"{message} Choose with --option signature=NAME.")
            )
        slots = input_slots(model.subgraphs[model.signatures.get(signature, 0)], resizable=True)
        return ModelDescription({MODEL_FILE: request.path}, slots, backend, warnings)

    def check_layers(self, spec: JobSpec, files: FileStore) -> None:
        """Any .tflite file shows its tensors."""

    def default_sources(self, backend: str, facts: DeviceFacts) -> list[str]:
        if facts.libc == "bionic":
            return [f"maven:com.google.ai.edge.litert:litert:{_ANDROID_VERSION}"]
        return [f"ai-edge-litert=={NEWEST_VERSION}"]

    def start(self, spec: JobSpec, bundle: Bundle, device: HeldDevice) -> Driver:
        from opfarm.runtimes.litert.driver import LiteRtDriver

        return LiteRtDriver(spec, bundle, device)

    def collate(self, spec: JobSpec, rounds: Sequence[Round], files: FileStore) -> Breakdown:
        from opfarm.runtimes.litert.driver import collate_round

        done = next((done for done in rounds if done.purpose == "profile"), None)
        return collate_round(spec, done, files) if done else Breakdown()
