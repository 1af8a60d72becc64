"""The host's side of the supervisor's operations."""

import hashlib
import re
import shlex
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import opfarm_agent
from opfarm.errors import DeviceError
from opfarm.execution.connections import DeviceLink
from opfarm.execution.context import Superseded
from opfarm.runtimes.rounds import Command
from opfarm.transports.base import Completed, Transport

SCRIPTS = [
    Path(opfarm_agent.__file__).with_name(f"{name}.sh")
    for name in ("conditions", "clocks", "turns", "supervisor")
]
"""In the order of installing: where the last is, all are."""
_LIBRARY_PATHS = ("LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH")
_SUPERSEDED = 90
_NOT_INSTALLED = 91
_REOPEN_S = 2
_FULL_BELOW_BYTES = 8192


@dataclass(frozen=True)
class Fence:
    """Who is asking. Within a scope (one device of one farm), the highest token wins."""

    scope: str
    token: int
    attempt: str


class Supervisor:
    def __init__(self, link: DeviceLink, work_dir: str, fence: Fence) -> None:
        self.link = link
        self.work_dir = work_dir
        self.attempt_dir = f"{work_dir}/attempts/{fence.attempt}"
        self._fence = fence
        self._path = self._path_of(SCRIPTS[-1])

    def script(self, operation: str, *arguments: object) -> str:
        fence = self._fence
        words = (self._path, self.work_dir, fence.scope, fence.token, fence.attempt, operation, *arguments)
        return "exec sh " + shlex.join(map(str, words))

    def call(self, operation: str, *arguments: object, timeout_s: float = 60) -> str:
        return self.shell(self.script(operation, *arguments), timeout_s=timeout_s)

    def shell(self, script: str, *, timeout_s: float = 60) -> str:
        return self._answer(self.link.call(lambda t: t.run(script, timeout_s=timeout_s)))

    def open(self) -> None:
        """Take the device from any earlier attempt of this farm."""
        done = self.link.call(partial(self._open, timeout_s=60))
        if done.code == _NOT_INSTALLED:
            for source in SCRIPTS:
                self.link.call(partial(self._install, source))
            self.call("open")
        else:
            self._answer(done)

    def reopen(self, boot_id: str | None) -> bool:
        """`open`, on a connection that an earlier job left. False unless it answers, and from that boot."""
        with suppress(DeviceError):
            done = self.link.once(partial(self._open, timeout_s=_REOPEN_S))
            return done.code == 0 and done.stdout.decode(errors="replace").strip() == boot_id
        return False

    def finish(self, operation: str) -> None:
        """`stop` or `close`: these must also run for a job that is cancelled or out of time."""
        self._answer(self.link.once(lambda t: t.run(self.script(operation), timeout_s=30)))

    def _open(self, transport: Transport, timeout_s: float) -> Completed:
        script = f"[ -f {shlex.quote(self._path)} ] || exit {_NOT_INSTALLED}; {self.script('open')}"
        return transport.run(script, timeout_s=timeout_s)

    def _path_of(self, script: Path) -> str:
        return f"{self.work_dir}/{script.stem}-{_version()}.sh"

    def _install(self, script: Path, transport: Transport) -> None:
        path, sha256 = self._path_of(script), hashlib.sha256(script.read_bytes()).hexdigest()
        incoming = f"{path}.{self._fence.attempt}"
        source = shlex.quote(incoming)
        try:
            transport.push(script, incoming)
            check = f"{{ sha256sum || shasum -a 256; }} <{source} 2>/dev/null | grep -q {sha256}"
            problem = "echo 'The supervisor did not arrive whole, or there is no sha256sum.' >&2; exit 1"
            self._answer(transport.run(f"{check} || {{ {problem}; }}; mv {source} {shlex.quote(path)}"))
        except DeviceError as error:
            if not error.retryable:
                transport.run(f"rm -f {source}")
            raise

    def _has_no_room(self) -> bool:
        """dash calls any write that fails an I/O error, and mksh's echo says nothing."""
        script = f"echo df $(df -Pk {shlex.quote(self.work_dir)} | tail -n 1)"
        with suppress(DeviceError):
            return is_full(
                free_bytes(self.link.once(lambda t: t.run(script)).stdout.decode(errors="replace"))
            )
        return False

    def _answer(self, done: Completed) -> str:
        if done.code == _SUPERSEDED:
            raise Superseded
        if done.code == 0:
            return done.stdout.decode(errors="replace")
        said = done.stderr.decode(errors="replace").strip()[-400:] or f"exit code {done.code}"
        if re.search("No space left|quota exceeded", said) or self._has_no_room():
            raise disk_full(self.work_dir)
        raise DeviceError(f"The supervisor failed: {said}", "`opfarm doctor DEVICE` checks the device.")


def disk_full(work_dir: str, detail: str = "") -> DeviceError:
    return DeviceError(
        f"The disk is full: there is no space left in {work_dir}{detail}.",
        "Free some space there, or add the device again with --work-dir on a bigger disk.",
        retryable=False,
    )


def free_bytes(listing: str) -> int | None:
    """From the `df` line of an operation's output."""
    found = re.search(r"^df .*?\s\d+\s+\d+\s+(\d+)\s+\d+%", listing, re.MULTILINE)
    return int(found[1]) * 1024 if found else None


def is_full(free: int | None) -> bool:
    return free is not None and free < _FULL_BELOW_BYTES


def cpu_mask(cpus: Sequence[int]) -> str:
    """Bare hex, which is all that toybox's taskset takes."""
    return f"{sum(1 << cpu for cpu in set(cpus)):x}"


def runner_script(command: Command, cpus: Sequence[int] | None = None) -> str:
    """The sh that turns into the runner. Every value is quoted, so none is ever read as code."""
    environment = {"ORT_DISABLE_TELEMETRY": "1", **command.environment}
    environment["OPFARM_CPUS"] = ",".join(map(str, cpus or ()))
    lines = []
    if cpus:
        # A runner pins itself, unless a bundle brought an older one: only its records tell. This comes before
        # the bundle's libraries are on the path, where they could break taskset.
        lines.append(f"pin_with_taskset {cpu_mask(cpus)}{'' if command.writes_records else ' || exit'}")
    lines += [f"export {shlex.quote(f'{name}={value}')}" for name, value in environment.items()]
    lines.append('export TMPDIR="${TMPDIR:-$PWD}"')
    # macOS drops DYLD_ variables when it starts a system program, so no sh or env may follow these lines.
    lines.append('[ -z "$OPFARM_DYLD_LIBRARY_PATH" ] || export DYLD_LIBRARY_PATH="$OPFARM_DYLD_LIBRARY_PATH"')
    if command.library_folders:
        folders = shlex.quote(":".join(command.library_folders))
        lines += [f'export {name}={folders}"${{{name}:+:${name}}}"' for name in _LIBRARY_PATHS]
    # Naming descriptor 9 makes mksh pass the device lock on.
    program = f"exec {shlex.join(command.argv)}"
    return "\n".join([*lines, f"has flock && {program} 9>&9", program])


def shared_script(scripts: Sequence[str]) -> str:
    """The sh that runs several `runner_script`s in turns. They load in this order."""
    return shlex.join(["take_turns", *scripts])


@cache
def _version() -> str:
    return hashlib.sha256(b"".join(script.read_bytes() for script in SCRIPTS)).hexdigest()[:16]
