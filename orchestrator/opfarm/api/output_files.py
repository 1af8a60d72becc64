"""A job's outputs as `.npy` files, made from the raw files that were fetched."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from opfarm.analysis.quantization import Quantization
from opfarm.errors import SpecError
from opfarm.models.dtypes import numpy_dtype
from opfarm_protocol.result import Artifact, OutputCheck

_LONGEST_NAME = 100


def save_outputs(outputs: Sequence[OutputCheck], raw: Mapping[str, Path], folder: Path) -> list[Path]:
    """`raw` is by hash. NumPy's format has no bfloat16 or float8, so those become float32."""
    saved: dict[str, Path] = {}
    for output in outputs:
        dtype = numpy_dtype(output.codes.dtype if output.codes else output.dtype)
        if dtype is None or output.sha256 is None or output.sha256 not in raw:
            continue
        values = np.fromfile(raw[output.sha256], dtype).reshape(output.shape)
        if output.codes:
            values = Quantization(**output.codes.model_dump()).values(values)
        name = re.sub(r"[^A-Za-z0-9_-]+", "_", output.name)[:_LONGEST_NAME] or "output"
        while name.lower() in saved:
            name += f"-{len(saved)}"
        path = saved[name.lower()] = folder / f"{name}.npy"
        try:
            folder.mkdir(exist_ok=True)
            np.save(path, values if dtype.isbuiltin == 1 else values.astype(np.float32))
        except OSError as error:
            raise SpecError(f"Cannot write {path}: {error.strerror}.", "Choose another folder.") from error
    return list(saved.values())


def as_artifact(path: Path) -> Artifact:
    with path.open("rb") as stream:
        sha256 = hashlib.file_digest(stream, "sha256").hexdigest()
        return Artifact(name=f"outputs/{path.name}", sha256=sha256, size_bytes=stream.tell(), path=str(path))
