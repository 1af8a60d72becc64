"""What the reader of a comparison must know before trusting it."""

from collections.abc import Iterator, Sequence

from opfarm.analysis.ceilings import ceiling_change
from opfarm.analysis.comparison.model import Comparison
from opfarm_protocol.base import Notice
from opfarm_protocol.result import Measurements

_WHERE_IT_DIFFERS = {
    "runner": (
        "different_runners",
        "The two used different runners. The Python runner adds about 1 µs to an inference,"
        " and its peak memory includes the interpreter.",
    ),
    "unit": ("different_devices", "The two ran on different physical devices."),
    "inputs": ("different_inputs", "The two had inputs of different shapes or types."),
    "level": ("different_levels", "The two were profiled at different levels, so their ops may not pair up."),
}


def caveats_of(made: Comparison, a: Measurements, b: Measurements) -> list[Notice]:
    found = [*_of_the_method(made), *_of_the_ops(made, a, b), *_of_the_outputs(made, a, b)]
    found += [
        _WHERE_IT_DIFFERS[difference.name]
        for difference in made.differences
        if difference.name in _WHERE_IT_DIFFERS and difference.a and difference.b
    ]
    if change := ceiling_change(a.method, b.method):
        found.append(("different_ceilings", f"A and B were not allowed the same clocks. {change}"))
    for letter, side in (("A", a), ("B", b)):
        if wrong := [check.name for check in side.outputs if check.verdict in ("mismatch", "non_finite")]:
            found.append(("wrong_outputs", f"{letter} gave wrong or non-finite outputs: {', '.join(wrong)}."))
        if any(info.counted and "throttled" in info.flags for info in side.rounds):
            found.append(("throttled", f"{letter}'s latency includes rounds in which the device throttled."))
    return [Notice(code=code, message=message) for code, message in found]


def _of_the_method(made: Comparison) -> Iterator[tuple[str, str]]:
    a, b = made.a, made.b
    if made.emulated:
        yield "emulated", "Both ran on an emulator, so the ratio says nothing of real hardware."
    if not made.interleaved:
        yield (
            "not_interleaved",
            "The two ran at different times. The device may have drifted in between, which the interval"
            " cannot see. To rule that out, run them against each other.",
        )
    if who := _who([a.profiled, b.profiled]):
        unfair = (
            "" if a.profiled == b.profiled else " The other side's does not, so they are not like for like."
        )
        yield "profiled_latency", f"The latency of {who} includes a profiler's cost.{unfair}"
    if made.statistic and (who := _who([not a.round_medians_us, not b.round_medians_us])):
        yield (
            "aggregates_only",
            f"Only aggregates are known of {who}, so the ratio is of the {made.statistic}s.",
        )


def _of_the_outputs(made: Comparison, a: Measurements, b: Measurements) -> Iterator[tuple[str, str]]:
    if changed := [check.name for check in made.outputs if check.wrong]:
        yield (
            "outputs_differ",
            f"On the same inputs, these outputs of B differ from A's: {', '.join(changed)}.",
        )
    if left := [check.name for check in made.outputs if check.verdict == "not_compared"]:
        yield "outputs_not_compared", f"A has nothing to compare these outputs of B with: {', '.join(left)}."
    if a.outputs and b.outputs and not made.outputs:
        yield "outputs_not_compared", "The outputs were not compared, because the two had different inputs."


def _of_the_ops(made: Comparison, a: Measurements, b: Measurements) -> Iterator[tuple[str, str]]:
    if who := _who([not a.ops, not b.ops], "or"):
        yield (
            "no_op_times",
            f"No op of {who} was timed, so none can be blamed. Profile at `--level detailed`.",
        )
    if any(change.estimated for change in made.ops):
        yield (
            "estimated_op_times",
            "Ops on the accelerator have cycles but no time. A time given for one is an estimate:"
            " its share of the latency.",
        )


def _who(concerned: Sequence[bool], word: str = "and") -> str:
    return f" {word} ".join(letter for letter, is_so in zip("AB", concerned, strict=True) if is_so)
