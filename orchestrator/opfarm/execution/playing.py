"""Plays rounds: one call checks that the device is ready, launches, follows and brings the small files."""

import math
import time
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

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
class Series:
    """Rounds that run one script, each once the last has succeeded."""

    rounds: Mapping[str, str | None]
    """By name, the pause that each one needs, if any."""
    script: str
    timed: bool
    hold_clocks: bool
    doing: str = "loading"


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
        first, pause = next(iter(series.rounds.items()))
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
            call = partial(self._call, series, list(series.rounds) if check else [first], check, transcript)
            while not self._supervisor.link.call(call):  # Only the follower died; the round may be going on.
                time.sleep(_BUSY_PAUSE_S)
        for played, pause in zip(transcript.rounds, series.rounds.values(), strict=False):
            if pause and played.has_ended:
                self._readiness.note(pause, played.survey)

    def _call(
        self, series: Series, names: list[str], check: str, transcript: Transcript, transport: Transport
    ) -> bool:
        """Whether it has no more to hear. After a lost link, it goes on from where it was."""
        ended = [played for played in transcript.rounds if played.has_ended]
        if len(ended) == len(names) or not all(played.exited_well for played in ended):
            return True
        context, said, begun = self._context, bytearray(), len(transcript.rounds)

        def on_output(chunk: bytes) -> None:
            nonlocal begun
            records = transcript.feed(chunk)
            if begun < len(transcript.rounds):
                self._supervisor.confirm()
                context.progress(f"{names[len(transcript.rounds) - 1]}: {series.doing}")
                if not begun:
                    context.save()  # Only now, so that the device does not wait for the database.
                begun = len(transcript.rounds)
            for record in records:
                self._show(names[begun - 1], record)
            on_aside(b"")

        def on_aside(chunk: bytes) -> None:
            said[:] = (said + chunk)[-_LAST_WORDS_BYTES:]
            self._supervisor.link.alive()
            context.check()

        sensors = context.journal.sensors
        script = self._supervisor.script(
            *("play", *transcript.resume(), " ".join(map(folder_of, names[len(ended) :]))),
            *(math.ceil(context.remaining_s), series.script),
            " ".join(sensors.sources() if sensors and series.timed else []),
            *("hold" if series.hold_clocks else "", check),
        )
        code = transport.stream(script, on_output, on_aside, idle_s=_SILENCE_S)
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

    def _show(self, name: str, record: Record) -> None:
        if isinstance(record, Loaded):
            self._context.progress(f"{name}: loaded in {format_us(record.time_ns / 1000)}")
        elif isinstance(record, FirstInference):
            self._context.progress(f"{name}: first inference took {format_us(record.time_ns / 1000)}")
        elif isinstance(record, Samples) and record.times_ns:
            self._runs[name, record.phase] += len(record.times_ns)
            count, last = self._runs[name, record.phase], format_us(record.times_ns[-1] / 1000)
            self._context.progress(f"{name}: {count} {record.phase} runs, last {last}")
