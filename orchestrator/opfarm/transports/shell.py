"""All of `Transport`, built on the one thing that every link offers: an `sh` that reads its standard input.

Scripts travel on standard input, so no login shell reads them and no limit on a command's length applies.
Files travel through `cat`, which needs no SFTP and reports the device's own reason for a failure.
A shell serves one call after another, which saves two round trips and a login script on each.
"""

import os
import shlex
import threading
import uuid
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from opfarm.errors import DeviceError, DiskFull, InfrastructureError, is_disk_full
from opfarm.transports.base import Completed, Progress, Sink, Transport
from opfarm.transports.call import BEGIN, Call, Limit, Session, last_words

OUTPUT_LIMIT_BYTES = 32 << 20
TRANSFER_IDLE_S = 60.0
_CHUNK_BYTES = 1 << 20
# Linux takes 128 KiB in one argument, and a character may be four bytes.
_ARGUMENT_CHARS = 30_000

# The braces keep a script that was cut short from running at all. Standard input stays open, so its end means
# that the caller has gone. The outer shell turns death by a signal into an exit code, which ssh does not.
# Only `exec` redirects: a group would keep copies of the link, which a detached subshell would inherit.
_RUN = """exec 3<&0 4>&2 2>/dev/null
{{ trap '' HUP; read -r _ <&3; {hang_up} }} >/dev/null 4>&- &
(exec </dev/null 2>&4 3<&- 4>&-; set -- {pieces}
{in_subshell} || exec sh -c '{evaluate}' sh "$@" {passed_on}; {evaluate})
code=$?; kill -s KILL $!; wait; exec 2>&4 3<&- 4>&-"""
# A subshell of mksh keeps a hidden copy of the pipe to dd, which would wait for all that the script detached.
_SUBSHELL_WILL_DO = '[ -z "${KSH_VERSION-}" ]'
_DEFINE = 'if [ "${{defined-}}" != {path} ] && [ -f {path} ]; then . {path} && defined={path}; fi'
_PLAIN = "{{ {begin}\n{run}\n{ending}; }}\n"
# With two block sizes, dd writes only when it has a whole block or its input ends.
_GATHERING = """{{ {begin}
{{ exec 5>&1 >&6 6>&-
{run}
exec >&5 5>&-; {ending}; }} | {{ dd ibs=65536 obs=1048576 2>/dev/null || cat; }}; }} 6>&1
"""
# Dropbear puts all commands of a connection in one process group, so there the script's family is looked up.
# macOS has no /proc, and a small board may have no ps.
_HANG_UP = """kill -s HUP -- -$$ && exit
processes() {
    [ -d /proc/self ] || { ps -A -o pid= -o ppid= -o pgid=; return; }
    for file in /proc/[0-9]*/stat; do
        read -r stat <$file && set -- ${stat##*) } && echo "${stat%% *} $2 $3"
    done
}
listed=$(processes) family=" $$ " known= group=
while [ "$family$group" != "$known" ]; do
    known=$family$group
    set -- $listed
    while [ $# -ge 3 ]; do
        [ "$1" != $$ ] || group=$3
        case $family in *" $1 "*) ;; *" $2 "*) [ "$3" = "$group" ] && family="$family$1 " ;; esac
        shift 3
    done
done
kill -s HUP $family
"""
_RECEIVE = """{{ {begin}
LC_ALL=C; export LC_ALL; target={target}
{{ cat || {{ [ -f "$target" ] && rm -f -- "$target"; exit 1; }}; }} >"$target"
exit; }}
"""

# What the device said, what that means, the next step, and whether another attempt could end differently.
_FILE_FAILURES = (
    ("No space left", "its disk is full", "Free some space on the device, or use another work folder.", True),
    ("quota exceeded", "its disk quota is full", "Free some space on the device.", True),
    ("Permission denied", "permission denied", "Check the owner and mode of the file and its folder.", False),
    ("Read-only file", "the file system is read-only", "Use a work folder that can be written.", False),
    ("File too large", "it is too large for that file system", "Use another work folder.", False),
)


