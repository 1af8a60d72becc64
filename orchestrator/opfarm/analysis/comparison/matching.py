"""Which op of one result is which op of another."""

import re
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

from opfarm.analysis.breakdown import plain_type
from opfarm.analysis.comparison.alignment import Traits, align
from opfarm.analysis.comparison.model import MatchedBy
from opfarm_protocol.result import Op

_ADDED_BY_RUNTIMES = re.compile(
    r"_token_[0-9]+|(?:_bn|_mul)?_nchwc$|^fused |/[A-Za-z]{1,40}Fusion/?"
    r"|[: ]OpId_[0-9]+(?: \((?:cycles|us)\))?"
)
_NUMBER = re.compile(r"[0-9]{1,18}")
_LAST_COUNTER = re.compile(r"_[0-9]+$")
_SYNONYMS = {
    **dict.fromkeys(("convolution", "convolution2d", "conv2d"), "conv"),
    **dict.fromkeys(("gemm", "fullyconnected", "linear", "addmm", "mm"), "matmul"),
}


@dataclass(frozen=True)
class OpMatch:
    a: int
    b: int
    by: MatchedBy


def match_ops(a: Sequence[Op], b: Sequence[Op]) -> list[OpMatch]:
    """By name where names can be trusted; the rest by type, shapes and order."""
    old, new = [_traits(op) for op in a], [_traits(op) for op in b]
    shifted = _renumbered_families(old, new)
    pairs: dict[int, int] = {}

    def claim(key: Callable[[Traits], Hashable]) -> None:
        taken = set(pairs.values())
        waiting: dict[Hashable, deque[int]] = defaultdict(deque)
        for index, traits in enumerate(new):
            if index not in taken and (found := key(traits)):
                waiting[found].append(index)
        for index, traits in enumerate(old):
            if index not in pairs and (queue := waiting.get(key(traits))):
                pairs[index] = queue.popleft()

    claim(lambda op: op.family not in shifted and (op.name, op.type))
    if len(pairs) < min(len(old), len(new)):
        pairs |= align(old, new, pairs)
    claim(lambda op: (op.name, op.type))  # It runs at another point now.
    claim(lambda op: not _NUMBER.search(op.name) and op.name)  # It was replaced by an op of another type.

    def matched_by(one: int, other: int) -> MatchedBy:
        if a[one].name == b[other].name:
            return "name"
        return "renamed" if old[one].name == new[other].name else "position"

    return [OpMatch(one, other, matched_by(one, other)) for one, other in sorted(pairs.items())]


def _traits(op: Op) -> Traits:
    kind = re.sub(r"[\W_]", "", plain_type(str(op.details.get("model_type", op.type)))).lower()
    name, kind = _ADDED_BY_RUNTIMES.sub("", op.name), _SYNONYMS.get(kind, kind)
    family = _NUMBER.sub("", _LAST_COUNTER.sub("", name)), kind
    shapes = repr([op.details.get("inputs"), op.details.get("outputs")])
    return Traits(name, kind, family, shapes, op.time_us or op.cycles, op.share)


def _renumbered_families(old: Sequence[Traits], new: Sequence[Traits]) -> set[tuple[str, str]]:
    """After an inserted op, an exporter's or a delegate's counter gives a name to another op."""
    names: dict[tuple[str, str], tuple[Counter[str], Counter[str]]] = defaultdict(
        lambda: (Counter(), Counter())
    )
    for side, ops in enumerate((old, new)):
        for op in ops:
            names[op.family][side][op.name] += 1
    return {family for family, sides in names.items() if _may_have_shifted(*sides)}


def _may_have_shifted(one: Counter[str], other: Counter[str]) -> bool:
    """A name that is missing from the middle of a count leaves the others as they were."""
    if one == other or not one or not other:
        return False
    if (one - other and other - one) or max((one | other).values()) > 1:
        return True
    return max(one | other, key=_numbers) not in one & other


def _numbers(name: str) -> list[int]:
    return [int(number) for number in _NUMBER.findall(name)]
