"""A Celery worker for one host's devices. Each attempt is a thread, so it drives them all at once."""

import logging
import os
import re
import threading
import warnings

from celery import signals
from celery.exceptions import SecurityWarning
from kombu.exceptions import OperationalError
from redis import RedisError

from opfarm.errors import InfrastructureError, SpecError
from opfarm.execution.connections import Connections
from opfarm.fleet.device import LOCAL
from opfarm.scheduling.broker import (
    BROKER_PATIENCE_S,
    RUN_ATTEMPT,
    TICK,
    TICK_QUEUE,
    broker_url,
    celery_app,
    check_broker,
    queue_of,
)
from opfarm.scheduling.dispatcher import Dispatcher
from opfarm.scheduling.fetching_ahead import AheadFetcher
from opfarm.scheduling.task import letting_go, run_attempt
from opfarm.settings import check_numbers
from opfarm.store.database import Store
from opfarm.store.file_cache import FileCache
from opfarm.store.tables import AttemptRow

MAX_ATTEMPTS_AT_ONCE = 512
_NO_FILE = "0" * 64
log = logging.getLogger(__name__)


def run_worker(store: Store, host: str) -> None:
    """Until SIGTERM or Ctrl-C. Runs that are going on are handed over, not stopped."""
    _check_settings(store, host)
    app = celery_app(broker_url(store.home))
    check_broker(app, BROKER_PATIENCE_S)
    stopping, ticking = threading.Event(), threading.Lock()
    connections = Connections()

    def send(attempt: AttemptRow) -> None:
        try:
            app.send_task(RUN_ATTEMPT, (attempt.id, attempt.token), queue=queue_of(attempt.host))
        except (OperationalError, RedisError, OSError) as error:
            raise InfrastructureError(f"The broker cannot be reached: {error}") from error

    def task(attempt_id: str, token: int) -> None:
        with letting_go(attempt_id):
            run_attempt(store, attempt_id, token, stopping, dispatcher, connections)

    def tick() -> None:
        _tick(store, ticking)

    def ready(**_: object) -> None:
        log.info("The worker for the host %s is taking jobs.", host)
        loop.start()
        if isinstance(store.files, FileCache):
            fetcher = AheadFetcher(store, store.files, host)
            threading.Thread(target=fetcher.run, args=(stopping,), name="fetcher", daemon=True).start()

    dispatcher = Dispatcher(store, host, send)
    loop = threading.Thread(target=dispatcher.run, args=(stopping,), name="dispatcher")
    app.task(task, name=RUN_ATTEMPT)
    app.task(tick, name=TICK)
    signals.setup_logging.connect(lambda **_: None, weak=False)
    signals.worker_ready.connect(ready, weak=False)
    signals.worker_shutting_down.connect(lambda **_: stopping.set(), weak=False)
    os.environ.setdefault("C_FORCE_ROOT", "1")  # Celery's concern about root is pickle, which is refused.
    warnings.filterwarnings("ignore", category=SecurityWarning)
    worker = app.Worker(
        hostname=f"{host}-{os.getpid()}@opfarm",
        queues=[queue_of(host), *([TICK_QUEUE] if host == LOCAL else [])],
        pool="threads",
        concurrency=MAX_ATTEMPTS_AT_ONCE,
        quiet=True,
        redirect_stdouts=False,
        without_mingle=True,
        without_gossip=True,
        without_heartbeat=True,
    )
    try:
        worker.start()
    finally:
        stopping.set()
        if loop.is_alive():
            loop.join()
        connections.close()


def _check_settings(store: Store, host: str) -> None:
    """Each of these mistakes would otherwise show only as jobs that fail, or never start."""
    if not re.fullmatch(r"\w[\w.-]*", host, re.ASCII):
        raise SpecError(f"{host!r} cannot be a host's name.", "Use letters, digits, dots and dashes.")
    check_numbers()
    if not os.environ.get("OPFARM_WORKER_TOKEN"):
        return
    lab_host = "OPFARM_WORKER_TOKEN is set, so this is a lab host"
    if host == LOCAL:
        raise SpecError(f"{lab_host}, and it needs a name.", "Give --host, as its devices were added with.")
    for variable in ("OPFARM_DATABASE_URL", "OPFARM_BROKER_URL"):
        if not os.environ.get(variable):
            raise SpecError(f"{lab_host}, and it needs {variable}.", "Set it as on the orchestrator.")
    store.files.has(_NO_FILE)  # Tries the server's address, its certificate and the token.


def _tick(store: Store, ticking: threading.Lock) -> None:
    """One that comes while the last is still at work is dropped."""
    from opfarm.sweeps.ticks import tick

    if ticking.acquire(blocking=False):
        try:
            tick(store)
        except InfrastructureError as error:
            log.warning("Schedules and sweeps could not be advanced: %s", error)
        finally:
            ticking.release()
