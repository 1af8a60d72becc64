"""A compiler, set up for one kind of device."""

import os
import subprocess
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from opfarm.errors import InfrastructureError

Progress = Callable[[str], None]

_TIMEOUT_S = 900
_answers: dict[object, str] = {}


@dataclass(frozen=True)
class Compiler:
    """As it is, one that takes GCC's flags. Its commands run in a build folder, and name files from there."""

    command: tuple[str, ...]
    """The program, and the words that start each of its commands."""
    link_flags: tuple[str, ...] = ()
    environment: Mapping[str, str] = field(default_factory=dict)
    """Defaults, which the host's own environment overrides."""
    fetch: Callable[[Progress], Path] | None = None
    """Brings the program, where this host does not have it yet."""

    @property
    def description(self) -> str:
        return f"{self.command[0]}, which is fetched on first use" if self.fetch else self.command[0]

    def ready(self, progress: Progress) -> Self:
        if self.fetch is None:
            return self
        return replace(self, command=(str(self.fetch(progress)), *self.command[1:]), fetch=None)

    def prepare(self, folder: Path) -> None:
        """Put into the build folder what the commands need besides the sources."""

    def compile_command(self, source: str, flags: Sequence[str], output: str) -> list[str]:
        return [*flags, "-c", source, "-o", output]

    def link_commands(
        self, objects: Sequence[str], libraries: Sequence[str], flags: Sequence[str], output: str
    ) -> list[list[str]]:
        """`libraries` are names of files in `lib/`."""
        link = [*objects, "-s", "-o", output, *self.link_flags, *flags, "-Wl,--no-as-needed"]
        if libraries:
            # They may be built on a newer libc than the compiler's; the device's loader resolves their needs.
            link += ["-Wl,--allow-shlib-undefined", "-Llib", "-Wl,--whole-archive"]
            link += [*(f"-l:{library}" for library in libraries), "-Wl,--no-whole-archive"]
        # Before glibc 2.34, a library that starts threads fails in a program that was linked without them.
        return [[*link, "-pthread", "-ldl"]]

    def version(self) -> str:
        return self.answer("--version")

    def answer(self, *words: str) -> str:
        """Asked once for as long as the program is unchanged, since a device waits for the answer."""
        program = Path(self.command[0])
        key = (self.command, words, program.stat().st_ctime_ns if program.exists() else None)
        if key not in _answers:
            with tempfile.TemporaryDirectory() as folder:  # Zig writes an a.o even for its version.
                _answers[key] = self.run(words, Path(folder)).stdout
        return _answers[key]

    def run(self, words: Sequence[str], folder: Path | None = None) -> subprocess.CompletedProcess[str]:
        try:
            return subprocess.run(
                [*self.command, *words],
                cwd=folder,
                env={**self.environment, **os.environ},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                errors="replace",
                timeout=_TIMEOUT_S,
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            raise InfrastructureError(
                f"The compiler {self.command[0]} does not run on this host: {error}",
                "Install one that is built for this host, or put a prebuilt runner in the bundle.",
                retryable=False,
            ) from error
