"""What the follower tells once a round is over. It comes with the last records, which saves two calls."""

import re
from dataclasses import dataclass

from opfarm.errors import DeviceError
from opfarm.execution.supervisor import free_bytes
from opfarm.runtimes.rounds import CONDITIONS, LOG, SPOOL
from opfarm.transports.call import last_words

MAX_ROUND_FILES = 10_000
MAX_AFTERMATH_BYTES = 32 << 20
INLINE_BYTES = 65536
"""The supervisor sends this much of a round's conditions at most."""
_LISTED = b"\n--- listed\n"
_SHOWN = b"--- shown\n"


@dataclass(frozen=True)
class Aftermath:
    boot: str | None
    began_in_boot: str | None
    runner_pid: str | None
    free_bytes: int | None
    files: dict[str, bytes | None]
    """By path, all but the spool. One whose content is None has yet to be fetched."""


def read_aftermath(said: bytes) -> Aftermath:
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
    return Aftermath(
        boot=told.get("boot"),
        began_in_boot=told.get("began"),
        runner_pid=told.get("pid"),
        free_bytes=free_bytes(listing),
        files={path: known.get(path) for path in paths},
    )


def too_many_files() -> DeviceError:
    return DeviceError(f"The runner left more than {MAX_ROUND_FILES} files.", retryable=False)
