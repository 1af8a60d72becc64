"""`opfarm compare`."""

import re
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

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

if TYPE_CHECKING:
    from opfarm.analysis.comparison.model import Comparison
    from opfarm.analysis.comparison.table import SideRow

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
@click.argument("a", type=click.Path(), required=False)
@click.argument("b", type=click.Path(), required=False)
@click.argument("more", type=click.Path(), nargs=-1, metavar="[C]...")
@pairs_option("--vary", "vary", "KEY=A,B,...", f"What differs: {', '.join(VARYING)}, dim.NAME, option.KEY.")
@pairs_option(
    "--across",
    "across",
    "KEY=A,B,...",
    "Repeat for each value of device, model (or a glob), or a key of --vary.",
)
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
@click.option(
    "-o", "--output", type=click.Path(), metavar="FILE", help="Also write a report: .html, .md or .csv."
)
@run_options
@json_option
@click.pass_context
def compare(
    context: click.Context,
    /,
    a: str | None,
    b: str | None,
    more: tuple[str, ...],
    vary: dict[str, str],
    across: dict[str, str],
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

    With more than two sides, or with --across, the answer is a table. Each side is judged against the first.

    \b
    Example:
      opfarm compare old.onnx new.onnx --device rb3 --fail-above 3%
      opfarm compare model.onnx --vary bundle=old,new
      opfarm compare fp32.onnx int8.onnx w4.onnx --across dim.sequence_length=16,128,512
      opfarm compare model.onnx --vary threads=1,2,4,8 --across device=s24,rb3
      opfarm compare 4f2a91c0 b7e3d215
    """
    from opfarm.analysis.comparison.table import SideTable
    from opfarm.api.comparisons import JobFailed, makes_a_table
    from opfarm.reports.exports.files import check_report_name
    from opfarm.reports.terminal.comparison import render_comparison
    from opfarm.reports.terminal.progress import ProgressDisplay
    from opfarm.reports.terminal.side_table import render_side_table

    sides = [side for side in (a, b, *more) if side is not None]
    if not sides and "model" not in across:
        raise click.UsageError("Missing argument 'A'. Name a model file or a job, or give --across model=...")
    if output is not None:
        check_report_name(output)
    farm = open_farm()
    given = {
        name: value
        for name, value in options.items()
        if context.get_parameter_source(name) is not ParameterSource.DEFAULT
    }
    varied, crossed = ({key: _values(text) for key, text in pairs.items()} for pairs in (vary, across))
    made: Comparison | SideTable
    try:
        with ProgressDisplay(several=makes_a_table(len(sides), varied, crossed)) as display:
            made = farm.compare(
                *sides,
                vary=varied,
                across=crossed,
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
    if isinstance(made, SideTable):
        show(made, as_json, partial(render_side_table, made))
        context.exit(_exit_code(made.rows, failed=any(row.error for row in made.rows)))
    show(made, as_json, partial(render_comparison, made))
    context.exit(_exit_code([made], failed=False))


def _values(text: str) -> list[str]:
    return [value.strip() for value in text.split(",")]


def _exit_code(judged: "Sequence[Comparison | SideRow]", *, failed: bool) -> int:
    gates = (gate for one in judged for gate in (one.gate, one.similarity_gate) if gate)
    codes = {_EXIT_CODES[gate.verdict] for gate in gates}
    return EXIT_REGRESSION if EXIT_REGRESSION in codes else EXIT_FAILED if failed else max(codes, default=0)
