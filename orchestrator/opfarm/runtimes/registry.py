"""The runtimes that opfarm knows. Lower layers may ask it too, since it imports a runtime only when asked."""

from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING

from opfarm.errors import ModelError, SpecError, suggest
from opfarm.models.description import read_head
from opfarm.runtimes.options import UnknownOption

if TYPE_CHECKING:
    from opfarm.runtimes.base import Runtime

RUNTIMES = {
    "onnxruntime": "opfarm.runtimes.onnxruntime.runtime:OnnxRuntime",
    "executorch": "opfarm.runtimes.executorch.runtime:ExecuTorch",
    "litert": "opfarm.runtimes.litert.runtime:LiteRT",
    "armnn": "opfarm.runtimes.armnn.runtime:ArmNN",
    "llamacpp": "opfarm.runtimes.llamacpp.runtime:LlamaCpp",
}
"""The first that accepts a file is its default."""
DEFAULT_RUNTIME = next(iter(RUNTIMES))
"""It runs the demo and the health checks."""


def runtime_named(name: str) -> "Runtime":
    if name not in RUNTIMES:
        raise SpecError(f"There is no runtime {name!r}.", suggest(name, RUNTIMES))
    runtime: Runtime = resolve_name(RUNTIMES[name])()
    return runtime


def all_runtimes() -> "Iterator[Runtime]":
    return map(runtime_named, RUNTIMES)


def all_suffixes() -> list[str]:
    return list(dict.fromkeys(suffix for runtime in all_runtimes() for suffix in runtime.suffixes))


def all_backends() -> list[str]:
    return list(dict.fromkeys(backend for runtime in all_runtimes() for backend in runtime.backends))


def runtime_for(model: Path, name: str | None, backend: str | None) -> "Runtime":
    head = read_head(model)
    if name and (asked := runtime_named(name)).accepts(model, head):
        return asked
    fitting = next((runtime for runtime in all_runtimes() if runtime.accepts(model, head)), None)
    if fitting is None:
        raise ModelError(
            f"{model} is not a model that opfarm runs, or its start is damaged.",
            f"Export it as one of {', '.join(all_suffixes())}. "
            "For a profile made elsewhere, use `opfarm import`.",
        )
    if name:
        raise SpecError(
            f"{name} cannot run {model}, which is for {fitting.name}.", "Check --runtime and --backend."
        )
    return sibling_with(fitting, backend) or fitting


def sibling_with(runtime: "Runtime", backend: str | None) -> "Runtime | None":
    """Another runtime for the same files, which has a backend that this one lacks."""
    if backend is None or backend.lower() in runtime.backends:
        return None
    siblings = (each for each in all_runtimes() if each.suffixes == runtime.suffixes)
    return next((each for each in siblings if backend.lower() in each.backends), None)


def parse_backend(text: str, runtime: str | None = None) -> str:
    """The name of a backend of that runtime, or of any."""
    candidates = [runtime_named(runtime)] if runtime else list(all_runtimes())
    if not runtime and text.lower() in RUNTIMES and text.lower() not in all_backends():
        raise SpecError(f"{text} is a runtime.", f"Put it under `runtimes`, or write {text}/BACKEND.")
    if found := next(filter(None, (each.backend_named(text) for each in candidates)), None):
        return found
    known = {backend for each in candidates for backend in each.backends}
    owner = f"{runtime} has" if runtime else "There is"
    raise SpecError(f"{owner} no backend {text!r}.", suggest(text.lower(), known))


def takes_option(runtime: str, backend: str | None, key: str) -> bool:
    return not isinstance(_refusal(runtime, backend or "", key, ""), UnknownOption)


def check_runtime_option(key: str, value: str) -> None:
    """Refuses an option that no backend takes, and a value that the one which takes it does not."""
    unknown = []
    for runtime in all_runtimes():
        for backend in runtime.backends:
            if (refusal := _refusal(runtime.name, backend, key, value)) is None:
                return
            if not isinstance(refusal, UnknownOption):
                raise SpecError(refusal.message, refusal.hint)
            unknown.append(refusal)
    known = {name for refusal in unknown for name in refusal.known}
    hint = next(filter(None, (refusal.way_around for refusal in unknown)), None)
    raise SpecError(f"No runtime has an option {key!r}.", suggest(key, known, otherwise=hint))


@lru_cache(maxsize=1024)
def _refusal(runtime: str, backend: str, key: str, value: str) -> SpecError | None:
    try:
        runtime_named(runtime).check_option(key, value, backend)
    except SpecError as error:
        return error.with_traceback(None)
    return None
