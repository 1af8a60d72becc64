"""The integer codes that stand for real numbers in a quantized tensor."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opfarm_protocol.base import Notice

Array = NDArray[Any]

_TOLERATED_CLIPPING = 0.01
"""Calibration often leaves the rarest values outside the range on purpose."""


@dataclass(frozen=True)
class Quantization:
    """A code stands for `(code - zero_point) * scale`."""

    dtype: str
    scale: float
    zero_point: int

    @property
    def held_range(self) -> tuple[float, float]:
        limits = np.iinfo(self.dtype)
        return (limits.min - self.zero_point) * self.scale, (limits.max - self.zero_point) * self.scale

    def codes(self, values: Array) -> Array:
        limits = np.iinfo(self.dtype)
        steps = np.rint(np.nan_to_num(values / np.float32(self.scale))).astype(np.float64)
        return np.asarray(np.clip(steps + self.zero_point, limits.min, limits.max), self.dtype)

    def real(self, codes: Array) -> NDArray[np.float64]:
        return (codes.astype(np.float64) - self.zero_point) * self.scale

    def values(self, codes: Array) -> Array:
        """As a float model would give them."""
        return np.asarray(self.real(codes), np.float32)

    def given(self, name: str, array: Array, warnings: list[Notice]) -> Array:
        """A user's array as real numbers. One of the codes' own type is taken to be quantized already."""
        if array.dtype.name == self.dtype:
            return self.values(array)
        low, high = self.held_range
        if array.dtype.kind in "iuf" and array.size:
            outside = 1 - np.mean((array >= low - self.scale) & (array <= high + self.scale))
            if outside > _TOLERATED_CLIPPING:
                message = (
                    f"The model takes values from {low:.4g} to {high:.4g} for its input {name!r}, so "
                    f"{outside:.0%} of the given ones were clipped. Check how they were normalized."
                )
                warnings.append(Notice(code="input_clipped", message=message))
        return array
