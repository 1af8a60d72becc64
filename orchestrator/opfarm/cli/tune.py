"""`opfarm tune`."""

from typing import Any

import click
from click.core import ParameterSource

from opfarm.cli.output import EXIT_FAILED, json_option, open_farm, show, show_results
from opfarm.cli.run_options import run_options

_OWN_HELP = {
    "budget_s": "Seconds for the whole search. It ends sooner if it has nothing left to try. Default: 300.",
    "rounds": "Pairs of rounds that confirm the winner. Default: until --precision.",
    "precision": "Confirm the winner until the interval is this tight. Default: 1%.",
    "level": "How deep each job's profiled pass goes. Default: off.",
    "backend": "Tune only this backend. Default: each that the device offers.",
    "threads": "Hold the threads at this count. Default: searched.",
    "cluster": "Hold the runner on this CPU cluster. Default: searched.",
}
_FOR_ONE_JOB = ("sustained_s", "layers", "idempotency_key")


@click.command()
@click.argument("model", type=click.Path())
@run_options
@json_option
@click.pass_context
def tune(context: click.Context, /, model: str, as_json: bool, **options: Any) -> None:
    """Find the fastest settings for a model on a device.

    It tries backends, threads, clusters and the runtime's options, rejects those whose outputs are wrong,
    and confirms the winner against the default. A flag that you give is held fixed. Ctrl-C cancels it.

    \b
    Example:
      opfarm tune model.onnx --device rb3
      opfarm tune model.qdq.onnx --device s24 --backend qnn-htp --budget 600
    """
    from opfarm.api.comparisons import JobFailed
    from opfarm.reports.terminal.tuning import TuningProgress, lines_to_paste, render_search
    from opfarm.reports.text import printable

    given = {
        name: value
        for name, value in options.items()
        if context.get_parameter_source(name) is not ParameterSource.DEFAULT
    }
    try:
        with TuningProgress(several=False) as display:
            made = open_farm().tune(model, on_update=display.show, on_trial=display.show_trial, **given)
    except JobFailed as failure:
        show_results([failure.result], as_json)
        context.exit(EXIT_FAILED)
    show(made, as_json, lambda: render_search(made))
    for line in () if as_json else lines_to_paste(made):
        click.echo(printable(line))


for _flag in tune.params:
    if isinstance(_flag, click.Option) and _flag.name in _OWN_HELP:
        _flag.help, _flag.show_default = _OWN_HELP[_flag.name], False
    elif isinstance(_flag, click.Option):
        _flag.hidden = _flag.name in _FOR_ONE_JOB
