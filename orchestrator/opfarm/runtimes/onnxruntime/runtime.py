"""ONNX Runtime as the rest of opfarm sees it."""

import re
from collections.abc import Mapping, Sequence
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import TYPE_CHECKING

from opfarm.analysis.breakdown import Breakdown
from opfarm.bundles.binaries import version_key
from opfarm.bundles.bundle import Bundle
from opfarm.bundles.components import Component
from opfarm.errors import RuntimeFailure, SpecError
from opfarm.models.description import ModelDescription, ModelOutline
from opfarm.runtimes.base import Driver, HeldDevice, Request, Runtime
from opfarm.runtimes.onnxruntime.failures import FAILURES
from opfarm.runtimes.onnxruntime.options import (
    PROVIDERS,
    USER_OPTIONS,
    is_qnn,
    lists_options_of,
    normalize_backend,
    split_options,
)
from opfarm.runtimes.qnn.libraries import BACKEND_LIBRARIES, QNN, WHEEL_VERSION, check_hexagon
from opfarm.runtimes.rounds import Round
from opfarm.store.files import FileStore
from opfarm.toolchains.recipe import Recipe
from opfarm_protocol.facts import DeviceFacts
from opfarm_protocol.spec import JobSpec

if TYPE_CHECKING:
    from opfarm.analysis.quantization import Quantization

RECIPE = Recipe(
    "onnxruntime",
    tuple(f"onnxruntime/{name}.c" for name in ("api", "generation", "providers", "runner", "values")),
)
_ANDROID_VERSION = "1.29.0"
_ANDROID_QNN_VERSION = "2.42.0"  # The one that this AAR's POM asks for.
_ARM_PLUGIN_GLIBC = "2.34"
_WHEEL_VERSION = "1.32.0"
_OLDEST_WHEEL = (1, 24)  # QNN's plugin loads in no older one.
_INTEL_MAC_VERSION = "1.23.2"  # The last with a wheel for it.


