"""Settles every input's shape and values: the user's where given, else generated."""

import io
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from opfarm.errors import SpecError, suggest
from opfarm.models.description import InputSlot
from opfarm.models.dimensions import settle_dims
from opfarm.models.dtypes import PACKED, SEQUENCE, STRING, is_float, unpacked_dtype
from opfarm.models.generated import PIECE_VALUES, Array, generate
from opfarm.models.workload import workload_notices
from opfarm.store.files import FileStore
from opfarm_protocol.base import Notice
from opfarm_protocol.spec import InputSpec

MAX_SEQUENCE_TENSORS = 100_000
_LARGEST_FLOAT4 = 6

GivenInput = tuple[str | None, Path | Array]
"""An input's name, and its file or array. Without a name: an `.npz` of named arrays, or the only input's."""


@dataclass(frozen=True)
class Inputs:
    specs: list[InputSpec]
    dims: dict[str, int]
    warnings: list[Notice]


def settle_inputs(
    slots: Sequence[InputSlot],
    dims: Mapping[str, int],
    given: Sequence[GivenInput],
    seed: int,
    files: FileStore,
) -> Inputs:
    arrays = read_given(given, slots)
    slots = [slot for slot in slots if slot.required or slot.name in arrays]
    for slot in slots:
        if slot.sequence and slot.name in arrays:
            arrays[slot.name] = _stacked(arrays[slot.name], slot)
    sizes, warnings = settle_dims(slots, dims, {name: array.shape for name, array in arrays.items()})
    # Every refusal comes before the first byte is written.
    planned = [_plan(slot, arrays.get(slot.name), sizes, seed, warnings) for slot in slots]
    specs = [
        InputSpec(
            name=slot.name,
            dtype=SEQUENCE + slot.dtype if slot.sequence else slot.dtype,
            shape=list(shape),
            file=files.add_stream(io.BufferedReader(_Encoded(pieces, slot.dtype)), f"input-{index}.bin"),
            generated=slot.name not in arrays,
        )
        for index, (slot, (shape, pieces)) in enumerate(zip(slots, planned, strict=True))
    ]
    warnings += workload_notices([slot for slot in slots if slot.name not in arrays])
    return Inputs(specs, sizes, warnings)


def _plan(
    slot: InputSlot, given: Array | None, sizes: Mapping[str, int], seed: int, warnings: list[Notice]
) -> tuple[tuple[int, ...], Iterator[Array]]:
    """The input's shape, and its values in flat pieces."""
    if given is not None:
        shape, flat = given.shape, _converted(given, slot, warnings).ravel()
        pieces: Iterator[Array] = (flat[at : at + PIECE_VALUES] for at in range(0, flat.size, PIECE_VALUES))
    elif slot.shape is None:
        raise SpecError(
            f"The model does not state the rank of its input {slot.name!r}.",
            f"Give its values with --input {slot.name}=FILE.npy.",
        )
    else:
        shape = tuple(sizes[dim] if isinstance(dim, str) else dim for dim in slot.shape)
        pieces = generate(slot, shape, seed)
    if slot.sequence and not 0 < shape[0] <= MAX_SEQUENCE_TENSORS:
        raise SpecError(
            f"The sequence {slot.name!r} would hold {shape[0]:,} tensors.",
            f"Give it from 1 to {MAX_SEQUENCE_TENSORS:,}.",
        )
    return shape, pieces


class _Encoded(io.RawIOBase):
    """Pieces of an input, read as the file that a runner gets."""

    def __init__(self, pieces: Iterator[Array], dtype: str) -> None:
        self._pieces = (_encode(piece, dtype) for piece in pieces)
        self._rest = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        rest = self._rest or memoryview(next(self._pieces, b""))
        size = min(len(buffer), len(rest))
        buffer[:size], self._rest = rest[:size], rest[size:]
        return size


def _encode(piece: Array, dtype: str) -> bytes:
    if dtype == STRING:
        return b"".join(f"{text}\0".encode() for text in piece)
    if dtype in PACKED:
        halves = np.pad(piece.view(np.uint8) & 0xF, (0, piece.size % 2))
        piece = halves[::2] | halves[1::2] << 4
    return piece.tobytes()


