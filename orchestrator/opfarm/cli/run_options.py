"""The flags that `run`, `submit` and `compare` share."""

import re
from typing import Any

import click

from opfarm.cli import completion
from opfarm.cli.parameters import Decorator, label_option, pairs_option, parse_inputs, stacked
from opfarm_protocol.options import JOB_OPTIONS, JobOption

_NUMBERS = {"whole": int, "seconds": float, "celsius": float}
_METAVARS = {"whole": "N", "text": "NAME", "word": "NAME"}


def _flag(option: JobOption) -> Decorator:
    flag, domain = option.key.replace("_", "-"), option.domain
    if domain.form == "switch":
        both = f"--{flag}/--no-{flag}" if option.default else f"--{flag}"
        return click.option(both, option.name, is_flag=True, default=option.default, help=option.help)
    if domain.most_pairs:
        kind = click.INT if domain.form == "whole" else click.STRING
        return pairs_option(f"--{flag}", option.name, option.metavar or "", option.help, kind)

    def checked(_: click.Context, __: click.Parameter, given: Any) -> Any:
        value = _fraction(given) if given is not None and domain.form == "percent" else given
        if refusal := option.refusal(value):
            raise click.BadParameter(" ".join(refusal))
        return value

    return click.option(
        f"--{flag}",
        option.name,
        type=click.Choice(domain.choices) if domain.choices else _NUMBERS.get(domain.form),
        default=option.default,
        show_default=bool(option.default),
        metavar=None if domain.choices else option.metavar or _METAVARS.get(domain.form, domain.form.upper()),
        callback=checked,
        shell_complete=completion.bundles if option.name == "bundle" else None,
        help=f"{option.help}  [{domain.wanted}]" if domain.form in _NUMBERS else option.help,
    )


def _fraction(given: str) -> float:
    """The sign is required, since 0.5 could be meant either way."""
    if not re.fullmatch(r"[0-9]{0,2}(\.[0-9]+)?(?<=[0-9])%", given) or not float(given[:-1]):
        raise click.BadParameter(f"{given!r} is not a percentage such as 1% or 0.5%.")
    return float(given[:-1]) / 100


run_options = stacked(
    click.option(
        "--device",
        metavar="SELECTOR",
        default="local",
        shell_complete=completion.devices,
        show_default=True,
        help="A name, or terms: soc=SM8650,os=android.",
    ),
    *map(_flag, JOB_OPTIONS.values()),
    click.option(
        "--input",
        "inputs",
        metavar="NAME=FILE.npy",
        multiple=True,
        callback=parse_inputs,
        help="An input's values, or one FILE.npz for several. Default: generated.",
    ),
    click.option(
        "--reference",
        type=click.Path(),
        metavar="FILE",
        help="Judge the outputs against this model, or this .npz of expected ones. Default: the CPU's.",
    ),
    click.option(
        "--samples",
        type=click.Path(),
        metavar="DIR",
        help="Also check the outputs on each .npz of inputs in this folder.",
    ),
    click.option("--priority", type=int, default=0, metavar="N", help="Higher runs first."),
    label_option,
    click.option(
        "--idempotency-key",
        metavar="KEY",
        help="The same key and request again give the same job, not a new one.",
    ),
)
