"""`opfarm compare`."""

import re
from typing import Any

import click
from click.core import ParameterSource

from opfarm.cli.output import (
    EXIT_FAILED,
    EXIT_REGRESSION,
    EXIT_UNDECIDED,
    json_option,
    note,
    open_farm,
    show,
    show_results,
)
from opfarm.cli.parameters import pairs_option
from opfarm.cli.run_options import run_options
from opfarm_protocol.options import VARYING

_EXIT_CODES = {
    "passed": 0,
    "slower": EXIT_REGRESSION,
    "too_noisy": EXIT_UNDECIDED,
    "outputs_differ": EXIT_REGRESSION,
    "not_compared": EXIT_UNDECIDED,
}


def _parse_percent(_: click.Context, __: click.Parameter, given: str | None) -> float | None:
    if given is None:
        return None
    if not re.fullmatch(r"[0-9]{0,4}\.?[0-9]{1,9} ?%|0", given):
        raise click.BadParameter(f"{given!r} is not a percentage such as 3%.")
    return float(given.rstrip("%")) / 100


@click.command()
@click.argument("a", type=click.Path())
@click.argument("b", type=click.Path(), required=False)
@pairs_option("--vary", "vary", "KEY=A,B", f"What differs: {', '.join(VARYING)}, dim.NAME, option.KEY.")
@click.option(
    "--margin",
    default="2%",
    show_default=True,
    callback=_parse_percent,
    metavar="PERCENT",
    help="An interval within this, either way, is no change.",
)
@click.option(
    "--fail-above",
    callback=_parse_percent,
    metavar="PERCENT",
    help="Exit with 3 if B is slower by more than this, and with 4 if that cannot be told.",
)
@click.option(
    "--min-similarity",
    type=float,
    metavar="COSINE",
    help="Exit with 3 if an output of B has a lower cosine to A's, and with 4 if they cannot be compared.",
)
@click.option("-o", "--output", type=click.Path(), metavar="FILE.html", help="Also write a one-file report.")
@run_options
@json_option
@click.pass_context
def compare(
    context: click.Context,
    /,
    a: str,
    b: str | None,
    vary: dict[str, str],
    margin: float,
    fail_above: float | None,
    min_similarity: float | None,
    output: str | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Say whether B is slower or faster than A, and why.

    A and B are job ids or model files. With a file among them, both run in interleaved rounds on one
    device, and Ctrl-C cancels that. The id of such a job alone shows its comparison again.

    \b
    Example:
      opfarm compare old.onnx new.onnx --device rb3 --fail-above 3%
      opfarm compare model.onnx --vary bundle=old,new
      opfarm compare 4f2a91c0 b7e3d215
    """
    from opfarm.api.comparisons import JobFailed
    from opfarm.reports.exports.files import check_page_name
    from opfarm.reports.terminal.comparison import render_comparison
    from opfarm.reports.terminal.progress import ProgressDisplay

    if output is not None:
        check_page_name(output)
    farm = open_farm()
    given = {
        name: value
        for name, value in options.items()
        if context.get_parameter_source(name) is not ParameterSource.DEFAULT
    }
    variation = {key: values.split(",") for key, values in vary.items()}
    try:
        with ProgressDisplay(several=False) as display:
            made = farm.compare(
                a,
                b,
                vary=variation,
                margin=margin,
                fail_above=fail_above,
                min_similarity=min_similarity,
                on_update=display.show,
                **given,
            )
    except JobFailed as failure:
        show_results([failure.result], as_json)
        context.exit(EXIT_FAILED)
    if output is not None:
        note(f"Wrote {farm.export(made, output)}.")
    show(made, as_json, lambda: render_comparison(made))
    codes = [_EXIT_CODES[gate.verdict] for gate in (made.gate, made.similarity_gate) if gate]
    context.exit(EXIT_REGRESSION if EXIT_REGRESSION in codes else max(codes, default=0))
