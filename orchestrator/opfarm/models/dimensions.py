"""Settles the size of each dynamic dimension: the user's, a given array's, one derived from those, or 1."""

import ast
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from fractions import Fraction
from typing import Any

from opfarm.errors import SpecError, suggest
from opfarm.models.description import InputSlot
from opfarm_protocol.base import Notice
from opfarm_protocol.result import OutputCheck
from opfarm_protocol.spec import InputSpec

_LONGEST_FORMULA = 200
_LARGEST_SIZE = 2**63 - 1
_OPERATORS: dict[type[ast.AST], Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.USub: operator.neg,
}
# In lower case. Exporters write formulas with SymPy, which spells some of them `Max` and `Mod`.
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "floor": math.floor,
    "ceiling": math.ceil,
    "ceil": math.ceil,
    "min": min,
    "max": max,
    "mod": operator.mod,
}


class Formula:
    """A dimension's name, read as arithmetic on other dimensions. A plain name has no `terms`."""

    def __init__(self, name: str) -> None:
        self._tree: ast.expr | None = None
        self.terms: set[str] = set()
        with suppress(SyntaxError, ValueError):
            if len(name) <= _LONGEST_FORMULA:
                self._tree = ast.parse(name.strip(), mode="eval").body
        if self._tree and not isinstance(self._tree, ast.Name):
            parts = list(ast.walk(self._tree))
            called = [part.func for part in parts if isinstance(part, ast.Call)]
            self.terms = {part.id for part in parts if isinstance(part, ast.Name) and part not in called}

    def size(self, sizes: Mapping[str, int]) -> int | None:
        """Rounded down. None unless every term is known and the outcome can be a size."""
        value = self._exact(sizes)
        return math.floor(value) if value is not None and 0 <= value <= _LARGEST_SIZE else None

    def solve(self, size: int, sizes: Mapping[str, int]) -> dict[str, int]:
        """The one term that `sizes` lacks, if the formula is linear in it and can give `size`."""
        if len(unknown := self.terms - sizes.keys()) != 1:
            return {}
        (term,) = unknown
        at_0, at_1 = (self._exact({**sizes, term: trial}) for trial in (0, 1))
        if at_0 is None or at_1 is None or at_0 == at_1:
            return {}
        found = {term: math.ceil((size - at_0) / (at_1 - at_0))}
        return found if found[term] >= 0 and self.size({**sizes, **found}) == size else {}

    def _exact(self, sizes: Mapping[str, int]) -> Fraction | None:
        try:
            return _evaluate(self._tree, sizes) if self.terms else None
        except (KeyError, TypeError, ZeroDivisionError):
            return None


def _evaluate(part: ast.expr | None, sizes: Mapping[str, int]) -> Fraction:
    match part:
        case ast.Name(id=name):
            return Fraction(sizes[name])
        case ast.Constant(value=int(number)):
            return Fraction(number)
        case ast.UnaryOp(op=sign, operand=operand):
            function, operands = _OPERATORS[type(sign)], [operand]
        case ast.BinOp(left=left, op=sign, right=right):
            function, operands = _OPERATORS[type(sign)], [left, right]
        case ast.Call(func=ast.Name(id=name), args=operands, keywords=[]):
            function = _FUNCTIONS[name.lower()]
        case _:
            raise TypeError("not arithmetic")
    return Fraction(function(*(_evaluate(operand, sizes) for operand in operands)))


def free_dims(slots: Sequence[InputSlot]) -> list[str]:
    return list(dict.fromkeys(dim for slot in slots for dim in slot.shape or () if isinstance(dim, str)))


def settle_dims(
    slots: Sequence[InputSlot], dims: Mapping[str, int], given_shapes: Mapping[str, tuple[int, ...]]
) -> tuple[dict[str, int], list[Notice]]:
    free = {name: Formula(name) for name in free_dims(slots)}
    terms = {term for formula in free.values() for term in formula.terms}
    for name in dims:
        if name not in free and name not in terms:
            hint = suggest(name, list(free)) if free else "All of its shapes are fixed: leave --dim out."
            if any(slot.bounded for slot in slots):
                hint = "It states only upper bounds: give a smaller array with --input."
            raise SpecError(f"The model has no dynamic dimension {name!r}.", hint)
    sizes = dict(dims)
    for slot in slots:
        shape = given_shapes.get(slot.name)
        if shape is not None and slot.shape is not None and not _within_bounds(slot, shape):
            _bind(slot.name, slot.shape, shape, sizes)
    for name, formula in free.items():
        if name in sizes:
            sizes |= formula.solve(sizes[name], sizes)
    known = dict.fromkeys(free, 1) | sizes
    for name, formula in free.items():
        if name not in sizes and (size := formula.size(known)) is not None:
            sizes[name] = size
    defaulted = [name for name in free if name not in sizes]
    message = (
        f"Dynamic dimensions were set to 1: {', '.join(defaulted)}. "
        "Give real sizes with --dim NAME=N, since latency depends on them."
    )
    notices = [Notice(code="dim_defaulted", message=message)] if defaulted else []
    return {name: sizes.get(name, 1) for name in free}, notices


def empty_output_notices(
    dims: Mapping[str, int], inputs: Sequence[InputSpec], outputs: Sequence[OutputCheck]
) -> list[Notice]:
    """Judged by what came out, since a size of 0 is sound for some inputs, such as an empty cache."""
    empty = [output.name for output in outputs if 0 in output.shape]
    causes = [f"{name}=0" for name, size in dims.items() if size == 0]
    causes = causes or [f"the input {each.name!r}" for each in inputs if 0 in each.shape]
    if not (empty and causes):
        return []
    which = f"the output {empty[0]!r}" if len(empty) == 1 else f"{len(empty)} outputs, such as {empty[0]!r},"
    message = (
        f"A dimension of 0 ({', '.join(causes)}) left {which} empty, so the times may be of almost no work. "
        "Give a real size with --dim or --input."
    )
    return [Notice(code="empty_output", message=message)]


def _within_bounds(slot: InputSlot, shape: tuple[int, ...]) -> bool:
    bounds = [dim for dim in slot.shape or () if isinstance(dim, int)]
    return slot.bounded and len(bounds) == len(shape) and all(map(operator.le, shape, bounds))


def _bind(name: str, wanted: tuple[int | str, ...], shape: tuple[int, ...], sizes: dict[str, int]) -> None:
    shown = ", ".join(
        f"{dim}={sizes[dim]}" if isinstance(dim, str) and dim in sizes else str(dim) for dim in wanted
    )
    if len(wanted) != len(shape) or any(
        size != (sizes.setdefault(dim, size) if isinstance(dim, str) else dim)
        for dim, size in zip(wanted, shape, strict=True)
    ):
        raise SpecError(
            f"The input {name!r} needs the shape [{shown}], but its file has {list(shape)}.",
            "Reshape the array, or correct --dim.",
        )
