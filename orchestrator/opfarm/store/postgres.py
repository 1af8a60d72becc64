"""PostgreSQL: the database of a farm on many hosts, made to keep the promises that SQLite keeps."""

import json
import re
from typing import Any
from urllib.parse import unquote

from sqlalchemy import URL, Connection, Engine, create_engine, event, exc, make_url, text
from sqlalchemy.orm import Session

from opfarm.errors import InfrastructureError

HINT = "Check that PostgreSQL is running, and that OPFARM_DATABASE_URL is right."
DISK_FULL = "53100"
HINTS: dict[str | None, str] = {
    "42501": "Its user must own the database and opfarm's tables. As a superuser, run "
    "`ALTER DATABASE NAME OWNER TO USER`, and `REASSIGN OWNED` if another user made the tables.",
    "25006": "That server is a read-only standby. Name the primary in OPFARM_DATABASE_URL.",
}
"""By SQLSTATE."""
POOL_SIZE = 8
"""Connections that a process keeps. At a peak it opens as many again; further threads wait their turn."""
SILENT_WRITER_S = 10
"""The server ends a writer that says nothing for this long: it is frozen or cut off, and all wait for it."""

_CLOCK = text("SELECT extract(epoch FROM clock_timestamp())")
_WRITE_LOCK = int.from_bytes(b"opfarm")
_CLIENT_SETTINGS = {
    "application_name": "opfarm",
    "client_encoding": "utf8",
    "connect_timeout": "10",
    "keepalives_idle": "10",
    "keepalives_interval": "5",
    "keepalives_count": "3",
    "tcp_user_timeout": "25000",
}
_SERVER_SETTINGS = {
    "statement_timeout": "120s",
    "idle_in_transaction_session_timeout": "10min",
    "tcp_keepalives_idle": "10",
    "tcp_keepalives_interval": "5",
    "tcp_keepalives_count": "3",
    "tcp_user_timeout": "25000",
}
_HOST_LIST = re.compile(r"([\w+]+://(?:[^@/]*@)?)([^@/?]*,[^@/?]*)([/?].*)?")
_HOST_AND_PORT = re.compile(r"(?:\[(.+)\]|([^:]*))(?::([0-9]{1,5}))?")
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")
_JSON_ESCAPE = re.compile(r"\\(?:u0000|.)")
_JSON_STRING_OR_CONSTANT = re.compile(r'"(?:[^"\\]|\\.)*"|NaN|Infinity')
_JSON_CONSTANTS = {"NaN": "null", "Infinity": "1e999"}


def open_engine(address: str, wait_s: float) -> Engine:
    url = _parsed(address)
    try:
        engine = create_engine(
            url,
            connect_args={key: value for key, value in _CLIENT_SETTINGS.items() if key not in url.query},
            isolation_level="REPEATABLE READ",
            pool_size=POOL_SIZE,
            max_overflow=POOL_SIZE,
            pool_timeout=wait_s,
            pool_pre_ping=True,
            hide_parameters=True,
            json_serializer=_storable_json,
        )
    except ImportError as error:
        raise InfrastructureError(
            "OPFARM_DATABASE_URL names PostgreSQL, and its driver is not installed.",
            "Run `pip install '.[postgres]'` in opfarm's clone.",
            retryable=False,
        ) from error

    def configure(connection: Any, _: object) -> None:
        settings = {**_SERVER_SETTINGS, "lock_timeout": f"{wait_s * 1000:.0f}"}
        connection.execute("; ".join(f"SET {name} = '{value}'" for name, value in settings.items()))
        connection.commit()

    event.listen(engine, "connect", configure)
    event.listen(engine, "begin", _begin)
    event.listen(engine, "before_cursor_execute", _with_storable_parameters, retval=True)
    return engine


def read_clock(session: Session) -> float:
    return float(session.scalar(_CLOCK))


def location(url: URL) -> str:
    """For people to read, with no password."""
    where = {key: url.query[key] for key in ("host", "port") if key in url.query}
    return unquote(str(url.set(drivername="postgresql", query=where)))


def _with_hosts_in_query(address: str) -> URL:
    """libpq takes `a:5432,b:5433` as the host, and SQLAlchemy takes such a list only in the query."""
    if not (listed := _HOST_LIST.fullmatch(address)):
        return make_url(address)
    hosts, ports = [], []
    for place in listed[2].split(","):
        if not (found := _HOST_AND_PORT.fullmatch(place)):
            raise ValueError("a port is not a number")
        hosts.append(unquote(found[1] or found[2]))
        ports.append(found[3] or "5432")
    url = make_url(listed[1] + (listed[3] or ""))
    # Left to itself, libpq settles for the first that answers, which may be a standby.
    where = {"target_session_attrs": "read-write", "host": ",".join(hosts), "port": ",".join(ports)}
    return url.set(query={**where, **url.query})


def _parsed(address: str) -> URL:
    """An address is never quoted: in one that is malformed, nobody can tell which part is the password."""
    try:
        url = _with_hosts_in_query(address)
    except (exc.ArgumentError, ValueError):
        url = None
    known = url and url.drivername in ("postgres", "postgresql", "postgresql+psycopg")
    if url is None or not known or "@" in f"{url.host}{url.database}":
        raise InfrastructureError(
            "OPFARM_DATABASE_URL is not a PostgreSQL address.",
            "Write postgresql://USER:PASSWORD@HOST/DATABASE, with the password percent-encoded (@ is %40). "
            "Unset it to use SQLite.",
            retryable=False,
        )
    return url.set(drivername="postgresql+psycopg")


def _begin(connection: Connection) -> None:
    options = connection.get_execution_options()
    if options.get("patient"):
        limits = dict.fromkeys(
            ("statement_timeout", "lock_timeout", "idle_in_transaction_session_timeout"), 0
        )
    elif options.get("writes"):
        limits = {"idle_in_transaction_session_timeout": round(SILENT_WRITER_S * 1000)}
        if (connection.dialect.server_version_info or ()) >= (17,):
            limits["transaction_timeout"] = 180_000  # A writer that froze within a batch is not idle.
    else:
        return
    statements = [f"SET LOCAL {name} = {value}" for name, value in limits.items()]
    if options.get("writes"):
        # A snapshot would be taken before the wait for the lock, and miss what the last holder wrote.
        statements.insert(0, "SET TRANSACTION ISOLATION LEVEL READ COMMITTED")
        statements.append(f"SELECT pg_advisory_xact_lock({_WRITE_LOCK})")
    connection.exec_driver_sql("; ".join(statements))


def _with_storable_parameters(
    _connection: object, _cursor: object, statement: str, parameters: Any, *_: object
) -> tuple[str, Any]:
    return statement, _storable(parameters)


def _storable(value: Any) -> Any:
    """PostgreSQL's text holds no NUL and no half of a surrogate pair; a model's or a device's names may."""
    if isinstance(value, str):
        return _UNSTORABLE.sub("\ufffd", value)
    if isinstance(value, dict):
        return {key: _storable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map(_storable, value))
    return value


def _storable_json(document: object) -> str:
    """One escaped NUL would fail every query that looks inside its column. JSON has no NaN or infinity."""
    text = json.dumps(document, ensure_ascii=False)
    if "\\u0000" in text:
        text = _JSON_ESCAPE.sub(lambda found: "\ufffd" if found[0] == "\\u0000" else found[0], text)
    if "NaN" in text or "Infinity" in text:
        text = _JSON_STRING_OR_CONSTANT.sub(lambda found: _JSON_CONSTANTS.get(found[0], found[0]), text)
    return _UNSTORABLE.sub("\ufffd", text)
