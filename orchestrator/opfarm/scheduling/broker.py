"""Celery on Redis. A task carries an attempt's id and token, and nothing else."""

import hashlib
import os
import re
import socket
import ssl
import tempfile
import time
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from opfarm.errors import InfrastructureError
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


def configured_url() -> str | None:
    """It is never quoted: in one that is malformed, nobody can tell which part is the password."""
    url = os.environ.get("OPFARM_BROKER_URL") or None
    if url and not _is_redis(url):
        raise InfrastructureError(
            "OPFARM_BROKER_URL is not a Redis address.",
            "Write rediss://:PASSWORD@HOST:PORT/0 (redis:// without TLS), with the password percent-encoded.",
            retryable=False,
        )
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
    app = Celery("opfarm", broker=url, set_as_current=False)
    app.conf.update(
        broker_use_ssl=url.startswith("rediss:") and _verified_tls(),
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
            "socket_timeout": 10,
            "socket_connect_timeout": 5,
            "socket_keepalive": True,
            "socket_keepalive_options": {
                getattr(socket, name): value for name, value in _KEEPALIVE.items() if hasattr(socket, name)
            },
            "health_check_interval": 5,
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


def _verified_tls() -> dict[str, object]:
    """Left to itself, Kombu accepts any certificate. Redis's client adds the file to the system's store."""
    import certifi

    ca_file = os.environ.get("OPFARM_CA_FILE") or certifi.where()
    if not os.path.isfile(ca_file):
        raise InfrastructureError(f"OPFARM_CA_FILE ({ca_file}) is not a file.", "Correct it, or unset it.")
    return {"ssl_cert_reqs": ssl.CERT_REQUIRED, "ssl_check_hostname": True, "ssl_ca_certs": ca_file}
