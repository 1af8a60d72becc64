"""What every page shares: the check of the role, the frame, paging, and errors that a person can read."""

import json
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Concatenate, ParamSpec, TypeVar
from urllib.parse import urlencode

from fastapi import Depends, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, RedirectResponse
from fastapi.routing import APIRoute
from pydantic import AfterValidator
from starlette.exceptions import HTTPException

from opfarm.access.tokens import Caller
from opfarm.api.operations.operation import Page
from opfarm.errors import OpfarmError, SpecError
from opfarm.reports.html.rendering import environment
from opfarm.store.database import Store
from opfarm.web.access import TheStore, Viewer, identify
from opfarm.web.api.private_fields import conceal
from opfarm.web.api.routes import check_storable, explained
from opfarm.web.dashboard.assets import asset_url
from opfarm.web.error_responses import Refusal, response_for

P = ParamSpec("P")
T = TypeVar("T")

PAGE_ROWS = 50
Text = Annotated[
    str | None, Query(max_length=1000), AfterValidator(lambda text: (text or "").strip() or None)
]
"""A form sends its empty fields too."""
Digits = Annotated[str | None, Query(pattern=r"^[0-9]{1,9}$")]

_TEMPLATES = Path(__file__).with_name("templates")
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:;"
    " base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
)


def render(
    request: Request, template: str, caller: Caller | None, status: int = 200, /, **view: Any
) -> Response:
    def link(**changes: object) -> str:
        """This page, with some of its query changed."""
        query = {key: value for key, value in {**request.query_params, **changes}.items() if value}
        return f"?{urlencode(query)}"

    frame = {"frame": "frame.html", "served": True, "asset_url": asset_url, "link": link}
    page = environment(_TEMPLATES).get_template(template)
    html = page.render({**frame, "who": caller, "query": request.query_params, **view})
    return HTMLResponse(html, status, {"Content-Security-Policy": _POLICY})


@dataclass
class _Visit:
    request: Request
    store: TheStore
    caller: Viewer

    def __post_init__(self) -> None:
        self.request.state.caller = self.caller  # An error's page keeps the menu.

    def call(
        self, operation: Callable[Concatenate[Store, Caller, P], T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """As its route would answer, so that a page shows nothing that the API withholds."""
        with explained(self.store):
            check_storable([args, kwargs])
            return self.concealed(operation(self.store, self.caller, *args, **kwargs))

    def search(
        self,
        operation: Callable[Concatenate[Store, Caller, P], Page[T]],
        /,
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> tuple[Page[T], str | None]:
        """A filter that is wrong or names nothing gives an empty page and the reason, beside its form."""
        try:
            return self.call(operation, *args, **kwargs), None
        except Refusal as refusal:
            if refusal.status_code != 404:
                raise
            return Page(items=[]), f"{refusal.detail} {refusal.hint or ''}"
        except SpecError as error:
            return Page(items=[]), f"{error.message} {error.hint or ''}"

    def concealed(self, value: T) -> T:
        return conceal(value, self.store, self.caller)

    def show(self, template: str, **view: Any) -> Response:
        return render(self.request, template, self.caller, **view)


Visit = Annotated[_Visit, Depends()]
"""A request by a viewer, a user or an admin."""


class PageRoute(APIRoute):
    """Sends a browser to the login page or shows it the error. Any other client gets the API's JSON."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def handle_for_people(request: Request) -> Response:
            try:
                return await handle(request)
            except (HTTPException, OpfarmError, RequestValidationError) as error:
                if not _wants_page(request):
                    raise
                if isinstance(error, RequestValidationError):
                    return _error_page(request, _wrong_address(error))
                return _error_page(request, error)

        return handle_for_people


def unknown_address(request: Request, error: Exception) -> Response:
    """The application's handler of a 404, which no route sees when none matches."""
    if isinstance(error, Refusal) or not _wants_page(request):
        return response_for(error)
    request.state.caller = identify(request, request.app.state.store, None)
    return _error_page(request, Refusal(404, "There is no page at this address.", "Check how it is spelt."))


def _wants_page(request: Request) -> bool:
    return request.method == "GET" and "text/html" in request.headers.get("accept", "")


def _wrong_address(error: RequestValidationError) -> Refusal:
    fault = error.errors()[0]
    name = fault["loc"][1]
    return Refusal(422, f"The {name} in this address cannot be {str(fault['input'])[:60]!r}.", "Correct it.")


def _error_page(request: Request, error: Exception) -> Response:
    refusal = response_for(error)
    if refusal.status_code == 401:
        wanted = f"{request.url.path}?{request.url.query}".rstrip("?")
        return RedirectResponse(f"/login?{urlencode({'next': wanted})}", 303)
    caller = getattr(request.state, "caller", None)
    return render(request, "error.html", caller, refusal.status_code, **json.loads(bytes(refusal.body)))
