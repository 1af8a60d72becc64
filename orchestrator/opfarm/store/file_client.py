"""Moves files to and from the orchestrator's server, by hash. It runs on any platform."""

import hashlib
import logging
import os
import re
import ssl
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import httpx

from opfarm.errors import DiskFull, InfrastructureError, OpfarmError, SpecError
from opfarm.network import LOOPBACK, default_tls_context
from opfarm.store.files import missing_file

T = TypeVar("T")
_BRIEF_TROUBLE = (502, 503, 504)
_LONGEST_PAUSE_S = 3.0
log = logging.getLogger(__name__)


def connect(url: str, token: str) -> httpx.Client:
    """A client for the server. Its certificate is checked against `$OPFARM_CA_FILE`, if that is set."""
    try:
        address = httpx.URL(url)
    except httpx.InvalidURL:
        address = httpx.URL()
    if address.scheme not in ("http", "https") or not address.host or address.userinfo:
        raise SpecError("The server's address is not a plain URL.", "Write it as https://HOST:PORT.")
    if not re.fullmatch(r"[!-~]+", token := token.strip()):
        raise SpecError("The token is empty or has odd characters.", "Copy it from `opfarm token create`.")
    return httpx.Client(
        base_url=address,
        headers={"Authorization": f"Bearer {token}"},
        verify=address.scheme == "https" and _trusted(),
        timeout=httpx.Timeout(60, connect=10, pool=None),
        trust_env=address.host not in LOOPBACK,  # A proxy cannot reach this machine's loopback.
    )


def error_of(response: httpx.Response) -> OpfarmError:
    """What the server's `{"error": …}` says, as the kind of error that it was there."""
    response.read()
    try:
        said = response.json()["error"]
        kind = next(kind for kind in OpfarmError.__subclasses__() if kind.kind == said["kind"])
        if response.status_code == httpx.codes.INSUFFICIENT_STORAGE:
            kind = DiskFull
        return kind(said["message"], said["hint"])
    except (ValueError, LookupError, TypeError, StopIteration):
        return InfrastructureError(
            f"{response.url} answered {response.status_code} {response.reason_phrase}.",
            "Check that this is the address of opfarm's server, and any proxy in front of it.",
        )


class FileClient:
    def __init__(self, http: httpx.Client, patience_s: float = 60) -> None:
        """An outage shorter than `patience_s` only delays a call."""
        self._http = http
        self._patience_s = patience_s

    def has(self, sha256: str) -> bool:
        """After a yes, pruning spares the file long enough for the caller to name it in a job."""

        def ask() -> bool:
            response = self._http.head(_route(sha256))
            if response.status_code not in (200, 404):  # An answer to HEAD has no body to explain it.
                with self._http.stream("GET", _route(sha256)) as response:
                    if response.status_code != 404:
                        _check(response)
            return response.status_code == 200

        return self._patiently(ask)

    def upload(self, sha256: str, source: Path) -> None:
        """Nothing is sent if the server has it."""
        if not self.has(sha256):
            self._send(sha256, source)

    def download(self, sha256: str, target: Path) -> None:
        """A transfer that is cut goes on from where it was. If it fails, `target` is removed."""
        target.write_bytes(b"")
        try:
            self._patiently(lambda: self._append(sha256, target))
            with target.open("rb") as stream:
                if hashlib.file_digest(stream, "sha256").hexdigest() != sha256:
                    raise InfrastructureError(
                        f"The file {sha256[:12]} from {self._http.base_url} does not match its hash.",
                        "If it happens again, the server's copy is damaged: restore it from a backup.",
                    )
        except BaseException:
            target.unlink(missing_ok=True)
            raise

    def close(self) -> None:
        self._http.close()

    def _send(self, sha256: str, source: Path) -> None:
        def send() -> None:
            with source.open("rb") as stream:
                _check(self._http.put(_route(sha256), content=stream))

        self._patiently(send)

    def _append(self, sha256: str, target: Path) -> None:
        offset = target.stat().st_size
        headers = {"Range": f"bytes={offset}-"} if offset else {}
        with self._http.stream("GET", _route(sha256), headers=headers) as response:
            if response.status_code == 404:
                raise missing_file(sha256, str(self._http.base_url))
            _check(response)
            with target.open("ab" if response.status_code == 206 else "wb") as out:
                out.writelines(response.iter_bytes())

    def _patiently(self, call: Callable[[], T]) -> T:
        deadline, pause_s = None, 0.1
        while True:
            try:
                return call()
            except (httpx.TransportError, httpx.HTTPStatusError) as error:
                cause = str(error).rstrip(".") or repr(error)
                said = f"The server {self._http.base_url} cannot be reached: {cause}."
                if "CERTIFICATE_VERIFY_FAILED" in said:
                    hint = "Set OPFARM_CA_FILE to the certificate of the authority that signed the server's."
                    raise InfrastructureError(said, hint) from error
                if deadline is None:
                    deadline = time.monotonic() + self._patience_s
                    log.info("%s Trying again.", said)
                if time.monotonic() >= deadline:
                    raise InfrastructureError(said, "Check that it is running, and its address.") from error
            time.sleep(pause_s)
            pause_s = min(2 * pause_s, _LONGEST_PAUSE_S)


def _route(sha256: str) -> str:
    return f"/api/v1/files/{sha256}"


def _check(response: httpx.Response) -> None:
    if response.is_success:
        return
    error = error_of(response)
    if response.status_code in _BRIEF_TROUBLE:
        raise httpx.HTTPStatusError(error.message.rstrip("."), request=response.request, response=response)
    raise error


def _trusted() -> ssl.SSLContext:
    ca_file = os.environ.get("OPFARM_CA_FILE") or None
    try:
        return ssl.create_default_context(cafile=ca_file) if ca_file else default_tls_context()
    except OSError as error:
        raise SpecError(
            f"OPFARM_CA_FILE ({ca_file}) cannot be read: {error.strerror}.", "Give a certificate in PEM form."
        ) from error
