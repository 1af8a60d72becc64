"""Requests to the orchestrator's server, tried again wherever that is safe."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import httpx

from opfarm.errors import Forbidden, InfrastructureError, NotFound, SpecError
from opfarm.store.file_client import FileClient, connect, error_of
from opfarm.units import format_bytes

MAX_FILE_HEADER = "Opfarm-Max-File-Bytes"
_FIRST_PATIENCE_S = 3
"""Until it has answered once, silence most likely means a wrong address."""
_PATIENCE_S = 120
_NEVER_SENT = (httpx.ConnectError, httpx.ConnectTimeout)
_GATEWAY_TROUBLE = (502, 503, 504)
_SLOW_WORK = httpx.Timeout(3600, connect=10)
"""Adding a bundle downloads it, and checking a device runs a job."""


class FarmServer(FileClient):
    def __init__(self, url: str, token: str) -> None:
        super().__init__(connect(url, token), _FIRST_PATIENCE_S)
        self._http.event_hooks["response"].append(self._answered)
        self._max_file_bytes = math.inf
        self.url = str(self._http.base_url).rstrip("/")

    def request(
        self, method: str, path: str, query: Mapping[str, Any], body: bytes | None, *, repeatable: bool
    ) -> bytes:
        def send() -> bytes:
            try:
                response = self._http.request(
                    method,
                    path,
                    params=query,
                    content=body,
                    headers={"Content-Type": "application/json"} if body else {},
                    timeout=self._http.timeout if method == "GET" else _SLOW_WORK,
                )
            except httpx.TransportError as error:
                if repeatable or isinstance(error, _NEVER_SENT):
                    raise
                raise InfrastructureError(
                    f"The server {self.url} did not answer: {str(error) or repr(error)}.",
                    "It may have done what was asked, so look before you ask again.",
                ) from error
            if response.is_success:
                return response.content
            refusal = error_of(response)
            if repeatable and response.status_code in _GATEWAY_TROUBLE and refusal.retryable:
                said = refusal.message.rstrip(".")
                raise httpx.HTTPStatusError(said, request=response.request, response=response)
            absent = response.status_code == 404 and refusal.kind == "spec"
            raise NotFound(refusal.message, refusal.hint) if absent else refusal

        return self._patiently(send)

    def upload(self, sha256: str, source: Path) -> None:
        """HTTP shows a refusal only once the whole body has gone, so the size is checked here first."""
        if self.has(sha256):
            return
        if (size_bytes := source.stat().st_size) > self._max_file_bytes:
            named = "A file that opfarm made for this" if source.name == sha256 else str(source)
            raise SpecError(
                f"{named} has {format_bytes(size_bytes)}, "
                f"which is over the server's limit of {format_bytes(self._max_file_bytes)}.",
                "Raise OPFARM_MAX_FILE_GB on the server.",
            )
        self._send(sha256, source)

    def _answered(self, response: httpx.Response) -> None:
        if response.status_code not in _GATEWAY_TROUBLE:
            self._patience_s = _PATIENCE_S
        if not (limit := response.headers.get(MAX_FILE_HEADER, "")).isdecimal():
            return  # A proxy answered, or some other server.
        self._max_file_bytes = int(limit)
        if response.request.method == "HEAD":  # It has no body to explain it; after a 401 a GET follows.
            if response.status_code == 403:
                raise Forbidden("Sending files needs the role user.", "Ask an admin for another token.")
        elif response.status_code in (401, 403):
            refusal = error_of(response)
            raise Forbidden(refusal.message, refusal.hint)
