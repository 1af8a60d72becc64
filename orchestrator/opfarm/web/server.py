"""`opfarm serve`: runs the application, and retention beside it, since the files are here."""

import logging
import socket
import threading

import uvicorn

from opfarm.service.listening import Listening
from opfarm.service.records import record_url
from opfarm.service.retention import DAY_S, prune_daily
from opfarm.settings import RETENTION_DAYS
from opfarm.store.database import Store
from opfarm.web.app import create_app

_STOP_S = 2
"""A transfer that outlasts it is cut, and its client tries again."""
log = logging.getLogger(__name__)


def run_server(store: Store, listening: Listening, inherited: int | None) -> None:
    """Until SIGTERM or Ctrl-C. `inherited` is a socket that `opfarm up` listens on for it."""
    if inherited is None:
        listener = listening.open()
        record_url(store.home, listening.url(listener))
        log.info("The server is at %s", listening.url(listener))
    else:
        listener = socket.socket(fileno=inherited)
        listener.set_inheritable(False)
    config = uvicorn.Config(
        create_app(store, listening.names),
        log_config=None,
        access_log=False,
        server_header=False,
        ws="none",
        timeout_graceful_shutdown=_STOP_S,
        ssl_certfile=listening.tls_cert,
        ssl_keyfile=listening.tls_key,
    )
    if days := RETENTION_DAYS.read():
        threading.Thread(
            target=prune_daily, args=(store, days * DAY_S), name="retention", daemon=True
        ).start()
    uvicorn.Server(config).run([listener])