class OnnxRuntime(Runtime):
    name = "onnxruntime"
    title = "ONNX Runtime"
    suffixes = (".onnx", ".ort")
    backends = PROVIDERS
    default_backend = "cpu"
    options_bear_on_model = False
    model_options = ("graph",)
    formats = "opfarm.runtimes.onnxruntime.importers:FORMATS"
    components = (
        Component(
            "onnxruntime",
            library=r"lib/libonnxruntime\.so",
            members=r"lib/libonnxruntime\.so",
            package=r"onnxruntime.*",
            symbol_version=r"VERS_([\d.]+)",
            first_wheel="1.19",
            spellings=r"libonnxruntime(\.so[.\d]*|[.\d]*\.dylib)",
        ),
        Component(
            "onnxruntime-qnn",
            library=r"lib/libonnxruntime_providers_qnn\.so",
            members=r"lib/libonnxruntime_providers_qnn\.so",
            package=r"onnxruntime.*qnn",
        ),
        QNN,
    )
    recipe = RECIPE
    user_options = USER_OPTIONS
    failures = FAILURES

    def accepts(self, path: Path, head: bytes) -> bool:
        # A protobuf has no magic, but ONNX's starts with its IR version. Flatbuffers name themselves.
        identifier = head[4:8]
        if re.fullmatch(rb"ORTM|TFL3|ET\d\d", identifier):
            return identifier == b"ORTM"
        if head.startswith(b"\x08") or path.suffix.lower() in (".onnx", ".ort"):
            return True
        from opfarm.runtimes.onnxruntime.compiled_model import is_compiled

        return not head.startswith(b"GGUF") and is_compiled(path)

    def describe(self, request: Request) -> ModelDescription:
        from opfarm.models.description import read_head
        from opfarm.runtimes.onnxruntime import data_flow, decoder, decoder_config, onnx_file, ort_file
        from opfarm.runtimes.onnxruntime.compiled_model import describe_compiled

        if compiled := describe_compiled(request):
            if request.generates:
                raise decoder_config.fixed_window(f"{request.path.name} is compiled for fixed shapes.")
            return compiled
        model = onnx_file.load(request.path)
        is_ort = ort_file.is_ort(read_head(request.path))
        precompiled = any(
            b"QNN" in c["source"].s.upper() for c in onnx_file.context_nodes(model) if "source" in c
        )
        backend = normalize_backend(request.backend or ("qnn-htp" if precompiled else "cpu"))
        if precompiled and not is_qnn(backend):
            raise SpecError(
                f"{request.path} was compiled for QNN, so {backend} cannot run it.", "Leave --backend out."
            )
        split_options(request.options, backend)
        path = request.path
        if onnx_file.name_anonymous_dims(model) and not is_ort:
            path = request.scratch / "named.onnx"
            path.write_bytes(model.SerializeToString())
        companions = onnx_file.companion_files(model, request.path)
        # One name for every model, so that a renamed file is still in the device's cache.
        name = "model.ort" if is_ort else "model.onnx"
        while name in companions:
            name = f"_{name}"
        if request.generates:
            config = decoder_config.config_beside(request.path)
            plan = decoder.plan_decoder(model, config, request.path.name)
            if is_qnn(backend):
                raise decoder_config.fixed_window(
                    f"{backend} needs fixed shapes, but this model's cache grows."
                )
            companions |= decoder_config.files_beside(request.path)
            return ModelDescription({name: path, **companions}, [], backend, language=plan.language)
        whole = ort_file.load_outline(request.path, subgraphs=True) if is_ort else model
        slots = data_flow.mark_inputs(onnx_file.input_slots(model), whole)
        return ModelDescription({name: path, **companions}, slots, backend, decoder.decoder_hints(model))

    def model_in(self, folder: Path) -> Path | None:
        from opfarm.runtimes.onnxruntime.decoder_config import decoder_in

        return decoder_in(folder)

    def outline(self, request: Request) -> ModelOutline:
        from opfarm.runtimes.onnxruntime import decoder, decoder_config, onnx_file
        from opfarm.runtimes.onnxruntime.compiled_model import describe_compiled

        if compiled := describe_compiled(request):
            return ModelOutline(compiled.inputs)
        model = onnx_file.load(request.path)
        onnx_file.name_anonymous_dims(model)
        companions = list(onnx_file.referred_files(model, request.path))
        companions += [decoder_config.GENAI_CONFIG] if decoder.needs_config(model) else []
        return ModelOutline(onnx_file.input_slots(model), companions)

    def backend_named(self, text: str) -> str | None:
        in_full = text.endswith("ExecutionProvider") or text.lower() == "qnn"
        return normalize_backend(text) if in_full else super().backend_named(text)

    def compiled_for(self, request: Request) -> Sequence[str]:
        return list(BACKEND_LIBRARIES) if is_qnn(self.describe(request).backend) else ()

    def check_option(self, key: str, value: str, backend: str) -> None:
        # A provider with no list of options would take every other's too.
        split_options({key: value}, backend if lists_options_of(backend) else "cpu")

    def check_confined(self, spec: JobSpec, files: FileStore) -> None:
        from opfarm.runtimes.onnxruntime.confinement import check_onnx_confined

        check_onnx_confined(spec, files)

    def check_layers(self, spec: JobSpec, files: FileStore) -> None:
        from opfarm.runtimes.onnxruntime.layers import check_tappable

        check_tappable(spec, files)

    def default_sources(self, backend: str, facts: DeviceFacts) -> list[str]:
        if is_qnn(backend):
            check_hexagon(backend, facts)
            _check_plugin_glibc(facts)
        if facts.libc == "bionic":
            if not is_qnn(backend):
                return [f"maven:com.microsoft.onnxruntime:onnxruntime-android:{_ANDROID_VERSION}"]
            return [
                f"maven:com.microsoft.onnxruntime:onnxruntime-android-qnn:{_ANDROID_VERSION}",
                f"maven:com.qualcomm.qti:qnn-runtime:{_ANDROID_QNN_VERSION}",
            ]
        sources = [f"onnxruntime=={_runtime_version(facts)}"]
        plugin = _installed_version("onnxruntime-qnn") or WHEEL_VERSION
        return [*sources, f"onnxruntime-qnn=={plugin}"] if is_qnn(backend) else sources

    def start(self, spec: JobSpec, bundle: Bundle, device: HeldDevice) -> Driver:
        if is_qnn(spec.backend):
            from opfarm.runtimes.onnxruntime.compiled_driver import start_qnn

            return start_qnn(spec, bundle, device)
        from opfarm.runtimes.onnxruntime.driver import OnnxDriver

        return OnnxDriver(spec, bundle, device)

    def output_quantizations(
        self, spec: JobSpec, rounds: Sequence[Round], files: FileStore
    ) -> "Mapping[str, Quantization]":
        from opfarm.runtimes.onnxruntime.compiled_model import output_quantizations

        return output_quantizations(spec, rounds, files)

    def collate(self, spec: JobSpec, rounds: Sequence[Round], files: FileStore) -> Breakdown:
        from opfarm.runtimes.onnxruntime.round_files import collate_rounds

        return collate_rounds(spec, rounds, files)


def _check_plugin_glibc(facts: DeviceFacts) -> None:
    found = facts.libc_version if (facts.arch, facts.libc) == ("aarch64", "glibc") else None
    if found and version_key(found) < version_key(_ARM_PLUGIN_GLIBC):
        raise RuntimeFailure(
            f"QNN's libraries for boards need glibc {_ARM_PLUGIN_GLIBC}, but the device has {found}.",
            "Update the board to Ubuntu 22.04, Debian 12 or later, or add a bundle with an ONNX Runtime and "
            "a QNN SDK that were built for its system, and name it with --bundle.",
        )


def _runtime_version(facts: DeviceFacts) -> str:
    """The host's own, which may save a download, unless it is too old."""
    if (facts.os, facts.arch) == ("macos", "x86_64"):
        return _INTEL_MAC_VERSION
    installed = _installed_version("onnxruntime")
    return installed if installed and version_key(installed) >= _OLDEST_WHEEL else _WHEEL_VERSION


@cache
def _installed_version(package: str) -> str | None:
    try:
        return version(package)
    except PackageNotFoundError:
        return None
