"""Celery on Redis. A task carries an attempt's id and token, and nothing else."""

import hashlib
import math
import os
import re
import socket
import ssl
import tempfile
import time
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import parse_qsl, urlencode, urlsplit

from opfarm.errors import InfrastructureError, suggest
from opfarm.redaction import redact

if TYPE_CHECKING:
    from celery import Celery

RUN_ATTEMPT = "opfarm.run_attempt"
TICK = "opfarm.tick"
TICK_QUEUE = "opfarm-ticks"
"""The orchestrator's worker reads it beside its own. No host's queue can have this name."""
BROKER_PATIENCE_S = 10
_LONGEST_SOCKET_PATH = 100
_KEEPALIVE = {"TCP_KEEPIDLE": 10, "TCP_KEEPINTVL": 5, "TCP_KEEPCNT": 3, "TCP_USER_TIMEOUT": 25_000}
"""Without these, a worker would wait for ever on a connection whose other end vanished."""
_TIMES_S = {"socket_timeout": 10.0, "socket_connect_timeout": 5.0, "health_check_interval": 5.0}
_TLS_FILES = ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile")
_TLS_CHECKS = {"ssl_cert_reqs": ("required", "cert_required"), "ssl_check_hostname": ("true", "yes", "1")}
_OTHER_TLS = ("ssl_ca_path", "ssl_ca_data", "ssl_password", "ssl_ciphers")
_KOMBUS_OWN = ("connect_timeout", "heartbeat", "credential_provider")


def configured_url() -> str | None:
    """It is never quoted: in one that is malformed, nobody can tell which part is the password."""
    url = os.environ.get("OPFARM_BROKER_URL") or None
    if url and not _is_redis(url):
        raise InfrastructureError(
            "OPFARM_BROKER_URL is not a Redis address.",
            "Write rediss://:PASSWORD@HOST:PORT/0 (redis:// without TLS), with the password percent-encoded.",
            retryable=False,
        )
    if url:
        scheme, colon, rest = url.strip().partition(":")
        url = scheme.lower() + colon + rest
    return url


def broker_url(home: Path) -> str:
    """`$OPFARM_BROKER_URL`, else the private Redis that `opfarm up` starts."""
    return configured_url() or f"redis+socket://{private_socket(home)}"


def private_socket(home: Path) -> Path:
    """In the home, unless its path is too long for a socket or too odd for a URL."""
    beside = home / "run" / "redis.sock"
    if re.fullmatch(rf"[\w./-]{{,{_LONGEST_SOCKET_PATH}}}", str(beside), re.ASCII):
        folder = beside.parent
    else:
        base = "/tmp" if os.path.isdir("/tmp") else tempfile.gettempdir()
        folder = Path(base, f"opfarm-{hashlib.sha256(os.fsencode(home)).hexdigest()[:16]}")
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    if folder.lstat().st_uid != os.getuid():
        raise InfrastructureError(
            f"{folder} belongs to another user.", "Remove it, or use another OPFARM_HOME."
        )
    return folder / beside.name


def queue_of(host: str) -> str:
    return f"opfarm.{host}"


def celery_app(url: str) -> "Celery":
    from celery import Celery

    for variable in [name for name in os.environ if name.startswith("CELERY_")]:
        del os.environ[variable]  # Another project's settings, which Celery would put before ours.
    url, tls, times_s = _take_query(url)
    app = Celery("opfarm", broker=url, set_as_current=False)
    app.conf.update(
        broker_use_ssl=(url.startswith("rediss:") or bool(tls)) and _verified_tls(tls),
        accept_content=["json"],
        task_serializer="json",
        task_ignore_result=True,
        # Dispatch sends a lost task again, so the broker need not: no late acks, and no retries here.
        task_publish_retry=False,
        worker_prefetch_multiplier=1,
        # It touches only late acks. Left unset, every lost connection logs a page of advice.
        worker_cancel_long_running_tasks_on_connection_loss=True,
        worker_enable_remote_control=False,
        worker_hijack_root_logger=False,
        broker_connection_retry_on_startup=True,
        broker_connection_max_retries=None,
        broker_transport_options={
            **times_s,
            "socket_keepalive": True,
            "socket_keepalive_options": {
                getattr(socket, name): value for name, value in _KEEPALIVE.items() if hasattr(socket, name)
            },
            "max_retries": 1,
        },
    )
    return app


