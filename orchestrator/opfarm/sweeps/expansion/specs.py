"""Reads each model once for all the cells that share its file, backend and inputs."""

import os
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from opfarm.errors import ModelError, SpecError
from opfarm.runtimes.base import Request, Runtime
from opfarm.runtimes.registry import DEFAULT_RUNTIME, runtime_for, runtime_named
from opfarm.scheduling.request import RunRequest, build_spec, model_file
from opfarm.store.files import FileStore
from opfarm_protocol.spec import JobSpec

T = TypeVar("T")
_COPIED = ("bundle", "threads", "cluster", "hold_clocks", "runner", "level", "fail_on_fallback")
"""A spec takes these as they are asked."""


class Specs:
    def __init__(self, files: FileStore) -> None:
        self._files = files
        self._known: dict[Hashable, Any] = {}

    def runtime_of(self, given: Path) -> str:
        path = model_file(given)
        if not os.path.isfile(path):  # Opening a pipe would wait for ever.
            raise ModelError(f"The model {path} is not a file.", "Name a file, or a glob such as DIR/*.onnx.")
        return self._once(path, lambda: runtime_for(path, None, None).name)

    def compiled_for(self, path: Path, name: str, options: dict[str, str]) -> Sequence[str]:
        """The backends, where the file limits the choice."""
        runtime = runtime_named(name)
        options = _bearing_on_model(runtime, options)

        def read() -> Sequence[str]:
            with self._files.scratch() as scratch:
                return runtime.compiled_for(Request(model_file(path), Path(scratch), None, options))

        return self._once((path, name, *options.items()), read)

    def build(self, request: RunRequest) -> JobSpec:
        # Options that have no bearing on the model were checked with the sweep file.
        options = _bearing_on_model(runtime_named(request.runtime or DEFAULT_RUNTIME), request.options)
        blank = RunRequest(request.model)
        shared = replace(request, options=options, **{name: getattr(blank, name) for name in _COPIED})
        spec = self._once(repr(shared), lambda: build_spec(shared, self._files))
        copied = _COPIED if options == request.options else (*_COPIED, "options")
        return spec.model_copy(update={name: getattr(request, name) for name in copied})

    def _once(self, key: Hashable, read: Callable[[], T]) -> T:
        if key not in self._known:
            try:
                self._known[key] = read()
            except (ModelError, SpecError) as error:
                self._known[key] = error
            except (FileNotFoundError, PermissionError) as error:
                self._known[key] = ModelError(f"Cannot read {error.filename}: {error.strerror}.")
        found: T = self._known[key]
        if isinstance(found, Exception):
            raise found.with_traceback(None)
        return found


def _bearing_on_model(runtime: Runtime, options: Mapping[str, str]) -> dict[str, str]:
    return {k: v for k, v in options.items() if runtime.options_bear_on_model or k in runtime.model_options}
