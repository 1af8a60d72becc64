"""What a runtime's module provides, and what it is given."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from inspect import getfile
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, ClassVar, Protocol

from opfarm.analysis.breakdown import Breakdown
from opfarm.bundles.bundle import Bundle
from opfarm.bundles.components import Component
from opfarm.errors import Forbidden, SpecError, suggest
from opfarm.formats.source import Source
from opfarm.models.description import ModelDescription, ModelOutline
from opfarm.runtimes.diagnosis import Signature
from opfarm.runtimes.options import check_options
from opfarm.runtimes.registry import sibling_with
from opfarm.runtimes.rounds import Command, Loop, Purpose, Round, Setup, input_arguments
from opfarm.store.files import FileStore
from opfarm.toolchains.recipe import Recipe
from opfarm_protocol.base import FileRef
from opfarm_protocol.facts import DeviceFacts
from opfarm_protocol.spec import InputSpec, JobSpec

if TYPE_CHECKING:
    from opfarm.analysis.quantization import Quantization
    from opfarm.importing.format import Format


def reaches_outside(spec: JobSpec, place: str) -> Forbidden:
    return Forbidden(
        f"{spec.model.name} refers to {place[:200]!r}, which is not one of the job's own files.",
        "Export the model with all that it needs beside it, or ask an admin to run it.",
    )


def check_backend(spec: JobSpec, expected: str) -> None:
    if spec.backend != expected:
        raise SpecError(f"{spec.model.name} cannot run on {spec.backend!r}.", f"Its backend is {expected}.")


@dataclass(frozen=True)
class Request:
    """What the user asked of a model file."""

    path: Path
    scratch: Path
    """A folder for files derived from the model."""
    backend: str | None = None
    options: Mapping[str, str] = field(default_factory=dict)
    generates: bool = False
    """`--prompt`, `--decode` or `--depth` was given."""


class HeldDevice(Protocol):
    """A device, held for one attempt."""

    @property
    def facts(self) -> DeviceFacts: ...

    @property
    def files(self) -> FileStore: ...

    def stage(self, role: str, files: Sequence[FileRef]) -> str:
        """Give files a folder of their own on the device. They are there by the next round.

        `role` is `model`, `inputs`, `libraries` or `agent`. Files under `bin/` are executable.
        """

    def stage_runner(self, recipe: Recipe, bundle: Bundle) -> str:
        """The path on the device of the bundle's own native runner, or else of one built on first use."""

    def run(self, name: str, purpose: Purpose, command: Command) -> Round:
        """Run one round in a fresh folder, and keep every file that it leaves there.

        A round that fails raises what the runtime's `failures` say of its log. `name` is unique in the
        attempt; a round that an earlier worker finished under that name is returned, not run again.
        """

    def compile(self, key: str, name: str, command: Command, verify: Callable[[Round], None]) -> Round:
        """As `run`, once per `key` for the whole farm. A round that `verify` rejects is not reused."""

    def overhear(self, name: str, command: Command) -> str:
        """Run a `tool` round for what it says, however it ends: its log, its error and its system log."""

    def progress(self, message: str) -> None:
        """Tell whoever waits for the job what it is doing."""


class Driver(ABC):
    """One spec on one device. Making it stages what the rounds need."""

    setup: Setup

    def __init__(self, spec: JobSpec, bundle: Bundle, device: HeldDevice) -> None:
        self.spec = spec
        self.bundle = bundle
        self.device = device

    @abstractmethod
    def timed(self, name: str, loop: Loop) -> Round:
        """Run one `timed` round, with the profiler off if it can be. Raises unless it ran where asked."""

    @abstractmethod
    def profile(self, loop: Loop) -> None:
        """Run the `profile` round, if the level or the proof of placement needs one."""

    def infer(self, name: str, inputs: Sequence[InputSpec], *, plain: bool) -> None:
        """Run one untimed inference as a `reference` round, which writes its outputs.

        It runs as the timed rounds did, or if `plain` on the runtime's plainest CPU path, where it has one.
        """
        raise SpecError(f"The command of the bundle {self.bundle.name} gives opfarm no outputs.")

    @property
    def has_cpu_reference(self) -> bool:
        """Whether a `plain` inference is another computation than a timed one, and so can check it."""
        return False

    def layers(self, first: Round) -> None:
        """Run the rounds of `--layers`, and fill in `setup.layers`. `first` is the first timed round."""
        raise SpecError(f"opfarm cannot read the layers of a model on {self.spec.runtime}.")

    def staged_inputs(self, inputs: Sequence[InputSpec]) -> list[str]:
        """A runner's arguments for them."""
        return input_arguments(inputs, self.device.stage("inputs", [each.file for each in inputs]))


