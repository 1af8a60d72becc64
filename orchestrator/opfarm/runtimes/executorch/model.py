"""What a job asks of a `.pte`: its method, backend, options, inputs and `.ptd` files."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from opfarm.errors import ModelError, SpecError, suggest
from opfarm.models.description import InputSlot, ModelDescription, ModelOutline
from opfarm.runtimes.base import Request, check_backend, reaches_outside
from opfarm.runtimes.executorch.collation import main_backend
from opfarm.runtimes.executorch.pte import (
    MethodInput,
    ProgramMethod,
    method_names,
    read_data_keys,
    read_method,
)
from opfarm.runtimes.executorch.qnn import QNN_OPTIONS, check_qnn_options, qnn_specs
from opfarm.runtimes.options import check_options
from opfarm.runtimes.qnn.libraries import BACKEND_LIBRARIES
from opfarm.store.files import FileStore
from opfarm_protocol.base import Notice
from opfarm_protocol.spec import JobSpec

OPTIONS = {"method": (), "weights": (), "libraries": (), "dump_tensors": ("true", "false")}
_KEYS_NAMED = 3


def describe_program(request: Request) -> ModelDescription:
    check_options(request.options, OPTIONS | QNN_OPTIONS, "ExecuTorch")
    method = _chosen_method(request.path, request.options)
    backend = main_backend(delegate.backend for delegate in method.delegates)
    if request.backend not in (None, backend):
        raise SpecError(
            f"{request.path.name} was exported for {backend}, and a .pte cannot run on {request.backend}.",
            f"Leave out --backend, or export the model again for {request.backend}.",
        )
    check_qnn_options(request.options, qnn_specs(method), request.path.name)
    weights = _weights(request.path, method, listed(request.options, "weights"))
    inputs = [_slot(tensor, request.path) for tensor in method.inputs]
    return ModelDescription({request.path.name: request.path, **weights}, inputs, backend, _notices(method))


def outline_program(request: Request) -> ModelOutline:
    method = _chosen_method(request.path, request.options)
    inputs = [_slot(tensor, request.path) for tensor in method.inputs]
    return ModelOutline(inputs, companion_suffix=".ptd" if method.external_keys else None)


def check_program_confined(spec: JobSpec, files: FileStore) -> None:
    """A QNN delegate's compile spec can name libraries to load and a folder to write to."""
    check_options(spec.options, OPTIONS | QNN_OPTIONS, "ExecuTorch")
    method = stored_method(spec, files)
    check_backend(spec, main_backend(delegate.backend for delegate in method.delegates))
    for compiled in qnn_specs(method):
        library = () if compiled.library == BACKEND_LIBRARIES.get(compiled.backend) else (compiled.library,)
        if named := next(filter(None, (*library, *compiled.paths)), None):
            raise reaches_outside(spec, named)


def stored_method(spec: JobSpec, files: FileStore) -> ProgramMethod:
    return _chosen_method(files.path(spec.model.files[0].sha256), spec.options)


def listed(options: Mapping[str, str], key: str) -> list[str]:
    return list(dict.fromkeys(filter(None, options.get(key, "").split(","))))


def _chosen_method(path: Path, options: Mapping[str, str]) -> ProgramMethod:
    names = method_names(path)
    if not names:
        raise ModelError(f"{path.name} holds no method.", "Export it again.")
    name = options.get("method", names[0] if len(names) == 1 else "forward")
    if name in names:
        return read_method(path, name)
    if "method" in options:
        raise SpecError(f"{path.name} has no method {name!r}.", suggest(name, names))
    raise SpecError(
        f"{path.name} has {len(names)} methods, and none is named forward.",
        f"Name one with --option method=NAME. {suggest('', names)}",
    )


def _slot(tensor: MethodInput, path: Path) -> InputSlot:
    name = f"input_{tensor.position}"
    if tensor.dtype is None:
        raise ModelError(
            f"{name} of {path.name} has a packed, complex or 8-bit float type, which opfarm cannot feed.",
            "Export the model with inputs of a plain number type.",
        )
    return InputSlot(name, tensor.dtype, tensor.shape, tensor.index_limit, bounded=tensor.bounded)


def _notices(method: ProgramMethod) -> list[Notice]:
    return [
        Notice(
            code="dynamic_shape",
            message=f"input_{tensor.position} has a dynamic shape. Unless --input gives it, "
            f"it runs at its upper bound, {list(tensor.shape)}.",
        )
        for tensor in method.inputs
        if tensor.bounded
    ]


def _weights(model: Path, method: ProgramMethod, named: list[str]) -> dict[str, Path]:
    """A `.pte` names its constants but not their files, so each `.ptd` is judged by what it holds."""
    paths = [_named_file(model, name) for name in named]
    held = {path: read_data_keys(path) for path in paths} if named else _data_beside(model, method)
    owners: dict[str, Path] = {}
    for path, keys in held.items():
        for key in sorted(keys):
            if (other := owners.setdefault(key, path)) != path:
                raise SpecError(
                    f"Both {other.name} and {path.name} hold the constant {key!r}.",
                    "Name the files that you mean: --option weights=A.ptd,B.ptd",
                )
    if missing := sorted(method.external_keys - owners.keys()):
        more = f" and {len(missing) - _KEYS_NAMED} more" if len(missing) > _KEYS_NAMED else ""
        raise ModelError(
            f"{model.name} keeps its weights outside, and no .ptd file {'named' if named else 'beside it'} "
            f"holds {', '.join(missing[:_KEYS_NAMED])}{more}.",
            "Put the .ptd files of the same export beside it, or name them: --option weights=A.ptd,B.ptd",
        )
    return {f"weights/{index}/{path.name}": path for index, path in enumerate(held)}


def _named_file(model: Path, name: str) -> Path:
    for path in (model.parent / name, Path(name).expanduser()):
        if path.is_file():
            return path
    raise SpecError(
        f"There is no weights file {name}.", f"Give a path, or the name of a file beside {model.name}."
    )


def _data_beside(model: Path, method: ProgramMethod) -> dict[Path, frozenset[str]]:
    held = {}
    for path in sorted(model.parent.glob("*.ptd")) if method.external_keys else []:
        with suppress(ModelError):  # It may be another model's; if it was ours, its constants are missed.
            if (keys := read_data_keys(path)) & method.external_keys:
                held[path] = keys
    own = model.with_suffix(".ptd")
    return {own: held[own]} if own in held and held[own] >= method.external_keys else held
