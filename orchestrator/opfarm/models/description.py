"""What opfarm learns from a model file before a job is queued, and the checks that any must pass."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from opfarm.errors import ModelError
from opfarm_protocol.base import Notice

if TYPE_CHECKING:
    from opfarm.analysis.quantization import Quantization

_HEAD_BYTES = 64
_IMPOSTORS = (
    (b"version https://git-lfs", "a Git LFS pointer, not the file itself", "Run `git lfs pull`."),
    (b"/annex/objects/", "a git-annex pointer, not the file itself", "Run `git annex get`."),
    (b"<!doctype html", "a web page", "Download it again, from the link to the raw file."),
    (b"<html", "a web page", "Download it again, from the link to the raw file."),
)


def read_head(path: Path, what: str = "model") -> bytes:
    """The file's first bytes, once it is known to be there and to be more than a placeholder."""
    try:
        with path.open("rb") as stream:
            head = stream.read(_HEAD_BYTES)
    except FileNotFoundError:
        hint = "Check the path." if what == "model" else "Put it there, beside the model that refers to it."
        raise ModelError(f"The {what} {path} does not exist.", hint) from None
    except OSError as error:
        raise ModelError(f"Cannot read the {what} {path}: {error.strerror}.", "Name a file.") from None
    if not head:
        raise ModelError(f"The {what} {path} is empty.", "Export or copy it again.")
    for start, description, hint in _IMPOSTORS:
        if head.lstrip().lower().startswith(start):
            raise ModelError(f"The {what} {path} is {description}.", hint)
    return head


@dataclass(frozen=True)
class InputSlot:
    name: str
    dtype: str
    """NumPy's name for it, or `string`."""
    shape: tuple[int | str, ...] | None
    """A dynamic dimension is its name. None where even the rank is unknown."""
    index_limit: int | None = None
    """Its values index a table of this many rows."""
    required: bool = True
    """False where the model has a default, which stands unless the user gives a value."""
    bounded: bool = False
    """`shape` is an upper bound: generated values fill it, and the user's may be smaller."""
    sequence: bool = False
    """It is a list of tensors, which the first dimension of `shape` counts."""
    chooses: str | None = None
    """What its values decide of the model's work, such as `the branch of If 'choose'`."""
    is_count: bool = False
    """Its values are a depth, a size or a scale, which must be 1 or more."""
    quantization: "Quantization | None" = None
    """It takes real numbers, which its driver turns into these codes."""


@dataclass(frozen=True)
class ModelOutline:
    """What a model file says of itself, without the files that it refers to."""

    inputs: list[InputSlot]
    companions: list[str] = field(default_factory=list)
    """Its weights files and context binaries, each by its path from the model's folder."""
    companion_suffix: str | None = None
    """Of the files that it needs but does not name."""


@dataclass(frozen=True)
class LanguageModel:
    vocabulary: int
    context: int | None
    """The most tokens that it takes, where its files tell."""
    cache_bytes_per_token: int
    state_bytes: int = 0
    """Of the state that does not grow, such as a convolution's."""


@dataclass(frozen=True)
class ModelDescription:
    files: dict[str, Path]
    """The file to load, then those it refers to, each under its path relative to the model's folder."""
    inputs: list[InputSlot]
    backend: str
    """What it was compiled for, else its runtime's CPU backend."""
    warnings: list[Notice] = field(default_factory=list)
    inputs_unknown: bool = False
    """Only a device can read them, so its driver checks the given ones and generates the rest."""
    language: LanguageModel | None = None
    """If set, the job is a generation, and `inputs` go unused."""
