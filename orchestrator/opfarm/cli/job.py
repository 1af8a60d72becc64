"""`opfarm job`."""

from typing import Any

import click

from opfarm.cli import completion
from opfarm.cli.output import exit_unless_succeeded, json_option, note, open_farm, show, show_results
from opfarm.cli.parameters import pairs_option
from opfarm.cli.run import follow, show_queued

_job_argument = click.argument("job_id", metavar="JOB", shell_complete=completion.jobs)
_STATUSES = ["queued", "running", "succeeded", "failed", "cancelled"]


@click.group()
def job() -> None:
    """List, show, wait for, cancel and retry jobs. JOB is an id, or the start of one.

    \b
    Example:
      opfarm job list --status failed
    """


@job.command("list")
@click.option("--status", type=click.Choice(_STATUSES), multiple=True, help="Only jobs in this state.")
@click.option("--model", metavar="NAME", help="Only this model's.")
@click.option(
    "--device", metavar="NAME", shell_complete=completion.devices, help="Only those that ran on this device."
)
@click.option("--owner", metavar="USER", help="Only this user's.")
@click.option("--sweep", metavar="ID", help="Only this sweep's.")
@click.option("--before", metavar="JOB", help="The next page: those older than this job.")
@pairs_option("--label", "labels", "KEY=VALUE", "Only those with this label.")
@click.option(
    "--limit",
    type=click.IntRange(1, 10**9),
    default=50,
    show_default=True,
    metavar="N",
    help="At most this many.",
)
@json_option
def list_(as_json: bool, **filters: Any) -> None:
    """List jobs, newest first.

    \b
    Example:
      opfarm job list --device rb3 --limit 10
    """
    from opfarm.reports.terminal.lists import render_jobs

    jobs = open_farm().jobs.list(**filters)
    show([result.brief() for result in jobs], as_json, lambda: render_jobs(jobs))
    if len(jobs) == filters["limit"]:
        note(f"For the next page, add --before {jobs[-1].id}.")


@job.command("show")
@_job_argument
@click.option("--all-ops", is_flag=True, help="List every op, not only the costliest.")
@json_option
def show_(job_id: str, all_ops: bool, as_json: bool) -> None:
    """Show a job's state or its result.

    \b
    Example:
      opfarm job show 3f2a --all-ops
    """
    show_results([open_farm().jobs.show(job_id)], as_json, ops=None if all_ops else 10)


@job.command()
@_job_argument
@json_option
def logs(job_id: str, as_json: bool) -> None:
    """Show what happened, and what each runner printed.

    \b
    Example:
      opfarm job logs 3f2a
    """
    from opfarm.reports.terminal.lists import render_logs

    found = open_farm().jobs.logs(job_id)
    show(found, as_json, lambda: render_logs(found.events, found.runners))


@job.command()
@click.argument("job_ids", metavar="JOB...", nargs=-1, required=True, shell_complete=completion.jobs)
@click.option(
    "--timeout",
    "timeout_s",
    type=click.FloatRange(0),
    metavar="SECONDS",
    help="Stop waiting after this long.",
)
@json_option
def wait(job_ids: tuple[str, ...], timeout_s: float | None, as_json: bool) -> None:
    """Wait for jobs, and report. With no farm up, run them.

    \b
    Example:
      opfarm job wait 3f2a
    """
    farm = open_farm()
    jobs = [farm.jobs.show(job_id) for job_id in job_ids]
    exit_unless_succeeded(
        follow(farm, jobs, as_json, cancel=False, as_list=len(jobs) > 1, timeout_s=timeout_s)
    )


@job.command()
@_job_argument
@click.option(
    "-o", "--output", metavar="FOLDER", type=click.Path(), help="Default: a folder named after the job."
)
@json_option
def fetch(job_id: str, output: str | None, as_json: bool) -> None:
    """Copy a job's raw files into a folder.

    Its outputs are also written there, as .npy files.

    \b
    Example:
      opfarm job fetch 3f2a -o raw
    """
    from opfarm.api.output_files import as_artifact
    from opfarm.reports.terminal.console import plain

    farm = open_farm()
    result = farm.jobs.show(job_id)
    paths = farm.jobs.fetch(result, output or result.id)
    copies = [
        artifact.model_copy(update={"path": str(path)})
        for artifact, path in zip(result.artifacts, paths, strict=False)
    ]
    copies += map(as_artifact, paths[len(copies) :])
    show(copies, as_json, lambda: plain("\n".join(map(str, paths)) or f"The job {result.id} has no files."))


@job.command()
@_job_argument
@json_option
def cancel(job_id: str, as_json: bool) -> None:
    """Cancel a job, and stop its runner.

    \b
    Example:
      opfarm job cancel 3f2a
    """
    from opfarm.reports.terminal.console import plain

    result = open_farm().jobs.cancel(job_id)
    said = "is cancelled" if result.status == "cancelled" else f"had already {result.status}"
    show(result, as_json, lambda: plain(f"The job {result.id} {said}."))


@job.command()
@_job_argument
@json_option
def retry(job_id: str, as_json: bool) -> None:
    """Queue a new job with an ended one's files and options.

    \b
    Example:
      opfarm job retry 3f2a
    """
    farm = open_farm()
    show_queued(farm, [farm.jobs.retry(job_id)], as_json)


@job.command()
@json_option
def blocked(as_json: bool) -> None:
    """List the models that are blocked because devices went down under them.

    \b
    Example:
      opfarm job blocked
    """
    from opfarm.reports.terminal.lists import render_blocks

    blocks = open_farm().jobs.blocked()
    show(blocks, as_json, lambda: render_blocks(blocks))


@job.command()
@click.argument("model")
@json_option
def unblock(model: str, as_json: bool) -> None:
    """Let a blocked model run again. MODEL is its name, or the start of its hash.

    \b
    Example:
      opfarm job unblock resnet50.onnx
    """
    from opfarm.reports.terminal.console import plain

    lifted = open_farm().jobs.unblock(model)
    show(lifted, as_json, lambda: plain("\n".join(f"{block.model} may run again." for block in lifted)))
