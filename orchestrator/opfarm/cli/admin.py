"""`opfarm token`, `backup`, `restore`, `prune` and `doctor`."""

import re
from datetime import timedelta
from typing import TYPE_CHECKING

import click

from opfarm.cli import completion
from opfarm.cli.output import EXIT_FAILED, json_option, note, open_farm, show

if TYPE_CHECKING:
    from opfarm.access.tokens import Role

_AGE_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


@click.group()
def token() -> None:
    """Give people, CI and lab hosts access to the server.

    \b
    Example:
      opfarm token create ci --role user
    """


@token.command()
@click.argument("name")
@click.option(
    "--role",
    type=click.Choice(["worker", "viewer", "user", "admin"]),
    required=True,
    help="A worker moves files, a viewer reads, a user also runs jobs, and an admin does all.",
)
@click.option("--user", metavar="NAME", help="Who owns the jobs that it submits. Default: the token's name.")
@json_option
def create(name: str, role: "Role", user: str | None, as_json: bool) -> None:
    """Make a token, and print it this once.

    \b
    Example:
      opfarm token create lab1 --role worker
    """
    made = open_farm().admin.create_token(name, role, user=user)
    if as_json:
        show(made, as_json, str)
    else:
        note(f"The {made.role} token {made.name!r} follows. Keep it now: it cannot be shown again.")
        click.echo(made.token)  # Alone on stdout and never wrapped, for `$(…)`.


@token.command("list")
@json_option
def list_(as_json: bool) -> None:
    """List the tokens, without their secrets.

    \b
    Example:
      opfarm token list
    """
    from opfarm.reports.terminal.farm import render_tokens

    tokens = open_farm().admin.list_tokens()
    show(tokens, as_json, lambda: render_tokens(tokens))


@token.command()
@click.argument("name")
@json_option
def revoke(name: str, as_json: bool) -> None:
    """End a token, at once and for good.

    \b
    Example:
      opfarm token revoke lab1
    """
    show(open_farm().admin.revoke_token(name), as_json, lambda: f"Revoked {name}.")


def _parse_age(_: click.Context, __: click.Parameter, given: str) -> timedelta:
    if not (found := re.fullmatch(r"([0-9]{1,8}(?:\.[0-9]+)?) ?([smhdw])", given)):
        raise click.BadParameter(f"{given!r} is not an age such as 12h, 30d or 8w.")
    return timedelta(**{_AGE_UNITS[found[2]]: float(found[1])})


@click.command()
@click.option(
    "--older-than", metavar="AGE", required=True, callback=_parse_age, help="Such as 12h, 30d or 8w."
)
@click.option("--dry-run", is_flag=True, help="Only say what would go.")
@json_option
def prune(older_than: timedelta, dry_run: bool, as_json: bool) -> None:
    """Remove old jobs' raw files and models. Results stay, as does any file in use or used in the last hour.

    \b
    Example:
      opfarm prune --older-than 30d --dry-run
    """
    from opfarm.reports.terminal.farm import render_pruned

    done = open_farm().admin.prune(older_than, dry_run=dry_run)
    show(done, as_json, lambda: render_pruned(done))


@click.command()
@click.argument("file")
@json_option
def backup(file: str, as_json: bool) -> None:
    """Write the database, the files and the pinned host keys to FILE. The farm may be running.

    \b
    Example:
      opfarm backup farm.zip
    """
    from opfarm.reports.terminal.farm import render_backup

    made = open_farm().admin.backup(file)
    show(made, as_json, lambda: render_backup("Backed up", made))


@click.command()
@click.argument("file")
@json_option
def restore(file: str, as_json: bool) -> None:
    """Fill an empty store from a backup, of either database and of any earlier release.

    \b
    Example:
      OPFARM_HOME=new-home opfarm restore farm.zip
    """
    from opfarm.reports.terminal.farm import render_backup

    read = open_farm().admin.restore(file)
    show(read, as_json, lambda: render_backup("Restored", read))


COMMANDS = (token, prune, backup, restore)


@click.command()
@click.argument("name", metavar="[DEVICE]", required=False, shell_complete=completion.devices)
@click.option("--device", metavar="NAME", help="The same as DEVICE.")
@click.option(
    "--report",
    metavar="FILE",
    type=click.Path(),
    help="Also write a zip of facts, sensors and logs for a bug report. It has no serials or addresses.",
)
@json_option
def doctor(name: str | None, device: str | None, report: str | None, as_json: bool) -> None:
    """Check this host and a device from end to end.

    Each finding says how to mend it. The exit code is 1 if one of them stops jobs from running.

    \b
    Example:
      opfarm doctor rb3
      opfarm doctor s24 --report s24.zip
    """
    from opfarm.reports.terminal.lists import render_findings

    if name and device and name != device:
        raise click.UsageError("Name one device.")
    findings = open_farm().doctor(name or device, report=report)
    show(findings, as_json, lambda: render_findings(findings))
    if report:
        click.echo(f"Wrote {report}.", err=True)
    if any(finding.status == "failed" for finding in findings):
        click.get_current_context().exit(EXIT_FAILED)
