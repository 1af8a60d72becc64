"""Makes seeded input values that a model can run on."""

import math
import re
import zlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opfarm.errors import SpecError
from opfarm.models.description import InputSlot
from opfarm.models.dtypes import PACKED, STRING, is_float, unpacked_dtype
from opfarm.units import format_bytes

Array = NDArray[Any]
MAX_GENERATED_BYTES = 4 * 10**9
PIECE_VALUES = 1 << 18
"""A multiple of 4: NumPy cuts small integers from 32 random bits, and drops the rest after each call."""
_SMALL_VOCABULARY = 100
_PACKED_LIMITS = {"int4": (-8, 7), "uint4": (0, 15)}
_WORDS = ("alpha", "beta", "gamma", "delta")


def _positions(places: range, row: int) -> Array:
    return np.arange(places.start, places.stop) % row


# What an input's name says of its values. The first match wins; the last column allows float inputs too.
_BY_NAME: tuple[tuple[str, Callable[[range, int], Array], bool], ...] = (
    (r"mask", lambda places, _: np.ones(len(places)), True),
    (r"token_type|segment|type_ids|use_cache", lambda places, _: np.zeros(len(places)), False),
    (r"position|(^|_)pos($|_)", _positions, False),
)


def generate(slot: InputSlot, shape: tuple[int, ...], seed: int) -> Iterator[Array]:
    """The values in C order, in flat pieces. It refuses at once, and makes each piece when asked for it.

    Stored results are compared with new ones, so the values of a seed must never change.
    """
    dtype = np.dtype("U8") if slot.dtype == STRING else unpacked_dtype(slot.dtype)
    if dtype is None:
        raise SpecError(
            f"The input {slot.name!r} has the type {slot.dtype}, which opfarm cannot feed.",
            "Export the model with a wider input type, and a Cast inside it.",
        )
    count = math.prod(shape)
    if (size_bytes := count // 2 if slot.dtype in PACKED else count * dtype.itemsize) > MAX_GENERATED_BYTES:
        raise SpecError(
            f"The input {slot.name!r} of shape {list(shape)} would take {format_bytes(size_bytes)}, "
            f"and opfarm generates at most {format_bytes(MAX_GENERATED_BYTES)} for one input.",
            "Check each --dim, or give its values with --input.",
        )
    # Seeded by name too, so that adding an input leaves the others' values as they were.
    random = np.random.default_rng([seed, zlib.crc32(slot.name.encode())])
    pieces = (range(start, min(start + PIECE_VALUES, count)) for start in range(0, count, PIECE_VALUES))
    return (_piece(slot, places, shape[-1] if shape else 1, dtype, random) for places in pieces)


def _piece(
    slot: InputSlot, places: range, row: int, dtype: np.dtype[Any], random: np.random.Generator
) -> Array:
    if slot.dtype == STRING:
        return np.asarray(random.choice(_WORDS, len(places)), dtype)
    values = _values(slot, places, row, dtype, random)
    if slot.is_count:
        values = np.maximum(values, 1)
    if slot.index_limit and "int" in slot.dtype:
        values = np.minimum(values, _last_index(slot.index_limit, dtype))
    return values.astype(dtype, copy=False)


def _values(
    slot: InputSlot, places: range, row: int, dtype: np.dtype[Any], random: np.random.Generator
) -> Array:
    floating, count = is_float(slot.dtype), len(places)
    for pattern, make, also_floats in _BY_NAME:
        if re.search(pattern, slot.name, re.IGNORECASE) and (also_floats or not floating):
            return make(places, row)
    if floating:
        return random.random(count, np.float32)  # Never negative, so roots and logarithms stay finite.
    if dtype.kind == "b":
        return np.ones(count)
    if slot.index_limit:
        return random.integers(0, _last_index(slot.index_limit, dtype), count, endpoint=True)
    if dtype.itemsize <= 2:  # Pixels or quantized values.
        drawn = np.dtype(np.int8) if slot.dtype in PACKED else dtype
        return random.integers(*_limits(dtype), count, drawn, endpoint=True)
    if re.search(r"ids?$|token", slot.name, re.IGNORECASE):
        return random.integers(0, _SMALL_VOCABULARY, count)
    return np.ones(count)  # A length, a count or a divisor: 1 is valid as each.


def _last_index(rows: int, dtype: np.dtype[Any]) -> int:
    return min(rows - 1, _limits(dtype)[1])


def _limits(dtype: np.dtype[Any]) -> tuple[int, int]:
    return _PACKED_LIMITS.get(dtype.name) or (np.iinfo(dtype).min, np.iinfo(dtype).max)
