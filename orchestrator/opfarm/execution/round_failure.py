"""Says why a round failed."""

from collections.abc import Sequence
from dataclasses import dataclass

from opfarm.errors import (
    DeadlineExceeded,
    DeviceError,
    DeviceRebooted,
    ModelError,
    OpfarmError,
    RuntimeFailure,
    SpecError,
)
from opfarm.runtimes.diagnosis import Signature, diagnose
from opfarm_protocol.records import Done, Exited, Failed, Record

_SEE_LOGS = "`opfarm job logs JOB` has the runner's whole log."
_STAGES: dict[str, tuple[type[OpfarmError], str, str]] = {
    "library": (RuntimeFailure, "A library would not load", "Use a bundle that was built for this device."),
    "provider": (RuntimeFailure, "The backend is not available", "Use a bundle and a device that have it."),
    "options": (SpecError, "The runtime refused an option", "Check each --option and --dim."),
    "load": (ModelError, "The model would not load", "Export it again for this runtime's version."),
    "input": (SpecError, "The runtime refused an input", "Check each --input and --dim."),
    "run": (ModelError, "Inference failed", "Check each --dim, or give real values with --input."),
}
# Linux's numbers, whatever the host's are.
_SIGNALS = {4: "SIGILL", 6: "SIGABRT", 7: "SIGBUS", 8: "SIGFPE", 9: "SIGKILL", 11: "SIGSEGV", 15: "SIGTERM"}
_SIGNAL_HINTS = {
    4: "The library uses instructions that this CPU lacks: use another bundle.",
    9: "The device may have run out of memory: see system.log in `opfarm job fetch JOB`.",
}
_QUOTE_CHARACTERS = 600


@dataclass(frozen=True)
class RoundEnding:
    records: Sequence[Record]
    writes_records: bool
    rebooted: bool

    @property
    def exit(self) -> Exited | None:
        return next((record for record in self.records if isinstance(record, Exited)), None)

    @property
    def succeeded(self) -> bool:
        done = any(isinstance(record, Done) for record in self.records)
        if self.exit is None:  # Only the supervisor was killed: the runner's own word is enough.
            return done and not self.rebooted
        return self.exit.code == 0 and (done or not self.writes_records)


def explain(ending: RoundEnding, log: str, system_log: str, signatures: Sequence[Signature]) -> OpfarmError:
    exited = ending.exit
    failed = next((record for record in ending.records if isinstance(record, Failed)), None)
    if ending.rebooted:
        return DeviceRebooted("The device rebooted during the run.", "Check its power and its temperature.")
    if exited and exited.reason == "timeout":
        return out_of_time()
    if known := diagnose("\n".join([log, failed.message if failed else "", system_log]), signatures):
        return known
    if failed:
        error, what, hint = _STAGES.get(failed.stage, (RuntimeFailure, "The runner failed", _SEE_LOGS))
        return error(f"{what}: {' '.join(failed.message.split())[:_QUOTE_CHARACTERS]}", hint)
    if exited is None:
        return DeviceError("The supervisor was killed before the runner finished.", _SEE_LOGS)
    last = " ".join(log.strip().splitlines()[-2:])[-_QUOTE_CHARACTERS:]
    said = f" Its last words: {last}" if last else ""
    if exited.code > 128:
        number = exited.code % 128  # ksh adds 256 or 384 where others add 128.
        name = _SIGNALS.get(number, f"signal {number}")
        return RuntimeFailure(f"The runner crashed with {name}.{said}", _SIGNAL_HINTS.get(number, _SEE_LOGS))
    return RuntimeFailure(f"The runner ended early, with exit code {exited.code}.{said}", _SEE_LOGS)


def out_of_time() -> DeadlineExceeded:
    return DeadlineExceeded(
        "The job ran past its timeout, and was stopped.",
        "Raise --timeout if it was only slow. `opfarm job logs JOB` shows how far it got.",
    )
