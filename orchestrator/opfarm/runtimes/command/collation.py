"""Makes one result of what a bundle's program wrote in each round."""

from collections.abc import Sequence
from statistics import fmean, median

from opfarm.analysis.breakdown import fallback_notice, splits_graph
from opfarm.analysis.latency import summarize_latency
from opfarm.bundles.declaration import Declaration
from opfarm.errors import RuntimeFailure
from opfarm.runtimes.command.outputs import SEE_FILES, find_outputs, read_outputs
from opfarm.runtimes.command.placeholders import select
from opfarm.runtimes.rounds import Round, Setup
from opfarm.store.files import FileStore
from opfarm_protocol.base import Message, Notice
from opfarm_protocol.result import Fallback, Latency, LevelInfo, LoadTimes, Measurements, Op, Partition
from opfarm_protocol.spec import JobSpec

NEED_NO_PROOF = ("cpu", "cpuref")
# What an importer says of files from nowhere, or of one pass's latency.
_SAID_ANEW = ("profiled_latency", "backend_assumed")


class CommandPlan(Message):
    """Kept in `Setup.command`, so that the rounds can be read again without their bundle."""

    declaration: Declaration
    iterations: int | None = None
    """The last so many times of a round count. Null where the program chooses how often it runs."""


def read_round(
    declaration: Declaration, backend: str, done: Round, rounds: Sequence[Round], files: FileStore
) -> Measurements:
    """Raises unless every declared output is there, and none shows that the backend stood idle."""
    outputs = select(declaration, backend, profiled=done.purpose == "profile").outputs
    sources, missing = find_outputs(outputs, done, rounds, files)
    measured = read_outputs(sources)
    if backend.startswith("qnn") and any(notice.code == "backend_assumed" for notice in measured.warnings):
        _relabel(measured, backend)
    used = sorted({partition.backend for partition in measured.partitions})
    if used and backend not in used and backend not in NEED_NO_PROOF:
        raise RuntimeFailure(
            f"Nothing ran on {backend}: {declaration.programs()[0]}'s profile shows only {', '.join(used)}.",
            f"Check that the program was built with {backend}, and that the model suits it. {SEE_FILES}",
        )
    if missing:
        raise RuntimeFailure(
            f"{declaration.programs()[0]} left its declared output {missing[0]} missing or empty.",
            f"It may be built without profiling. {SEE_FILES}",
        )
    return measured


def timed_part(measured: Measurements, plan: CommandPlan) -> Latency:
    """One round's latency, without its warm-up."""
    program, latency = plan.declaration.programs()[0], measured.latency_us
    if latency is None:
        raise RuntimeFailure(f"{program}'s outputs hold no latency.", SEE_FILES)
    if plan.iterations and latency.count is not None and latency.count < plan.iterations:
        raise RuntimeFailure(
            f"{program} reported {latency.count} inferences, but was asked to time {plan.iterations}.",
            SEE_FILES,
        )
    kept = [times[-plan.iterations :] if plan.iterations else times for times in latency.rounds]
    return summarize_latency(kept, profiled=latency.profiled) or latency


def measure_command(spec: JobSpec, setup: Setup, rounds: Sequence[Round], files: FileStore) -> Measurements:
    plan = CommandPlan.model_validate(setup.command)
    timed, profiled = (
        [
            read_round(plan.declaration, spec.backend, done, rounds, files)
            for done in rounds
            if done.purpose == purpose
        ]
        for purpose in ("timed", "profile")
    )
    result = (profiled or timed)[-1].model_copy()
    version = result.runtime.version or setup.runtime.components.get(spec.runtime)
    emulated = setup.runtime.emulated or result.runtime.emulated
    result.runtime = setup.runtime.model_copy(update={"version": version, "emulated": emulated})
    result.latency_us = _pool([timed_part(each, plan) for each in timed])
    loads = [each.load_us.cold for each in timed if each.load_us.cold]
    result.load_us = LoadTimes(cold=timed[0].load_us.cold, warm=median(loads[1:]) if loads[1:] else None)
    firsts = [each.first_inference_us for each in timed if each.first_inference_us]
    result.first_inference_us = median(firsts) if firsts else None
    result.peak_memory_bytes = max(filter(None, (each.peak_memory_bytes for each in timed)), default=None)
    if not result.fallbacks and spec.backend not in NEED_NO_PROOF:
        result.fallbacks = _fallbacks(result.ops, spec.backend)
        result.warnings += filter(None, [fallback_notice(result.fallbacks, spec.backend)])
    if spec.level == "off":
        result.level, result.ops, result.phases, result.overheads = LevelInfo(delivered="off"), [], [], []
        result.warnings = [notice for notice in result.warnings if notice.code != "low_op_coverage"]
    cut = [notice for each in timed for notice in each.warnings if notice.code == "profile_cut_off"]
    result.warnings = [
        *(notice for notice in (*cut, *result.warnings) if notice.code not in _SAID_ANEW),
        *_caveats(
            plan.declaration.programs()[0], spec.backend, result, proven_when_timed=bool(timed[-1].partitions)
        ),
    ]
    return result


def _relabel(measured: Measurements, backend: str) -> None:
    """QNN's files do not always name the backend, but the command did."""
    labelled: list[Partition | Op] = [*measured.partitions, *measured.ops]
    for each in labelled:
        if each.backend.startswith("qnn"):
            each.backend = backend


def _fallbacks(ops: Sequence[Op], backend: str) -> list[Fallback]:
    """Some profiles do not say which backend was asked for, so their readers cannot name what fell off it."""
    order = [op.backend for op in ops]
    return [
        Fallback(**op.model_dump(), splits_graph=splits_graph(order, position, backend))
        for position, op in enumerate(ops)
        if op.backend not in (backend, "unknown") and not op.details.get("boundary")
    ]


def _pool(rounds: Sequence[Latency]) -> Latency:
    profiled = any(each.profiled for each in rounds)
    if all(each.rounds for each in rounds):
        pooled = summarize_latency([times for each in rounds for times in each.rounds], profiled=profiled)
        return pooled or rounds[0]
    if len(rounds) == 1:
        return rounds[0]
    # Only aggregates were printed, and percentiles cannot be pooled.
    means, medians, least, counts = (
        [value for each in rounds if (value := getattr(each, name)) is not None]
        for name in ("mean", "median", "min", "count")
    )
    counted = len(counts) == len(rounds)
    return Latency(
        mean=fmean(means, counts if counted else None) if len(means) == len(rounds) else None,
        median=median(medians) if len(medians) == len(rounds) else None,
        min=min(least) if len(least) == len(rounds) else None,
        count=sum(counts) if counted else None,
        profiled=profiled,
    )


def _caveats(program: str, backend: str, result: Measurements, *, proven_when_timed: bool) -> list[Notice]:
    latency = result.latency_us or Latency()
    accelerated = backend not in NEED_NO_PROOF
    said = {
        "profiled_latency": latency.profiled
        and f"{program} was timed with a profiler on, so latency includes the profiler's own cost.",
        "aggregates_only": not latency.rounds
        and f"{program} prints no single times, so there are no samples and no confidence interval.",
        "placement_unproven": accelerated
        and not result.partitions
        and f"Nothing that {program} wrote shows where the model ran. These figures may not be {backend}'s.",
        "placement_from_profile": accelerated
        and bool(result.partitions)
        and not proven_when_timed
        and f"Only {program}'s profiled pass proves that {backend} ran the model; its timed rounds cannot.",
    }
    return [Notice(code=code, message=message) for code, message in said.items() if message]
