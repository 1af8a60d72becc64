"""The host's side of the supervisor's operations."""

import hashlib
import re
import shlex
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import opfarm_agent
from opfarm.errors import DeviceError
from opfarm.execution.connections import DeviceLink, KeptConnection
from opfarm.execution.context import Superseded
from opfarm.runtimes.rounds import Command
from opfarm.transports.base import Completed, Transport

_LIBRARY_PATHS = ("LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH")
_ENTRY = "opfarm_supervisor"
_SUPERSEDED = 90
_NOT_INSTALLED = 91
_ASSUMED_WRONGLY = 92
_FULL_BELOW_BYTES = 8192


@dataclass(frozen=True)
class Fence:
    """Who is asking. Within a scope (one device of one farm), the highest token wins."""

    scope: str
    token: int
    attempt: str


class AssumedWrongly(Exception):
    """The device is not as the last job left it. Nothing has run, and the attempt must start afresh."""


class Supervisor:
    def __init__(
        self, link: DeviceLink, work_dir: str, fence: Fence, kept: KeptConnection | None = None
    ) -> None:
        self.link = link
        self.work_dir = work_dir
        self.attempt_dir = f"{work_dir}/attempts/{fence.attempt}"
        self.cached = set(kept.cached if kept else ())
        """The trees that the device was last known to have."""
        self.runners = kept.runners if kept else {}
        self._fence = fence
        self.path = f"{work_dir}/supervisor-{_script_hash()[:16]}.sh"
        self._assumptions: list[str] = []

    def script(self, operation: str, *arguments: object) -> str:
        fence = self._fence
        who = (self.work_dir, fence.scope, fence.token, fence.attempt)
        words = shlex.join(map(str, (*who, *self._assumptions, operation, *arguments)))
        script = f"command -v {_ENTRY} >/dev/null || . {shlex.quote(self.path)}; {_ENTRY} {words}"
        return self._if_installed(script, _ASSUMED_WRONGLY) if self._assumptions else script

    def call(self, operation: str, *arguments: object, timeout_s: float = 60) -> str:
        return self.shell(self.script(operation, *arguments), timeout_s=timeout_s)

    def shell(self, script: str, *, timeout_s: float = 60) -> str:
        return self.answer(self.link.call(lambda t: t.run(script, timeout_s=timeout_s)))

    def open(self) -> None:
        """Take the device from any earlier attempt of this farm."""
        script = self._if_installed(self.script("open"), _NOT_INSTALLED)
        done = self.link.call(lambda t: t.run(script, timeout_s=60))
        if done.code == _NOT_INSTALLED:
            self.link.call(self._install)
            self.call("open")
        else:
            self.answer(done)

    def assume(self, answer: str, operation: str, *arguments: object) -> None:
        """Do this as part of the next operation, which raises `AssumedWrongly` unless that is its answer.

        The device splits the arguments at spaces, so they are only numbers and hashes.
        """
        self._assumptions += ["assuming", answer, " ".join(map(str, (operation, *arguments)))]

    @property
    def is_assuming(self) -> bool:
        return bool(self._assumptions)

    def confirm(self) -> None:
        """The device has got past what was assumed."""
        self._assumptions.clear()

    def finish(self, operation: str) -> None:
        """`stop` or `close`: these must also run for a job that is cancelled or out of time."""
        with suppress(AssumedWrongly):
            self.answer(self.link.once(lambda t: t.run(self.script(operation), timeout_s=30)))

    def _if_installed(self, script: str, else_code: int) -> str:
        return f"[ -f {shlex.quote(self.path)} ] || exit {else_code}; {script}"

    def _install(self, transport: Transport) -> None:
        incoming = f"{self.path}.{self._fence.attempt}"
        source = shlex.quote(incoming)
        try:
            with tempfile.NamedTemporaryFile(buffering=0) as script:
                script.write(supervisor_script())
                transport.push(Path(script.name), incoming)
            check = f"{{ sha256sum || shasum -a 256; }} <{source} 2>/dev/null | grep -q {_script_hash()}"
            problem = "echo 'The supervisor did not arrive whole, or there is no sha256sum.' >&2; exit 1"
            self.answer(transport.run(f"{check} || {{ {problem}; }}; mv {source} {shlex.quote(self.path)}"))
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

    def answer(self, done: Completed) -> str:
        """What an operation printed, unless it failed."""
        if done.code == _SUPERSEDED:
            raise Superseded
        if done.code == _ASSUMED_WRONGLY and self.is_assuming:
            raise AssumedWrongly
        if done.code == 0:
            self.confirm()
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
    in_own_group = "" if command.writes_records else '${setsid:+"$setsid"} '
    return "\n".join([*lines, f"turn_into {in_own_group}{shlex.join(command.argv)}"])


def shared_script(scripts: Sequence[str]) -> str:
    """The sh that runs several `runner_script`s in turns. They load in this order."""
    return shlex.join(["take_turns", *scripts])


@cache
def supervisor_script() -> bytes:
    parts = Path(opfarm_agent.__file__).with_name("supervisor").glob("*.sh")
    ordered = sorted(parts, key=lambda part: (part.stem != "start", part))
    ending = f'[ $# -eq 0 ] || {_ENTRY} "$@"\n'
    return b"\n".join([*(part.read_bytes() for part in ordered), ending.encode()])


@cache
def _script_hash() -> str:
    return hashlib.sha256(supervisor_script()).hexdigest()
