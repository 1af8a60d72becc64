"""`opfarm up`, `down`, `status` and `dashboard`, and the farm's services one by one."""

import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from opfarm.cli.output import json_option, note, open_farm, show
from opfarm.cli.parameters import stacked

if TYPE_CHECKING:
    from opfarm.service.control import FarmStatus
    from opfarm.store.database import Store

_PEM = click.Path(exists=True, dir_okay=False, path_type=Path)
_listening_options = stacked(
    click.option(
        "--port",
        type=click.IntRange(0, 65535),
        envvar="OPFARM_PORT",
        help="The server's port. Default: 8470, or a free one if that is taken.",
    ),
    click.option(
        "--listen",
        "address",
        metavar="ADDRESS",
        default="127.0.0.1",
        envvar="OPFARM_LISTEN",
        help="The server's address; 0.0.0.0 is every one. Default: loopback.",
    ),
    click.option(
        "--tls-cert", type=_PEM, envvar="OPFARM_TLS_CERT", help="Serve HTTPS with this certificate."
    ),
    click.option("--tls-key", type=_PEM, envvar="OPFARM_TLS_KEY", help="The certificate's key."),
)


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
    from opfarm.access.logins import create_link
    from opfarm.scheduling.queue import current_user

    if sys.stderr.isatty():
        link = create_link(store, server, current_user())
        note(f"\nDashboard: {link}\n{_advice()} `opfarm dashboard` prints another.")


def _advice() -> str:
    from opfarm.access.logins import LINK_S

    return f"This link logs you in as an admin. It works once, within {LINK_S // 60} minutes."


@click.command()
@click.option("--detach", is_flag=True, help="Run in the background, and return once it takes jobs.")
@_listening_options
@json_option
def up(detach: bool, as_json: bool, **where: Any) -> None:
    """Start the farm on this machine: a private Redis, a worker, beat and the server.

    \b
    Example:
      opfarm up --detach
    """
    from opfarm.service.control import farm_status, run_farm, start_farm
    from opfarm.service.listening import Listening

    _refuse_if_remote("Starting the farm")
    listening = Listening(**where)
    store = _open_store(None if detach else "farm")
    if detach:
        start_farm(store, listening)
        _show_status(found := farm_status(store), as_json)
        if listening.port and not (found.url or "").endswith(f":{listening.port}"):
            note("The farm was up already, on another port. To move it, run `opfarm down` first.")
        if found.url:
            offer_link(store, found.url)
    elif not run_farm(store, listening, lambda url: offer_link(store, url)):
        note("The farm is up already.")


@click.command()
@json_option
def down(as_json: bool) -> None:
    """Stop the farm on this machine. No job is lost.

    \b
    Example:
      opfarm down
    """
    from opfarm.home import default_home
    from opfarm.service.processes import stop_processes
    from opfarm.service.records import recorded

    _refuse_if_remote("Stopping the farm")
    stop_processes(recorded(default_home()))  # Before the database is opened, as it may be away.
    stopped = open_farm().status()
    _show_status(stopped, as_json)
    if stopped.jobs["running"] and not stopped.up:
        note("Running jobs finish their round, and go on at the next `opfarm up` or `opfarm job wait`.")


@click.command()
@json_option
def status(as_json: bool) -> None:
    """Show the server's address, the workers, the devices and the queue.

    \b
    Example:
      opfarm status
    """
    _show_status(open_farm().status(), as_json)


@click.command()
@click.option(
    "--host", metavar="LAB_HOST", default="local", help="Whose devices to drive. Default: the orchestrator's."
)
def worker(host: str) -> None:
    """Run a worker alone. A lab host's needs OPFARM_DATABASE_URL, _BROKER_URL, _SERVER_URL and _WORKER_TOKEN.

    \b
    Example:
      opfarm worker --host lab1
    """
    with suppress(KeyboardInterrupt):
        from opfarm.service.worker import run_worker

        run_worker(_open_store("worker"), host)


@click.command()
@_listening_options
@click.option("--socket", "inherited", type=int, hidden=True, help="A listening socket, from `opfarm up`.")
def serve(inherited: int | None, **where: Any) -> None:
    """Run the orchestrator's HTTP server alone.

    \b
    Example:
      opfarm serve --listen 0.0.0.0 --port 8470 --tls-cert farm.pem --tls-key farm.key
    """
    with suppress(KeyboardInterrupt):
        from opfarm.service.listening import Listening
        from opfarm.web.server import run_server

        run_server(_open_store("server"), Listening(**where), inherited)


@click.command()
def beat() -> None:
    """Run beat alone. It has the orchestrator's worker advance schedules and sweeps.

    \b
    Example:
      OPFARM_BROKER_URL=redis://localhost:6379/0 opfarm beat
    """
    with suppress(KeyboardInterrupt):
        from opfarm.home import default_home
        from opfarm.service.beat import run_beat
        from opfarm.service.logs import start_logging

        start_logging("beat")
        run_beat(default_home())


def _refuse_if_remote(what: str) -> None:
    from opfarm.errors import SpecError

    if os.environ.get("OPFARM_URL", "").strip():
        raise SpecError(
            f"{what} cannot be done from another machine, and OPFARM_URL is set.",
            "Log in to the orchestrator and do it there. For a farm on this machine, unset OPFARM_URL.",
        )


def _open_store(service: str | None) -> "Store":
    from opfarm.home import default_home
    from opfarm.service.logs import start_logging
    from opfarm.store.database import Store, own_files

    if service:
        start_logging(service)
    home = default_home()
    # The server is where other hosts get the files, whatever an environment shared with them says.
    store = Store(home, files=own_files(home) if service == "server" else None)
    click.get_current_context().call_on_close(store.close)
    return store


def _show_status(found: "FarmStatus", as_json: bool) -> None:
    from opfarm.reports.terminal.farm import render_status

    show(found, as_json, lambda: render_status(found))


COMMANDS = (up, down, status, worker, serve, beat)