def check_broker(app: "Celery", patience_s: float) -> None:
    """Celery itself would wait for ever. The patience is for a Redis that is just starting."""
    from kombu.exceptions import OperationalError
    from redis import RedisError

    deadline = time.monotonic() + patience_s
    while True:
        try:
            with app.connection_for_write() as connection:
                connection.connect()
            return
        except (OperationalError, RedisError, OSError) as error:
            if time.monotonic() > deadline:
                raise _unreachable(app.conf.broker_url, error) from error
        time.sleep(0.1)


def _unreachable(url: str, error: Exception) -> InfrastructureError:
    if "CERTIFICATE_VERIFY_FAILED" in str(error):
        hint = "Set OPFARM_CA_FILE to its authority's certificate, and use a host name that its own lists."
    elif configured_url():
        hint = "Check that Redis is running, and the address and password in OPFARM_BROKER_URL."
    else:
        hint = "`opfarm up` starts Redis and a worker. On a lab host, set OPFARM_BROKER_URL."
    return InfrastructureError(redact(f"The broker {url} cannot be reached: {str(error).rstrip('.')}."), hint)


def _is_redis(url: str) -> bool:
    try:
        parts = urlsplit(url)
        _ = parts.port
    except ValueError:
        return False
    if parts.scheme == "redis+socket":
        return True
    whole = (
        parts.hostname and re.fullmatch(r"/?[0-9]*", parts.path) and "@" not in parts.query + parts.fragment
    )
    return parts.scheme in ("redis", "rediss") and bool(whole) and ";" not in url


def _take_query(url: str) -> tuple[str, dict[str, str], dict[str, float]]:
    """The URL without its TLS settings and times, and those. Kombu would put them in place of all of ours."""
    tls, times_s, left = {}, dict(_TIMES_S), {}
    if url.startswith("redis+socket:"):
        return url, {}, times_s
    parts = urlsplit(url)
    for key, value in parse_qsl(parts.query):
        if key in _TLS_CHECKS:
            if value.lower() not in _TLS_CHECKS[key]:
                hint = "Leave that out, and set OPFARM_CA_FILE to the certificate of Redis's authority."
                raise _bad_query(f"turns off {key}, but opfarm always checks the certificate", hint)
            tls[key] = value
        elif key in (*_TLS_FILES, *_OTHER_TLS):
            if key in _TLS_FILES and not os.path.isfile(value):
                raise _bad_query(f"has a {key} that is not a file", "Give the file's whole path.")
            tls[key] = value
        elif key in times_s:
            times_s[key] = float(value) if re.fullmatch(r"[0-9]+(\.[0-9]*)?", value) else math.nan
            if not times_s[key] >= 2:  # A worker's own wait for a task lasts a second.
                raise _bad_query(f"has a wrong {key}", "Give a number of seconds, 2 or more.")
        elif key == "db":
            if not value.isdecimal():
                raise _bad_query("has a wrong db", "Give the database's number.")
            parts = parts._replace(path=f"/{value}")
        elif key in _KOMBUS_OWN:
            left[key] = value
        else:
            known = ["db", *_TIMES_S, *_TLS_FILES, *_TLS_CHECKS]
            raise _bad_query(f"has the unknown setting {key!r}", suggest(key, known))
    return parts._replace(query=urlencode(left)).geturl(), tls, times_s


def _bad_query(fault: str, hint: str) -> InfrastructureError:
    return InfrastructureError(f"OPFARM_BROKER_URL {fault}.", hint, retryable=False)


def _verified_tls(given: dict[str, str]) -> dict[str, object]:
    """Left to itself, Kombu accepts any certificate. Redis's client adds the file to the system's store."""
    import certifi

    ca_file = os.environ.get("OPFARM_CA_FILE") or certifi.where()
    if not os.path.isfile(ca_file):
        raise InfrastructureError(f"OPFARM_CA_FILE ({ca_file}) is not a file.", "Correct it, or unset it.")
    return {"ssl_ca_certs": ca_file, **given, "ssl_cert_reqs": ssl.CERT_REQUIRED, "ssl_check_hostname": True}
