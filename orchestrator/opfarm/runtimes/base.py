"""What a runtime's module provides, and what it is given."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar, Protocol

from opfarm.analysis.breakdown import Breakdown
from opfarm.bundles.bundle import Bundle
from opfarm.models.description import ModelDescription
from opfarm.runtimes.diagnosis import Signature
from opfarm.runtimes.rounds import Command, Loop, Purpose, Round, Setup
from opfarm.store.files import FileStore
from opfarm.toolchains.recipe import Recipe
from opfarm_protocol.base import FileRef
from opfarm_protocol.facts import DeviceFacts
from opfarm_protocol.spec import JobSpec


@dataclass(frozen=True)
class Request:
    """What the user asked of a model file."""

    path: Path
    scratch: Path
    """A folder for files derived from the model."""
    backend: str | None = None
    options: Mapping[str, str] = field(default_factory=dict)


class Bench(Protocol):
    """A device, held for one attempt."""

    @property
    def facts(self) -> DeviceFacts: ...

    @property
    def files(self) -> FileStore: ...

    def stage(self, role: str, files: Sequence[FileRef]) -> str:
        """Give files a folder of their own on the device. They are there by the next round or script.

        `role` is `model`, `inputs`, `libraries` or `agent`. Files under `bin/` are executable.
        """

    def run(self, name: str, purpose: Purpose, command: Command) -> Round:
        """Run one round in a fresh folder, and keep every file that it leaves there.

        A round that fails raises what the runtime's `failures` say of its log. `name` is unique in the
        attempt; a round that an earlier worker finished under that name is returned, not run again.
        """

    def compile(self, key: str, name: str, command: Command, verify: Callable[[Round], None]) -> Round:
        """As `run`, once per `key` for the whole farm. A round that `verify` rejects is not reused."""

    def overhear(self, name: str, command: Command) -> str:
        """Run a `tool` round for what it says, however it ends: its log, its error and its system log."""

    def shell(self, script: str) -> str:
        """The output of a quick script that only looks at the device."""

    def progress(self, message: str) -> None:
        """Tell whoever waits for the job what it is doing."""


class Driver(ABC):
    """One spec on one device. Making it stages what the rounds need."""

    setup: Setup

    def __init__(self, spec: JobSpec, bundle: Bundle, bench: Bench) -> None:
        self.spec = spec
        self.bundle = bundle
        self.bench = bench

    @abstractmethod
    def timed(self, name: str, loop: Loop) -> Round:
        """Run one `timed` round, with the profiler off if it can be. Raises unless it ran where asked."""

    @abstractmethod
    def profile(self, loop: Loop) -> None:
        """Run the `profile` round, if the level or the proof of placement needs one."""

    def reference(self) -> None:  # noqa: B027 - optional
        """Run a `reference` round, which writes the CPU's outputs, if this runtime and model can."""


class Runtime(ABC):
    name: ClassVar[str]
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

    @abstractmethod
    def check_confined(self, spec: JobSpec, files: FileStore) -> None:
        """Refuse a spec, made elsewhere, whose backend or model could reach beyond the spec's own files."""

    def default_sources(self, backend: str, facts: DeviceFacts) -> list[str]:
        """The sources of the bundle that a device gets when the job names none; empty if there is none."""
        return []

    @abstractmethod
    def start(self, spec: JobSpec, bundle: Bundle, bench: Bench) -> Driver: ...

    @abstractmethod
    def collate(self, spec: JobSpec, rounds: Sequence[Round], files: FileStore) -> Breakdown:
        """Make the breakdown from kept files alone, with no device."""
