"""The one interface to a device: run a command, move a file."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from opfarm.errors import DeviceError

Sink = Callable[[bytes], None]
Progress = Callable[[int], None]
"""Called with the number of bytes moved since the last call."""

_LOG_LIMIT_BYTES = 1 << 20
_READ_LOG = """
exec 2>/dev/null
for reader in 'logcat -d -v threadtime -t 2000' 'journalctl -q --no-pager -n 1000' dmesg; do
    log=$($reader | tail -n 2000)
    case $log in ?*) break ;; esac
done
case ${KSH_VERSION-} in ?*) print -r -- "$log" ;; *) printf '%s\\n' "$log" ;; esac
"""


@dataclass(frozen=True)
class Completed:
    code: int
    stdout: bytes
    stderr: bytes


class Transport(ABC):
    """An open connection to a device.

    Every call ends in bounded time. One that loses its link, or passes its limit, raises
    `ConnectionLost`; it never returns part of an answer as if it were the whole. An exception raised by a
    callback ends the call and passes through unchanged, which is how a caller cancels. Calls may come
    from several threads.

    A call that is cancelled or lost hangs up: all that its script started gets SIGHUP, unless
    it left the process group. A lost transport stays lost; connect again.
    """

    used_prompt: bool = False
    """Whether a person typed a password to open it, which a worker cannot do."""

    @abstractmethod
    def stream(
        self,
        script: str,
        on_stdout: Sink,
        on_stderr: Sink,
        *,
        idle_s: float,
        gather: bool = False,
        functions: str | None = None,
    ) -> int:
        """Run a POSIX `sh` script, whatever the login shell, and return its exit code (128 + N for signal N).

        Output is handed over as it arrives. The link counts as lost after `idle_s` without any. The script
        may run in a subshell, where `$$` is not its own pid.

        With `gather`, on a link where each packet costs a round trip, the script finds `$gathered_fd` set to
        5. What it prints there comes last, in one packet with its exit code, so nothing that it leaves
        running may keep that descriptor. If the script succeeds, the end of its stderr is not waited for.

        `functions` is the path of a file on the device that defines shell functions, and never changes. If it
        exists, the script finds them defined: a subshell spares reading it for each call.
        """

    @abstractmethod
    def run(self, script: str, *, timeout_s: float = 30) -> Completed:
        """Run a script in a new `sh`, within a deadline. Output past a fixed limit is a `DeviceError`."""

    @abstractmethod
    def push(self, source: Path, target: str, progress: Progress | None = None) -> None:
        """Write a file into a folder that exists. A full disk or a refusal is a `DeviceError` saying so."""

    @abstractmethod
    def pull(self, source: str, target: Path, progress: Progress | None = None) -> None:
        """Read a file. `target` exists afterwards only if it is whole."""

    @abstractmethod
    def close(self) -> None: ...

    def system_log(self) -> str:
        """The end of logcat, else of the journal or dmesg. Empty if none can be read."""
        try:
            log = self.run(_READ_LOG, timeout_s=15).stdout
        except DeviceError:
            # This is asked for after a failure, which must not be hidden by a second one.
            return ""
        return log[-_LOG_LIMIT_BYTES:].decode(errors="replace").lstrip("\n")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
