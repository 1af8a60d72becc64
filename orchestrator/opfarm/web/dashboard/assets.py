"""The styles and scripts. They are public: the login page needs them, and they hold nothing of the farm's."""

import hashlib
from functools import cache
from pathlib import Path

from fastapi import APIRouter, Response

from opfarm.reports.html.rendering import STATIC
from opfarm.web.error_responses import Refusal

_OWN = Path(__file__).with_name("static")
_SCRIPTS = ("dashboard", "submit", "live")
_ASSETS = {
    "style.css": ("text/css", (STATIC / "report.css", _OWN / "dashboard.css")),
    "script.js": ("text/javascript", (STATIC / "report.js", *(_OWN / f"{part}.js" for part in _SCRIPTS))),
}
router = APIRouter()


@router.get("/static/{name}")
def asset(name: str) -> Response:
    if name not in _ASSETS:
        raise Refusal(404, "There is no such file.")
    return Response(
        _content(name), media_type=_ASSETS[name][0], headers={"Cache-Control": "max-age=31536000"}
    )


@cache
def asset_url(name: str) -> str:
    """It changes with the content, so a browser may keep it for good."""
    return f"/static/{name}?{hashlib.sha256(_content(name)).hexdigest()[:12]}"


@cache
def _content(name: str) -> bytes:
    return b"\n".join(path.read_bytes() for path in _ASSETS[name][1])
