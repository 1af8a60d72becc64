"""The commands of `opfarm device` that share a device, and look after it."""

import re
import shlex

import click

from opfarm.cli import completion
from opfarm.cli.output import EXIT_FAILED, json_option, note, open_farm, show

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_PART = r"([0-9]{1,9}(?:\.[0-9]+)?) ?(s(?:ec(?:ond)?s?)?|m(?:in(?:ute)?s?)?|h(?:ours?|rs?)?|d(?:ays?)?) ?"
_reason_option = click.option("--reason", metavar="TEXT", help="Shown to those whose jobs wait.")


def _parse_duration(_: click.Context, __: click.Parameter, given: str) -> float:
    if not re.fullmatch(f"(?:{_PART})+", given.lower()):
        raise click.BadParameter(f"{given!r} is not a duration such as 30m, 2h or 1h30m.")
    return sum(float(count) * _SECONDS[unit[0]] for count, unit in re.findall(_PART, given.lower()))


@click.command()
@click.argument("selector", shell_complete=completion.devices)
@click.option(
    "--for",
    "duration_s",
    default="1h",
    show_default=True,
    metavar="DURATION",
    callback=_parse_duration,
    help="How long, from now.",
)
@_reason_option
@json_option
def reserve(selector: str, duration_s: float, reason: str | None, as_json: bool) -> None:
    """Keep other people's jobs off a device, or off one that a selector matches.

    \b
    Example:
      opfarm device reserve soc=SM8650 --for 2h --reason 'driver bug'
    """
    from opfarm.reports.terminal.devices import render_holds

    reserved = open_farm().devices.reserve(selector, duration_s=duration_s, reason=reason)
    show(reserved, as_json, lambda: render_holds([reserved]))


@click.command()
@click.argument("name", shell_complete=completion.devices)
@click.option("--force", is_flag=True, help="Even if it is somebody else's.")
@json_option
def release(name: str, force: bool, as_json: bool) -> None:
    """End a reservation.

    \b
    Example:
      opfarm device release rb3
    """
    from opfarm.reports.terminal.devices import render_holds

    released = open_farm().devices.release(name, force=force)
    show(released, as_json, lambda: render_holds([released]))


@click.command()
@click.argument("name", shell_complete=completion.devices)
@click.argument("command", nargs=-1, type=click.UNPROCESSED)
def shell(name: str, command: tuple[str, ...]) -> None:
    """Open a shell on a device, or run a command there.

    It reserves the device meanwhile, and waits for a running job to end. A command given as one word is read
    by the device's shell; several words arrive as they are.

    \b
    Example:
      opfarm device shell rb3 -- uname -a
    """
    script = command[0] if len(command) == 1 else shlex.join(command)
    click.get_current_context().exit(open_farm().devices.shell(name, script or None, on_wait=note))


@click.command()
@click.argument("selector", shell_complete=completion.devices)
@_reason_option
@json_option
def drain(selector: str, reason: str | None, as_json: bool) -> None:
    """Take devices out of service. A running job goes on to its end.

    \b
    Example:
      opfarm device drain rb3 --reason 'new image'
    """
    from opfarm.reports.terminal.devices import render_holds

    devices = open_farm().devices.drain(selector, reason=reason)
    show(devices, as_json, lambda: render_holds(devices))


@click.command()
@click.argument("selector", shell_complete=completion.devices)
@json_option
def resume(selector: str, as_json: bool) -> None:
    """Put drained devices back in service.

    \b
    Example:
      opfarm device resume rb3
    """
    from opfarm.reports.terminal.devices import render_holds

    devices = open_farm().devices.resume(selector)
    show(devices, as_json, lambda: render_holds(devices))


@click.command()
@click.argument("selector", shell_complete=completion.devices)
@click.option(
    "--wait",
    "patience_s",
    default="5m",
    show_default=True,
    metavar="DURATION",
    callback=_parse_duration,
    help="How long to wait for a busy device.",
)
@json_option
def check(selector: str, patience_s: float, as_json: bool) -> None:
    """Run a tiny job on devices. A pass ends a quarantine.

    \b
    Example:
      opfarm device check rb3
    """
    from opfarm.reports.terminal.lists import render_findings

    findings = open_farm().devices.check(selector, patience_s=patience_s)
    show(findings, as_json, lambda: render_findings(findings))
    if any(finding.status != "ok" for finding in findings):
        click.get_current_context().exit(EXIT_FAILED)


@click.command()
@click.argument("name", shell_complete=completion.devices)
@click.option("--limit", type=click.IntRange(1, 10**9), metavar="N", help="Only the newest N.")
@json_option
def history(name: str, limit: int | None, as_json: bool) -> None:
    """List each change of a device's state, with its cause.

    \b
    Example:
      opfarm device history rb3
    """
    from opfarm.reports.terminal.devices import render_history

    events = open_farm().devices.history(name, limit=limit)
    show(events, as_json, lambda: render_history(events))


COMMANDS = (reserve, release, shell, drain, resume, check, history)
