"""The settings of ONNX Runtime that are worth trying, and how an app sets them in Python."""

import json
from collections.abc import Mapping, Sequence

from opfarm.runtimes.onnxruntime.options import is_qnn, provider_of, split_options
from opfarm.runtimes.qnn.libraries import BACKEND_LIBRARIES, is_emulator
from opfarm.runtimes.tuning import Tunables
from opfarm_protocol.facts import QUALCOMM, DeviceFacts
from opfarm_protocol.result import RuntimeInfo

_LEVELS = {
    "disable": "ORT_DISABLE_ALL",
    "basic": "ORT_ENABLE_BASIC",
    "extended": "ORT_ENABLE_EXTENDED",
    "all": "ORT_ENABLE_ALL",
}
_OPTIMIZATION = {"graph_optimization_level": ("extended", "basic")}
_THREAD_POOL = {"session.intra_op.allow_spinning": ("0",), "session.dynamic_block_base": ("4",)}
_ARM = {"mlas.enable_gemm_fastmath_arm64_bfloat16": ("1",), "mlas.disable_kleidiai": ("1",)}
# htp_performance_mode is not here: opfarm's default is already the fastest one.
_HTP = {
    "htp_graph_finalization_optimization_mode": ("3", "2"),
    "offload_graph_io_quantization": ("0",),
    "vtcm_mb": ("8",),
}
_FULL_NAMES = {"XNNPACK": "Xnnpack", "NNAPI": "Nnapi", "DNNL": "Dnnl", "TensorRT": "Tensorrt"}
_FULL_NAMES |= {"DML": "Dml", "WebGPU": "WebGpu", "AZURE": "Azure", "RKNPU": "Rknpu"}


class OnnxTunables(Tunables):
    def other_backends(self, default: str, bundle: str | None, facts: DeviceFacts) -> Sequence[str]:
        if is_qnn(default):  # The file was compiled for it.
            return ()
        backends = []
        if (facts.hexagon or facts.soc_vendor == QUALCOMM) and not is_emulator("qnn-htp", facts):
            backends += ["qnn-dsp" if facts.hexagon in ("v65", "v66") else "qnn-htp", "qnn-gpu"]
        if bundle or facts.libc == "bionic":  # The wheels are built without it.
            backends.append("xnnpack")
        return [*backends, "coreml"] if facts.os == "macos" else backends

    def uses_threads(self, backend: str) -> bool:
        return not is_qnn(backend)

    def options(self, backend: str, threads: int | None, facts: DeviceFacts) -> Mapping[str, Sequence[str]]:
        if is_qnn(backend):
            return _HTP if backend == "qnn-htp" else {}
        arm = _ARM if (backend, facts.arch) == ("cpu", "aarch64") else {}
        return {**_OPTIMIZATION, **arm, **({} if threads == 1 else _THREAD_POOL)}

    def code(self, ran: RuntimeInfo, dims: Mapping[str, int]) -> str:
        backend = ran.backend or "cpu"
        options = split_options(ran.options, backend)
        lines = ["options = onnxruntime.SessionOptions()"]
        if ran.threads:
            lines.append(f"options.intra_op_num_threads = {ran.threads}")
        if level := options.ours.get("graph_optimization_level"):
            constant = f"onnxruntime.GraphOptimizationLevel.{_LEVELS[level]}"
            lines.append(f"options.graph_optimization_level = {constant}")
        for key, value in options.session.items():
            lines.append(f"options.add_session_config_entry({_literal(key)}, {_literal(value)})")
        for name, size in dims.items():
            lines.append(f"options.add_free_dimension_override_by_name({_literal(name)}, {size})")
        return "\n".join(lines + _session_lines(backend, options.provider, ran))


def _session_lines(backend: str, settings: Mapping[str, str], ran: RuntimeInfo) -> list[str]:
    create = "session = onnxruntime.InferenceSession(model_path, options{})".format
    provider = provider_of(backend)
    if provider is None:
        return [create(', providers=["CPUExecutionProvider"]')]
    name = _literal(f"{_FULL_NAMES.get(provider, provider)}ExecutionProvider")
    if is_qnn(backend):
        settings = {"backend_path": BACKEND_LIBRARIES[backend], **settings}
    lines = [f"provider_options = {_literal(settings)}"]
    if not (is_qnn(backend) and "onnxruntime-qnn" in ran.components):
        return [*lines, create(f", providers=[({name}, provider_options)]")]
    return [
        *lines,
        f"onnxruntime.register_execution_provider_library({name}, onnxruntime_qnn.get_library_path())",
        f"devices = [each for each in onnxruntime.get_ep_devices() if each.ep_name == {name}]",
        "options.add_provider_for_devices(devices[:1], provider_options)",
        create(""),
    ]


def _literal(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


TUNABLES = OnnxTunables()
