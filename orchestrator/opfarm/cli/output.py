"""What every command shares: the farm, `--json`, and how results and errors are printed."""

import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import click

from opfarm.errors import writing_to

if TYPE_CHECKING:
    from rich.console import RenderableType

    from opfarm.api.farm import Farm
    from opfarm_protocol.result import Result

EXIT_FAILED = 1
EXIT_USAGE = 2
EXIT_REGRESSION = 3
EXIT_UNDECIDED = 4
EXIT_INTERRUPTED = 130
_STDOUT = "standard output"

json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON document on stdout.")


def open_farm() -> "Farm":
    from opfarm.api.farm import Farm

    return click.get_current_context().with_resource(Farm())


def show(value: Any, as_json: bool, render: "Callable[[], RenderableType]") -> None:
    """`value` as JSON, or else what `render` makes."""
    if as_json:
        from pydantic_core import to_json

        with writing_to(_STDOUT):
            click.echo(to_json(value, indent=2, inf_nan_mode="null"))
    else:
        from opfarm.reports.terminal.console import Trimmed, console

        with writing_to(_STDOUT):
            console().print(Trimmed(render()))


def note(message: str) -> None:
    """On stderr, which `--json` leaves free."""
    from opfarm.reports.text import printable

    click.echo(printable(message), err=True)


def show_error(kind: str, message: str, hint: str | None, *, as_json: bool, quiet: bool = False) -> None:
    """The failure may be that one of the two streams cannot be written."""
    if as_json:
        with suppress(OSError):
            click.echo(json.dumps({"error": {"kind": kind, "message": message, "hint": hint}}, indent=2))
    if not quiet:
        with suppress(OSError):
            note(f"Error: {message}\n{hint}" if hint else f"Error: {message}")


def show_results(
    results: "Sequence[Result]", as_json: bool, *, as_list: bool = False, ops: int | None = 10
) -> None:
    from opfarm.reports.terminal.result import render_results

    show(list(results) if as_list else results[0], as_json, lambda: render_results(results, ops))


def exit_unless_succeeded(results: "Sequence[Result]") -> None:
    if any(result.status != "succeeded" for result in results):
        click.get_current_context().exit(EXIT_FAILED)
