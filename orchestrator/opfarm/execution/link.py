"""A connection to a device that comes back by itself."""

import time
from collections.abc import Callable
from typing import TypeVar

from opfarm.errors import ConnectionLost
from opfarm.execution.context import Context
from opfarm.settings import RECONNECT_S
from opfarm.transports import Endpoint, connect
from opfarm.transports.base import Transport

T = TypeVar("T")
_LONGEST_PAUSE_S = 2.0


class Link:
    def __init__(self, endpoint: Endpoint, context: Context, transport: Transport | None = None) -> None:
        self._endpoint = endpoint
        self._context = context
        self._transport = transport
        self._patience_s = RECONNECT_S.read()
        self._lost_at: float | None = None
        # An adopted attempt may have a runner going, so it is worth waiting for its device.
        self._was_up = transport is not None or context.journal.facts is not None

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
        self._lost_at = None

    def detach(self) -> Transport | None:
        """The open connection, which is now the caller's to close."""
        transport, self._transport = self._transport, None
        return transport

    def close(self) -> None:
        if transport := self.detach():
            transport.close()

    def _wait_or_give_up(self, lost: ConnectionLost, pause_s: float) -> None:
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
