"""Measures the error that each layer adds itself, and says why a bad one is bad.

A layer's own error is the difference between what the device gave and what the reference's layer gives on
the device's own inputs. Error that it only inherits is in both, and cancels.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from opfarm.analysis.quantization import Quantization
from opfarm_protocol.result import LayerCheck

Values = NDArray[np.float64]
LayerCause = Literal["clipped", "coarse", "fp16_range", "weights", "backend"]

SUSPECT_BELOW_DB = 20.0
"""A sound 8-bit layer scores 30 dB or more. Softmax and other skewed tensors score a little less."""
LIMIT_DB = 100.0
FP16_MAX = 65504.0
_FP16_LEAST_NORMAL = 2.0**-14
_OVERFLOW_SUSPECT_BELOW_DB = 45.0
"""Sound fp16 arithmetic scores about 60 dB, and a few values that overflow can ruin all that follows."""
_MASK_BELOW = -9e8
"""Attention masks add -1e9 or less. In fp16 that becomes -65504, which masks as well."""


@dataclass(frozen=True)
class LayerValues:
    """One tensor, three ways, as real numbers."""

    device: Values
    replayed: Values
    """The reference's layer on the device's inputs."""
    expected: Values
    """The whole reference on the model's inputs."""
    quantization: Quantization | None = None
    input_peak: float = 0.0
    """The largest magnitude that the device fed to the layer. It is infinite after an infinity or a NaN."""


def peak_of(values: Values) -> float:
    unmasked = values[~(values <= -FP16_MAX)]
    return float(np.abs(unmasked).max(initial=0)) if np.isfinite(unmasked).all() else np.inf


def signal_to_noise_db(expected: Values, found: Values) -> float:
    expected, found = _comparable(expected, found)
    return _db(_energy(expected), _energy(expected - found))


def judge_layer(tensor: str, op: str, values: LayerValues, *, same_file: bool) -> LayerCheck:
    """`same_file` says that the reference is the judged model itself, on the CPU."""
    quantization, replayed, expected = values.quantization, values.replayed, values.expected
    if quantization and same_file:
        # A quantizer folds a Relu or a Clip into the range, and only the original tells that from a fault.
        replayed, expected = (np.clip(each, *quantization.held_range) for each in (replayed, expected))
    layer = LayerCheck(tensor=tensor, op=op, total_db=signal_to_noise_db(expected, values.device))
    if quantization:
        layer.saturated = _saturated(values.device, quantization)
        layer.held_range = list(quantization.held_range)
    if not np.isfinite(values.input_peak):
        return layer
    # After a layer that wiped the signal out, the next ones are not to blame for rounding what is left.
    usual = _energy(_comparable(expected, values.device)[0])
    replayed, device = _comparable(replayed, values.device)
    layer.own_db = _db(max(_energy(replayed), usual), _energy(replayed - device))
    if replayed.size:
        layer.needed_range = [float(replayed.min()), float(replayed.max())]
    peak = float(np.abs(replayed).max(initial=0))
    overflows = quantization is None and peak > FP16_MAX
    layer.suspect = layer.own_db < (_OVERFLOW_SUSPECT_BELOW_DB if overflows else SUSPECT_BELOW_DB)
    if not layer.suspect:
        return layer
    other: LayerCause = "backend" if same_file else "weights"
    if quantization:
        layer.cause = _largest_part(replayed, device, quantization, other)
    else:
        beyond = max(peak, values.input_peak) >= FP16_MAX or 0 < peak < _FP16_LEAST_NORMAL
        layer.cause = "fp16_range" if beyond or not np.isfinite(device).all() else other
    return layer


def ranked(layers: Sequence[LayerCheck]) -> list[LayerCheck]:
    """The suspects first, then the others; each with the one that adds most error first."""
    judged = [layer for layer in layers if layer.own_db is not None]
    return sorted(judged, key=lambda layer: (not layer.suspect, layer.own_db))


def _largest_part(
    replayed: Values, device: Values, quantization: Quantization, other: LayerCause
) -> LayerCause:
    """The error is what the range cuts off, what the step rounds away, and what neither explains."""
    held = np.clip(replayed, *quantization.held_range)
    rounded = quantization.real(quantization.codes(held))
    # A backend may round the other way, and that is still the step's doing.
    unexplained = np.maximum(np.abs(rounded - device) - quantization.scale, 0)
    parts: dict[LayerCause, float] = {
        "clipped": _energy(replayed - held),
        "coarse": _energy(held - rounded),
        other: _energy(unexplained),
    }
    return max(parts, key=parts.__getitem__)


def _saturated(device: Values, quantization: Quantization) -> float:
    """The bottom code does not count if it is zero, which is where a Relu leaves half of its values."""
    (low, high), half_step = quantization.held_range, quantization.scale / 2
    ends = (device > high - half_step) & (high != 0) | (device < low + half_step) & (low != 0)
    return float(ends.mean()) if ends.size else 0.0


def _comparable(expected: Values, found: Values) -> tuple[Values, Values]:
    """Without the places where the reference has no number either, or where both hold a mask."""
    kept = np.isfinite(expected) & ~((expected < _MASK_BELOW) & (found <= -FP16_MAX))
    return expected[kept], found[kept]


def _energy(values: Values) -> float:
    with np.errstate(over="ignore"):
        return float(np.square(values).sum())


def _db(signal: float, noise: float) -> float:
    if noise == 0:
        return LIMIT_DB
    if signal == 0 or not np.isfinite(noise):
        return -LIMIT_DB
    return round(float(np.clip(10 * (np.log10(signal) - np.log10(noise)), -LIMIT_DB, LIMIT_DB)), 2)
