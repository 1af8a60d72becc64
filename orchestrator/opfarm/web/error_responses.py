"""Every failure leaves the server as `{"error": {"kind", "message", "hint"}}`."""

from collections.abc import Mapping
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from opfarm.errors import OpfarmError
from opfarm.redaction import redact
from opfarm_protocol.options import JOB_OPTIONS

_STATUSES = {"spec": 400, "model": 422, "runtime": 422, "device": 409, "infrastructure": 503, "timeout": 504}
_NO_ROUTE = "OPFARM_URL is the server's address alone, with no page's path. Or the server's opfarm is older."


class Refusal(HTTPException):
    """A fault of the request that has a status of its own."""

    def __init__(
        self, status: int, message: str, hint: str | None = None, headers: Mapping[str, str] | None = None
    ) -> None:
        super().__init__(status, message, headers)
        self.hint = hint


def explain_errors(app: FastAPI) -> None:
    for kind in (HTTPException, OpfarmError, RequestValidationError, ClientDisconnect, OSError, Exception):
        app.add_exception_handler(kind, _handle)


def response_for(error: Exception) -> JSONResponse:
    match error:
        case HTTPException(status_code=404) if not isinstance(error, Refusal):
            return _response(404, "spec", "This server has no such route.", _NO_ROUTE)
        case HTTPException():
            hint = error.hint if isinstance(error, Refusal) else None
            return _response(error.status_code, "spec", error.detail, hint, error.headers)
        case OpfarmError():
            lasting = error.kind == "infrastructure" and not error.retryable  # A 503 invites another try.
            return _response(500 if lasting else _STATUSES[error.kind], error.kind, error.message, error.hint)
        case RequestValidationError():
            faults = "; ".join(map(_fault, error.errors()[:5]))
            return _response(422, "spec", f"The request is wrong. {faults}.", None)
        case ClientDisconnect():
            return _response(400, "spec", "The request was cut short.", "Send it again.")
        case OSError():
            said = f"The server failed: {error.strerror or type(error).__name__}."
            return _response(507, "infrastructure", said, "Check the disk that its OPFARM_HOME is on.")
    return _response(
        500, "infrastructure", "opfarm broke.", "This is a bug. The server's log has the details."
    )


def _fault(fault: Mapping[str, Any]) -> str:
    """A job option of the wrong type is refused in the words of its own limits."""
    place = [str(part) for part in fault["loc"]]
    name = place[-2] if place[-2:-1] in (["dims"], ["options"]) else place[-1]
    if name in JOB_OPTIONS and fault["type"] not in ("missing", "extra_forbidden", "dict_type"):
        return f"{'.'.join(place)}: give {JOB_OPTIONS[name].domain.wanted}"
    return f"{'.'.join(place)}: {fault['msg']}"


async def _handle(_: Request, error: Exception) -> JSONResponse:
    return response_for(error)


def _response(
    status: int, kind: str, message: str, hint: str | None, headers: Mapping[str, str] | None = None
) -> JSONResponse:
    message = redact(message).encode(errors="replace").decode()
    return JSONResponse({"error": {"kind": kind, "message": message, "hint": hint}}, status, headers)
