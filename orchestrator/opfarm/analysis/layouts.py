"""Pairs one model's tensors with another's, whose names and layouts may differ."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def pair_up(ours: Sequence[str], theirs: Sequence[str]) -> list[int | None]:
    """For each of our tensors, the index of theirs.

    Converters rename tensors, so lists of one length pair by position, unless they hold the same names.
    """
    if len(ours) == len(theirs) and (set(ours) != set(theirs) or len(set(ours)) < len(ours)):
        return list(range(len(ours)))
    places = {name: index for index, name in enumerate(theirs)}
    return [places.get(name) for name in ours]


def in_layout(array: Array, shape: Sequence[int | None]) -> Array | None:
    """The same values in that shape, in which None is any size. None if no change of layout gives it."""
    for candidate in _layouts(array):
        if candidate.ndim == len(shape) and all(
            wanted in (None, size) for wanted, size in zip(shape, candidate.shape, strict=True)
        ):
            return candidate
    sizes = [size for size in shape if size is not None]
    if len(sizes) == len(shape) and [size for size in sizes if size != 1] == list(array.squeeze().shape):
        return array.reshape(sizes)
    return None


def _layouts(array: Array) -> Iterator[Array]:
    """As it is, then with channels last (NCHW to NHWC), then with channels first."""
    yield array
    if array.ndim > 2:
        yield np.moveaxis(array, 1, -1)
        yield np.moveaxis(array, -1, 1)
