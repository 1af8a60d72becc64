"""Lines two lists of ops up, as `diff` lines up text: the pairing in order that looks most alike."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

# What each likeness is worth. Shapes or a very different cost outvote a name, which may have shifted.
_KNOWN, _TYPE, _SHAPES, _COST, _NAME = 100.0, 4.0, 4.0, 2.0, 0.5
_SLACK, _MAX_DRIFT = 200, 2000
"""An op's partner is sought only this near to its own place, which keeps large graphs quick."""
_SKIP_B, _SKIP_A, _PAIR = range(3)


@dataclass(frozen=True)
class Traits:
    name: str
    """Without what the runtime added to it."""
    type: str
    family: tuple[str, str]
    """`/Relu`, `/Relu_1` and `/Relu_2` are one family, and so are `/net.0/Conv` and `/net.2/Conv`."""
    shapes: str
    cost: float | None
    """In µs or cycles."""
    share: float | None


def align(a: Sequence[Traits], b: Sequence[Traits], known: Mapping[int, int]) -> dict[int, int]:
    """More pairs of indices, of ops of one type. The `known` pairs serve as landmarks."""
    likeness = _Likeness(a, b, known)
    reach = _SLACK + min(abs(len(a) - len(b)), _MAX_DRIFT)
    best = np.zeros(len(b) + 1)
    rows = []
    for index in range(len(a)):
        middle = index * len(b) // len(a)
        low, high = max(0, middle - reach), min(len(b), middle + reach)
        above = np.maximum.accumulate(best[low : high + 1])
        paired = above[:-1] + likeness.of(index, low, high)
        row = best[low + 1 : high + 1] = np.maximum.accumulate(np.maximum(paired, above[1:]))
        moves = np.select([row == above[1:], row == paired], [_SKIP_A, _PAIR], _SKIP_B)
        rows.append((low, moves.astype(np.int8)))
    return {one: other for one, other in _walk_back(rows, len(b)) if one not in known}


def _walk_back(rows: Sequence[tuple[int, NDArray[np.int8]]], end: int) -> Iterable[tuple[int, int]]:
    for index, (low, moves) in reversed(list(enumerate(rows))):
        end = min(end, low + len(moves))
        while end > low and moves[end - low - 1] == _SKIP_B:
            end -= 1
        if end > low and moves[end - low - 1] == _PAIR:
            end -= 1
            yield index, end


class _Likeness:
    def __init__(self, a: Sequence[Traits], b: Sequence[Traits], known: Mapping[int, int]) -> None:
        both = [*a, *b]
        self._b_starts = len(a)
        self._known = known
        self._types = _coded(op.type for op in both)
        self._names = _coded(op.name for op in both)
        self._shapes = _coded(op.shapes for op in both)
        # A costly new op shrinks every share, and another device changes every cost: either may be alike.
        self._costs = np.array([[op.cost or 0 for op in both], [op.share or 0 for op in both]]) + 1e-9
        self._free = np.ones(len(b), dtype=bool)
        self._free[list(known.values())] = False

    def of(self, index: int, low: int, high: int) -> NDArray[np.float64]:
        """Of one op of A to a stretch of B's. A pair that cannot be is worth less than nothing."""
        if index in self._known:
            return np.where(np.arange(low, high) == self._known[index], _KNOWN, -1.0)
        stretch = slice(self._b_starts + low, self._b_starts + high)
        costs, cost = self._costs[:, stretch], self._costs[:, index, None]
        worth = (
            _TYPE
            + _SHAPES * (self._shapes[stretch] == self._shapes[index])
            + _COST * (np.minimum(costs, cost) / np.maximum(costs, cost)).max(axis=0)
            + _NAME * (self._names[stretch] == self._names[index])
        )
        return np.where(self._free[low:high] & (self._types[stretch] == self._types[index]), worth, -1.0)


def _coded(values: Iterable[Hashable]) -> NDArray[np.int64]:
    codes: dict[Hashable, int] = {}
    return np.array([codes.setdefault(value, len(codes)) for value in values], dtype=np.int64)
