"""Reads what `play` prints: each round's records, in a stream that may break and resume, then its files."""

import re
import secrets
import time
from collections import Counter
from dataclasses import dataclass, field

from opfarm.errors import DeviceError, RuntimeFailure
from opfarm.execution.supervisor import free_bytes
from opfarm.runtimes.rounds import SPOOL
from opfarm_protocol.records import PROTOCOL_VERSION, Exited, Hello, Record, parse_record

MAX_SPOOL_BYTES = 256 * 10**6
MAX_ROUND_FILES = 10_000
MAX_AFTERMATH_BYTES = 32 << 20
INLINE_BYTES = 262144
"""The supervisor sends this much of a file at most."""


class Spool:
    def __init__(self) -> None:
        self.lines: list[bytes] = []
        """Every whole line so far. Their count is where a new follower resumes."""
        self.records: list[Record] = []
        self._partial = b""
        self._size_bytes = 0
        self._expected: Counter[str] = Counter()

    def resume(self) -> int:
        """Forget a line that the link cut short: it will be sent again."""
        self._partial = b""
        return len(self.lines)

    def feed(self, chunk: bytes) -> list[Record]:
        """Returns the records that this chunk completes."""
        self._size_bytes += len(chunk)
        if self._size_bytes > MAX_SPOOL_BYTES:
            raise DeviceError("The runner wrote too many records.", "Lower --iterations.", retryable=False)
        *whole, self._partial = (self._partial + chunk).split(b"\n")
        before = len(self.records)
        for line in whole:
            self.lines.append(line)
            try:
                record = parse_record(line)
            except ValueError:
                continue  # A runner died in mid-line. Had it gone on, its numbering would show the gap.
            self._accept(record)
        return self.records[before:]

    def content(self) -> bytes:
        return b"".join(line + b"\n" for line in self.lines) + self._partial

    def _accept(self, record: Record) -> None:
        expected = self._expected[record.source]
        if record.seq != expected:
            raise DeviceError(
                f"The records are damaged: the {record.source}'s number {expected} came as {record.seq}.",
                "Run the job again, and check the device's storage if it recurs.",
            )
        if expected == 0 and not (isinstance(record, Hello) and record.protocol == PROTOCOL_VERSION):
            spoken = record.protocol if isinstance(record, Hello) else "no version of the"
            raise RuntimeFailure(
                f"The {record.source} speaks protocol {spoken}, and opfarm speaks {PROTOCOL_VERSION}.",
                "Build the bundle's runner again from this version of opfarm.",
            )
        self._expected[record.source] += 1
        self.records.append(record)


@dataclass(frozen=True)
class RoundListing:
    boot: str | None
    began_in_boot: str | None
    runner_pid: str | None
    free_bytes: int | None
    files: dict[str, bytes | None]
    """By path, all but the spool. One whose content is None has yet to be fetched."""


@dataclass
class PlayedRound:
    spool: Spool = field(default_factory=Spool)
    sections: dict[str, bytearray] = field(default_factory=dict)
    """All but the spool, by their headings."""
    sides: list["PlayedRound"] = field(default_factory=list)
    has_ended: bool = False
    took_s: float = 0
    """From when the host asked for it, or heard the last one end."""

    @property
    def exited_well(self) -> bool:
        return any(isinstance(record, Exited) and record.code == 0 for record in self.spool.records)

    @property
    def survey(self) -> str:
        return self.sections.get("survey", b"").decode(errors="replace")

    def listing(self) -> RoundListing:
        listing = self.sections.get("listing", b"").decode(errors="replace")
        paths = sorted(
            line[2:] for line in listing.split("\n") if line.startswith("./") and line[2:] != SPOOL
        )
        if len(paths) > MAX_ROUND_FILES:
            raise _too_many_files()
        told = dict(re.findall(r"^(boot|began|pid) (\S+)$", listing, re.MULTILINE))
        return RoundListing(
            boot=told.get("boot"),
            began_in_boot=told.get("began"),
            runner_pid=told.get("pid"),
            free_bytes=free_bytes(listing),
            files={path: self._content(path) for path in paths},
        )

    def _content(self, path: str) -> bytes | None:
        shown = self.sections.get(f"file {path}")
        is_whole = shown is not None and len(shown) < INLINE_BYTES and f"unread {path}" not in self.sections
        return bytes(shown or b"") if is_whole else None


class Transcript:
    """Each section starts with a mark that no file can hold, and a heading up to the end of that line."""

    def __init__(self) -> None:
        self.rounds: list[PlayedRound] = []
        self.refusal: str | None = None
        """Why the next round was not launched: `busy` or `unready`."""
        self._mark = b""
        self._held = b""
        self._subject: PlayedRound | None = None
        self._section: bytearray | None = None
        """None within a spool."""
        self._aftermath_bytes = 0
        self._since = 0.0

    def resume(self) -> tuple[str, int]:
        """Begin a call. Returns its mark, and how many lines the host has of a round that has not ended."""
        self._mark, self._held = f"@opfarm-{secrets.token_hex(12)}".encode(), b""
        self.refusal = self._subject = None
        if unfinished := self._unfinished():
            return self._mark.decode(), unfinished.spool.resume()
        self._since = time.monotonic()
        return self._mark.decode(), 0

    def feed(self, chunk: bytes) -> list[Record]:
        """Returns the records that this chunk completes, of the newest round."""
        records, held = [], self._held + chunk
        while (start := held.find(self._mark)) >= 0 and (end := held.find(b"\n", start)) >= 0:
            records += self._take(held[:start])
            if self._begin(held[start + len(self._mark) + 1 : end].decode(errors="replace")):
                records = []
            held = held[end + 1 :]
        if start < 0:  # Its end may be the start of a mark, which has no line break.
            start = max(held.rfind(b"\n") + 1, len(held) - len(self._mark))
        self._held = held[start:]
        if len(self._held) > INLINE_BYTES:
            raise _too_many_files()
        return records + self._take(held[:start])

    def _unfinished(self) -> PlayedRound | None:
        return self.rounds[-1] if self.rounds and not self.rounds[-1].has_ended else None

    def _begin(self, heading: str) -> bool:
        """Whether a round begins."""
        kind, current = heading.partition(" ")[0], self._unfinished()
        if kind == "round":
            if current is None:
                self.rounds.append(current := PlayedRound())
            current.sections, current.sides = {}, []
            self._subject, self._section, self._aftermath_bytes = current, None, 0
        elif current is None or self._subject is None:
            self.refusal = kind if kind in ("busy", "unready") else None
        elif kind == "side":
            self._subject, self._section = PlayedRound(), None
            current.sides.append(self._subject)
        elif kind == "end":
            current.has_ended, current.took_s = True, time.monotonic() - self._since
            self._subject, self._since = None, time.monotonic()
        else:
            self._section = self._subject.sections[heading] = bytearray()
        return kind == "round"

    def _take(self, data: bytes) -> list[Record]:
        if self._subject is None:
            return []
        if self._section is None:
            records = self._subject.spool.feed(data)
            return records if self._subject is self.rounds[-1] else []
        self._section += data
        self._aftermath_bytes += len(data)
        if self._aftermath_bytes > MAX_AFTERMATH_BYTES:
            raise _too_many_files()
        return []


def _too_many_files() -> DeviceError:
    return DeviceError(f"The runner left more than {MAX_ROUND_FILES} files.", retryable=False)
