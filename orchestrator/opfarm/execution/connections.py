"""Connections that outlast their job for a moment, so that a queue of jobs logs in and reads facts once."""

import threading
import time
from collections.abc import Hashable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass

from opfarm.errors import DeviceError
from opfarm.transports.base import Transport
from opfarm_protocol.facts import DeviceFacts

LINGER_S = 3
FRESH_S = 60
"""How long facts are believed, on one connection to one boot of a device."""
_CLEAN_UP_S = 10


@dataclass(frozen=True)
class Connection:
    transport: Transport
    facts: DeviceFacts
    facts_read_at: float
    clean_up: str
    """The script that removes the last job's files. A next job removes them itself, as it opens."""


class Connections:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._kept: dict[Hashable, tuple[Connection, threading.Timer]] = {}

    def take(self, key: Hashable) -> Connection | None:
        """One whose facts are fresh. It may have died since, or its device may have rebooted."""
        connection = self._pop(key)
        if connection and time.monotonic() - connection.facts_read_at >= FRESH_S:
            connection.transport.close()
            return None
        return connection

    def keep(self, key: Hashable, connection: Connection) -> None:
        self._drop(key)
        timer = threading.Timer(LINGER_S, self._drop, [key])
        timer.daemon = True
        with self._lock:
            self._kept[key] = connection, timer
        timer.start()

    def close(self) -> None:
        with self._lock:
            keys = list(self._kept)
        with ThreadPoolExecutor(len(keys) or 1) as pool:
            pool.map(self._drop, keys)

    def _drop(self, key: Hashable) -> None:
        if connection := self._pop(key):
            with closing(connection.transport), suppress(DeviceError):
                connection.transport.run(connection.clean_up, timeout_s=_CLEAN_UP_S)

    def _pop(self, key: Hashable) -> Connection | None:
        with self._lock:
            connection, timer = self._kept.pop(key, (None, None))
        if timer:
            timer.cancel()
        return connection
