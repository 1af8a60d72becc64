"""A farm in one zip file: its tables, its files and its pinned host keys."""

import hashlib
import os
import re
import shutil
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Literal
from zipfile import ZIP_DEFLATED, BadZipFile, ZipFile, ZipInfo

from sqlalchemy import exc, func, select
from sqlalchemy.orm import Session

from opfarm.errors import InfrastructureError, SpecError, writing_to
from opfarm.fleet.device import LOCAL
from opfarm.scheduling.presence import live_workers
from opfarm.service.retention import all_files_held
from opfarm.store.database import Store, moment, now
from opfarm.store.dumps import dump_table, load_table, remake_tables
from opfarm.store.migrations import HEAD, is_known, migrate
from opfarm.store.tables import DeviceRow, JobRow
from opfarm.store.tables.schema import SCHEMA
from opfarm_protocol.base import Message

_MANIFEST = "manifest.json"
_HOST_KEYS = "known_hosts"
_MEMBER = re.compile(r"manifest\.json|known_hosts|tables/\w+\.jsonl|files/[0-9a-f]{64}")
_PASSING = ("workers", "logins")
"""Tables of what is connected just now. A backup leaves them out."""


class Backup(Message):
    format: Literal["opfarm-backup-1"] = "opfarm-backup-1"
    revision: str
    """Of the database's schema."""
    created_at: datetime
    jobs: int
    tables: list[str]
    files: int = 0
    size_bytes: int = 0
    damaged: list[str] = []
    """Stored files that no longer matched their hash, and were left out."""


def back_up(store: Store, target: Path) -> Backup:
    """While the farm runs. A row never names a file before it is stored, so rows are read first."""
    if target.is_dir() or not target.parent.is_dir():
        raise SpecError(f"Cannot write a backup to {target}.", "Name a file in a folder that exists.")
    with all_files_held(store), tempfile.TemporaryDirectory(dir=target.parent, prefix=".opfarm-") as folder:
        partial = Path(folder, "partial")
        partial.touch(0o600)
        with writing_to(target), partial.open("r+b") as out:
            with ZipFile(out, "w", ZIP_DEFLATED, compresslevel=1, strict_timestamps=False) as archive:
                backup = _write_tables(store, archive)
                _write_files(store, archive, backup)
                if (store.home / _HOST_KEYS).exists():
                    archive.write(store.home / _HOST_KEYS, _HOST_KEYS)
                archive.writestr(_MANIFEST, backup.model_dump_json())
            out.flush()
            os.fsync(out.fileno())
        partial.replace(target)
    return backup


def restore(store: Store, source: Path) -> Backup:
    """Into an empty store. The rows arrive in one transaction, after every file has been checked."""
    with all_files_held(store), _reading(source) as archive:
        backup = _read_manifest(archive)
        with store.read() as session:
            _refuse_unless_empty(store, session)
        _read_files(store, archive, backup)
        pins = archive.read(_HOST_KEYS) if _HOST_KEYS in archive.namelist() else b""
        with store.write(patient=True) as session:
            _refuse_unless_empty(store, session)
            connection = session.connection()
            for table in remake_tables(connection, SCHEMA, backup.revision):
                if table.name in backup.tables:
                    with archive.open(f"tables/{table.name}.jsonl") as lines:
                        load_table(connection, table, lines)
            migrate(connection, HEAD)
        _add_pins(store.home / _HOST_KEYS, pins)
    return backup


def _write_tables(store: Store, archive: ZipFile) -> Backup:
    tables = [table for table in SCHEMA.sorted_tables if table.name not in _PASSING]
    with store.read(patient=True) as session:
        jobs = session.scalar(select(func.count()).where(JobRow.kind == "run")) or 0
        backup = Backup(
            revision=HEAD, created_at=moment(now(session)), jobs=jobs, tables=[t.name for t in tables]
        )
        for table in tables:
            with archive.open(f"tables/{table.name}.jsonl", "w", force_zip64=True) as member:
                member.writelines(dump_table(session.connection(), table))
    return backup


def _write_files(store: Store, archive: ZipFile, backup: Backup) -> None:
    for file in list(store.files.listing()):
        with store.files.path(file.sha256).open("rb") as stream:
            if hashlib.file_digest(stream, "sha256").hexdigest() != file.sha256:
                backup.damaged.append(file.sha256)
                continue
            stream.seek(0)
            # Not compressed: most of these bytes are weights, which would hardly shrink.
            with archive.open(ZipInfo(f"files/{file.sha256}"), "w", force_zip64=True) as member:
                shutil.copyfileobj(stream, member)
        backup.files += 1
        backup.size_bytes += file.size_bytes


@contextmanager
def _reading(source: Path) -> Iterator[ZipFile]:
    if not source.is_file():
        raise SpecError(f"There is no file {source}.", "Name one that `opfarm backup` wrote.")
    try:
        with ZipFile(source) as archive:
            yield archive
    except (
        BadZipFile,
        zlib.error,
        EOFError,
        KeyError,
        ValueError,
        RuntimeError,
        exc.StatementError,
    ) as error:
        cause = str(error).partition("\n")[0].rstrip(".")
        raise SpecError(
            f"{source} is not a whole opfarm backup: {cause}.", "Use another. No row has been restored."
        ) from error


def _read_manifest(archive: ZipFile) -> Backup:
    if stranger := next((name for name in archive.namelist() if not _MEMBER.fullmatch(name)), None):
        raise ValueError(f"it holds {stranger!r}")
    backup = Backup.model_validate_json(archive.read(_MANIFEST))
    if not is_known(backup.revision):
        raise InfrastructureError(
            f"The backup was written by a newer opfarm (revision {backup.revision}).",
            "Upgrade opfarm, and restore it then.",
            retryable=False,
        )
    return backup


def _read_files(store: Store, archive: ZipFile, backup: Backup) -> None:
    """No name in the archive is used as a path: a file's place comes from its bytes."""
    names = [name for name in archive.namelist() if name.startswith("files/")]
    if len(names) != backup.files:
        raise ValueError(f"it holds {len(names)} of its {backup.files} files")
    for name in names:
        with archive.open(name) as member:
            if store.files.add_stream(member, "restored").sha256 != name.removeprefix("files/"):
                raise ValueError(f"{name} does not match its hash")


def _refuse_unless_empty(store: Store, session: Session) -> None:
    if live_workers(session):
        raise SpecError("The farm is up.", "Stop it first: `opfarm down`, and each lab host's worker.")
    for table in SCHEMA.sorted_tables:
        rows = select(*table.primary_key).limit(1)
        if table is DeviceRow.__table__:
            rows = rows.where(DeviceRow.name != LOCAL)  # That one appears unasked.
        if table.name not in (*_PASSING, "device_events") and session.execute(rows).first():
            raise SpecError(
                f"The database {store.location} is not empty: it has {table.name.replace('_', ' ')}.",
                "Restore into a new OPFARM_HOME, and with PostgreSQL a new database.",
            )


def _add_pins(path: Path, pins: bytes) -> None:
    known = path.read_bytes() if path.exists() else b""
    if lines := dict.fromkeys([*pins.splitlines(), *known.splitlines()]):
        path.write_bytes(b"".join(line + b"\n" for line in lines))
