"""llama.cpp as the rest of opfarm sees it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from opfarm.analysis.breakdown import Breakdown
from opfarm.bundles.bundle import Bundle
from opfarm.bundles.components import Component
from opfarm.errors import ModelError, SpecError
from opfarm.models.description import LanguageModel, ModelDescription, ModelOutline
from opfarm.runtimes.base import Driver, HeldDevice, Request, Runtime
from opfarm.runtimes.diagnosis import Signature
from opfarm.runtimes.llamacpp.gguf import MAGIC, part_names, read_header, read_model
from opfarm.runtimes.options import check_options
from opfarm.runtimes.rounds import Round
from opfarm.store.files import FileStore
from opfarm.toolchains.recipe import Recipe
from opfarm_protocol.spec import JobSpec


@dataclass(frozen=True)
class GgmlBackend:
    library: str
    device: str | None
    """As `llama-bench --list-devices` names it."""
    scheduled_as: str
    timing: str = ""
    """How to get its ops' times."""


BACKENDS = {
    "cpu": GgmlBackend("libggml-cpu", None, "CPU"),
    "opencl": GgmlBackend(
        "libggml-opencl", "GPUOpenCL", "OpenCL", "Build it with -DGGML_OPENCL_PROFILING=ON to get them."
    ),
    "hexagon": GgmlBackend("libggml-hexagon", "HTP0", "HTP0"),
}
RECIPE = Recipe(
    "llamacpp",
    ("llamacpp/runner.c",),
    include_folders=("include",),
    libraries=("lib/libllama.*", "lib/libggml.*", "lib/libggml-base.*"),
)
_CACHE_VALUE_BYTES = {"f32": 4, "f16": 2, "q8_0": 34 / 32, "q4_0": 18 / 32}
_COUNTS = ("batch", "ubatch", "gpu_layers")
_SMALLER = "Use a smaller or more quantized model, fewer tokens, or a lower --option gpu_layers."


class LlamaCpp(Runtime):
    name = "llamacpp"
    title = "llama.cpp"
    suffixes = (".gguf",)
    backends = BACKENDS
    default_backend = "cpu"
    options = {
        "flash_attn": ("auto", "on", "off"),
        "cache_type": tuple(_CACHE_VALUE_BYTES),
        "blas": ("true", "false"),
        **dict.fromkeys(_COUNTS, ()),
    }
    user_options = options
    formats = "opfarm.runtimes.llamacpp.importers:FORMATS"
    components = (
        Component(
            "llamacpp",
            library=r"lib/libllama\..*",
            members=r"(lib|dsp)/lib(llama|ggml).*|include/(llama|ggml|gguf)[\w-]*\.h",
            package=r"llama\.cpp|libllama\d*",
        ),
    )
    recipe = RECIPE
    failures = (
        Signature(
            r"llama\.h does not describe this libllama",
            "The bundle's headers are of another release of llama.cpp than its libraries.",
            "Add the bundle again, with the source archive of the same tag.",
        ),
        Signature(
            r"unknown model architecture|invalid ggml type",
            "The model is of a kind that this release of llama.cpp does not know.",
            "Add a bundle of a newer release.",
            ModelError,
        ),
        Signature(
            r"ggml-hex: .*(failed to load|failed to open session|failed to enable unsigned PD)",
            "llama.cpp could not open a session on the Hexagon.",
            "Check that the bundle has a libggml-htp library for this chip, and run `opfarm doctor DEVICE`.",
        ),
        Signature(
            r"ggml-hex: .*(buffer mapping failed|exceeds max_vmem)|(failed|unable) to allocate .*buffer",
            "The model and its cache do not fit in the memory that the backend can use.",
            _SMALLER,
            ModelError,
        ),
        Signature(
            r"llama\.cpp found no device",
            "The backend did not start on this device.",
            "hexagon needs a Snapdragon with FastRPC, and opencl an Adreno with its driver. "
            "Choose another device, or use --backend cpu.",
            symptom=True,
        ),
        Signature(
            r"error loading model|does not generate text",
            "llama.cpp cannot generate with this model.",
            "Convert a decoder with the same release of llama.cpp as the bundle's.",
            ModelError,
            symptom=True,
        ),
    )

    def accepts(self, path: Path, head: bytes) -> bool:
        return head.startswith(MAGIC)

    def check_option(self, key: str, value: str, backend: str) -> None:
        check_options({key: value}, self.options, self.title)
        if key in _COUNTS and not re.fullmatch(r"[1-9][0-9]{0,5}", value):
            raise SpecError(f"{value!r} is not a value of {key}.", "Give a whole number from 1 to 999999.")

    def outline(self, request: Request) -> ModelOutline:
        names = part_names(request.path, read_header(request.path))
        return ModelOutline([], [name for name in names if name != request.path.name])

    def describe(self, request: Request) -> ModelDescription:
        backend = self.choose_backend(request)
        for key, value in request.options.items():
            self.check_option(key, value, backend)
        header, parts = read_model(request.path)
        embeddings = header.shapes.get("token_embd.weight", ())
        if len(embeddings) != 2 or header.metadata.get(f"{header.architecture}.attention.causal") is False:
            raise ModelError(
                f"{request.path.name} does not generate text: it is an adapter, a projector or an encoder.",
                "Name the GGUF file of the language model itself.",
            )
        value_bytes = _CACHE_VALUE_BYTES[request.options.get("cache_type", "f16")]
        language = LanguageModel(
            vocabulary=embeddings[1],
            context=header.number("{}.context_length"),
            cache_bytes_per_token=header.cache_bytes_per_token(value_bytes),
        )
        files = {part.name: part for part in parts} if parts[1:] else {"model.gguf": request.path}
        return ModelDescription(files, [], backend, language=language)

    def check_confined(self, spec: JobSpec, files: FileStore) -> None:
        """A model names no file: llama.cpp looks for its other parts only beside the first."""
        self.choose_backend(Request(Path(), Path(), spec.backend))

    def start(self, spec: JobSpec, bundle: Bundle, device: HeldDevice) -> Driver:
        from opfarm.runtimes.llamacpp.driver import LlamaCppDriver

        return LlamaCppDriver(spec, bundle, device)

    def collate(self, spec: JobSpec, rounds: Sequence[Round], files: FileStore) -> Breakdown:
        from opfarm.runtimes.llamacpp.driver import collate_rounds

        return collate_rounds(spec, rounds, files)
