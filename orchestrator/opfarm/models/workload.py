"""Finds what the values of a model's inputs decide: a branch, a loop's count or an output's size."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto

from opfarm.models.description import InputSlot
from opfarm_protocol.base import Notice

Operands = Mapping[str, slice]
"""By op type, some of its inputs."""
FIRST, SECOND, LATER, ALL = slice(1), slice(1, 2), slice(1, None), slice(None)
NONE = slice(0)
_NAMED_INPUTS = 5


@dataclass(frozen=True)
class OpRules:
    """A format's exceptions to the rule that an op makes values from values, and sizes from sizes."""

    sizing: Operands
    """Their values set the size of the op's outputs."""
    counts: Operands
    """They fail the op, or empty its outputs, if they are below 1."""
    divisors: Operands
    """They fail the op at 0, which is what a cast to integers makes of a fraction."""
    carried: Operands
    """The op passes their values on."""
    measuring: Collection[str]
    """Ops whose values come from the size of their input alone."""
    sized_by: Operands
    """Only their sizes bear on the size of the op's outputs."""


class _Aspect(Enum):
    VALUES = auto()
    SIZE = auto()
    COPY = auto()
    """Its values, where they arrive unchanged."""
    TRUNCATED = auto()
    """Its values, where they arrive through a cast to integers."""


_Fact = tuple[_Aspect, Hashable]


class DataFlow:
    """What each tensor's values and size depend on. Ops may come in any order, and form cycles."""

    def __init__(self, rules: OpRules) -> None:
        self._rules = rules
        self._sources: dict[_Fact, list[_Fact]] = defaultdict(list)
        self._choices: list[tuple[_Fact, str]] = []
        self._counts: list[_Fact] = []

    def add_op(
        self, kind: str, inputs: Sequence[Hashable], outputs: Sequence[Hashable], *, truncates: bool = False
    ) -> None:
        rules, op = self._rules, object()
        read = _Aspect.SIZE if kind in rules.measuring else _Aspect.VALUES
        self._sources[_Aspect.VALUES, op] = [(read, tensor) for tensor in inputs]
        carried = inputs[rules.carried.get(kind, NONE)]
        self._sources[_Aspect.COPY, op] = [(_Aspect.COPY, tensor) for tensor in carried]
        uncast = _Aspect.COPY if truncates else _Aspect.TRUNCATED
        self._sources[_Aspect.TRUNCATED, op] = [(uncast, tensor) for tensor in carried]
        self._sources[_Aspect.SIZE, op] = [
            *((_Aspect.SIZE, tensor) for tensor in inputs[rules.sized_by.get(kind, ALL)]),
            *((_Aspect.VALUES, tensor) for tensor in inputs[rules.sizing.get(kind, NONE)]),
        ]
        self._counts += [(_Aspect.COPY, tensor) for tensor in inputs[rules.counts.get(kind, NONE)]]
        self._counts += [(_Aspect.TRUNCATED, tensor) for tensor in inputs[rules.divisors.get(kind, NONE)]]
        self.pass_on([op] * len(outputs), outputs)

    def pass_on(self, sources: Sequence[Hashable], targets: Sequence[Hashable]) -> None:
        """Each target is the source in its place, under another name."""
        for source, target in zip(sources, targets, strict=False):
            for aspect in _Aspect:
                self._sources[aspect, target].append((aspect, source))

    def add_choice(self, tensors: Sequence[Hashable], what: str) -> None:
        """Their values choose `what`."""
        self._choices += [((_Aspect.VALUES, tensor), what) for tensor in tensors]

    def add_output(self, tensor: Hashable, name: str) -> None:
        self._choices.append(((_Aspect.SIZE, tensor), f"the size of the output {name!r}"))

    def marked(self, slots: Sequence[InputSlot], tensors: Sequence[Hashable]) -> list[InputSlot]:
        """The slots, each with the first choice that its tensor makes, and whether that is a count."""
        seen: set[_Fact] = set()
        chosen = {fact: what for start, what in self._choices for fact in self._behind([start], seen)}
        counts = set(self._behind(self._counts, set()))
        return [
            replace(slot, chooses=chosen.get((_Aspect.VALUES, t)), is_count=(_Aspect.COPY, t) in counts)
            for slot, t in zip(slots, tensors, strict=True)
        ]

    def _behind(self, starts: Sequence[_Fact], seen: set[_Fact]) -> Iterator[_Fact]:
        waiting = list(starts)
        while waiting:
            if (fact := waiting.pop()) not in seen:
                seen.add(fact)
                waiting += self._sources.get(fact, ())
                yield fact


def workload_notices(generated: Sequence[InputSlot]) -> Iterator[Notice]:
    choosers: dict[str, list[str]] = defaultdict(list)
    for slot in generated:
        if slot.chooses:
            choosers[slot.chooses].append(slot.name)
    for what, names in choosers.items():
        more = f" and {len(names) - _NAMED_INPUTS} more" if len(names) > _NAMED_INPUTS else ""
        yield Notice(
            code="input_chose_workload",
            message=f"The generated values of {', '.join(map(repr, names[:_NAMED_INPUTS]))}{more} chose "
            f"{what}, so real inputs may take another time. Give real ones with --input {names[0]}=FILE.npy.",
        )
