"""`opfarm sweep history` and `opfarm sweep accept`."""

from typing import Any

import click

from opfarm.cli import completion
from opfarm.cli.output import json_option, note, open_farm, show
from opfarm.cli.parameters import stacked

_NUMBER = click.IntRange(1, 2**31 - 1)
_series_options = stacked(
    click.argument("series", type=_NUMBER, required=False),
    click.option("--model", metavar="NAME", help="Only this model's."),
    click.option("--device", metavar="NAME", help="Only this device's.", shell_complete=completion.devices),
    click.option(
        "--configuration", metavar="NAME", help="Only this one: RUNTIME/BACKEND, then any settings."
    ),
)


@click.command()
@_series_options
@click.option("--all", "everything", is_flag=True, help="Every open regression.")
@click.option(
    "--finding", metavar="ID", help="Only this one, and only if it has not changed since you saw it."
)
@click.option("--undo", metavar="ID", help="Open this accepted finding again.")
@json_option
def accept(everything: bool, finding: str | None, undo: str | None, as_json: bool, **wanted: Any) -> None:
    """Make open regressions the new baseline. `sweep history` gives each SERIES and ID.

    \b
    Example:
      opfarm sweep accept --finding 12-latency-9-14
      opfarm sweep accept --model resnet50 --device rb3
    """
    from opfarm.reports.terminal.sweeps import render_accepted

    filtered = any(value is not None for value in wanted.values())
    if sum((everything, filtered, finding is not None, undo is not None)) != 1:
        raise click.UsageError(
            "Say what to accept: either --finding, or --all, or SERIES, --model, --device, --configuration."
            " --undo goes alone."
        )
    sweeps = open_farm().sweeps
    if undo is not None:
        found = [sweeps.undo_accept(undo)]
    elif finding is not None:
        found = [sweeps.accept_finding(finding)]
    else:
        found = sweeps.accept(**wanted, all=everything)
    show(found, as_json, lambda: render_accepted(found))


@click.command()
@_series_options
@click.option("--open", "open_only", is_flag=True, help="Only those with an open regression.")
@click.option("--after", type=_NUMBER, metavar="SERIES", help="The list's next page.")
@click.option("--before", type=_NUMBER, metavar="POINT", help="A history's earlier page.")
@click.option(
    "--limit",
    type=click.IntRange(1, 1000),
    default=60,
    show_default=True,
    metavar="N",
    help="Lines on a page.",
)
@json_option
def history(series: int | None, before: int | None, limit: int, as_json: bool, **filters: Any) -> None:
    """List the histories, or show the one with the id SERIES night by night.

    \b
    Example:
      opfarm sweep history --model resnet50
      opfarm sweep history 12
    """
    from opfarm.reports.terminal.sweeps import render_history, render_series

    if any(filters.values()) if series else before:
        raise click.UsageError("--before goes with SERIES, and the other filters go without it.")
    sweeps = open_farm().sweeps
    if series:
        found = sweeps.history(series, before=before, limit=limit)
        show(found, as_json, lambda: render_history(found))
        if found.earlier:
            note(f"There are earlier points: --before {found.earlier}.")
    else:
        listed = sweeps.series(**filters, limit=limit)
        show(listed, as_json, lambda: render_series(listed) if listed else _why_none(filters))
        if listed:
            more = f" There may be more: --after {listed[-1].id}." if len(listed) == limit else ""
            note(f"`opfarm sweep history {listed[0].id}` shows one night by night.{more}")


def _why_none(filters: dict[str, Any]) -> str:
    if filters["open_only"]:
        return "No open regressions."
    return (
        "No history matches."
        if any(filters.values())
        else "No histories. Each sweep but a gate adds to them."
    )