class Runtime(ABC):
    """All that opfarm knows of a runtime. Its module must import quickly, so it imports its driver late."""

    name: ClassVar[str]
    title: ClassVar[str]
    """Its name in a sentence."""
    suffixes: ClassVar[tuple[str, ...]]
    """Of its model files. A file that can be read is judged by `accepts` instead."""
    backends: ClassVar[Collection[str]]
    default_backend: ClassVar[str | None]
    """None where the file always decides."""
    options: ClassVar[Mapping[str, tuple[str, ...]]] = {}
    """The keys of `--option`, each with its values; none means any."""
    options_bear_on_model: ClassVar[bool] = True
    """Whether `describe` depends on them. If not, a sweep reads a model once for all their values."""
    model_options: ClassVar[Collection[str]] = ()
    """The few that bear on it even so."""
    components: ClassVar[Sequence[Component]] = ()
    """How its libraries are recognised in a bundle."""
    formats: ClassVar[str | None] = None
    """Where its `import_formats` are, as `module:NAME`."""
    failures: ClassVar[Sequence[Signature]] = ()
    user_options: ClassVar[Collection[str]] = ()
    """Those that are neither a path nor a library. Any other is an admin's to pass."""
    recipe: ClassVar[Recipe | None] = None
    """What its native runner is built from; None where that depends on the bundle."""

    @abstractmethod
    def accepts(self, path: Path, head: bytes) -> bool:
        """Whether this is its kind of model, given the file's first 64 bytes."""

    @abstractmethod
    def describe(self, request: Request) -> ModelDescription:
        """Read the model, and refuse a backend or an option that cannot work. Loads no runtime."""

    def model_in(self, folder: Path) -> Path | None:
        """The file to load, if this is a language model's folder as its exporter writes it."""
        return None

    def outline(self, request: Request) -> ModelOutline:
        """What the model file says of itself, even while the files that it refers to are missing."""
        return ModelOutline(self.describe(request).inputs)

    def backend_named(self, text: str) -> str | None:
        return text.lower() if text.lower() in self.backends else None

    def choose_backend(self, request: Request) -> str:
        """For `describe`, where the file leaves the choice to the user."""
        asked = (request.backend or self.default_backend or "").lower()
        if backend := self.backend_named(asked):
            return backend
        other = sibling_with(self, asked)
        hint = f"Add --runtime {other.name}." if other else suggest(asked, self.backends)
        raise SpecError(f"{self.title} has no backend {asked!r}.", hint)

    def compiled_for(self, request: Request) -> Sequence[str]:
        """The only backends that a compiled model can run on, the usual one first. Empty for any other."""
        return ()

    def check_option(self, key: str, value: str, backend: str) -> None:
        """Refuse what no model could take. A key that this backend lacks is an `UnknownOption`."""
        check_options({key: value}, self.options, self.title)

    def check_confined(self, spec: JobSpec, files: FileStore) -> None:
        """Refuse a spec, made elsewhere, whose backend or model could reach beyond the spec's own files.

        For a format that can refer to no other file, reading it as `submit` does is check enough.
        """
        with files.scratch() as scratch:
            model = files.path(spec.model.files[0].sha256)
            check_backend(
                spec, self.describe(Request(model, Path(scratch), spec.backend, spec.options)).backend
            )

    def check_layers(self, spec: JobSpec, files: FileStore) -> None:
        """Refuse `--layers`, unless this model's can be read and judged against the spec's reference."""
        raise SpecError(f"opfarm cannot read the layers of a model on {self.title}.", "Leave --layers out.")

    def default_sources(self, backend: str, facts: DeviceFacts) -> list[str]:
        """The sources of the bundle that a device gets when the job names none; empty if there is none."""
        return []

    @abstractmethod
    def start(self, spec: JobSpec, bundle: Bundle, device: HeldDevice) -> Driver: ...

    @abstractmethod
    def collate(self, spec: JobSpec, rounds: Sequence[Round], files: FileStore) -> Breakdown:
        """Make the breakdown from kept files alone, with no device."""

    def output_quantizations(
        self, spec: JobSpec, rounds: Sequence[Round], files: FileStore
    ) -> "Mapping[str, Quantization]":
        """By name, the outputs that a runner writes as codes, and that are judged as real numbers."""
        return {}

    def import_formats(self) -> "Sequence[Format]":
        """The profiles that `opfarm import` and a bundle's own command can give."""
        return resolve_name(self.formats) if self.formats else ()

    def latency_logs(self) -> Mapping[str, Callable[[Source], list[float]]]:
        """By their format in a `bundle.yaml`: readers of logs that hold only each inference's time, in µs."""
        return {}

    def presets(self) -> dict[str, Path]:
        """The `bundle.yaml` of each vendor's program, from the folder `presets` beside the runtime."""
        return {path.stem: path for path in Path(getfile(type(self))).parent.glob("presets/*.yaml")}
