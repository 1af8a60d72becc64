"""Who is calling, and whether they may: by a bearer token, or by the dashboard's session cookie."""

from collections.abc import Callable, Coroutine
from typing import Annotated, Any, cast

from fastapi import APIRouter, Depends, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.routing import APIRoute
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from opfarm.access.logins import LOGIN_S, log_in, log_out, logged_in
from opfarm.access.tokens import Caller, Role, bearer_of
from opfarm.store.database import Store
from opfarm.web.error_responses import Refusal

CSRF_HEADER = "X-Opfarm-Request"
_SAFE_METHODS = ("GET", "HEAD", "OPTIONS")
router = APIRouter(prefix="/api/v1/session", tags=["session"])


async def store_of(request: Request) -> Store:
    return cast(Store, request.app.state.store)


TheStore = Annotated[Store, Depends(store_of)]
_read_bearer = HTTPBearer(auto_error=False)
_Bearer = Annotated[HTTPAuthorizationCredentials | None, Depends(_read_bearer)]


def identify(request: Request, store: TheStore, bearer: _Bearer) -> Caller | None:
    """A dependency that refuses nobody for want of a token, so that a page can show a login form."""
    if bearer:
        return bearer_of(store, bearer.credentials)
    if not (secret := request.cookies.get(_cookie_name(request))):
        return None
    if request.method not in _SAFE_METHODS:
        _check_same_origin(request)
    return logged_in(store, secret)


def require(*roles: Role) -> Callable[..., Caller]:
    """A dependency that gives the caller, who must hold one of these roles or a higher one."""

    def caller_with_role(caller: Annotated[Caller | None, Depends(identify)]) -> Caller:
        if caller is None:
            raise _unknown_caller()
        if not any(map(caller.may, roles)):
            raise Refusal(
                403,
                f"This needs the role {' or '.join(roles)}, and the token's is {caller.role}.",
                "Ask an admin for another token.",
            )
        return caller

    return caller_with_role


Viewer = Annotated[Caller, Depends(require("viewer"))]
User = Annotated[Caller, Depends(require("user"))]


class TokenFirstRoute(APIRoute):
    """FastAPI parses a body before any dependency runs, and a stranger's is not worth the memory."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def handle_if_known(request: Request) -> Response:
            store, bearer = await store_of(request), await _read_bearer(request)
            if await run_in_threadpool(identify, request, store, bearer) is None:
                raise _unknown_caller()
            return await handle(request)

        return handle_if_known


@router.get("")
def show_session(caller: Viewer) -> Caller:
    """Whose token this is, and its role."""
    return caller


@router.post("")
def open_session(
    request: Request, response: Response, store: TheStore, caller: Viewer, bearer: _Bearer
) -> Caller:
    """Trade a bearer token for a session cookie."""
    if bearer is None:
        raise _unknown_caller()
    set_session_cookie(request, response, log_in(store, bearer.credentials))
    return caller


def set_session_cookie(request: Request, response: Response, secret: str) -> None:
    response.set_cookie(
        _cookie_name(request),
        secret,
        max_age=LOGIN_S,
        httponly=True,
        samesite="strict",
        secure=request.url.scheme == "https",
    )


@router.delete("", status_code=204)
def close_session(request: Request, response: Response, store: TheStore, _: Viewer) -> None:
    log_out(store, request.cookies.get(_cookie_name(request), ""))
    response.delete_cookie(_cookie_name(request))


def _cookie_name(request: Request) -> str:
    """A browser shares cookies between the ports of a host, and so between two farms on one machine."""
    return f"opfarm_session_{request.url.port or ''}".rstrip("_")


def _check_same_origin(request: Request) -> None:
    """SameSite alone would let in a page on another port or subdomain."""
    origin = request.headers.get("origin", "").partition("://")[2]
    if origin.lower() != request.headers["host"].lower() or CSRF_HEADER not in request.headers:
        raise Refusal(
            403,
            "This request did not come from the dashboard's own page.",
            f"A script uses a bearer token. The page sends its Origin and the header {CSRF_HEADER}.",
        )


def _unknown_caller() -> Refusal:
    return Refusal(
        401,
        "The token is missing, unknown or revoked.",
        "`opfarm token create NAME --role ROLE` on the orchestrator makes one.",
        {"WWW-Authenticate": "Bearer"},
    )
