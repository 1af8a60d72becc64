"""Checks a spec again where it arrives, since any client may have made it."""

import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from pathlib import PurePosixPath

from opfarm.access.files import bundled_files
from opfarm.access.tokens import Caller
from opfarm.errors import Forbidden, SpecError
from opfarm.models.dtypes import STRING, element_dtype, stored_bytes
from opfarm.runtimes.base import Runtime
from opfarm.runtimes.registry import runtime_named
from opfarm.scheduling.request import checked_options
from opfarm.store import bundles
from opfarm.store.database import Store
from opfarm_protocol.base import FileRef
from opfarm_protocol.options import LABELS
from opfarm_protocol.spec import InputSpec, JobSpec

MAX_USER_PRIORITY = 100
_ASK = "Leave it out, or ask an admin to run the job."
# The device's cache keeps its own notes in dot files and makes `bin/` executable, a loader looks for
# libraries by name, and an ONNX location with stars is read as an address in memory.
_SPECIAL_NAME = re.compile(r"^bin(/|$)|(^|/)\.|\.(so(\.[0-9]+)*|dylib)$|[*\\]|[^/]{251}", re.IGNORECASE)
_PLAIN_VALUE = re.compile(r"[\w.,;:+ -]*")
_PLAIN_WORD = re.compile(r"[\w/][\w./:+-]*")


def check_priority(caller: Caller, priority: int) -> None:
    if priority > MAX_USER_PRIORITY and not caller.may("admin"):
        raise Forbidden(f"Only an admin may ask for a priority above {MAX_USER_PRIORITY}.", "Ask for less.")


def check_labels(labels: Mapping[str, str]) -> None:
    if refusal := LABELS.refusal("labels", labels):
        raise SpecError(*refusal)


def check_user_options(runtime: Runtime, options: Mapping[str, str]) -> None:
    for key, value in options.items():
        if key not in runtime.user_options:
            raise Forbidden(f"Only an admin may pass the option {key!r} to {runtime.name}.", _ASK)
        if not _PLAIN_VALUE.fullmatch(value):
            raise Forbidden(f"Only an admin may give {key} the value {value!r}.", _ASK)


def check_layout(names: Sequence[str]) -> None:
    """That these files can lie in one folder."""
    folders = {str(folder) for name in names for folder in PurePosixPath(name).parents}
    seen: set[str] = set()
    for name in names:
        if name in seen or name in folders:
            raise SpecError(f"Two of the job's files are both {name!r}.", "Give each a name of its own.")
        seen.add(name)


def check_sample_names(names: Sequence[str]) -> None:
    """Any other upload would be passed over, as such a file is in a folder of samples."""
    check_layout(names)
    if odd := [name for name in names if not re.fullmatch(r"[^./][^/]*\.np[yz]", name, re.IGNORECASE)]:
        raise SpecError(f"A sample cannot be named {odd[0]!r}.", "Give it a plain name that ends in .npz.")


class Vetting:
    """Of one request. The specs of a sweep share their models, so each is read once."""

    def __init__(self, store: Store, caller: Caller) -> None:
        self._store = store
        self._trusted = caller.may("admin")
        self._bundled = set() if self._trusted else bundled_files(store)
        self._confined: set[str] = set()

    def size_of(self, sha256: str, name: str) -> int:
        """Of a file that the caller may name. Pruning then spares it."""
        if not self._store.files.retain(sha256):
            raise SpecError(
                f"The farm does not have the file {name} ({sha256[:12]}).",
                "It was never uploaded, or has been pruned. Submit it again from its source.",
            )
        size_bytes = self._store.files.path(sha256).stat().st_size
        if size_bytes and sha256 in self._bundled:
            raise Forbidden(f"The file {name} belongs to a bundle, so only an admin may name it.", _ASK)
        return size_bytes

    def check_files(self, files: Iterable[FileRef]) -> None:
        for file in files:
            if (size_bytes := self.size_of(file.sha256, file.name)) != file.size_bytes:
                raise SpecError(
                    f"The file {file.name} has {size_bytes} bytes, not {file.size_bytes}.",
                    "Correct its size.",
                )

    def check_spec(self, spec: JobSpec) -> None:
        for files in spec.folders():
            check_layout([file.name for file in files])
            self.check_files(files)
            if not self._trusted and (special := [f.name for f in files if _SPECIAL_NAME.search(f.name)]):
                raise Forbidden(f"Only an admin's job may have a file named {special[0]!r}.", "Rename it.")
        for part in spec.parts():
            checked_options(part)
            runtime = runtime_named(part.runtime)
            if not self._trusted:
                self._confine(runtime, part)
            if (part.layers or part.reference or part.samples) and self._runs_own_command(part.bundle):
                raise SpecError(
                    f"The bundle {part.bundle} runs a command of its own, which gives opfarm no outputs.",
                    "Leave out --reference, --samples and --layers, or use another bundle.",
                )
            if part.layers:
                runtime.check_layers(part, self._store.files)

    def _confine(self, runtime: Runtime, spec: JobSpec) -> None:
        check_user_options(runtime, spec.options)
        for given in chain.from_iterable(spec.tensor_sets()):
            _check_input(given)
        key = spec.model_dump_json(include={"model", "runtime", "backend", "options", "bundle"})
        if key not in self._confined:
            runtime.check_confined(spec, self._store.files)
            self._confined.add(key)
        if self._runs_own_command(spec.bundle):
            _check_placeholders(spec)

    def _runs_own_command(self, bundle: str | None) -> bool:
        definition = bundles.find(self._store, bundle)[0] if bundle else None
        layers = definition["layers"] if definition else []
        return any(isinstance(layer, dict) and layer.get("command") for layer in layers)


def _check_input(given: InputSpec) -> None:
    if (
        stored_bytes(given.dtype, given.shape) != given.file.size_bytes
        and element_dtype(given.dtype) != STRING
    ):
        raise SpecError(
            f"The file of the input {given.name!r} does not hold {given.dtype} of shape {given.shape}.",
            "Let opfarm make the spec.",
        )


def _check_placeholders(spec: JobSpec) -> None:
    """What another's program makes of a word is unknown, so a user's job gives it only plain names."""
    if spec.options:
        raise Forbidden(f"Only an admin may pass options to the command of bundle {spec.bundle}.", _ASK)
    files = (*spec.model.files, *(given.file for given in spec.inputs))
    for word in (*spec.dims, *(given.name for given in spec.inputs), *(file.name for file in files)):
        if not _PLAIN_WORD.fullmatch(word):
            raise Forbidden(
                f"Only an admin may pass the name {word!r} to the command of bundle {spec.bundle}.",
                "Rename it in the model, or use a bundle that has no command of its own.",
            )
