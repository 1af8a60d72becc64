"""How each op changed between two results, and which ops account for a difference."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from opfarm.analysis.comparison.matching import match_ops
from opfarm.analysis.comparison.model import MatchedBy, OpChange, OpSide, TypeChange
from opfarm.units import format_us, total
from opfarm_protocol.result import Measurements, Op

MAX_CULPRITS = 5
_CULPRITS_PART = 0.1
"""Of all the time that ops gained, or lost, a culprit has at least this part."""
_TYPES_NAMED = 3


def op_changes(a: Measurements, b: Measurements) -> list[OpChange]:
    """The largest first. Where a side was not profiled, placement still tells what moved, came and went."""
    old, new = (a.ops, b.ops) if a.ops and b.ops else (_placed(a), _placed(b))
    if not old or not new:
        return []
    before, after = [_side(op, a) for op in old], [_side(op, b) for op in new]
    matches = {match.b: match for match in match_ops(old, new)}
    kept = {match.a for match in matches.values()}
    changes = [
        _change(before[found.a], side, found.by) if (found := matches.get(index)) else _change(None, side)
        for index, side in enumerate(after)
    ]
    changes += [_change(side, None) for index, side in enumerate(before) if index not in kept]
    return sorted(changes, key=lambda change: (-abs(change.delta_us or 0), -abs(change.delta_cycles or 0)))


def culprits_of(changes: Sequence[OpChange], *, slower: bool) -> list[OpChange]:
    """Op times come from one short pass and wander, so an op that came, went or moved is blamed first.

    Ops that came, went or moved alike, and are each too small to be blamed, are blamed as one group.
    """
    sign = 1 if slower else -1
    timed = any(change.delta_us for change in changes)

    def gain(change: OpChange) -> float:
        # An estimate follows the whole latency, so it counts only where the op's own cycles bear it out.
        if change.estimated and change.delta_cycles is not None and sign * change.delta_cycles <= 0:
            return 0
        return max(0.0, sign * ((change.delta_us if timed else change.delta_cycles) or 0))

    least = _CULPRITS_PART * sum(map(gain, changes))
    found = [change for change in changes if gain(change) >= least > 0]
    alike: dict[str, list[OpChange]] = defaultdict(list)
    for change in changes:
        if 0 < gain(change) < least and (event := _event_of(change)):
            alike[event].append(change)
    found += [_group(event, group) for event, group in alike.items() if sum(map(gain, group)) >= least]
    return sorted(found, key=lambda change: (_is_same_op(change), -gain(change)))[:MAX_CULPRITS]


def _event_of(change: OpChange) -> str | None:
    a, b = change.a, change.b
    if a and b:
        return f"{a.backend} → {b.backend}" if a.backend != b.backend else None
    return "new" if b else "gone"


def _group(event: str, members: Sequence[OpChange]) -> OpChange:
    """It has no `a` or `b`: its members are listed among all the changes."""
    types = [kind for kind, _ in Counter(member.type for member in members).most_common()]
    delta_us = total(member.delta_us for member in members)
    delta_cycles = total(member.delta_cycles for member in members)
    cost = format_us(abs(delta_us)) if delta_us else f"{abs(delta_cycles or 0):,.0f} cycles"
    first = members[0]
    return OpChange(
        name=f"{len(members)} {'moved' if first.status == 'matched' else first.status} ops",
        type=", ".join(types[:_TYPES_NAMED] + ["…"] * (len(types) > _TYPES_NAMED)),
        status=first.status,
        matched_by=None,
        a=None,
        b=None,
        delta_us=delta_us,
        estimated=any(member.estimated for member in members),
        delta_cycles=delta_cycles,
        summary=f"{event}, {cost} together: {first.name} and {len(members) - 1} more",
    )


def backend_changes(changes: Iterable[OpChange]) -> list[OpChange]:
    return [change for change in changes if change.a and change.b and change.a.backend != change.b.backend]


def type_changes(changes: Iterable[OpChange]) -> list[TypeChange]:
    """The largest first. Each op counts under its own type, whatever it was paired with."""
    groups: dict[str, tuple[list[OpSide], list[OpSide]]] = defaultdict(lambda: ([], []))
    for change in changes:
        if change.a:
            groups[change.a.type][0].append(change.a)
        if change.b:
            groups[change.b.type][1].append(change.b)
    made = [_type_change(kind, *sides) for kind, sides in groups.items()]
    return sorted(made, key=lambda change: -abs(change.delta_us or 0))


def cost_of(op: OpSide) -> str:
    """As it was measured: cycles stay cycles."""
    if op.time_us is not None:
        return format_us(op.time_us)
    return f"{op.cycles:,.0f} cycles" if op.cycles is not None else "fused" if op.fused else "not timed"


def _is_same_op(change: OpChange) -> bool:
    a, b = change.a, change.b
    return bool(a and b and (a.backend, a.type) == (b.backend, b.type))


def _placed(measured: Measurements) -> list[Op]:
    return [
        Op(name=node.name, type=node.type, backend=partition.backend, partition=index)
        for index, partition in enumerate(measured.partitions)
        for node in partition.nodes
    ]


def _side(op: Op, measured: Measurements) -> OpSide:
    latency_us = measured.latency_us and measured.latency_us.typical
    return OpSide(
        **op.model_dump(exclude={"details"}),
        fused=bool(op.details.get("fused")),
        estimated_us=op.share * latency_us if op.time_us is None and op.share and latency_us else None,
    )


def _time_us(op: OpSide | None) -> float | None:
    if op is None or op.fused:
        return 0.0
    return op.estimated_us if op.time_us is None else op.time_us


def _cycles(op: OpSide | None) -> float | None:
    return 0.0 if op is None or op.fused else op.cycles


def _delta(a: float | None, b: float | None) -> float | None:
    return None if a is None or b is None else b - a


def _change(a: OpSide | None, b: OpSide | None, by: MatchedBy | None = None) -> OpChange:
    sides = [side for side in (a, b) if side]
    timed = any(side.time_us is not None or side.estimated_us is not None for side in sides)
    delta_us = _delta(_time_us(a), _time_us(b)) if timed else None
    return OpChange(
        name=sides[-1].name,
        type=sides[-1].type,
        status="matched" if a and b else "added" if b else "removed",
        matched_by=by,
        a=a,
        b=b,
        delta_us=delta_us,
        estimated=delta_us is not None and any(side.estimated_us is not None for side in sides),
        delta_cycles=_delta(_cycles(a), _cycles(b)) if any(side.cycles for side in sides) else None,
        summary=_summary(a, b) if a and b else f"{'new' if b else 'gone'}, {cost_of(sides[0])}",
    )


def _summary(a: OpSide, b: OpSide) -> str:
    moves = [f"{old} → {new}" for old, new in ((a.type, b.type), (a.backend, b.backend)) if old != new]
    return ", ".join([*moves, f"{cost_of(a)} → {cost_of(b)}"])


def _type_change(kind: str, a: Sequence[OpSide], b: Sequence[OpSide]) -> TypeChange:
    a_us, b_us = (total(_time_us(op) for op in side if not op.fused) for side in (a, b))
    before, after = (0.0 if all(op.fused for op in side) else time for side, time in ((a, a_us), (b, b_us)))
    return TypeChange(
        type=kind,
        a_count=len(a),
        b_count=len(b),
        a_us=a_us,
        b_us=b_us,
        delta_us=None if a_us is b_us is None else _delta(before, after),
        estimated=any(op.estimated_us is not None for op in (*a, *b)),
        a_cycles=total(op.cycles for op in a),
        b_cycles=total(op.cycles for op in b),
    )
