"""What comes back of a round: its records, in a stream that may break and resume, then its files."""

import re
from collections import Counter
from dataclasses import dataclass

from opfarm.errors import DeviceError, RuntimeFailure
from opfarm.execution.supervisor import free_bytes
from opfarm.runtimes.rounds import CONDITIONS, LOG, SPOOL
from opfarm.transports.call import last_words
from opfarm_protocol.records import PROTOCOL_VERSION, Hello, Record, parse_record

MAX_SPOOL_BYTES = 256 * 10**6
MAX_ROUND_FILES = 10_000
MAX_AFTERMATH_BYTES = 32 << 20
INLINE_BYTES = 65536
"""The supervisor sends this much of a round's conditions at most."""
_LISTED = b"\n--- listed\n"
_SHOWN = b"--- shown\n"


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


def read_aftermath(said: bytes) -> RoundListing:
    head, listed, conditions = said.partition(_LISTED)
    if not listed:
        raise DeviceError(
            f"The runner's files cannot be listed: {last_words(said)}",
            "`opfarm doctor DEVICE` checks the device.",
        )
    listing = head.decode(errors="replace")
    lines = listing.split("\n")
    paths = sorted(line[2:] for line in lines if line.startswith("./") and line[2:] != SPOOL)
    if len(paths) > MAX_ROUND_FILES:
        raise too_many_files()
    known = {LOG: b""} if f"empty {LOG}" in lines else {}
    if conditions.endswith(_SHOWN) and len(conditions) - len(_SHOWN) < INLINE_BYTES:
        known[CONDITIONS] = conditions.removesuffix(_SHOWN)
    told = dict(re.findall(r"^(boot|began|pid) (\S+)$", listing, re.MULTILINE))
    return RoundListing(
        boot=told.get("boot"),
        began_in_boot=told.get("began"),
        runner_pid=told.get("pid"),
        free_bytes=free_bytes(listing),
        files={path: known.get(path) for path in paths},
    )


def too_many_files() -> DeviceError:
    return DeviceError(f"The runner left more than {MAX_ROUND_FILES} files.", retryable=False)
