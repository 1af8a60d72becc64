"""`opfarm run`, `submit` and `demo`, which queue jobs and follow them to their end."""

from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Literal

import click

from opfarm.cli.output import (
    EXIT_INTERRUPTED,
    exit_unless_succeeded,
    json_option,
    note,
    open_farm,
    show,
    show_results,
)
from opfarm.cli.run_options import run_options
from opfarm.cli.signals import interrupt_if_unread

if TYPE_CHECKING:
    from opfarm.api.farm import Farm
    from opfarm.scheduling.waiting import Update
    from opfarm_protocol.result import Result

_each_option = click.option(
    "--each", type=click.Choice(["device", "soc"]), help="One job for each match, or each SoC."
)


def follow(
    farm: "Farm",
    jobs: "Sequence[Result]",
    as_json: bool,
    *,
    cancel: bool,
    as_list: bool = False,
    timeout_s: float | None = None,
) -> "list[Result]":
    """Show progress until the jobs end, then their results."""

    def show_update(update: "Update") -> None:
        interrupt_if_unread()
        display.show(update)

    waited = False
    try:
        from opfarm.reports.terminal.progress import ProgressDisplay

        with ProgressDisplay(several=len(jobs) > 1) as display:
            waited = True
            results = farm.jobs.wait_all(
                jobs, on_update=show_update, cancel_on_interrupt=cancel, timeout_s=timeout_s
            )
    except (KeyboardInterrupt, SystemExit):  # Rich exits when it meets a closed pipe.
        for job in jobs if cancel and not waited else ():
            farm.jobs.cancel(job)
        with suppress(OSError, SystemExit):  # The terminal may be gone.
            show_results([farm.jobs.show(job) for job in jobs], as_json, as_list=as_list)
        click.get_current_context().exit(EXIT_INTERRUPTED)
    show_results(results, as_json, as_list=as_list)
    return results


def show_queued(farm: "Farm", jobs: "Sequence[Result]", as_json: bool, *, as_list: bool = False) -> None:
    from opfarm.reports.terminal.lists import render_jobs

    show(list(jobs) if as_list else jobs[0], as_json, lambda: render_jobs(jobs))
    for notice in jobs[0].warnings:
        note(f"Warning: {notice.message}")
    if not farm.status().up:
        cure = "on the orchestrator" if farm.url else f"or `opfarm job wait {jobs[0].id}`"
        note(f"Warning: no farm is running, so this waits for `opfarm up` {cure}.")


@click.command()
@click.argument("model", type=click.Path())
@run_options
@_each_option
@json_option
def run(model: str, each: Literal["device", "soc"] | None, as_json: bool, **options: Any) -> None:
    """Profile a model, wait, and report. Ctrl-C cancels it.

    \b
    Example:
      opfarm run model.onnx --device rb3 --backend qnn-htp --dim batch=1
    """
    farm = open_farm()
    results = follow(
        farm, _submit(farm, model, each, options), as_json, cancel=True, as_list=each is not None
    )
    exit_unless_succeeded(results)


@click.command()
@click.argument("model", type=click.Path())
@run_options
@_each_option
@json_option
def submit(model: str, each: Literal["device", "soc"] | None, as_json: bool, **options: Any) -> None:
    """Queue a job, and print it.

    \b
    Example:
      opfarm submit model.onnx --device soc=SM8650 --label commit=4f2a91c
    """
    farm = open_farm()
    show_queued(farm, _submit(farm, model, each, options), as_json, as_list=each is not None)


def _submit(
    farm: "Farm", model: str, each: Literal["device", "soc"] | None, options: dict[str, Any]
) -> "list[Result]":
    return farm.submit_each(model, each, **options) if each else [farm.submit(model, **options)]


@click.command()
@json_option
def demo(as_json: bool) -> None:
    """Profile a real network on this machine.

    With the qnn extra, it goes on to find an op that falls off Qualcomm's NPU emulator. With --json it
    prints the first result alone.

    \b
    Example:
      opfarm demo
    """
    import tempfile
    from pathlib import Path

    from opfarm.models import demo as models

    farm = open_farm()
    note("Profiling SqueezeNet on this machine's CPU.")
    results = follow(farm, [farm.submit(models.squeezenet(), rounds=3)], as_json, cancel=True)
    if models.has_qnn_emulator() and not as_json:
        note("\nNow a quantized network on the HTP emulator. The NPU cannot run one of its ops.")
        with tempfile.TemporaryDirectory() as folder:
            job = farm.submit(models.with_fallback(Path(folder)), backend="qnn-htp", iterations=3, rounds=1)
        results += follow(farm, [job], as_json, cancel=True)
    note("\nNext: `opfarm device add NAME ssh://user@host`, then `opfarm run MODEL --device NAME`.")
    exit_unless_succeeded(results)
