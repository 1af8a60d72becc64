"""Jinja set up so that names and logs stay text, and the one-file frame with its security policy."""

import base64
import hashlib
import re
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup, escape

from opfarm.reports.html import figures
from opfarm.reports.summary import other_metrics
from opfarm.reports.text import counted, printable

STATIC = Path(__file__).with_name("static")
_TEMPLATES = Path(__file__).with_name("templates")


@cache
def environment(*more_templates: Path) -> Environment:
    jinja = Environment(
        loader=FileSystemLoader([*more_templates, _TEMPLATES]),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_shown,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    jinja.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    jinja.globals["other_metrics"] = other_metrics
    jinja.filters.update(
        time=figures.time,
        time_change=figures.time_change,
        size=figures.size,
        share=figures.share,
        change=figures.change,
        number=figures.number,
        celsius=figures.celsius,
        moment=figures.moment,
        value_of=figures.value_of,
        counted=counted,
        prose=_prose,
    )
    return jinja


def one_file(template: str, view: Mapping[str, Any]) -> str:
    style, script = ((STATIC / name).read_text("utf-8") for name in ("report.css", "report.js"))
    policy = (
        f"default-src 'none'; style-src {_hash(style)}; script-src {_hash(script)}; img-src data:;"
        " base-uri 'none'; form-action 'none'"
    )
    page = environment().get_template(template)
    return page.render(
        view, frame="file.html", served=False, policy=policy, style=Markup(style), script=Markup(script)
    )


def _hash(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"


def _prose(message: str | None) -> Markup:
    """Messages are written for a terminal, with commands between backticks."""
    return Markup(re.sub(r"`([^`\n]+)`", r"<code>\1</code>", str(escape(printable(message or "")))))


def _shown(value: object) -> object:
    if value is None:
        return ""
    return printable(value) if type(value) is str else value
