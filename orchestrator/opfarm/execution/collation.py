"""Makes an attempt's measurements from its raw files, with no device."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from statistics import median
from typing import get_args

from opfarm.analysis.ceilings import describe_ceilings, name_cpus, usable_ceilings
from opfarm.analysis.coverage import coverage_notices
from opfarm.analysis.generation import in_phase, summarize_generation
from opfarm.analysis.latency import summarize_latency
from opfarm.analysis.outputs import output_notices
from opfarm.errors import OpfarmError, RuntimeFailure, SpecError
from opfarm.execution.context import BASELINE, SUSTAINED, Account, Journal
from opfarm.execution.output_checks import SideRounds, check_outputs, compare_sides
from opfarm.execution.side import blaming
from opfarm.models.dimensions import empty_output_notices
from opfarm.runtimes.registry import runtime_named
from opfarm.runtimes.rounds import Round, Setup
from opfarm.store.files import FileStore
from opfarm_protocol.base import Notice
from opfarm_protocol.conditions import SPOILING_FLAGS
from opfarm_protocol.records import FirstInference, Generated, Loaded, Memory, RuntimeOpened, Samples
from opfarm_protocol.result import (
    Baseline,
    InputInfo,
    LevelInfo,
    LoadTimes,
    Measurements,
    ModelInfo,
    Phase,
)
from opfarm_protocol.spec import JobSpec, Level

_UNMET = {
    "hot": "The device was still hot after the longest wait. Cool it, or raise --max-wait.",
    "low_battery": "The battery was low, and a low battery can limit the clocks. Charge the device.",
}
_LEVELS: tuple[Level, ...] = get_args(Level)


def caveats_of(spec: JobSpec, account: Account) -> Iterator[Notice]:
    counted = [done for done in account.rounds if done.counted]
    flags = {flag for done in counted for flag in done.flags}
    if spoiled := [done for done in counted if SPOILING_FLAGS.intersection(done.flags)]:
        yield Notice(
            code="flagged_rounds",
            message=f"Too few rounds were clean, so the figures include {len(spoiled)} of {len(counted)} "
            f"flagged as {', '.join(sorted(flags & SPOILING_FLAGS))}.",
        )
    yield from (Notice(code=flag, message=message) for flag, message in _UNMET.items() if flag in flags)
    if capped := [ceiling for ceiling in usable_ceilings(account.method) if ceiling.capped]:
        yield Notice(
            code="clock_capped",
            message=f"The clock was capped below the chip's maximum: {describe_ceilings(capped)}. "
            "Battery saving, heat, a screen that is off or the maker's own policy can do that.",
        )
    pinned, used = account.method.cpus, {cpu for done in counted for cpu in done.ran_on_cpus or ()}
    if pinned and (others := sorted(used.difference(pinned))):
        yield Notice(
            code="left_cluster",
            message=f"The runner was pinned to {name_cpus(pinned)}, but ran on {name_cpus(others)} for some "
            "or all of the time. The system may have paused the cluster, or the runtime moved the thread.",
        )
    if spec.hold_clocks and account.method.clocks_held is None:
        yield Notice(
            code="clocks_not_held",
            message="The clocks were not held. That takes write access to cpufreq's scaling_governor, "
            "or a fixed-performance mode (Android 11 and later) that really moves the clocks' limits.",
        )


def collate(spec: JobSpec, journal: Journal, files: FileStore) -> Measurements | None:
    own = [done for done in journal.rounds if not done.name.startswith(BASELINE)]
    if not (journal.accounts and journal.setup):
        return _collate_failure(spec, journal.setup, own, files)
    measured = _collate_success(spec, journal.setup, own, journal.accounts[0], files)
    if spec.baseline and journal.baseline_setup:
        rounds = [
            done.model_copy(update={"name": done.name.removeprefix(BASELINE)})
            for done in journal.rounds
            if done.name.startswith(BASELINE)
        ]
        with blaming(BASELINE):
            other = _collate_success(
                spec.baseline, journal.baseline_setup, rounds, journal.accounts[1], files
            )
        measured.baseline = Baseline(
            model=ModelInfo(name=spec.baseline.model.name, sha256=spec.baseline.model.sha256),
            dims=spec.baseline.dims,
            inputs=[InputInfo.model_validate(given.model_dump()) for given in spec.baseline.inputs],
            measurements=other,
            compared_outputs=compare_sides(_by_name(spec.baseline, rounds), _by_name(spec, own), files),
        )
    return measured


def _by_name(spec: JobSpec, rounds: Sequence[Round]) -> SideRounds:
    return SideRounds(spec, {done.name: done for done in rounds})


def _collate_success(
    spec: JobSpec, setup: Setup, rounds: Sequence[Round], account: Account, files: FileStore
) -> Measurements:
    rounds = [done for done in rounds if not done.name.startswith(SUSTAINED)]
    left_out = {f"round-{info.number}" for info in account.rounds if not info.counted}
    counted = [done for done in rounds if done.name not in left_out]
    try:
        if setup.runtime.runner == "command":
            from opfarm.runtimes.command.collation import measure_command

            measured = measure_command(spec, setup, counted, files)
            if not account.rounds[0].counted:
                measured.load_us.cold = None
        else:
            measured = _from_records(spec, setup, rounds, counted, files)
    except SpecError as error:  # A reader blames its caller, but the runtime wrote these files.
        raise RuntimeFailure(error.message, "`opfarm job fetch JOB` gives the raw files.") from error
    _settle_level(measured, spec.level)
    warnings = [*_about_origin(measured, rounds), *spec.warnings, *setup.warnings, *measured.warnings]
    warnings += caveats_of(spec, account)
    measured.warnings = list({(notice.code, notice.message): notice for notice in warnings}.values())
    return measured.model_copy(update=dict(account))


def _collate_failure(
    spec: JobSpec, setup: Setup | None, rounds: Sequence[Round], files: FileStore
) -> Measurements | None:
    """What a failed attempt can still say: its runtime and its placement, but never a time."""
    if setup is None:
        return None
    measured = Measurements(runtime=setup.runtime, level=LevelInfo(requested=spec.level))
    measured.runtime.version = _version(rounds, files)
    measured.warnings = list(spec.warnings)
    if rounds and setup.runtime.runner != "command":
        with suppress(OpfarmError):
            measured.partitions = runtime_named(spec.runtime).collate(spec, rounds, files).partitions
    return measured


def _from_records(
    spec: JobSpec, setup: Setup, rounds: Sequence[Round], counted: Sequence[Round], files: FileStore
) -> Measurements:
    """A flagged round gives no figure, but may still hold the cold load and the outputs."""
    timed = [done for done in counted if done.purpose == "timed"]
    breakdown = runtime_named(spec.runtime).collate(
        spec, [done for done in rounds if done.purpose != "layers"], files
    )
    samples = [
        [
            time / 1000
            for batch in done.records(files, Samples)
            if batch.phase == "timed"
            for time in batch.times_ns
        ]
        for done in timed
    ]
    firsts = [record.time_ns / 1000 for done in timed for record in done.records(files, FirstInference)]
    memory = [record for done in timed for record in done.records(files, Memory)]
    outputs, unchecked = check_outputs(_by_name(spec, rounds), files)
    version = _version(rounds, files) or setup.runtime.version or setup.runtime.components.get(spec.runtime)
    reported = {k: v for r in timed[0].records(files, RuntimeOpened) for k, v in r.components.items()}
    measured = Measurements(
        runtime=setup.runtime.model_copy(
            update={"version": version, "components": setup.runtime.components | reported}
        ),
        level=LevelInfo(delivered=breakdown.level),
        latency_us=summarize_latency(samples, profiled=setup.profiled_latency),
        load_us=_load_times(rounds, breakdown.phases, files),
        first_inference_us=median(firsts) if firsts else None,
        peak_memory_bytes=max(filter(None, (m.peak_memory_bytes for m in memory)), default=None),
        peak_dma_bytes=max(filter(None, (m.peak_dma_bytes for m in memory)), default=None),
        ops=breakdown.ops,
        partitions=breakdown.partitions,
        fallbacks=breakdown.fallbacks,
        phases=breakdown.phases,
        overheads=breakdown.possible_overheads(),
        accelerator=breakdown.accelerator,
        outputs=outputs,
        layers=setup.layers,
        warnings=[
            *breakdown.warnings,
            *output_notices(outputs),
            *unchecked,
            *empty_output_notices(spec.dims, spec.inputs, outputs),
        ],
    )
    if spec.prompt and spec.decode:
        measured.generation, notices = summarize_generation(
            [done.records(files, Generated) for done in timed],
            prompt=spec.prompt,
            decode=spec.decode,
            depth=spec.depth or 0,
        )
        measured.warnings += notices
    of_latency = in_phase(measured, "decode") if measured.generation else measured
    measured.warnings += coverage_notices(of_latency, breakdown.inference_times_us)
    return measured


def _version(rounds: Sequence[Round], files: FileStore) -> str | None:
    """A reference may run on another runtime, so its rounds do not tell."""
    own = (done for done in rounds if done.purpose in ("compile", "timed", "profile"))
    return next((r.version for done in own for r in done.records(files, RuntimeOpened) if r.version), None)


def _load_times(rounds: Sequence[Round], phases: Sequence[Phase], files: FileStore) -> LoadTimes:
    def loads(chosen: Sequence[Round]) -> list[float]:
        return [record.time_ns / 1000 for done in chosen for record in done.records(files, Loaded)]

    timed = loads([done for done in rounds if done.purpose == "timed"])
    if rounds[0].purpose == "compile":
        cold, warm = [] if rounds[0].reused else loads(rounds[:1]), timed
    else:
        cold, warm = timed[:1], timed[1:]
    compiling = [p.time_us for p in phases if p.parent is None and p.name == "finalize"]
    return LoadTimes(
        cold=cold[0] if cold else None,
        warm=median(warm) if warm else None,
        compile=sum(compiling) if compiling else None,
    )


def _settle_level(measured: Measurements, requested: Level) -> None:
    delivered = min(measured.level.delivered or "off", requested, key=_LEVELS.index)
    measured.level = LevelInfo(requested=requested, delivered=delivered)
    if delivered != requested:
        message = f"Level {requested} was asked for, but this runtime and backend delivered {delivered}."
        measured.warnings.append(Notice(code="level_downgraded", message=message))


def _about_origin(measured: Measurements, rounds: Sequence[Round]) -> list[Notice]:
    notices = []
    if measured.runtime.emulated:
        message = "This ran on an emulator. Placement and outputs hold; times and cycles are not hardware's."
        notices.append(Notice(code="emulated", message=message))
    if rounds[0].reused:
        message = (
            "An earlier job's context binary was used: compile times are that job's, and no load was cold."
        )
        notices.append(Notice(code="context_reused", message=message))
    return notices
