"""Plays rounds: one call checks that the device is ready, launches, follows and brings the small files."""

import math
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby

from opfarm.errors import DeviceError
from opfarm.execution.context import AttemptContext
from opfarm.execution.readiness import Readiness
from opfarm.execution.supervisor import Supervisor
from opfarm.execution.transcript import Transcript
from opfarm.transports.base import Completed, Transport
from opfarm.transports.call import last_words
from opfarm.units import format_us
from opfarm_protocol.records import FirstInference, Loaded, Record, Samples

_SILENCE_S = 30
_BUSY_PAUSE_S = 0.25
_LAST_WORDS_BYTES = 4096


@dataclass(frozen=True)
class Launch:
    name: str
    script: str
    timed: bool
    pause: str | None = None
    """The name of the pause that the round needs, if any."""


@dataclass(frozen=True)
class Series:
    """Rounds that each start once the last has succeeded."""

    launches: Sequence[Launch]
    hold_clocks: bool
    doing: str = "loading"
    meanwhile: Callable[[], None] = lambda: None
    """Called once each round is launched. It must leave the device alone."""


def folder_of(name: str) -> str:
    """The device keeps every round at one depth."""
    return name.replace("/", "-")


class Player:
    def __init__(self, supervisor: Supervisor, readiness: Readiness, context: AttemptContext) -> None:
        self._supervisor = supervisor
        self._readiness = readiness
        self._context = context
        self._runs: Counter[tuple[str, str]] = Counter()

    def play(self, series: Series, transcript: Transcript) -> None:
        """Returns once the first round has ended. The others follow while nothing is in their way."""
        journal, waited = self._context.journal, False
        pause = series.launches[0].pause
        while not transcript.rounds:
            if pause and (journal.sensors is None or transcript.refusal == "unready"):
                self._readiness.wait(pause)
            elif transcript.refusal == "busy":
                if not waited:
                    self._context.log("Something else holds the device's lock; waiting for it.")
                waited = True
                self._context.progress("waiting for the device's lock")
                time.sleep(_BUSY_PAUSE_S)
            check = self._readiness.check() if pause and pause not in journal.pauses else ""
            call = partial(self._call, series, series.launches[: None if check else 1], check, transcript)
            while not self._supervisor.link.call(call):  # Only the follower died; the round may be going on.
                time.sleep(_BUSY_PAUSE_S)
        self._note_pauses(series, transcript)

    def _note_pauses(self, series: Series, transcript: Transcript) -> None:
        for played, launch in zip(transcript.rounds, series.launches, strict=False):
            if launch.pause and played.has_ended:
                self._readiness.note(launch.pause, played.survey)

    def _call(
        self,
        series: Series,
        launches: Sequence[Launch],
        check: str,
        transcript: Transcript,
        transport: Transport,
    ) -> bool:
        """Whether it has no more to hear. After a lost link, it goes on from where it was."""
        ended = [played for played in transcript.rounds if played.has_ended]
        if len(ended) == len(launches) or not all(played.exited_well for played in ended):
            return True
        context, said, begun = self._context, bytearray(), len(transcript.rounds)

        def on_output(chunk: bytes) -> None:
            nonlocal begun
            records = transcript.feed(chunk)
            if begun < len(transcript.rounds):
                self._supervisor.confirm()
                context.progress(f"{launches[len(transcript.rounds) - 1].name}: {series.doing}")
                if not begun:
                    context.save()  # Only now, so that the device does not wait for the database.
                begun = len(transcript.rounds)
                self._note_pauses(series, transcript)
                series.meanwhile()
            for record in records:
                self._show(launches[begun - 1].name, record)
            on_aside(b"")

        def on_aside(chunk: bytes) -> None:
            said[:] = (said + chunk)[-_LAST_WORDS_BYTES:]
            self._supervisor.link.alive()
            context.check()

        words = self._words(launches[len(ended) :], series.hold_clocks, check)
        script = self._supervisor.script("play", *transcript.resume(), *words)
        code = transport.stream(
            script, on_output, on_aside, idle_s=_SILENCE_S, gather=True, functions=self._supervisor.path
        )
        if not transcript.rounds:
            self._supervisor.answer(Completed(code or int(not transcript.refusal), b"", bytes(said)))
        elif not transcript.rounds[-1].has_ended:
            if code:
                return False
            raise DeviceError(
                f"The runner's files cannot be listed: {last_words(said)}",
                "`opfarm doctor DEVICE` checks the device.",
            )
        return True

    def _words(self, launches: Sequence[Launch], hold_clocks: bool, check: str) -> list[object]:
        """For `play`. Rounds that are alike share theirs."""
        sensors = self._context.journal.sensors
        words: list[object] = []
        for (script, timed), alike in groupby(launches, lambda launch: (launch.script, launch.timed)):
            words += [
                " ".join(folder_of(launch.name) for launch in alike),
                math.ceil(self._context.remaining_s),
                script,
                " ".join(sensors.sources() if sensors and timed else []),
                "hold" if hold_clocks else "",
                check if timed else "",
            ]
        return words

    def _show(self, name: str, record: Record) -> None:
        if isinstance(record, Loaded):
            self._context.progress(f"{name}: loaded in {format_us(record.time_ns / 1000)}")
        elif isinstance(record, FirstInference):
            self._context.progress(f"{name}: first inference took {format_us(record.time_ns / 1000)}")
        elif isinstance(record, Samples) and record.times_ns:
            self._runs[name, record.phase] += len(record.times_ns)
            count, last = self._runs[name, record.phase], format_us(record.times_ns[-1] / 1000)
            self._context.progress(f"{name}: {count} {record.phase} runs, last {last}")
