"""One spec within an attempt: the job's own, or its baseline."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from statistics import median

from opfarm.analysis.conditions import (
    RoundConditions,
    Sensors,
    as_series,
    ceilings_of,
    merge_readings,
    read_trace,
)
from opfarm.analysis.latency import turn_medians
from opfarm.analysis.steadiness import drift_of, slice_run
from opfarm.errors import OpfarmError
from opfarm.execution import pacing
from opfarm.execution.context import SUSTAINED, Account, AttemptContext, Pause
from opfarm.execution.held_device import AttemptDevice, PlannedRound
from opfarm.execution.output_rounds import run_output_rounds
from opfarm.runtimes.base import Driver
from opfarm.runtimes.generation import in_generations
from opfarm.runtimes.rounds import CONDITIONS, Command, Loop, Round
from opfarm.store.database import Store
from opfarm.units import format_us
from opfarm_protocol.base import Notice
from opfarm_protocol.conditions import Flag, Method, RoundInfo, SustainedPoint
from opfarm_protocol.records import FirstInference, Samples

_MOST_CONDITIONS_BYTES = 10**8
_SERIES_POINTS = 120
_SUSTAINED_ITERATIONS = 500_000
"""Bounds a spool. A model that is faster than this takes several processes, back to back."""


@contextmanager
def blaming(prefix: str) -> Iterator[None]:
    """Say so when it is the baseline that failed."""
    try:
        yield
    except OpfarmError as error:
        if prefix:
            error.message = f"The baseline: {error.message}"
        raise


@dataclass(frozen=True)
class TimedRound:
    info: RoundInfo
    cost_s: float
    turn_medians_ns: list[float]
    """Empty for a whole round."""


class AttemptSide:
    def __init__(self, driver: Driver, device: AttemptDevice, context: AttemptContext) -> None:
        self.spec = driver.spec
        self._driver = driver
        self.device = device
        self._context = context
        self._rounds: list[RoundInfo] = []
        self._timed: list[Round] = []
        self._traces: list[RoundConditions] = []
        self._inherited = {done.name for done in context.journal.rounds}
        self._first_us = 0.0
        self._sustained: list[SustainedPoint] = []

    @property
    def runs_own_program(self) -> bool:
        return self._driver.setup.command is not None

    def next_command(self, earlier: Sequence[pacing.RoundSet]) -> Command | None:
        """What the next round would run. None if it has been run."""
        name = pacing.round_name(earlier)
        loop = in_generations(
            self.spec,
            pacing.timed_loop(self.spec, earlier, self._first_us, self._last_median_us(), shared=True),
        )
        return self._command(name, loop)

    def has_run(self, earlier: Sequence[pacing.RoundSet]) -> bool:
        return self.device.finished(pacing.round_name(earlier)) is not None

    def timed(self, earlier: Sequence[pacing.RoundSet], certain: Mapping[str, str]) -> TimedRound:
        """Run the next round, unless the journal has it. `certain` is from `pacing.certain_rounds`."""
        loop = in_generations(
            self.spec, pacing.timed_loop(self.spec, earlier, self._first_us, self._last_median_us())
        )
        if not self.has_run(earlier):
            may_end = pacing.may_end_with(len(certain), self.spec, earlier)
            self.device.expect([*self._series(certain, loop), *(self._profiled_pass() if may_end else ())])
        done, cost_s = self._run(pacing.round_name(earlier), loop)
        pause = self._context.journal.pauses[pacing.pause_name(earlier)]
        self._timed.append(done)
        firsts = done.records(self.device.files, FirstInference)
        self._first_us = firsts[0].time_ns / 1000 if firsts else 0
        self._traces.append(self._trace(done))
        batches = done.records(self.device.files, Samples)
        self._rounds.append(info := self._judge(batches, len(earlier) + 1, self._traces[-1], pause))
        turns: dict[int, list[int]] = {}
        for batch in batches:
            if batch.turn:
                turns.setdefault(batch.turn, []).extend(batch.times_ns)
        info.turns = len(turns) or None
        return TimedRound(info, cost_s, turn_medians(list(turns.values())))

    def log_round(self, info: RoundInfo) -> None:
        """Unless an earlier worker ran that round."""
        name = f"{self.device.prefix}round-{info.number}"
        if name not in self._inherited:
            figure = f"median {format_us(info.median_us)}" if info.median_us else "done"
            self._context.log(f"{name}: {', '.join([figure, *info.flags])}.")

    def warn(self, notice: Notice) -> None:
        self._driver.setup.warnings.append(notice)

    def profile(self, store: Store) -> None:
        with blaming(self.device.prefix):
            self._run_profile()
            run_output_rounds(self._driver, self._timed[0], store, self._context.log)

    def sustain(self, duration_s: float) -> None:
        number, spent_s = 0, 0.0
        while spent_s < duration_s:
            number += 1
            budget_ms = round(1000 * (duration_s - spent_s))
            most = max(1, _SUSTAINED_ITERATIONS // (self.spec.decode or 1))
            loop = Loop(iterations=most, min_iterations=1, budget_ms=budget_ms)
            done, cost_s = self._run(f"{SUSTAINED}{number}", loop)
            times_us = _samples(done.records(self.device.files, Samples))[1]
            # After an adoption the host has seen only the end of the round, so the samples tell better.
            took_s = max(cost_s, sum(times_us) / 1e6)
            span_s = (spent_s, spent_s + took_s)
            # Conditions are read once a second, so a shorter slice would often have none.
            slices = max(1, int(took_s / max(1, duration_s / _SERIES_POINTS)))
            self._sustained += slice_run(times_us, self._trace(done).readings, span_s, slices)
            spent_s += took_s

    def account(self, stopped: str, interleaving: str | None) -> Account:
        held = {trace.clocks_held for trace in self._traces}
        clocks_held = held.pop() if len(held) == 1 else None
        readings = [reading for trace in self._traces for reading in trace.readings]
        step = max(1, len(self._sustained) // _SERIES_POINTS)
        counted = [trace for trace, info in zip(self._traces, self._rounds, strict=True) if info.counted]
        ceilings = ceilings_of(counted, self._sensors)
        return Account(
            method=Method(
                stopped=stopped,
                interleaving=interleaving,
                cpus=self.device.cpus,
                clocks_held=clocks_held,
                ceilings=ceilings,
            ),
            rounds=self._rounds,
            conditions=as_series(readings, _SERIES_POINTS),
            sustained=self._sustained[::-step][::-1],
        )

    @property
    def _sensors(self) -> Sensors:
        return self._context.journal.sensors or Sensors()

    def _command(self, name: str, loop: Loop) -> Command | None:
        with blaming(self.device.prefix):
            return self.device.command_of(name, lambda: self._driver.timed(name, loop))

    def _series(self, certain: Mapping[str, str], loop: Loop) -> Iterator[PlannedRound]:
        """Only the first may keep its outputs."""
        for name, pause in certain.items():
            if command := self._command(name, loop):
                yield PlannedRound(name, "timed", command, pause)
            loop = replace(loop, keep_outputs=False)

    def _run_profile(self) -> None:
        """Its loop rests on the first round, so that it is the same if the pass was sent ahead."""
        loop = pacing.profiled_loop(self.spec, self._rounds[0].median_us if self._rounds else None)
        self._driver.profile(Loop(iterations=1, min_iterations=1) if self.spec.prompt else loop)

    def _profiled_pass(self) -> Iterator[PlannedRound]:
        """Unless it has run, or needs another round first. At level `off`, only a timed round can tell."""
        if self._rounds or self.spec.level != "off":
            first = self.device.first_round_of(self._run_profile)
            if first and first.purpose == "profile" and not self.device.finished(first.name):
                yield first

    def _run(self, name: str, loop: Loop) -> tuple[Round, float]:
        with blaming(self.device.prefix):
            done = self._driver.timed(name, loop)
        return done, self._context.journal.elapsed_s[self.device.prefix + name]

    def _judge(
        self, batches: Sequence[Samples], number: int, trace: RoundConditions, pause: Pause
    ) -> RoundInfo:
        warmup, times_us, cpus = _samples(batches)
        drift, during = drift_of(_whole_runs(times_us, self.spec.decode or 1)), merge_readings(trace.readings)
        flags: list[Flag | None] = ["throttled" if during.throttled else None, drift.flag if drift else None]
        return RoundInfo(
            number=number,
            median_us=median(times_us) if times_us else None,
            flags=[*filter(None, flags), *pause.unmet],
            warmup=self.spec.warmup if self._driver.setup.command else warmup // (self.spec.decode or 1),
            drift=drift.ratio if drift else None,
            waited_s=sum(pause.waited_s.values()),
            battery_percent=pause.battery_percent,
            idle_load=pause.idle_load,
            screen_on=pause.screen_on,
            ran_on_cpus=cpus or None,
            **during.model_dump(exclude={"time_s"}),
        )

    def _trace(self, done: Round) -> RoundConditions:
        text, file = "", done.find(CONDITIONS)
        if file and file.size_bytes <= _MOST_CONDITIONS_BYTES:
            text = self.device.files.path(file.sha256).read_text(errors="replace")
        return read_trace(text, self._sensors, self.device.cpus)

    def _last_median_us(self) -> float | None:
        return self._rounds[-1].median_us if self._rounds else None


def _samples(batches: Sequence[Samples]) -> tuple[int, list[float], list[int]]:
    """The count of warm-up inferences, the timed ones in µs, and the CPUs that those ran on."""
    timed = [time / 1000 for batch in batches if batch.phase == "timed" for time in batch.times_ns]
    cpus = {cpu for batch in batches if batch.phase == "timed" for cpu in batch.cpus}
    return sum(len(batch.times_ns) for batch in batches) - len(timed), timed, sorted(cpus)


def _whole_runs(times_us: list[float], steps: int) -> list[float]:
    """Decode steps slow down as the cache grows, so only whole generations can show a drift."""
    return (
        times_us if steps == 1 else [sum(times_us[at : at + steps]) for at in range(0, len(times_us), steps)]
    )
