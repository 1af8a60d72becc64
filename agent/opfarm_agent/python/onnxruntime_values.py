"""Tensors into ONNX Runtime's values, and back."""

from __future__ import annotations

import ctypes
import math
from ctypes import c_char_p, c_int, c_int64, c_size_t, c_void_p
from itertools import islice
from typing import Iterator

from .onnxruntime_api import Api
from .records import fail, log
from .tensors import DTYPE_BYTES, PACKED, STRING, InputTensor, stored_bytes, write_output

# In the order of ONNX's element types, from 1. The packed ones follow.
_DTYPES = (
    *("float32", "uint8", "int8", "uint16", "int16", "int32", "int64", STRING, "bool", "float16", "float64"),
    *("uint32", "uint64", "complex64", "complex128", "bfloat16"),
    *("float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz"),
)
_SEQUENCE_VALUE = 2


def input_value(api: Api, allocator: int, tensor: InputTensor) -> int:
    with tensor.stream:
        strings = iter(tensor.stream.read().split(b"\0") if tensor.dtype == STRING else ())
        if not tensor.sequence:
            return _next_tensor(api, allocator, tensor, tensor.shape, strings)
        length, *shape = tensor.shape
        values = [_next_tensor(api, allocator, tensor, shape, strings) for _ in range(length)]
    sequence: int = api.get("input", "CreateValue", (c_void_p * length)(*values), length, _SEQUENCE_VALUE)
    for value in values:
        api.function("ReleaseValue")(value)
    return sequence


def _next_tensor(
    api: Api, allocator: int, tensor: InputTensor, shape: list[int], strings: Iterator[bytes]
) -> int:
    dimensions, count = (c_int64 * len(shape))(*shape), math.prod(shape)
    element_type = (*_DTYPES, *PACKED).index(tensor.dtype) + 1
    value: int = api.get("input", "CreateTensorAsOrtValue", allocator, dimensions, len(shape), element_type)
    if tensor.dtype == STRING:
        api.call("input", "FillStringTensor", value, (c_char_p * count)(*islice(strings, count)), count)
    elif count:
        address = api.get("input", "GetTensorMutableData", value)
        memory = (ctypes.c_char * stored_bytes(tensor.dtype, count)).from_address(address)
        if tensor.stream.readinto(memory) != len(memory):
            fail("input", f"cannot read the file of input {tensor.name}: it ends early")
    return value


def write_value(api: Api, index: int, name: str, value: int | None) -> None:
    if not (value and all(api.get("output", test, value, result=c_int) for test in ("HasValue", "IsTensor"))):
        log(f"opfarm: output {name} is not a tensor, so it is not written")
        return
    info = api.get("output", "GetTensorTypeAndShape", value)
    element_type = api.get("output", "GetTensorElementType", info, result=c_int)
    if not 1 <= element_type <= len(_DTYPES):
        log(f"opfarm: output {name} has ONNX element type {element_type}, so it is not written")
        return
    dimensions = (c_int64 * api.get("output", "GetDimensionsCount", info, result=c_size_t))()
    api.call("output", "GetDimensions", info, dimensions, len(dimensions))
    dtype, shape = _DTYPES[element_type - 1], list(dimensions)
    write_output(index, name, dtype, shape, _content(api, value, dtype, math.prod(shape)))


def _content(api: Api, value: int, dtype: str, count: int) -> bytes | memoryview:
    if dtype == STRING or count == 0:
        return b"".join(_string(api, value, index) + b"\0" for index in range(count))
    address = api.get("output", "GetTensorMutableData", value)
    return memoryview((ctypes.c_char * (count * DTYPE_BYTES[dtype])).from_address(address))


def _string(api: Api, value: int, index: int) -> bytes:
    length = api.get("output", "GetStringTensorElementLength", value, index, result=c_size_t)
    text = ctypes.create_string_buffer(length + 1)
    api.call("output", "GetStringTensorElement", value, length, index, text)
    return text.value
