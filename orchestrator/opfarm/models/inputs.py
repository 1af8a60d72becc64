"""Settles every input's shape and values: the user's where given, else generated."""

import operator
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from opfarm.errors import SpecError, suggest
from opfarm.models.description import InputSlot
from opfarm.models.dtypes import STRING, is_float, numpy_dtype
from opfarm.models.generated import Array, generate
from opfarm.store.files import FileStore
from opfarm_protocol.base import Notice
from opfarm_protocol.spec import InputSpec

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
    arrays = _read_all(given, slots)
    slots = [slot for slot in slots if slot.required or slot.name in arrays]
    sizes, warnings = _settle_dims(slots, dims, arrays)
    specs = []
    for index, slot in enumerate(slots):
        if slot.name in arrays:
            array = _converted(arrays[slot.name], slot, warnings)
        elif slot.shape is None:
            raise SpecError(
                f"The model does not state the rank of its input {slot.name!r}.",
                f"Give its values with --input {slot.name}=FILE.npy.",
            )
        else:
            array = generate(slot, tuple(sizes[d] if isinstance(d, str) else d for d in slot.shape), seed)
        strings = (f"{text}\0".encode() for text in array.flat)
        content = b"".join(strings) if slot.dtype == STRING else array.tobytes()
        file = files.add_bytes(content, f"input-{index}.bin")
        generated = slot.name not in arrays
        specs.append(
            InputSpec(
                name=slot.name, dtype=slot.dtype, shape=list(array.shape), file=file, generated=generated
            )
        )
    return Inputs(specs, sizes, warnings)


def _settle_dims(
    slots: Sequence[InputSlot], dims: Mapping[str, int], arrays: Mapping[str, Array]
) -> tuple[dict[str, int], list[Notice]]:
    free = list(dict.fromkeys(dim for slot in slots for dim in slot.shape or () if isinstance(dim, str)))
    for name in dims:
        if name not in free:
            hint = suggest(name, free) if free else "All of its shapes are fixed: leave --dim out."
            if any(slot.bounded for slot in slots):
                hint = "It states only upper bounds: give a smaller array with --input."
            raise SpecError(f"The model has no dynamic dimension {name!r}.", hint)
    sizes = dict(dims)
    for slot in slots:
        if (
            slot.name in arrays
            and slot.shape is not None
            and not _within_bounds(slot, arrays[slot.name].shape)
        ):
            _bind(slot.name, slot.shape, arrays[slot.name].shape, sizes)
    defaulted = [name for name in free if name not in sizes]
    message = (
        f"Dynamic dimensions were set to 1: {', '.join(defaulted)}. "
        "Give real sizes with --dim NAME=N, since latency depends on them."
    )
    notices = [Notice(code="dim_defaulted", message=message)] if defaulted else []
    return {name: sizes.get(name, 1) for name in free}, notices


def _within_bounds(slot: InputSlot, shape: tuple[int, ...]) -> bool:
    bounds = [dim for dim in slot.shape or () if isinstance(dim, int)]
    return slot.bounded and len(bounds) == len(shape) and all(map(operator.le, shape, bounds))


def _bind(name: str, wanted: tuple[int | str, ...], shape: tuple[int, ...], sizes: dict[str, int]) -> None:
    shown = ", ".join(
        f"{dim}={sizes[dim]}" if isinstance(dim, str) and dim in sizes else str(dim) for dim in wanted
    )
    if len(wanted) != len(shape) or any(
        size != (sizes.setdefault(dim, size) if isinstance(dim, str) else dim)
        for dim, size in zip(wanted, shape, strict=True)
    ):
        raise SpecError(
            f"The input {name!r} needs the shape [{shown}], but its file has {list(shape)}.",
            "Reshape the array, or correct --dim.",
        )


def _converted(array: Array, slot: InputSlot, warnings: list[Notice]) -> Array:
    """The array in the model's type, unless that would change its values by more than rounding."""
    if slot.dtype == STRING and array.dtype.kind in "US":
        return np.char.decode(array, errors="replace") if array.dtype.kind == "S" else array
    dtype = numpy_dtype(slot.dtype)
    if dtype is not None and array.dtype == dtype:
        return array
    if dtype is not None and dtype.kind == array.dtype.kind == "V" and array.itemsize == dtype.itemsize:
        return array.view(dtype)  # `.npy` has no name for bfloat16, and keeps only its size.
    if dtype is not None and array.dtype.kind in "biuf":
        with np.errstate(all="ignore"):
            result = array.astype(dtype)
            faithful = np.isfinite(result) == np.isfinite(array) if is_float(slot.dtype) else result == array
        if faithful.all():
            message = f"The input {slot.name!r} was converted from {array.dtype} to {slot.dtype}."
            warnings.append(Notice(code="input_converted", message=message))
            return result
    raise SpecError(
        f"The input {slot.name!r} needs {slot.dtype}, which cannot hold its file's {array.dtype} values.",
        f"Save the array as {slot.dtype}.",
    )


def _read_all(given: Sequence[GivenInput], slots: Sequence[InputSlot]) -> dict[str, Array]:
    names = [slot.name for slot in slots]
    required = [slot.name for slot in slots if slot.required]
    arrays: dict[str, Array] = {}
    for name, path in given:
        found = _read(path) if isinstance(path, Path) else {"": path}
        if name is None and len(found) == len(required) == 1:
            name = required[0]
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


def _read(path: Path) -> dict[str, Array]:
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
