"""SQLite: the database of a farm on one machine."""

import sqlite3
import time
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, Engine, create_engine, event
from sqlalchemy.orm import Session
from sqlalchemy.pool import ConnectionPoolEntry

HINT = "Check that its disk has room and that the file is readable and whole."
_NO_ROOM = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_SHMSIZE, sqlite3.SQLITE_IOERR_SHMOPEN)


def open_engine(path: Path, wait_s: float) -> Engine:
    url = URL.create("sqlite", database=str(path))
    engine = create_engine(url, connect_args={"timeout": wait_s}, max_overflow=-1, hide_parameters=True)
    event.listen(engine, "do_connect", _connect)
    event.listen(engine, "checkin", _drop_if_read_only)
    event.listen(engine, "connect", _configure)
    event.listen(engine, "begin", _begin)
    return engine


def read_clock(_: Session) -> float:
    """SQLite runs in this process, so its clock is ours."""
    return time.time()


def found_no_room(error: BaseException | None) -> bool:
    return getattr(error, "sqlite_errorcode", None) in _NO_ROOM


def _connect(_: object, entry: ConnectionPoolEntry, arguments: Any, options: Any) -> sqlite3.Connection:
    """Even a reader must first write the log's index. With no room for that, it keeps one in memory."""
    connection: sqlite3.Connection = sqlite3.connect(*arguments, **options)
    try:
        connection.execute("PRAGMA schema_version").close()
    except sqlite3.Error as error:
        connection.close()
        if not found_no_room(error):
            raise
        for suffix in ("-wal", "-shm"):  # They must exist, and an empty file takes no room.
            Path(arguments[0] + suffix).touch()
        address = f"{Path(arguments[0]).as_uri()}?mode=ro&readonly_shm=1"
        connection = sqlite3.connect(address, **options, uri=True)
        entry.info["read_only"] = True
    return connection


def _drop_if_read_only(_: object, entry: ConnectionPoolEntry) -> None:
    """There may be room by the time of its next use."""
    if entry.info.pop("read_only", False):
        entry.invalidate()


def _configure(connection: sqlite3.Connection, _: object) -> None:
    connection.isolation_level = None  # The driver's own BEGIN comes too late to cover a read.
    connection.execute("PRAGMA foreign_keys = ON")


def _begin(connection: Connection) -> None:
    writes = connection.get_execution_options().get("writes")
    connection.exec_driver_sql("BEGIN IMMEDIATE" if writes else "BEGIN")
