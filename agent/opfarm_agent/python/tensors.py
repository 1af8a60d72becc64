"""Input and output files."""

from __future__ import annotations

import math
from typing import NamedTuple, Sequence

from .arguments import INT64_LIMIT, Arguments, whole_number
from .records import encode, fail, record

STRING = "string"
DTYPE_BYTES = {
    **dict.fromkeys(("bool", "int8", "uint8"), 1),
    **dict.fromkeys(("float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz"), 1),
    **dict.fromkeys(("int16", "uint16", "float16", "bfloat16"), 2),
    **dict.fromkeys(("int32", "uint32", "float32"), 4),
    **dict.fromkeys(("int64", "uint64", "float64", "complex64"), 8),
    "complex128": 16,
}


class InputTensor(NamedTuple):
    name: str
    dtype: str
    shape: list[int]
    data: bytes


def read_inputs(arguments: Arguments) -> list[InputTensor]:
    return [_read_input(*words) for words in arguments.each("--input")]


def _read_input(name: str, dtype: str, dimensions: str, path: str) -> InputTensor:
    shape = [whole_number("--input", word, INT64_LIMIT) for word in dimensions.split(",") if dimensions]
    if dtype != STRING and dtype not in DTYPE_BYTES:
        fail("input", f"input {name} has the unknown dtype {dtype}")
    try:
        with open(encode(path), "rb") as stream:
            data = stream.read()
    except OSError as error:
        fail("input", f"cannot read {path}: {error.strerror}")
    if dtype == STRING:
        fits = data.count(0) == math.prod(shape) and data[-1:] in (b"", b"\0")
    else:
        fits = len(data) == math.prod(shape) * DTYPE_BYTES[dtype]
    if not fits:
        fail("input", f"{path} ({len(data)} bytes) does not fit input {name}, {dtype} [{dimensions}]")
    return InputTensor(name, dtype, shape, data)


def write_output(index: int, name: str, dtype: str, shape: Sequence[int], data: bytes | memoryview) -> None:
    file = f"output-{index}.bin"
    try:
        with open(file, "wb") as stream:
            stream.write(data)
    except OSError as error:
        fail("output", f"cannot write {file}: {error.strerror}")
    record("output", name=name, dtype=dtype, shape=shape, file=file)
