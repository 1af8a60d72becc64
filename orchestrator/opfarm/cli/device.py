"""`opfarm device`."""

import shlex
import sys
from typing import TYPE_CHECKING, Any

import click

from opfarm.cli import completion, device_reservations
from opfarm.cli.output import json_option, open_farm, show
from opfarm.cli.parameters import pairs_option, parse_size, stacked

if TYPE_CHECKING:
    from opfarm.fleet.inventory import Prompts


def _parse_command(_: click.Context, __: click.Parameter, given: str | None) -> list[str] | None:
    try:
        return None if given is None else shlex.split(given)
    except ValueError as error:
        raise click.BadParameter(f"{error}.") from error


def _parse_quota(context: click.Context, parameter: click.Parameter, given: str | None) -> int | None:
    return 0 if given == "" else parse_size(context, parameter, given)


def _prompts() -> "Prompts | None":
    from opfarm.fleet.inventory import Prompts

    prompts = Prompts(
        password=lambda text: str(click.prompt(text, hide_input=True, err=True, prompt_suffix=" ")),
        confirm=lambda text: click.confirm(text, default=True, err=True),
    )
    return prompts if sys.stdin.isatty() else None


_access_options = stacked(
    click.option(
        "--key",
        metavar="FILE",
        type=click.Path(),
        help="The ssh private key. Default: the agent's, and ~/.ssh's.",
    ),
    click.option(
        "--password-env",
        metavar="VARIABLE",
        help="The variable that holds its password. Default: OPFARM_SSH_PASSWORD.",
    ),
    click.option(
        "--host",
        metavar="LAB_HOST",
        help="The lab host that it is attached to. Default: this machine.",
    ),
)
_setting_options = stacked(
    pairs_option("--tag", "tags", "KEY=VALUE", "A tag for selectors, such as rack=2."),
    click.option(
        "--work-dir",
        metavar="FOLDER",
        help="The one folder that opfarm writes to on it. Default: found for you.",
    ),
    click.option(
        "--cache-quota",
        "cache_quota_bytes",
        metavar="SIZE",
        callback=_parse_quota,
        help="The most to keep cached on it. Default: 8GB.",
    ),
    click.option(
        "--power-cycle",
        metavar="COMMAND",
        callback=_parse_command,
        help="What cuts and restores its power. It runs on its host, without a shell.",
    ),
)
_check_option = click.option(
    "--check/--no-check", default=True, help="Connect now and read its facts. Default: on."
)


@click.group()
def device() -> None:
    """Add, list and look after devices.

    \b
    Example:
      opfarm device add rb3 ssh://user@host
    """


@device.command()
@click.argument("name")
@click.argument("url")
@_access_options
@_setting_options
@_check_option
@json_option
def add(name: str, url: str, as_json: bool, **settings: Any) -> None:
    """Add a device.

    URL is ssh://user@host:port, adb://SERIAL, adb://host:port or local://.

    \b
    Example:
      opfarm device add s24 adb://R5CX10ABCDE --tag rack=2
    """
    from opfarm.reports.terminal.devices import render_device

    given = {key: value for key, value in settings.items() if value is not None}
    added = open_farm().devices.add(name, url, prompts=_prompts(), **given)
    show(added, as_json, lambda: render_device(added))


@device.command("import")
@click.argument("file", type=click.Path())
@click.option("--dry-run", is_flag=True, help="Say what would change, and change nothing.")
@json_option
def import_(file: str, dry_run: bool, as_json: bool) -> None:
    """Add or change the devices in a YAML or CSV file: all of them, or none.

    \b
    Example:
      opfarm device import lab.csv --dry-run
    """
    from opfarm.reports.terminal.devices import render_import

    report = open_farm().devices.import_file(file, dry_run=dry_run)
    show(report, as_json, lambda: render_import(report, dry_run))


@device.command("set")
@click.argument("name", shell_complete=completion.devices)
@click.option("--url", metavar="URL", help="The same unit's new address.")
@_access_options
@_setting_options
@click.option("--untag", metavar="KEY", multiple=True, help="Remove this tag.")
@json_option
def set_(name: str, as_json: bool, **settings: Any) -> None:
    """Change a device's tags or settings. An empty value unsets one.

    \b
    Example:
      opfarm device set rb3 --tag rack=3 --power-cycle 'uhubctl -l 1-1 -p 2 -a cycle'
    """
    from opfarm.reports.terminal.devices import render_device

    changed = open_farm().devices.set(name, **settings)
    show(changed, as_json, lambda: render_device(changed))


@device.command()
@click.argument("name", shell_complete=completion.devices)
@click.argument("url")
@_access_options
@_check_option
@json_option
def replace(name: str, url: str, as_json: bool, **settings: Any) -> None:
    """Put other hardware behind a name. Its tags and its queue stay.

    Histories mark it as a change of environment.

    \b
    Example:
      opfarm device replace s24 adb://R5CX20FGHIJ
    """
    from opfarm.reports.terminal.devices import render_device

    replaced = open_farm().devices.replace(name, url, prompts=_prompts(), **settings)
    show(replaced, as_json, lambda: render_device(replaced))


@device.command("list")
@click.argument("selector", required=False, shell_complete=completion.devices)
@json_option
def list_(selector: str | None, as_json: bool) -> None:
    """List the devices, or those that a selector matches.

    \b
    Example:
      opfarm device list 'soc=SM8650|SM8750'
    """
    from opfarm.reports.terminal.devices import render_devices

    devices = open_farm().devices.list(selector)
    show(devices, as_json, lambda: render_devices(devices))


@device.command("show")
@click.argument("name", shell_complete=completion.devices)
@json_option
def show_(name: str, as_json: bool) -> None:
    """Show a device's state and facts.

    \b
    Example:
      opfarm device show rb3
    """
    from opfarm.reports.terminal.devices import render_device

    found = open_farm().devices.show(name)
    show(found, as_json, lambda: render_device(found))


@device.command()
@click.option("--server", metavar="HOST:PORT", help="A remote adb server. Default: this machine's.")
@json_option
def discover(server: str | None, as_json: bool) -> None:
    """List what adb sees, and how to cure what it cannot use.

    \b
    Example:
      opfarm device discover
    """
    from opfarm.reports.terminal.devices import render_discovered

    found = open_farm().devices.discover(server)
    show(found, as_json, lambda: render_discovered(found))


@device.command()
@click.argument("name", shell_complete=completion.devices)
@json_option
def remove(name: str, as_json: bool) -> None:
    """Remove a device, and forget its host key. Its results stay.

    \b
    Example:
      opfarm device remove rb3
    """
    from opfarm.reports.terminal.console import plain

    removed = open_farm().devices.remove(name)
    show(removed, as_json, lambda: plain(f"Removed {removed.name}."))


for _command in device_reservations.COMMANDS:
    device.add_command(_command)
