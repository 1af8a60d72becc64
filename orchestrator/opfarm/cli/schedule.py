"""`opfarm sweep schedule`."""

import click

from opfarm.cli.output import json_option, note, open_farm, show
from opfarm.cli.parameters import label_option


@click.command()
@click.argument("file", type=click.Path(), required=False)
@click.option("--cron", metavar="EXPRESSION", help="Minute, hour, day, month, weekday. Default: the file's.")
@click.option("--timezone", metavar="ZONE", help="Such as Europe/Berlin. Default: the file's, or UTC.")
@click.option("--grace", metavar="DURATION", help="How late a slot may start. Default: the file's, or 6h.")
@click.option("--remove", metavar="NAME", help="Remove this schedule. Its sweeps stay.")
@label_option
@json_option
def schedule(
    file: str | None,
    cron: str | None,
    timezone: str | None,
    grace: str | None,
    remove: str | None,
    labels: dict[str, str],
    as_json: bool,
) -> None:
    """Run a sweep file on a schedule. Without FILE, list the schedules with their next and last slots.

    Each slot reads the file and its models afresh, on the orchestrator.

    \b
    Example:
      opfarm sweep schedule nightly.yaml --cron "0 2 * * *" --timezone Europe/Berlin
      opfarm sweep schedule
      opfarm sweep schedule --remove nightly
    """
    from opfarm.reports.terminal.console import plain
    from opfarm.reports.terminal.sweeps import render_schedules
    from opfarm.sweeps.file.quantities import duration_s

    if file is not None and remove is not None:
        raise click.UsageError("Give a FILE to schedule or --remove NAME, not both.")
    if file is None and (cron or timezone or grace or labels):
        raise click.UsageError("Name the sweep FILE to schedule.")
    farm = open_farm()
    if remove is not None:
        removed = farm.schedules.remove(remove)
        show(removed, as_json, lambda: plain(f"Removed the schedule {removed.name}."))
        return
    if file is None:
        listed = farm.schedules.list()
        show(listed, as_json, lambda: render_schedules(listed))
    else:
        grace_s = None if grace is None else duration_s(grace)
        listed = [farm.schedules.add(file, cron=cron, timezone=timezone, grace_s=grace_s, labels=labels)]
        show(listed[0], as_json, lambda: render_schedules(listed))
        for warning in listed[0].warnings:
            note(f"Warning: {warning}")
    if listed and not farm.status().up:
        note("Warning: no farm is running, so nothing fires until `opfarm up`.")
