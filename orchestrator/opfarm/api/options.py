"""The keyword arguments of `Farm.run` and `Farm.submit`."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict

from opfarm.runtimes.options import check_options
from opfarm.scheduling.queue import Each
from opfarm_protocol.options import JOB_OPTIONS, Level, RunnerKind

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from opfarm.scheduling.request import RunRequest

PathLike = str | os.PathLike[str]


class RunOptions(TypedDict, total=False):
    """For type checkers, which cannot derive keywords from `JobOptions`. A test keeps the two alike."""

    device: str
    priority: int
    labels: Mapping[str, object]
    idempotency_key: str | None
    runtime: str | None
    backend: str | None
    level: Level
    bundle: str | None
    runner: RunnerKind | None
    iterations: int | None
    warmup: int | None
    rounds: int | None
    precision: float | None
    """A fraction: 0.02 is `--precision 2%`."""
    budget_s: float | None
    max_wait_s: float | None
    max_temperature_c: float | None
    cluster: str | None
    hold_clocks: bool
    sustained_s: float | None
    timeout_s: float | None
    threads: int | None
    dims: Mapping[str, int]
    inputs: "Mapping[str, PathLike | ArrayLike] | Sequence[tuple[str | None, PathLike]] | PathLike"
    """Arrays or files by input name, or one `.npz` of named arrays."""
    seed: int
    options: Mapping[str, object]
    fail_on_fallback: bool
    check_outputs: bool
    layers: bool
    prompt: int | None
    decode: int | None
    depth: int | None
    reference: PathLike | None
    """The original model, or an `.npz` of the outputs that are expected."""
    samples: PathLike | None
    """A folder with one `.npz` of inputs for each sample."""


def local_path(path: PathLike) -> Path:
    """A notebook has no shell to expand `~`."""
    return Path(os.path.expanduser(path))


def as_text(pairs: Mapping[str, object]) -> dict[str, str]:
    """Labels and options are text, as on the command line, but `{"build": 7}` is natural in Python."""
    return {key: str(value) for key, value in pairs.items()}


def split_run_options(
    model: PathLike, each: Each | None, options: RunOptions
) -> tuple["RunRequest", dict[str, Any]]:
    """What is to run, and the fields of `NewJob` that say how it is queued."""
    import numpy as np  # Most commands do without it.

    from opfarm.scheduling.request import RunRequest

    check_options(list(options), {*JOB_OPTIONS, *RunOptions.__annotations__}, "A job")
    given: dict[str, Any] = {**options, "each": each}
    given |= {name: as_text(given.get(name, {})) for name in ("options", "labels")}
    inputs = given.pop("inputs", ())
    if isinstance(inputs, str | os.PathLike):
        inputs = [(None, inputs)]
    arrays = [
        (name, local_path(value) if isinstance(value, str | os.PathLike) else np.asarray(value))
        for name, value in (inputs.items() if isinstance(inputs, Mapping) else inputs)
    ]
    asked = {name: given.pop(name) for name in JOB_OPTIONS if name in given}
    paths = {name: given.pop(name, None) for name in ("reference", "samples")}
    asked |= {name: local_path(path) for name, path in paths.items() if path is not None}
    return RunRequest(local_path(model), arrays, **asked), given
