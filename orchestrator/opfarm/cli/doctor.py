"""`opfarm doctor`."""

import click

from opfarm.cli import completion
from opfarm.cli.output import EXIT_FAILED, json_option, open_farm, show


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
    from opfarm.reports.lists import render_findings

    if name and device and name != device:
        raise click.UsageError("Name one device.")
    findings = open_farm().doctor(name or device, report=report)
    show(findings, as_json, lambda: render_findings(findings))
    if report:
        click.echo(f"Wrote {report}.", err=True)
    if any(finding.status == "failed" for finding in findings):
        click.get_current_context().exit(EXIT_FAILED)