class ShellTransport(Transport):
    keeps_shell = True
    is_remote = True
    """Each packet then costs, since adb and TCP hold a small one back until the last is acknowledged."""

    def __init__(self, label: str) -> None:
        self.label = label
        """How messages name the device."""
        self._lock = threading.Lock()
        self._free_shell: Session | None = None
        self._calls = 0

    @abstractmethod
    def _start_shell(self, timeout_s: float) -> Session:
        """Start `sh` with no arguments. Fails as a `Session` does."""

    def close(self) -> None:
        if shell := self._take_free_shell():
            shell.close()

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
        gather = gather and self.is_remote
        program = partial(_wrap, script, gather=gather, functions=functions)
        return self._call(program, on_stdout, on_stderr, Limit(idle_s, renewable=True), gather=gather)

    def run(self, script: str, *, timeout_s: float = 30) -> Completed:
        stdout, stderr = bytearray(), bytearray()
        limit = Limit(timeout_s, renewable=False)
        program = partial(_wrap, script, new_sh=True)
        code = self._call(program, self._collect(stdout), self._collect(stderr), limit)
        return Completed(code, bytes(stdout), bytes(stderr))

    def push(self, source: Path, target: str, progress: Progress | None = None) -> None:
        with _on_host("read", source):
            file = source.open("rb")

        def chunks() -> Iterator[bytes]:
            while True:
                with _on_host("read", source):
                    chunk = file.read(_CHUNK_BYTES)
                if not chunk:
                    return
                yield chunk
                if progress:
                    progress(len(chunk))

        said = bytearray()
        program = _RECEIVE.format(begin=BEGIN, target=shlex.quote(target))
        with file:
            limit = Limit(TRANSFER_IDLE_S, renewable=True)
            code = self._call(lambda _: program, self._collect(said), self._collect(said), limit, chunks())
        if code:
            raise self._file_error("write", target, said, code)

    def pull(self, source: str, target: Path, progress: Progress | None = None) -> None:
        unfinished = target.with_name(f".{uuid.uuid4().hex}.part")
        with _on_host("write", target):
            file = unfinished.open("wb")

        def write(data: bytes) -> None:
            with _on_host("write", target):
                file.write(data)
                file.flush()
            if progress:
                progress(len(data))

        said = bytearray()
        try:
            script = f"LC_ALL=C exec cat -- {shlex.quote(source)}"
            if code := self.stream(script, write, self._collect(said), idle_s=TRANSFER_IDLE_S):
                raise self._file_error("read", source, said, code)
            with _on_host("write", target):
                unfinished.replace(target)
        finally:
            unfinished.unlink(missing_ok=True)
            with _on_host("write", target):
                file.close()

    def _call(
        self,
        program: Callable[[str], str],
        on_stdout: Sink,
        on_stderr: Sink,
        limit: Limit,
        feed: Iterable[bytes] | None = None,
        *,
        gather: bool = False,
    ) -> int:
        """`program` is given the commands that end it."""
        call = None
        with self._lock:
            self._calls += 1
        try:
            call = Call(self.label, self._shell, limit, on_stdout, on_stderr, gather=gather)
            call.send(os.fsencode(program(call.ending if self.keeps_shell else "exit $code")))
            if feed is not None:
                call.feed(feed)
            return call.finish()
        finally:
            with self._lock:
                self._calls -= 1
                # Another call may be waiting for the one session that the server allows.
                if call and call.shell_is_free and not (self._calls or self._free_shell):
                    self._free_shell, call = call.session, None
            if call:
                call.session.close()

    def _shell(self, timeout_s: float) -> Session:
        if shell := self._take_free_shell():
            with suppress(OSError, EOFError):
                if shell.receive(0) is None:
                    return shell
            shell.close()
        return self._start_shell(timeout_s)

    def _take_free_shell(self) -> Session | None:
        with self._lock:
            shell, self._free_shell = self._free_shell, None
        return shell

    def _collect(self, buffer: bytearray) -> Sink:
        def append(data: bytes) -> None:
            buffer.extend(data)
            if len(buffer) > OUTPUT_LIMIT_BYTES:
                raise DeviceError(
                    f"A command on {self.label} printed more than {OUTPUT_LIMIT_BYTES >> 20} MiB.",
                    "Send its output to a file on the device.",
                    retryable=False,
                )

        return append

    def _file_error(self, verb: str, path: str, said: bytearray, code: int) -> DeviceError:
        words = last_words(said) or f"exit code {code}"
        failed = f"Cannot {verb} {path} on {self.label}"
        for sign, cause, hint, retryable in _FILE_FAILURES:
            if sign in words.replace(path, ""):
                return DeviceError(f"{failed}: {cause}.", hint, retryable=retryable)
        return DeviceError(f"{failed}: {words}", "Check that path on the device.")


def _wrap(
    script: str, ending: str, *, new_sh: bool = False, gather: bool = False, functions: str | None = None
) -> str:
    if "\0" in script:
        raise ValueError("a shell script cannot hold a zero byte")
    in_subshell = "false" if new_sh else _SUBSHELL_WILL_DO
    define = _DEFINE.format(path=shlex.quote(functions)) if functions else ":"
    script = f"{define}; {'gathered_fd=5; ' * gather}{script}"
    pieces = [script[start : start + _ARGUMENT_CHARS] for start in range(0, len(script), _ARGUMENT_CHARS)]
    references = "".join(f"${{{number + 1}}}" for number in range(len(pieces)))
    run = _RUN.format(
        hang_up=_HANG_UP,
        pieces=shlex.join(pieces),
        in_subshell=in_subshell,
        evaluate=f'eval "set --; {references}"',
        passed_on="5>&5" * gather,  # mksh passes on only the descriptors that are named.
    )
    begin = f"{BEGIN}; {in_subshell} && {define}"
    return (_GATHERING if gather else _PLAIN).format(begin=begin, run=run, ending=ending)


@contextmanager
def _on_host(verb: str, path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise (DiskFull if is_disk_full(error) else InfrastructureError)(
            f"Cannot {verb} {path} on this host: {error.strerror}.",
            "Check that path, and the host's free space.",
        ) from None