def _stacked(array: Array, slot: InputSlot) -> Array:
    """An array with the rank of a sequence's tensors is its only one."""
    alone = array.ndim == (len(slot.shape) - 1 if slot.shape else 0)
    return array[np.newaxis] if alone else array


def _converted(array: Array, slot: InputSlot, warnings: list[Notice]) -> Array:
    """The array in the model's type, unless that would change its values by more than rounding."""
    if slot.dtype == STRING and array.dtype.kind in "US":
        return np.char.decode(array, errors="replace") if array.dtype.kind == "S" else array
    if slot.quantization:
        array = slot.quantization.given(slot.name, array, warnings)
    dtype = unpacked_dtype(slot.dtype)
    if dtype is not None and array.dtype == dtype:
        return array
    if dtype is not None and dtype.kind == array.dtype.kind == "V" and array.itemsize == dtype.itemsize:
        return array.view(dtype)  # `.npy` has no name for bfloat16 or int4, and keeps only the size.
    if dtype is not None and array.dtype.kind in "biuf":
        with np.errstate(all="ignore"):
            result = array.astype(dtype)
            faithful = np.isfinite(result) == np.isfinite(array) if is_float(slot.dtype) else result == array
            if slot.dtype == "float4_e2m1fn":  # It has no infinity, so too large a value becomes its largest.
                faithful &= np.abs(array) <= _LARGEST_FLOAT4
        if faithful.all():
            message = f"The input {slot.name!r} was converted from {array.dtype} to {slot.dtype}."
            warnings.append(Notice(code="input_converted", message=message))
            return result
    raise SpecError(
        f"The input {slot.name!r} needs {slot.dtype}, which cannot hold its file's {array.dtype} values.",
        f"Save the array as {slot.dtype}.",
    )


def read_given(given: Sequence[GivenInput], slots: Sequence[InputSlot]) -> dict[str, Array]:
    names = [slot.name for slot in slots]
    required = [slot.name for slot in slots if slot.required]
    arrays: dict[str, Array] = {}
    for name, path in given:
        found = read_arrays(path) if isinstance(path, Path) else {"": path}
        if name is None and len(found) == len(required) == 1:
            name = required[0]
        elif name is None and len(found) == len(required) and not found.keys() & set(names):
            unnamed = [
                f"arr_{position}" for position in range(len(found))
            ]  # As `numpy.savez(file, a, b)` does.
            if list(found) == unnamed:
                found = dict(zip(required, found.values(), strict=True))
        if name is not None:
            if name not in found and len(found) != 1:
                raise SpecError(f"{path} has no array {name!r}.", suggest(name, found))
            found = {name: found[name] if name in found else next(iter(found.values()))}
        for key, array in found.items():
            if not key:
                raise SpecError(
                    f"Which input is {path} for?", f"Write --input NAME=FILE. {suggest('', names)}"
                )
            if key not in names:
                raise SpecError(f"The model has no input {key!r}.", suggest(key, names))
            if key in arrays:
                raise SpecError(f"The input {key!r} is given twice.", "Give each input once.")
            arrays[key] = array
    return arrays


def read_arrays(path: Path) -> dict[str, Array]:
    """A lone `.npy` array comes back under the empty name."""
    try:
        with path.open("rb") as stream:
            loaded = np.load(stream, allow_pickle=False)
            return {"": loaded} if isinstance(loaded, np.ndarray) else {key: loaded[key] for key in loaded}
    except FileNotFoundError:
        raise SpecError(f"The input file {path} does not exist.", "Check the path.") from None
    except OSError as error:
        raise SpecError(f"Cannot read the input file {path}: {error.strerror or error}.") from None
    except (ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error):
        raise SpecError(
            f"{path} is not a whole .npy or .npz file of plain arrays.",
            "Save it again with numpy.save or numpy.savez. Pickled objects are not read.",
        ) from None
