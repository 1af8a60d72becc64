"""`opfarm dashboard`, and the link that `opfarm up` offers."""

import os
import sys
from typing import TYPE_CHECKING

import click

from opfarm.cli.output import json_option, note, open_farm, show

if TYPE_CHECKING:
    from opfarm.store.database import Store


@click.command()
@click.option("--open", "open_it", is_flag=True, help="Also open it in the default browser.")
@json_option
def dashboard(open_it: bool, as_json: bool) -> None:
    """Print a link that logs you in to this machine's dashboard as its admin. It works once.

    With OPFARM_URL, print that farm's login page.

    \b
    Example:
      opfarm dashboard --open
    """
    if remote := os.environ.get("OPFARM_URL"):
        url, advice = f"{remote.rstrip('/')}/login", "Log in there with your token."
    else:
        url, advice = open_farm().dashboard(), _advice()
    if as_json:
        show({"url": url}, as_json, str)
    else:
        note(advice)
        click.echo(url)  # Never wrapped, so that a terminal can open it.
    if open_it:
        click.launch(url)


def offer_link(store: "Store", server: str) -> None:
    """Only to a terminal: a log or a CI job's output must not hold a way in."""
    from opfarm.access.links import create_link
    from opfarm.scheduling.queue import current_user

    if sys.stderr.isatty():
        link = create_link(store, server, current_user())
        note(f"\nDashboard: {link}\n{_advice()} `opfarm dashboard` prints another.")


def _advice() -> str:
    from opfarm.access.links import LINK_S

    return f"This link logs you in as an admin. It works once, within {LINK_S // 60} minutes."
