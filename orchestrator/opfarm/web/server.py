"""The orchestrator's HTTP application, and `opfarm serve`, which runs retention beside it."""

import logging
import socket
import threading
from collections.abc import Iterable
from importlib import metadata

import uvicorn
from fastapi import FastAPI

from opfarm.service.listening import Listening
from opfarm.service.records import record_url
from opfarm.service.retention import DAY_S, prune_daily
from opfarm.settings import RETENTION_DAYS
from opfarm.store.database import Store
from opfarm.web import access, api, dashboard, files, metrics
from opfarm.web.dashboard.pages import unknown_address
from opfarm.web.error_responses import explain_errors
from opfarm.web.guards import Guards, max_file_bytes

_STOP_S = 2
"""A transfer that outlasts it is cut, and its client tries again."""
log = logging.getLogger(__name__)


def create_app(store: Store, hosts: Iterable[str] = ()) -> FastAPI:
    """`hosts` are names that it answers to, beside loopback's and those in `$OPFARM_ALLOWED_HOSTS`."""
    # FastAPI's own pages check no token, and load their scripts from elsewhere.
    app = FastAPI(
        title="opfarm",
        version=metadata.version("opfarm"),
        openapi_url=None,
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.store = store
    for routes in (access, files, metrics, api, dashboard):
        app.include_router(routes.router)
    explain_errors(app)
    app.add_exception_handler(404, unknown_address)
    app.add_middleware(Guards, hosts=tuple(hosts), max_file_bytes=max_file_bytes())
    return app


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
