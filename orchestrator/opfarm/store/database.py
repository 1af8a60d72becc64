"""Opens the database and its files, and brings the schema up to date."""

import logging
import math
import os
import shutil
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

from sqlalchemy import exc
from sqlalchemy.orm import Session

from opfarm.errors import DatabaseFailure, DiskFull, InfrastructureError
from opfarm.redaction import redact
from opfarm.store import postgres, sqlite
from opfarm.store.files import FileStore
from opfarm.store.migrations import upgrade
from opfarm.units import format_bytes

LEAST_FREE_BYTES = 8 * 10**6
"""With less, the home's disk counts as full."""
_WAIT_S = 60
_READING_LASTS_S = 0.02
_CLOCKS = {"sqlite": sqlite.read_clock, "postgresql": postgres.read_clock}

# The pool logs a traceback for a Ctrl-C that it also raises. A service's own log still gets its errors.
logging.getLogger("sqlalchemy.pool").addHandler(logging.NullHandler())


class Store:
    """SQLite in `home`, unless `$OPFARM_DATABASE_URL` names PostgreSQL.

    The files are in `home` too, except on a lab host, which reaches them through the orchestrator's server.
    """

    def __init__(self, home: Path, *, files: FileStore | None = None) -> None:
        self.home = home
        try:
            home.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise InfrastructureError(
                f"Cannot use {home} for opfarm's state: {error.strerror}.",
                "Set OPFARM_HOME to a folder that you can write to.",
            ) from error
        self.files = files or _files_of(home)
        if address := os.environ.get("OPFARM_DATABASE_URL"):
            self._engine, self._hint = postgres.open_engine(address, _WAIT_S), postgres.HINT
            self.location = postgres.location(self._engine.url)
        else:
            self._engine, self._hint = sqlite.open_engine(home / "opfarm.db", _WAIT_S), sqlite.HINT
            self.location = str(home / "opfarm.db")
        self._writers = [self._engine.execution_options(writes=True, patient=each) for each in (False, True)]
        # Threads queue here, not at the database, where each thread of a frozen process would take a turn.
        self._writing = threading.Lock()
        with self._explained():
            upgrade(self._engine, home)

    @contextmanager
    def read(self, *, patient: bool = False) -> Iterator[Session]:
        """A consistent view that blocks nobody. Rows stay usable after it ends.

        `patient` lifts the database's time limits, for work on the whole store.
        """
        engine = self._engine.execution_options(patient=True) if patient else self._engine
        with self._explained(), Session(engine, expire_on_commit=False) as session:
            yield session

    @contextmanager
    def write(self, *, patient: bool = False) -> Iterator[Session]:
        """A transaction that no other writer overlaps, so what it read still holds when it commits."""
        engine = self._writers[patient]
        if not self._writing.acquire(timeout=_WAIT_S):
            raise self._failure(f"another writer has held it for {_WAIT_S} s")
        try:
            with self._explained(), Session(engine, expire_on_commit=False) as session, session.begin():
                session.connection()  # The lock covers the whole block, not only from its first statement.
                yield session
        finally:
            self._writing.release()

    def lack_of_room(self) -> DiskFull | None:
        usage = shutil.disk_usage(self.home)
        if usage.total and usage.free < LEAST_FREE_BYTES:  # Some file systems report no size at all.
            return DiskFull(f"The disk of {self.home} is full: {format_bytes(usage.free)} is free.")
        return None

    def close(self) -> None:
        self._engine.dispose()
        self.files.close()

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except exc.IntegrityError:
            raise
        except exc.DBAPIError as error:
            state = getattr(error.orig, "sqlstate", None)
            if self._engine.dialect.name == "sqlite" and (full := self.lack_of_room()):
                raise full from error
            if sqlite.found_no_room(error.orig) or state == postgres.DISK_FULL:
                raise DiskFull(f"The disk of the database {self.location} is full.") from error
            raise self._failure(" ".join(str(error.orig).split()), postgres.HINTS.get(state)) from error
        except exc.TimeoutError as error:
            raise self._failure(f"no connection came free in {_WAIT_S} s") from error

    def _failure(self, cause: str, hint: str | None = None) -> DatabaseFailure:
        said = f"The database {self.location} failed: {redact(cause).rstrip('.')}."
        return DatabaseFailure(said, hint or self._hint)


def now(session: Session) -> float:
    """The database's clock, which is the only one that leases trust. A short transaction reads it once."""
    read_at, reading = session.info.get("clock", (-math.inf, 0.0))
    if time.monotonic() - read_at > _READING_LASTS_S:
        read_at, reading = time.monotonic(), _CLOCKS[session.get_bind().dialect.name](session)
        session.info["clock"] = read_at, reading
    return float(reading)


def moment(seconds: float) -> datetime:
    return datetime.fromtimestamp(round(seconds, 3), UTC)


def own_files(home: Path) -> FileStore:
    return FileStore(home / "files")


def _files_of(home: Path) -> FileStore:
    if not os.environ.get("OPFARM_WORKER_TOKEN"):
        return own_files(home)
    from opfarm.store.file_cache import FileCache

    return FileCache.from_environment(home / "file-cache")
