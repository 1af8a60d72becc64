"""What a `.pte` says about each of its delegates: XNNPACK's graph, and QNN's compile spec."""

import struct
from dataclasses import dataclass

from opfarm.fleet.socs import SOC_MODELS
from opfarm.formats.flatbuffer import FlatbufferError, Table

XNNPACK = "XnnpackBackend"
QNN = "QnnBackend"

# XNodeUnion of XNNPACK's schema.fbs, from 1.
_XNNPACK_NODES = dict(enumerate((
    "Add", "FullyConnected", "Softmax", "Sigmoid", "StaticTranspose", "Clamp", "Conv2d", "Div",
    "StaticResizeBilinear2D", "StaticConstantPad", "AvgPooling2d", "Minimum", "DepthwiseConv2d",
    "MaxPooling2d", "Multiply", "Subtract", "Floor", "Convert", "GlobalAvgPooling2d", "StaticReshape",
    "ArgMaxPooling2d", "SquareRoot", "Ceiling", "Hardswish", "LeakyReLU", "Maximum", "Negate", "Square",
    "ELU", "Abs", "PReLU", "Concatenate2", "Concatenate3", "Concatenate4", "StaticSlice",
    "ScaledDotProductAttention", "BatchMatrixMultiply", "Concatenate5", "ConvTranspose2d",
    "ReciprocalSquareRoot", "Log", "Gelu", "Tanh", "Exp", "Sin", "Copy", "Cos", "ApproxGelu",
), start=1))  # fmt: skip
_XNNPACK_HEADER = struct.Struct("<4x4s2xII")

# The enums of qc_compiler_spec.fbs.
_QNN_BACKENDS = {1: "qnn-gpu", 2: "qnn-htp", 3: "qnn-dsp", 4: "qnn-lpai"}
PROFILE_LEVELS = ("off", "basic", "detailed", "optrace")
PERFORMANCE_MODES = (
    "default", "sustained_high_performance", "burst", "high_performance", "power_saver", "low_power_saver",
    "high_power_saver", "low_balanced", "balanced",
)  # fmt: skip


@dataclass(frozen=True)
class QnnTarget:
    soc: str
    hexagon: str | None


@dataclass(frozen=True)
class QnnSpec:
    backend: str
    targets: tuple[QnnTarget, ...]
    library: str | None
    profile_level: str
    performance_mode: str | None
    online_prepare: bool
    dumps_tensors: bool
    shared_buffer: bool
    paths: tuple[str, ...] = ()
    """On the device: the op packages that it loads, and where its saver writes."""


@dataclass(frozen=True, eq=False)
class Delegate:
    id: str
    node_types: tuple[str, ...] | None = None
    """None where its payload is compiled, or of a kind that opfarm cannot read."""
    constant_keys: tuple[str, ...] = ()
    qnn: QnnSpec | None = None

    @property
    def backend(self) -> str:
        """`VulkanBackend` is `vulkan`."""
        return self.qnn.backend if self.qnn else self.id.removesuffix("Backend").lower()


def read_delegate(backend_id: str, program: Table, payload: slice, specs: dict[str, slice]) -> Delegate:
    if backend_id == XNNPACK:
        graph = _xnnpack_graph(program, payload)
        kinds = (node.integer(0, "B") for node in graph.tables(1))
        keys = (constant.string(2) for constant in graph.tables(8))
        types = tuple(_XNNPACK_NODES.get(kind, f"XNode{kind}") for kind in kinds)
        return Delegate(backend_id, types, tuple(filter(None, keys)))
    if backend_id == QNN:
        if "qnn_compile_spec" not in specs:
            raise FlatbufferError("a QNN delegate has no compile spec")
        return Delegate(backend_id, qnn=_qnn_spec(program.nested(specs["qnn_compile_spec"])))
    return Delegate(backend_id)


def _xnnpack_graph(program: Table, payload: slice) -> Table:
    if payload.stop - payload.start >= _XNNPACK_HEADER.size:
        magic, offset, size = _XNNPACK_HEADER.unpack_from(program.data, payload.start)
        if magic == b"XH00":
            payload = slice(payload.start + offset, min(payload.start + offset + size, payload.stop))
    return program.nested(payload)


def _qnn_spec(options: Table) -> QnnSpec:
    backend = options.required(1)
    htp = backend.table(1)
    several = options.table(13)
    socs = [target.required(0) for target in several.tables(0)] if several else []
    packages = [info.string(1) for info in listed.tables(0)] if (listed := options.table(11)) else []
    # The saver's folder has a default, which is written whether or not the saver is on.
    saved = [options.string(10) or "."] if options.integer(9, "?") else []
    return QnnSpec(
        backend=_QNN_BACKENDS.get(backend.integer(0, "i"), "qnn"),
        targets=tuple(map(_target, socs or [options.required(0)])),
        library=options.string(2) or None,
        profile_level=_named(PROFILE_LEVELS, options.integer(6, "i")),
        performance_mode=_named(PERFORMANCE_MODES, htp.integer(1, "i")) if htp else None,
        online_prepare=bool(options.integer(4, "?")),
        dumps_tensors=bool(options.integer(5, "?")),
        shared_buffer=bool(options.integer(7, "?")),
        paths=tuple(filter(None, (*packages, *saved))),
    )


def _target(soc: Table) -> QnnTarget:
    model, htp = soc.integer(0, "i"), soc.table(1)
    version = htp.integer(0, "i") if htp else 0
    return QnnTarget(SOC_MODELS.get(model, f"SoC model {model}"), f"v{version}" if version else None)


def _named(names: tuple[str, ...], value: int) -> str:
    return names[value] if 0 <= value < len(names) else str(value)
