"""Input and output files."""

from __future__ import annotations

import math
import os
from io import BufferedReader
from typing import NamedTuple, Sequence

from .arguments import INT64_LIMIT, Arguments, whole_number
from .records import encode, fail, record

STRING = "string"
PACKED = ("uint4", "int4", "float4_e2m1fn")
_SEQUENCE = "sequence:"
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
    sequence: bool
    """The first axis of `shape` counts its tensors, and `dtype` is theirs."""
    stream: BufferedReader
    """Read straight into the runtime's memory, since a copy of ours would count as the model's."""


def stored_bytes(dtype: str, count: int) -> int:
    return (count + 1) // 2 if dtype in PACKED else count * DTYPE_BYTES[dtype]


def read_inputs(arguments: Arguments) -> list[InputTensor]:
    return [_read_input(*words) for words in arguments.each("--input")]


def _read_input(name: str, dtype: str, dimensions: str, path: str) -> InputTensor:
    shape = [whole_number("--input", word, INT64_LIMIT) for word in dimensions.split(",") if dimensions]
    sequence = dtype.startswith(_SEQUENCE)
    element = dtype[len(_SEQUENCE) :] if sequence else dtype
    if sequence and not (shape and shape[0]):
        fail("input", f"input {name} is a sequence of no tensors")
    if element != STRING and element not in DTYPE_BYTES and dtype not in PACKED:
        fail("input", f"input {name} has the unknown dtype {dtype}")
    try:
        stream = open(encode(path), "rb")  # noqa: SIM115 - whoever reads it closes it
        size_bytes = os.fstat(stream.fileno()).st_size
        if element == STRING:
            data = stream.read()
            stream.seek(0)
            fits = data.count(0) == math.prod(shape) and data[-1:] in (b"", b"\0")
        else:
            fits = size_bytes == stored_bytes(element, math.prod(shape))
    except OSError as error:
        fail("input", f"cannot read {path}: {error.strerror}")
    if not fits:
        fail("input", f"{path} ({size_bytes} bytes) does not fit input {name}, {dtype} [{dimensions}]")
    return InputTensor(name, element, shape, sequence, stream)


def write_output(index: int, name: str, dtype: str, shape: Sequence[int], data: bytes | memoryview) -> None:
    file = f"output-{index}.bin"
    try:
        with open(file, "wb") as stream:
            stream.write(data)
    except OSError as error:
        fail("output", f"cannot write {file}: {error.strerror}")
    record("output", name=name, dtype=dtype, shape=shape, file=file)
