"""The login page, and the one-time link that `opfarm dashboard` prints."""

import re
from typing import Annotated

from fastapi import APIRouter, Body, Header, Query, Request, Response

from opfarm.access.logins import redeem_link_code
from opfarm.web.access import CSRF_HEADER, TheStore, set_session_cookie
from opfarm.web.dashboard.pages import PageRoute, render
from opfarm.web.error_responses import Refusal

# A browser reads `//host` and `/\host` as another site, and drops tabs and newlines first.
_OWN_PAGE = re.compile(r"/(?![/\\])[!-~]*")
router = APIRouter(route_class=PageRoute)


@router.get("/login")
def login_page(request: Request, wanted: Annotated[str, Query(alias="next")] = "/") -> Response:
    # A link from a chat arrives without the SameSite cookie. Asked for again from here, the page gets it.
    again = request.headers.get("sec-fetch-site") == "cross-site" and "next" in request.query_params
    return render(
        request, "login.html", None, wanted=wanted if _OWN_PAGE.fullmatch(wanted) else "/", again=again
    )


@router.post("/login/link", status_code=204)
def log_in_by_link(
    request: Request,
    response: Response,
    store: TheStore,
    code: Annotated[str, Body(embed=True, max_length=200)],
    own_page: Annotated[str | None, Header(alias=CSRF_HEADER)] = None,
) -> None:
    if own_page is None or (secret := redeem_link_code(store, code)) is None:
        raise Refusal(401, "This link has been used, or is too old.", "`opfarm dashboard` prints another.")
    set_session_cookie(request, response, secret)
