"""`opfarm import`."""

import click

from opfarm.cli.output import json_option, open_farm, show_results
from opfarm.cli.parameters import label_option


@click.command("import")
@click.argument("files", metavar="FILE...", nargs=-1, required=True, type=click.Path())
@click.option("--model", metavar="NAME", help="The model's name. Default: from the files.")
@label_option
@json_option
def import_(files: tuple[str, ...], model: str | None, labels: dict[str, str], as_json: bool) -> None:
    """Make one result of profiles made elsewhere.

    \b
    Example:
      opfarm import profile.json qnn_profile.csv
    """
    show_results([open_farm().import_profiles(files, model=model, labels=labels)], as_json)
