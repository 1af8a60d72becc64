"""What the terminal and the page say of `--layers`."""

from dataclasses import dataclass

from opfarm.analysis.layers import FP16_MAX, ranked
from opfarm.reports.text import counted
from opfarm_protocol.result import LayerCheck, Measurements

SUSPECTS_SHOWN = 5

_CAUSES = {
    "clipped": (
        "Its values are clipped by a range that is too small",
        "Calibrate on inputs like these, or widen this tensor's range.",
    ),
    "coarse": (
        "Its scale is too coarse",
        "Narrow this tensor's range, as percentile calibration does, or give it 16 bits.",
    ),
    "fp16_range": (
        "Its values, or those that it reads, are beyond fp16's range (0.00006 to 65,504)",
        "Rescale the weights around this layer, quantize it, or keep it in fp32 on the CPU.",
    ),
    "weights": (
        "Its output's range does not explain the error, so its weights, its bias or the backend do",
        "Quantize its weights per channel, and give its bias the input's scale times the weights'. "
        "If --backend cpu clears it, the backend is at fault.",
    ),
    "backend": (
        "The backend computes it differently from the CPU",
        "Replace the op or keep it on the CPU, try a newer runtime, and report it to the backend's maker.",
    ),
}


@dataclass(frozen=True)
class Suspect:
    layer: LayerCheck
    mark: str
    """Whether it is the worst, the earliest or both."""
    cause: str
    cure: str
    """Empty if a suspect before it has the same."""


def suspects_of(measured: Measurements) -> list[Suspect]:
    """The worst, the earliest, which may be the cause of all the others, and then the next worst."""
    in_order = [layer for layer in measured.layers if layer.suspect]
    if not in_order:
        return []
    earliest, (worst, *others) = in_order[0], ranked(in_order)
    shown = [worst, *sorted(others, key=lambda layer: layer is not earliest)][:SUSPECTS_SHOWN]
    suspects: list[Suspect] = []
    for layer in shown:
        marks = [word for word, one in (("worst", worst), ("earliest", earliest)) if one is layer]
        cause, cure = _CAUSES[layer.cause or "backend"]
        cure = "" if any(cure == other.cure for other in suspects) else cure
        suspects.append(Suspect(layer, " and ".join(marks), f"{cause}{_evidence(layer)}.", cure))
    return suspects


def layers_headline(measured: Measurements) -> str:
    checked = counted(len(measured.layers), "layer")
    if count := sum(layer.suspect for layer in measured.layers):
        shown = f" ({SUSPECTS_SHOWN} shown)" if count > SUSPECTS_SHOWN else ""
        return f"{counted(count, 'suspect')} among {checked}{shown}."
    if not (judged := ranked(measured.layers)):
        return f"None of {checked} could be judged, since their inputs are not finite."
    sentence = (
        f"No suspect among {checked}. {judged[0].tensor} adds most error: {decibels(judged[0].own_db)}."
    )
    quantized = any(layer.held_range for layer in measured.layers)
    if quantized and all(output.reference != "model" for output in measured.outputs):
        return f"{sentence} To find ranges that clip, give the float model with --reference."
    return sentence


def decibels(value: float | None) -> str:
    return "" if value is None else f"{value:.1f} dB"


def _evidence(layer: LayerCheck) -> str:
    if layer.needed_range is None or layer.cause not in ("clipped", "coarse", "fp16_range"):
        return ""
    needed = _span(layer.needed_range)
    if layer.held_range is None:
        return f": it computes {needed}" if max(map(abs, layer.needed_range)) > FP16_MAX else ""
    return f": it holds {_span(layer.held_range)}, and the layer computes {needed}"


def _span(ends: list[float]) -> str:
    return " to ".join(f"{end:,.0f}" if 1000 <= abs(end) < 1e9 else f"{end + 0:.3g}" for end in ends)
