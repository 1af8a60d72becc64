"""Makes an EPContext model of a bare QNN context binary or a DLC.

The job's model is one node that refers to the user's file, with what QNN said of that file as metadata. Where
only a device can say it, the model is a placeholder, and `CompiledDriver` makes the real one.
"""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import onnx
from onnx import helper

from opfarm.analysis.quantization import Quantization
from opfarm.errors import ModelError, SpecError
from opfarm.models.description import ModelDescription, read_head
from opfarm.runtimes.base import Request
from opfarm.runtimes.onnxruntime import onnx_file
from opfarm.runtimes.onnxruntime.options import is_qnn, normalize_backend, split_options
from opfarm.runtimes.qnn.binary_reader import parse_answer, read_on_host
from opfarm.runtimes.qnn.context_binary import BinaryTensor, ContextBinary
from opfarm.runtimes.qnn.dlc import ZIP, check_archive
from opfarm.runtimes.rounds import Round
from opfarm.store.files import FileStore
from opfarm_protocol.spec import JobSpec

MODEL, BINARY, DLC = "model.onnx", "compiled.bin", "compiled.dlc"
_SUFFIXES = (".bin", ".dlc")
_KEY = "opfarm.context_binary"
_IR_VERSION, _OPSET = 8, 17
_DOMAIN = "com.microsoft"


def is_compiled(path: Path) -> bool:
    """A context binary has no documented mark, so its name decides, or else QNN if that is at hand."""
    with suppress(ModelError):
        onnx_file.load(path)
        return False
    if path.suffix.lower() in _SUFFIXES:
        return True
    with suppress(ModelError, SpecError):
        return read_on_host(path, fetch=False) is not None
    return False


def may_be_compiled(path: Path, head: bytes) -> bool:
    """False, without reading it, for what starts as a usual ONNX model under any other name."""
    return (path.suffix.lower() in _SUFFIXES or not head.startswith(b"\x08")) and is_compiled(path)


def describe_compiled(request: Request) -> ModelDescription | None:
    """None for an ordinary model."""
    path, graph = request.path, request.options.get("graph")
    if not may_be_compiled(path, head := read_head(path)):
        if graph is not None and is_qnn(normalize_backend(request.backend or "qnn-htp")):
            raise SpecError(
                f"The option graph chooses within a QNN context binary or a DLC, and {path} is neither.",
                "Leave it out.",
            )
        return None
    is_dlc = head.startswith(ZIP)
    if is_dlc:
        check_archive(path)
    binary = None if is_dlc else read_on_host(path)
    backend = normalize_backend(request.backend or "qnn-htp")
    if not is_qnn(backend):
        raise SpecError(f"{path} is a model for QNN, so {backend} cannot run it.", "Leave --backend out.")
    split_options(request.options, backend)
    binary = binary and binary.narrowed(str(path), graph, backend)
    name = DLC if is_dlc else BINARY
    (request.scratch / MODEL).write_bytes(context_model(binary, name))
    files = {MODEL: request.scratch / MODEL, name: path}
    slots = binary.graphs[0].slots() if binary else []
    return ModelDescription(files, slots, backend, inputs_unknown=binary is None)


def context_model(binary: ContextBinary | None, file: str = BINARY) -> bytes:
    """For the binary's first graph, which the node's name selects. Its tensors keep their own types."""
    graph = binary and binary.graphs[0]
    inputs = [_value(each) for each in graph.inputs] if graph else []
    outputs = [_value(each) for each in graph.outputs] if graph else [onnx.ValueInfoProto(name="unread")]
    name = graph.name if graph else "unread"
    node = helper.make_node(
        "EPContext",
        [each.name for each in inputs],
        [each.name for each in outputs],
        name,
        domain=_DOMAIN,
        source="QNN",
        embed_mode=0,
        ep_cache_context=file,
    )
    model = helper.make_model(
        helper.make_graph([node], name, inputs, outputs),
        ir_version=_IR_VERSION,
        opset_imports=[helper.make_opsetid("", _OPSET), helper.make_opsetid(_DOMAIN, 1)],
    )
    helper.set_model_props(model, {_KEY: binary.model_dump_json() if binary else ""})
    return bytes(model.SerializeToString())


def is_wrapped(spec: JobSpec, files: FileStore) -> bool:
    return _metadata(spec, files) is not None


def recorded_binary(spec: JobSpec, files: FileStore) -> ContextBinary | None:
    """What the host learnt when the job was submitted."""
    text = _metadata(spec, files)
    try:
        return ContextBinary.model_validate_json(text) if text else None
    except ValueError:
        raise SpecError(
            f"The metadata of {spec.model.name} is damaged.", "Let opfarm make the spec."
        ) from None


def reading_round(spec: JobSpec) -> str:
    """A job and its reference may each have one."""
    return f"read-{spec.model.files[1].sha256[:8]}"


def output_quantizations(spec: JobSpec, rounds: Sequence[Round], files: FileStore) -> dict[str, Quantization]:
    if not is_wrapped(spec, files):
        return {}
    binary = recorded_binary(spec, files)
    if binary is None and (done := next((r for r in rounds if r.name == reading_round(spec)), None)):
        read = parse_answer(done.log(files), spec.model.name)
        binary = read.narrowed(spec.model.name, spec.options.get("graph"), spec.backend)
    outputs = binary.graphs[0].outputs if binary else []
    return {each.name: each.quantization for each in outputs if each.quantization}


def _metadata(spec: JobSpec, files: FileStore) -> str | None:
    first, *others = spec.model.files
    if [file.name for file in others] not in ([BINARY], [DLC]) or not files.has(first.sha256):
        return None
    pairs = onnx_file.load(files.path(first.sha256)).metadata_props
    return next((pair.value for pair in pairs if pair.key == _KEY), None)


def _value(tensor: BinaryTensor) -> onnx.ValueInfoProto:
    element = helper.np_dtype_to_tensor_dtype(np.dtype(tensor.dtype))
    return helper.make_tensor_value_info(tensor.name, element, tensor.shape)
