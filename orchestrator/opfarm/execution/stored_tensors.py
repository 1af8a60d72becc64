"""Reads the raw tensors in the store: a spec's inputs, and the outputs that a round wrote."""

import math
from collections.abc import Sequence

import numpy as np

from opfarm.analysis.layouts import Array
from opfarm.models.dtypes import numpy_dtype
from opfarm.store.files import FileStore
from opfarm_protocol.spec import InputSpec


def read_tensor(files: FileStore, sha256: str, dtype: str, shape: Sequence[int]) -> Array | None:
    """None for strings and packed types, and for a file of another size."""
    element, path = numpy_dtype(dtype), files.path(sha256)
    if element is None or path.stat().st_size != math.prod(shape) * element.itemsize:
        return None
    return np.fromfile(path, element).reshape(shape)


def values_of(tensor: InputSpec, files: FileStore) -> Array | None:
    return read_tensor(files, tensor.file.sha256, tensor.dtype, tensor.shape)
