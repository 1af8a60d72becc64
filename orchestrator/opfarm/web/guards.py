"""What holds for every request, whatever its route: a known host, a bounded size, and safe headers."""

import os
import re
from collections.abc import Iterable

from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from opfarm.network import LOOPBACK
from opfarm.remote.server import MAX_FILE_HEADER
from opfarm.settings import MAX_FILE_GB
from opfarm.units import format_bytes
from opfarm.web import files
from opfarm.web.error_responses import Refusal, response_for

MAX_BODY_BYTES = 64_000_000
_MAX_FORM_BYTES = 64_000
"""Outside the API only the login page takes a body, and it takes one from anybody."""
_HOST = re.compile(r"(?:\[([0-9a-f:.]+)\]|([^:\[\]]+?)\.?)(?::[0-9]*)?")
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; style-src 'self' 'unsafe-inline'; "
    "object-src 'none'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}
"""A route that sets one of these keeps its own."""


class Guards:
    def __init__(self, app: ASGIApp, hosts: Iterable[str], max_file_bytes: float) -> None:
        self._app = app
        listed = re.findall(r"[^,\s]+", os.environ.get("OPFARM_ALLOWED_HOSTS", ""))
        self._hosts = {_name_of(host) for host in (*LOOPBACK, *hosts, *listed)}
        self._max_file_bytes = max_file_bytes
        self._headers = {**_HEADERS, MAX_FILE_HEADER: f"{max_file_bytes:.0f}"}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                for name, value in self._headers.items():
                    MutableHeaders(scope=message).setdefault(name, value)
            await send(message)

        try:
            self._check_host(scope)
            bounded = self._bounded(scope, receive)
        except Refusal as refusal:
            return await response_for(refusal)(scope, receive, send_with_headers)
        return await self._app(scope, bounded, send_with_headers)

    def _check_host(self, scope: Scope) -> None:
        """A page elsewhere can point its own name at this address, but cannot hide that name."""
        name = _name_of(Headers(scope=scope).get("host", ""))
        arrived_at = (scope.get("server") or [None])[0]
        if name not in self._hosts and name != arrived_at:
            raise Refusal(
                400,
                f"This server does not answer to the name {name[:100]!r}.",
                "If that is its name, add it to OPFARM_ALLOWED_HOSTS on the server.",
            )

    def _bounded(self, scope: Scope, receive: Receive) -> Receive:
        """A chunked body declares no length, so it is counted as it comes."""
        is_file = f"{scope['path']}/".startswith(f"{files.router.prefix}/")
        is_api = scope["path"].startswith("/api/")
        limit = self._max_file_bytes if is_file else MAX_BODY_BYTES if is_api else _MAX_FORM_BYTES
        hint = "Raise OPFARM_MAX_FILE_GB on the server." if is_file else "Send less at a time."
        too_large = Refusal(413, f"The request is over the limit of {format_bytes(limit)}.", hint)
        declared = Headers(scope=scope).get("content-length", "")
        if declared.isdecimal() and float(declared) > limit:
            raise too_large
        received = 0

        async def counting() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            if received > limit:
                raise too_large
            return message

        return counting


def max_file_bytes() -> float:
    return MAX_FILE_GB.read() * 1e9


def _name_of(host: str) -> str:
    found = _HOST.fullmatch(host.lower())
    return found[1] or found[2] if found else host.lower()
