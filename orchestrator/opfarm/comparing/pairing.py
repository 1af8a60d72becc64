"""One job spec of two sides, whose rounds are then interleaved."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

from opfarm.comparing.variation import Variation, keys_of, vary
from opfarm.errors import SpecError
from opfarm.models.description import read_head
from opfarm.runtimes.options import UnknownOption
from opfarm.runtimes.registry import runtime_named
from opfarm.scheduling.request import RunRequest, build_spec, model_file
from opfarm.store.files import FileStore
from opfarm_protocol.options import JOB_OPTIONS
from opfarm_protocol.spec import JobSpec


def pair_files(a: RunRequest, b: RunRequest, variation: Variation, files: FileStore) -> JobSpec:
    requests = vary(a, b, variation)
    try:
        return _paired(*_on_the_same_inputs(*requests, files))
    except UnknownOption as error:
        if error.key in variation:  # It had no prefix, and was only taken for the runtime's.
            error.hint = f"{error.hint} {keys_of('--vary')}"
        raise


def _on_the_same_inputs(a: RunRequest, b: RunRequest, files: FileStore) -> tuple[JobSpec, JobSpec]:
    """The user's arrays may have the names and the layout of either side. Else each takes its own."""
    with suppress(SpecError):
        lead = build_spec(a, files)
        return lead, build_spec(b, files, lead)
    with suppress(SpecError):
        lead = build_spec(b, files)
        return build_spec(a, files, lead), lead
    return build_spec(a, files), build_spec(b, files)


def _following(stored: JobSpec, request: RunRequest, given: set[str], files: FileStore) -> JobSpec:
    if given.isdisjoint(("inputs", "samples", "seed")):
        with suppress(SpecError):
            return build_spec(request, files, stored)
    return build_spec(request, files)


def pair_with_stored(
    stored: JobSpec, request: RunRequest, given: set[str], files: FileStore, *, stored_is_a: bool
) -> JobSpec:
    """The file runs as the stored job did, but for the fields of `request` that were `given`."""
    fresh = _following(stored, _like(stored, request, given), given, files)
    if "inputs" not in given:
        own = {(one.name, one.dtype, *one.shape): one for one in stored.inputs if not one.generated}
        fresh.inputs = [own.get((one.name, one.dtype, *one.shape), one) for one in fresh.inputs]
    shared = {name: getattr(fresh, name) for name in _of_scopes("device", "pair")}
    again = stored.model_copy(update={"baseline": None, **shared})
    return _paired(again, fresh) if stored_is_a else _paired(fresh, again)


def _like(stored: JobSpec, request: RunRequest, given: set[str]) -> RunRequest:
    path = model_file(request.model)
    fits = runtime_named(stored.runtime).accepts(path, read_head(path))
    same_runtime = fits and request.runtime in (None, stored.runtime)
    same_backend = same_runtime and request.backend in (None, stored.backend)
    names = _of_scopes("side", "device") + (_of_scopes("runtime") if same_runtime else [])
    taken: dict[str, Any] = {name: getattr(stored, name) for name in names if name not in given}
    taken.pop("layers", None)  # Its reference is not the file's.
    # A dimension of 1 is the default, and the other model need not have it.
    taken["dims"] = {**{name: size for name, size in stored.dims.items() if size != 1}, **request.dims}
    taken["options"] = {**(stored.options if same_backend else {}), **request.options}
    return replace(request, **taken)


def _of_scopes(*scopes: str) -> list[str]:
    return [name for name, option in JOB_OPTIONS.items() if option.scope in scopes]


def _paired(a: JobSpec, b: JobSpec) -> JobSpec:
    if b.sustained_s:
        raise SpecError(
            "A sustained run cannot be interleaved with another.",
            "Make each with `opfarm run --sustained`, then compare the two jobs.",
        )
    return b.model_copy(update={"baseline": a})
