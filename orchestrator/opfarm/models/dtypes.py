"""Tensor element types, by the names that specs and records use."""

import math
from collections.abc import Sequence
from typing import Any

import ml_dtypes
import numpy as np

STRING = "string"
SEQUENCE = "sequence:"
"""Before the type of a sequence's tensors. They are stored as one tensor, whose first axis counts them."""
PACKED = ("int4", "uint4", "float4_e2m1fn")
"""Stored two to a byte, the first in the low bits."""


def numpy_dtype(name: str) -> np.dtype[Any] | None:
    """None for strings, for types packed below a byte, and for unknown names."""
    if name == "bfloat16" or name.startswith("float8"):
        return np.dtype(getattr(ml_dtypes, name)) if hasattr(ml_dtypes, name) else None
    return np.dtype(name) if name in _PLAIN else None


def unpacked_dtype(name: str) -> np.dtype[Any] | None:
    """As `numpy_dtype`, and for a packed type one that gives each value a byte."""
    return np.dtype(getattr(ml_dtypes, name)) if name in PACKED else numpy_dtype(name)


def element_dtype(name: str) -> str:
    return name.removeprefix(SEQUENCE)


def stored_bytes(name: str, shape: Sequence[int]) -> int | None:
    """The size of an input's file. None for strings and for unknown names."""
    if name in PACKED:
        return (math.prod(shape) + 1) // 2
    dtype = numpy_dtype(element_dtype(name))
    return None if dtype is None else math.prod(shape) * dtype.itemsize


def is_float(name: str) -> bool:
    return "float" in name or "complex" in name


_PLAIN = {
    "bool",
    *(f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)),
    *(f"float{bits}" for bits in (16, 32, 64)),
    "complex64",
    "complex128",
}
