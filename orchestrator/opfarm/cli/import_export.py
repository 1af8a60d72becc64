"""`opfarm import` and `opfarm export`."""

import os

import click

from opfarm.cli import completion
from opfarm.cli.output import json_option, note, open_farm, show, show_results
from opfarm.cli.parameters import label_option

_STDOUT = "-"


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


@click.command()
@click.argument("job", required=False, shell_complete=completion.jobs)
@click.option(
    "--format",
    "format_name",
    type=click.Choice(["perfetto", "html", "csv", "json"]),
    help="Default: from the file's name (.trace.json, .html, .csv, .json).",
)
@click.option(
    "-o", "--output", type=click.Path(), default=_STDOUT, metavar="FILE", help="Default: -, which is stdout."
)
@click.option("--schema", is_flag=True, help="Print the JSON Schema of the json format instead.")
@json_option
def export(job: str | None, format_name: str | None, output: str, schema: bool, as_json: bool) -> None:
    """Write a job as a Perfetto trace, an HTML report, CSV or JSON.

    \b
    Example:
      opfarm export 4f2a91c0 --format perfetto -o resnet.trace.json
      opfarm export 4f2a91c0 -o ops.csv
    """
    if schema:
        if job or format_name or output != _STDOUT:
            raise click.UsageError("--schema stands alone. Redirect it to keep it in a file.")
        click.echo(open_farm().export.schema(), nl=False)
        return
    if job is None:
        raise click.UsageError("Name a job. `opfarm job list` shows the newest.")
    from opfarm.reports.exports import format_of

    farm = open_farm()
    result = farm.jobs.show(job)
    if output == _STDOUT:
        format_name = _format_for_stdout(format_name, as_json)
        click.echo(farm.export.render(result, format_name), nl=False)
    else:
        format_name = format_name or format_of(os.path.basename(output))
        path = farm.export(result, output, format=format_name)
        if as_json:
            show({"job": result.id, "format": format_name, "path": str(path)}, as_json, str)
        note(f"Wrote {path}.{' Open it at https://ui.perfetto.dev.' * (format_name == 'perfetto')}")
    if format_name in ("perfetto", "csv") and not result.ops:
        why = (
            "was not profiled op by op" if result.status == "succeeded" else f"has the status {result.status}"
        )
        note(f"Warning: the job {why}, so the export holds no ops.")


def _format_for_stdout(format_name: str | None, as_json: bool) -> str:
    if as_json and format_name in ("html", "csv"):
        raise click.UsageError(f"With --json, stdout cannot hold {format_name}. Add -o FILE.")
    if not (format_name or as_json):
        raise click.UsageError("Say what to write: -o FILE, or --format for stdout.")
    return format_name or "json"
