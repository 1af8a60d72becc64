"""The layers that ruin a model's answers, at the terminal."""

from collections.abc import Iterator

from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.text import Text

from opfarm.reports.layers import Suspect, decibels, layers_headline, suspects_of
from opfarm.reports.terminal.console import fields, joined, plain, prose
from opfarm_protocol.result import Measurements


def layer_sections(measured: Measurements) -> Iterator[tuple[str, RenderableType]]:
    if not measured.layers:
        return
    lines: list[RenderableType] = [plain(layers_headline(measured))]
    for suspect in suspects_of(measured):
        explained = fields([("Cause", suspect.cause), ("Cure", suspect.cure)])
        lines += [_heading(suspect), Padding(explained, (0, 0, 0, 2))]
    yield "Layers", prose(Group(*lines))


def _heading(suspect: Suspect) -> Text:
    layer = suspect.layer
    figures = joined(
        layer.op,
        suspect.mark,
        f"own {decibels(layer.own_db)}",
        f"total {decibels(layer.total_db)}",
        layer.saturated and f"{layer.saturated:.1%} saturated",
    )
    return Text.assemble(plain(layer.tensor, "bold red"), plain(f"  {figures}"))
