"""What an attempt needs from whoever holds its lease."""

from typing import Protocol

from opfarm.analysis.conditions import Sensors
from opfarm.runtimes.rounds import Round, Setup
from opfarm_protocol.base import FileRef, Message
from opfarm_protocol.conditions import Flag, Method, Reading, RoundInfo, SustainedPoint
from opfarm_protocol.facts import DeviceFacts
from opfarm_protocol.result import JobError

BASELINE = "baseline/"
"""Starts the names of the baseline's rounds, and so of its artifacts."""
SUSTAINED = "sustained-"


class JobCancelled(Exception):
    """The user ended the job."""


class Superseded(Exception):
    """The attempt is no longer ours, or will not be for long. Leave the device as it is."""


class Pause(Message):
    """The wait before a round, and the state that it ended in."""

    waited_s: dict[Flag, float] = {}
    cost_s: float = 0
    """Of a look that the host took for itself. The device's own is part of its round."""
    unmet: list[Flag] = []
    battery_percent: float | None = None
    idle_load: float | None = None
    screen_on: bool | None = None


class Account(Message):
    """How one side's timed rounds went. Its fields are those of `Measurements`."""

    method: Method
    rounds: list[RoundInfo]
    conditions: list[Reading]
    sustained: list[SustainedPoint]


class Journal(Message):
    """What an attempt has done. With the files that it names, it is all that collation needs."""

    facts: DeviceFacts | None = None
    setup: Setup | None = None
    baseline_setup: Setup | None = None
    sensors: Sensors | None = None
    pauses: dict[str, Pause] = {}
    rounds: list[Round] = []
    elapsed_s: dict[str, float] = {}
    """By round, from its launch until its files were back."""
    whole_rounds: str | None = None
    """Why the sides do not take turns, once that is known."""
    accounts: list[Account] = []
    """The job's own, then any baseline's, once every round is done."""
    failed_rounds: list[Round] = []
    logs: list[FileRef] = []
    readings: list[FileRef] | None = None
    """What the device printed of itself, unparsed. Only a check asks for it, with an empty list."""
    pushed_bytes: dict[str, int] = {}
    released: bool = False
    """The device has been given back; only collation is left."""
    error: JobError | None = None
    retry: bool = False

    def of_device(self) -> "Journal":
        """The part that also holds for the next job on the same connection."""
        return Journal(facts=self.facts, sensors=self.sensors)

    def adds_to(self, stored: "Journal") -> bool:
        """Whether a worker that took over would miss anything. It sets the job up again for itself."""
        rebuilt = {"setup", "baseline_setup", "pushed_bytes"}
        differs = any(getattr(stored, name) != value for name, value in self if name not in rebuilt)
        return differs or any(self.pushed_bytes.values())


class AttemptContext(Protocol):
    @property
    def journal(self) -> Journal: ...

    @property
    def remaining_s(self) -> float: ...

    def save(self) -> bool:
        """Store the journal. False if the database is away."""

    def check(self) -> None:
        """Raise `JobCancelled`, `Superseded` or `DeadlineExceeded` if the work must stop. Cheap."""

    def log(self, message: str) -> None:
        """Add a line to the job's log. Cheap."""

    def progress(self, message: str) -> None:
        """Replace the line that says what is going on. Cheap."""
