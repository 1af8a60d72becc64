"""Connections to devices. Each comes back by itself, and outlasts its job, so that a queue logs in once."""

import threading
import time
from collections.abc import Callable, Collection, Hashable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass
from typing import TypeVar

from opfarm.analysis.conditions import Sensors
from opfarm.errors import ConnectionLost, DeviceError
from opfarm.execution.context import AttemptContext
from opfarm.settings import KEEP_CONNECTION_S, RECONNECT_S
from opfarm.transports import Endpoint, connect
from opfarm.transports.base import Transport
from opfarm_protocol.base import FileRef
from opfarm_protocol.facts import DeviceFacts

T = TypeVar("T")
_LONGEST_PAUSE_S = 2.0
FRESH_S = 60
"""How long facts are believed, on one connection to one boot of a device."""
_CLEAN_UP_S = 10


class DeviceLink:
    def __init__(
        self, endpoint: Endpoint, context: AttemptContext, transport: Transport | None = None
    ) -> None:
        self._endpoint = endpoint
        self._context = context
        self._transport = transport
        self._patience_s = RECONNECT_S.read()
        self._lost_at: float | None = None
        # An adopted attempt may have a runner going, so it is worth waiting for its device.
        self._was_up = transport is None and context.journal.facts is not None
        self._is_inherited = transport is not None
        """It is an earlier job's, and has not answered this one yet."""

    def call(self, action: Callable[[Transport], T]) -> T:
        """Do something that is safe to do twice, connecting again for as long as patience lasts."""
        pause_s = 0.05
        while True:
            self._context.check()
            try:
                result = self.once(action)
            except ConnectionLost as lost:
                self._wait_or_give_up(lost, pause_s)
                pause_s = min(2 * pause_s, _LONGEST_PAUSE_S)
            else:
                self.alive()
                return result

    def once(self, action: Callable[[Transport], T]) -> T:
        if self._transport is None:
            self._transport = connect(self._endpoint)
            self._was_up = True
        try:
            return action(self._transport)
        except ConnectionLost:
            self.close()
            raise

    def alive(self) -> None:
        """The device has answered, so the next loss gets full patience."""
        self._lost_at, self._is_inherited, self._was_up = None, False, True

    def detach(self) -> Transport | None:
        """The open connection, which is now the caller's to close."""
        transport, self._transport = self._transport, None
        return transport

    def close(self) -> None:
        if transport := self.detach():
            transport.close()

    def _wait_or_give_up(self, lost: ConnectionLost, pause_s: float) -> None:
        if self._is_inherited:
            self._is_inherited = False
            return
        if not self._was_up:
            raise lost
        if self._lost_at is None:
            self._lost_at = time.monotonic()
            self._context.log(f"Lost the connection; reconnecting. {lost.message}")
        elif time.monotonic() - self._lost_at > self._patience_s:
            raise ConnectionLost(
                f"The device went away and was not back within {self._patience_s:g} s. {lost.message}",
                lost.hint,
            ) from lost
        self._context.progress("reconnecting")
        time.sleep(pause_s)


@dataclass(frozen=True)
class KeptConnection:
    transport: Transport
    facts: DeviceFacts
    facts_read_at: float
    sensors: Sensors | None
    cached: Collection[str]
    """Trees that the device has."""
    runners: dict[Hashable, FileRef]
    """The native runners that were found to suit it, by their recipe and bundle."""
    clean_up: str
    """The script that removes the last job's files. A next job removes them itself, as it opens."""


class Connections:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._kept: dict[Hashable, tuple[KeptConnection, threading.Timer]] = {}

    def take(self, key: Hashable) -> KeptConnection | None:
        """One whose facts are fresh. It may have died since, or its device may have rebooted."""
        connection = self._pop(key)
        if connection and time.monotonic() - connection.facts_read_at >= FRESH_S:
            connection.transport.close()
            return None
        return connection

    def keep(self, key: Hashable, connection: KeptConnection) -> None:
        self._drop(key)
        timer = threading.Timer(min(KEEP_CONNECTION_S.read(), FRESH_S), self._drop, [key])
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

    def _pop(self, key: Hashable) -> KeptConnection | None:
        with self._lock:
            connection, timer = self._kept.pop(key, (None, None))
        if timer:
            timer.cancel()
        return connection
