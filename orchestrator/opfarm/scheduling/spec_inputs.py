"""The tensors that a spec's outputs are checked with: another model's inputs, samples, expected outputs."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from opfarm.analysis.layouts import Array, in_layout, pair_up
from opfarm.errors import ModelError, SpecError
from opfarm.execution.stored_tensors import values_of
from opfarm.models.description import InputSlot
from opfarm.models.dtypes import STRING, is_float, numpy_dtype
from opfarm.models.inputs import GivenInput, read_arrays
from opfarm.store.files import FileStore
from opfarm_protocol.spec import MAX_SAMPLES, InputSpec

_ARRAY_SUFFIXES = (".npz", ".npy")


def shown_name(path: Path) -> str:
    return os.fsencode(path.name).decode(errors="replace")


@contextmanager
def about(subject: str) -> Iterator[None]:
    """Say which of a job's files an error is about."""
    try:
        yield
    except (SpecError, ModelError) as error:
        error.message = f"{subject}: {error.message}"
        error.args = (error.message,)
        raise


def sample_files(folder: Path) -> list[Path]:
    """By name. Hidden files are left out, such as those that macOS puts beside each file on a stick."""
    try:
        found = [p for p in folder.iterdir() if p.suffix.lower() in _ARRAY_SUFFIXES and p.name[0] != "."]
    except OSError as error:
        raise SpecError(
            f"Cannot read the samples in {folder}: {error.strerror}.",
            "Name a folder that holds one .npz file for each sample.",
        ) from None
    if not found:
        raise SpecError(f"{folder} holds no .npz or .npy file.", "Save each sample there with numpy.savez.")
    if len(found) > MAX_SAMPLES:
        raise SpecError(f"{folder} holds {len(found):,} samples.", f"Give at most {MAX_SAMPLES}.")
    return sorted(found)


def assumed_slots(
    given: Sequence[GivenInput], samples: Path | None, lead: Sequence[InputSpec] | None
) -> list[InputSlot]:
    """For a model that only a device can read: slots that take whatever there is, as it is."""
    if lead is not None:
        return [InputSlot(each.name, each.dtype, tuple(each.shape)) for each in lead]
    slots = []
    for name, source in given or ([(None, sample_files(samples)[0])] if samples else []):
        found = read_arrays(source) if isinstance(source, Path) else {"": source}
        if name is not None and found:
            found = {name: found.get(name, next(iter(found.values())))}
        slots += [InputSlot(key or "input", each.dtype.name, each.shape) for key, each in found.items()]
    return slots


def paired_slots(
    slots: Sequence[InputSlot], inputs: Sequence[InputSpec]
) -> list[tuple[InputSlot, InputSpec]]:
    """Each input of a model, with the one that stands for it among another model's."""
    names = [given.name for given in inputs]
    wanted = [slot for slot in slots if slot.required or slot.name in names]
    places = pair_up([slot.name for slot in wanted], names)
    return [(slot, inputs[place]) for slot, place in zip(wanted, places, strict=True) if place is not None]


def as_given(pairs: Sequence[tuple[InputSlot, InputSpec]], files: FileStore) -> list[GivenInput]:
    """Another model's inputs in these slots' layouts. One that does not fit is left for its refusal."""
    given: list[GivenInput] = []
    for slot, source in pairs:
        values = values_of(source, files)
        if values is None and source.dtype != STRING:
            raise SpecError(
                f"The input {source.name!r} of type {source.dtype} cannot be given to another model."
            )
        if values is None:
            texts = files.path(source.file.sha256).read_bytes().decode().split("\0")[:-1]
            values = np.array(texts, str).reshape(source.shape)
        elif is_float(source.dtype) != is_float(slot.dtype):
            raise SpecError(
                f"The input {slot.name!r} takes {slot.dtype}, but the other model's takes {source.dtype}.",
                "Export both with float inputs, or run each alone with --reference EXPECTED.npz.",
            )
        shape = [dim if isinstance(dim, int) else None for dim in slot.shape or ()]
        fitted = None if slot.shape is None else in_layout(values, shape)
        given.append((slot.name, values if fitted is None else fitted))
    return given


def with_values_of(own: InputSpec, slot: InputSlot, source: InputSpec, files: FileStore) -> InputSpec:
    """A generated input with another model's values, if it can take them. Else it keeps its own."""
    values, dtype = values_of(source, files), numpy_dtype(own.dtype)
    if values is None or dtype is None or (fitted := in_layout(values, own.shape)) is None:
        return own
    converted = fitted.astype(dtype) if is_float(own.dtype) == is_float(source.dtype) else None
    if converted is None or not (is_float(own.dtype) or np.array_equal(converted, fitted)):
        return own
    if slot.index_limit and not is_float(own.dtype) and converted.max(initial=0) >= slot.index_limit:
        return own
    file = files.add_bytes(converted.tobytes(), own.file.name)
    return own.model_copy(update={"file": file, "generated": source.generated})


def expected_outputs(arrays: Mapping[str, Array], files: FileStore) -> list[InputSpec]:
    if not arrays:
        raise SpecError("It holds no array.", "Save the expected outputs with numpy.savez.")
    outputs = []
    for index, (name, array) in enumerate(arrays.items()):
        dtype = numpy_dtype(array.dtype.name)
        if dtype is None:
            raise SpecError(f"The array {name!r} holds {array.dtype}, not numbers.", "Leave it out.")
        file = files.add_bytes(array.astype(dtype).tobytes(), f"expected-{index}.bin")
        outputs.append(
            InputSpec(name=name, dtype=dtype.name, shape=list(array.shape), file=file, generated=False)
        )
    return outputs
