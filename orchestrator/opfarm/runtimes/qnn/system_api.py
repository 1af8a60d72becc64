"""A program that prints what QNN's System API says of a context binary: `system_api.py LIBRARY BINARY`.

It is a process of its own, since the library may crash on a damaged file, and imports nothing of opfarm.
`native/qnn/read_binary.c` is the same program for devices. The layouts follow the ctypes bindings that
Qualcomm publishes under BSD-3-Clause-Clear. Fields that opfarm does not read are named by their place.
"""

import ctypes
import json
import mmap
import sys
from ctypes import POINTER, byref, c_char_p, c_float, c_int, c_int32, c_size_t, c_uint32, c_uint64, c_void_p
from typing import Any

MARK = "context-binary: "
"""Starts the line that holds the answer. The library may print others."""
_VERSION = c_uint32 * 3


def _struct(*fields: Any) -> Any:
    named = [each if isinstance(each, tuple) else (f"_{at}", each) for at, each in enumerate(fields)]
    return type("Struct", (ctypes.Structure,), {"_fields_": named})


def _versioned(*fields: Any) -> Any:
    return _struct(("version", c_uint32), ("body", _struct(*fields)))


_ENCODING = _struct(("scale", c_float), ("offset", c_int32), c_uint32, c_void_p * 2)
_TENSOR = _versioned(
    *(c_uint32, ("name", c_char_p), c_uint32 * 2, ("type", c_uint32)),
    ("quantization", _struct(c_uint32, ("kind", c_uint32), ("encoding", _ENCODING))),
    *(("rank", c_uint32), ("shape", POINTER(c_uint32)), c_uint32, c_void_p * 3, c_uint32 * 4),
)
_GRAPH = _versioned(
    ("name", c_char_p),
    *(("input_count", c_uint32), ("inputs", POINTER(_TENSOR))),
    *(("output_count", c_uint32), ("outputs", POINTER(_TENSOR))),
    *(c_uint32, c_void_p, c_uint32, c_void_p, c_uint32 * 2),
)
_START = (("backend_id", c_uint32), ("build", c_char_p), _VERSION * 2, c_char_p, _VERSION)
_CONTENT = (("size", c_uint64), c_uint32, c_void_p, ("graph_count", c_uint32), ("graphs", POINTER(_GRAPH)))
_OLDER_BINARY = _versioned(*_START, _VERSION, c_uint32, c_void_p, *_CONTENT)
_BINARIES = {
    1: _OLDER_BINARY,
    2: _OLDER_BINARY,
    3: _versioned(*_START, *_CONTENT, c_void_p, c_uint32, c_void_p, ("soc_model", c_uint32)),
}
_INTERFACE = _struct(
    *(c_uint32, c_char_p, _VERSION),
    ("create", ctypes.CFUNCTYPE(c_int, POINTER(c_void_p))),
    c_void_p,
    ("get_metadata", ctypes.CFUNCTYPE(c_int, c_void_p, c_void_p, c_size_t, POINTER(c_void_p))),
)


def _text(value: bytes | None) -> str:
    return (value or b"").decode(errors="replace")


def _tensor(tensor: Any) -> dict[str, object]:
    encoding = tensor.quantization.encoding
    scaled = tensor.quantization.kind == 0 and 0 < encoding.scale < 1e30
    return {
        "name": _text(tensor.name),
        "type": tensor.type,
        "shape": tensor.shape[: tensor.rank],
        "scale": float(f"{encoding.scale:.9g}") if scaled else 0,
        "offset": encoding.offset if scaled else 0,
    }


def _graph(graph: Any) -> dict[str, object]:
    return {
        "name": _text(graph.name),
        "inputs": [_tensor(each.body) for each in graph.inputs[: graph.input_count]],
        "outputs": [_tensor(each.body) for each in graph.outputs[: graph.output_count]],
    }


def _read(library: str, path: str) -> dict[str, object]:
    providers, count, handle, answer = POINTER(POINTER(_INTERFACE))(), c_uint32(), c_void_p(), c_void_p()
    try:
        failed = ctypes.CDLL(library).QnnSystemInterface_getProviders(byref(providers), byref(count))
    except (OSError, AttributeError) as error:
        return {"unusable": str(error)}
    api = None if failed or not count.value else providers[0].contents
    if api is None or not api.get_metadata or api.create(byref(handle)):
        return {"unusable": "it is too old to give a binary's metadata"}
    with open(path, "rb") as stream:
        content = mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_COPY)
    start = ctypes.addressof(ctypes.c_char.from_buffer(content))
    if (code := api.get_metadata(handle, start, len(content), byref(answer))) or not answer.value:
        return {"refused": code}
    layout = _BINARIES.get(c_uint32.from_address(answer.value).value)
    if layout is None:
        return {"unusable": "it answers in a form that is newer than this opfarm"}
    binary = layout.from_address(answer.value).body
    return {
        "backend_id": binary.backend_id,
        "build": _text(binary.build),
        "soc_model": getattr(binary, "soc_model", 0),
        "least_bytes": binary.size,
        "graphs": [_graph(each.body) for each in binary.graphs[: binary.graph_count]],
    }


if __name__ == "__main__":
    sys.stdout.write(f"\n{MARK}{json.dumps(_read(*sys.argv[1:]))}\n")
