"""ONNX Runtime's backends and their options. It ignores an unknown key, so opfarm keeps the lists."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from opfarm.errors import SpecError, suggest
from opfarm.runtimes.options import UnknownOption, check_options
from opfarm.runtimes.qnn.libraries import BACKEND_LIBRARIES

_SUFFIX = "ExecutionProvider"

_SHORT_NAMES = (
    *("ACL", "ArmNN", "AZURE", "CANN", "CoreML", "CUDA", "DML", "DNNL", "MIGraphX", "NNAPI", "OpenVINO"),
    *("RKNPU", "SNPE", "TensorRT", "VitisAI", "VSINPU", "WebGPU", "XNNPACK"),
)
PROVIDERS: dict[str, str | None] = {
    "cpu": None,
    **dict.fromkeys(BACKEND_LIBRARIES, "QNN"),
    **{name.lower(): name for name in _SHORT_NAMES},
}
Values = tuple[str, ...]
_ANY: Values = ()
_SWITCH: Values = ("0", "1")
_NUMBER: Values = ("<number>",)
_UNCHECKED = ("provider:", "session:")

OPTIMIZATION_LEVELS = {"disable": "0", "basic": "1", "extended": "2", "all": "99"}

_OURS: dict[str, Values] = {"graph_optimization_level": tuple(OPTIMIZATION_LEVELS)}
_OURS_FOR_QNN: dict[str, Values] = {"context_cache": _SWITCH, "graph": _ANY}

_SESSION: dict[str, Values] = {
    "mlas.disable_kleidiai": _SWITCH,
    "mlas.enable_gemm_fastmath_arm64_bfloat16": _SWITCH,
    "mlas.use_lut_gemm": _SWITCH,
    "optimization.disable_specified_optimizers": _ANY,
    "optimization.enable_cast_chain_elimination": _SWITCH,
    "optimization.enable_gelu_approximation": _SWITCH,
    "optimization.minimal_build_optimizations": ("", "apply", "save"),
    "session.allow_released_opsets_only": _SWITCH,
    "session.disable_aot_function_inlining": _SWITCH,
    "session.disable_cpu_ep_fallback": _SWITCH,
    "session.disable_double_qdq_remover": _SWITCH,
    "session.disable_prepacking": _SWITCH,
    "session.disable_quant_qdq": _SWITCH,
    "session.dynamic_block_base": _NUMBER,
    "session.enable_quant_qdq_cleanup": _SWITCH,
    "session.force_spinning_stop": _SWITCH,
    "session.graph_optimizations_loop_level": ("0", "1", "2"),
    "session.inter_op.allow_spinning": _SWITCH,
    "session.intra_op.allow_spinning": _SWITCH,
    "session.intra_op.spin_duration_us": _NUMBER,
    "session.intra_op_thread_affinities": _ANY,
    "session.qdq_matmulnbits_accuracy_level": ("0", "1", "2", "3", "4"),
    "session.qdqisint8allowed": _SWITCH,
    "session.set_denormal_as_zero": _SWITCH,
    "session.strict_shape_type_inference": _SWITCH,
    "session.use_device_allocator_for_initializers": _SWITCH,
    "session.use_env_allocators": _SWITCH,
    "session.x64quantprecision": _SWITCH,
}

_QNN: dict[str, Values] = {
    "backend_path": _ANY,
    "device_id": _NUMBER,
    "dump_json_qnn_graph": _SWITCH,
    "enable_htp_fp16_precision": _SWITCH,
    "enable_htp_shared_memory_allocator": _SWITCH,
    "enable_htp_spill_fill_buffer": _SWITCH,
    "enable_vtcm_backup_buffer_sharing": _SWITCH,
    "htp_arch": _NUMBER,
    "htp_bf16_enable": _SWITCH,
    "htp_graph_finalization_optimization_mode": ("0", "1", "2", "3"),
    "htp_performance_mode": (
        *("burst", "sustained_high_performance", "high_performance", "balanced", "low_balanced"),
        *("high_power_saver", "power_saver", "low_power_saver", "extreme_power_saver", "default"),
    ),
    "offload_graph_io_quantization": _SWITCH,
    "op_packages": _ANY,
    "qnn_context_priority": ("low", "normal", "normal_high", "high"),
    "rpc_control_latency": _NUMBER,
    "skip_qnn_version_check": _SWITCH,
    "soc_model": _NUMBER,
    "vtcm_mb": _NUMBER,
}

_PROVIDER: dict[str, dict[str, Values]] = {"cpu": {}, "xnnpack": {"intra_op_num_threads": _NUMBER}}

_LIBRARIES = ("backend_path", "op_packages")
USER_OPTIONS = {*_OURS, *_OURS_FOR_QNN, *_SESSION, *_QNN, *_PROVIDER["xnnpack"]} - {*_LIBRARIES}

# Set by opfarm itself, since what it reports rests on them.
_RESERVED = {
    r"profiling_level|profiling_file_path": "Use --level.",
    r"backend_type": "Use --backend.",
    r"ep\.context_\w+": "Context binaries are made and cached for you; context_cache=0 turns that off.",
    r"session\.record_ep_graph_assignment_info": "Placement is always recorded.",
}


def is_qnn(backend: str) -> bool:
    return backend in BACKEND_LIBRARIES


def normalize_backend(name: str) -> str:
    """A provider that is not listed here can be named in full, as `AcmeExecutionProvider`."""
    short = name.removesuffix(_SUFFIX).lower()
    if short in PROVIDERS:
        return short
    if short == "qnn":
        raise SpecError("QNN has several backends.", f"Choose one: {', '.join(BACKEND_LIBRARIES)}.")
    if re.fullmatch(rf"\w+{_SUFFIX}", name):
        return name
    raise SpecError(f"ONNX Runtime has no backend {name!r}.", suggest(short, PROVIDERS))


def provider_of(backend: str) -> str | None:
    return PROVIDERS.get(backend, backend.removesuffix(_SUFFIX))


@dataclass
class Options:
    ours: dict[str, str] = field(default_factory=dict)
    session: dict[str, str] = field(default_factory=dict)
    provider: dict[str, str] = field(default_factory=dict)


def split_options(options: Mapping[str, str], backend: str) -> Options:
    """A key with a dot is the session's. `provider:KEY` and `session:KEY` pass unchecked."""
    ours = _OURS | _OURS_FOR_QNN if is_qnn(backend) else _OURS
    provider = _QNN if is_qnn(backend) else _PROVIDER.get(backend)
    known = ours | _SESSION | (provider or {})
    split = Options()
    for key, value in options.items():
        _refuse_reserved(key)
        if key.startswith(_UNCHECKED):
            owner, _, name = key.partition(":")
            getattr(split, owner)[name] = value
        elif provider is None and "." not in key and key not in ours:
            split.provider[key] = value  # opfarm has no list for this provider.
        else:
            _check(key, value, known, backend)
            (split.ours if key in ours else split.session if "." in key else split.provider)[key] = value
    return split


def lists_options_of(backend: str) -> bool:
    return is_qnn(backend) or backend in _PROVIDER


def _refuse_reserved(key: str) -> None:
    for pattern, instead in _RESERVED.items():
        if re.fullmatch(rf"(\w+:)?(ep\.\w+provider\.)?({pattern})", key):
            raise SpecError(f"The option {key} is set by opfarm.", instead)


def _check(key: str, value: str, known: Mapping[str, Values], backend: str) -> None:
    if known.get(key) == _NUMBER:
        if not value.isdecimal():
            raise SpecError(f"{value!r} is not a value of {key}.", "Give a whole number.")
        return
    what = f"ONNX Runtime on {backend}"
    if key not in known:
        owner = "session" if "." in key else "provider"
        raise UnknownOption(what, key, known, f"To pass it unchecked, write {owner}:{key}={value}.")
    check_options({key: value}, known, what)
