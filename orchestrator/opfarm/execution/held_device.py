"""A device held for one attempt: runs rounds on it and brings their files back."""

import math
import re
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError

from opfarm.errors import DeadlineExceeded, DeviceError, OpfarmError
from opfarm.execution.context import AttemptContext, JobCancelled
from opfarm.execution.pinning import pinning_failure
from opfarm.execution.round_failure import RoundEnding, explain
from opfarm.execution.round_listing import (
    MAX_AFTERMATH_BYTES,
    RoundListing,
    Spool,
    read_aftermath,
    too_many_files,
)
from opfarm.execution.staging import Stager
from opfarm.execution.supervisor import Supervisor, disk_full, is_full, runner_script, shared_script
from opfarm.runtimes.diagnosis import Signature
from opfarm.runtimes.rounds import LOG, SPOOL, Command, Purpose, Round
from opfarm.store import bundles
from opfarm.store.database import Store
from opfarm.transports.base import Transport
from opfarm.units import format_bytes, format_us
from opfarm_protocol.base import FileRef
from opfarm_protocol.facts import DeviceFacts
from opfarm_protocol.records import Failed, FirstInference, Loaded, Record, Samples

MAX_ROUND_BYTES = 32 * 10**9
_SILENCE_S = 30
_BUSY_PAUSE_S = 0.25


class _Intercepted(Exception):
    def __init__(self, command: Command) -> None:
        self.command = command


@dataclass(frozen=True)
class SideEnding:
    """One side of a shared round. The journal does not have it yet."""

    done: Round
    ending: RoundEnding
    error: OpfarmError | None


class AttemptDevice:
    """The `Bench` that a runtime's driver works on. The journal knows its rounds as `prefix` + name."""

    def __init__(
        self,
        store: Store,
        supervisor: Supervisor,
        facts: DeviceFacts,
        context: AttemptContext,
        signatures: Sequence[Signature],
        quota_bytes: int,
        *,
        prefix: str,
        cpus: list[int] | None,
        hold_clocks: bool,
    ) -> None:
        self.prefix = prefix
        self.cpus = cpus
        self._hold_clocks = hold_clocks
        self.facts = facts
        self.files = store.files
        self._store = store
        self._supervisor = supervisor
        self._link = supervisor.link
        self._context = context
        self._signatures = signatures
        self._stager = Stager(supervisor, store.files, context, quota_bytes)
        self._made_on_device: dict[str, str] = {}
        self._pulled_bytes = 0
        self._intercepted: str | None = None

    def stage(self, role: str, files: Sequence[FileRef]) -> str:
        return self._stager.plan(role, files)

    def deliver(self) -> None:
        """Bring all that has been staged to the device."""
        self._stager.deliver(self._made_on_device)

    def shell(self, script: str) -> str:
        self.deliver()
        return self._supervisor.shell(script)

    def progress(self, message: str) -> None:
        self._context.log(message)

    def compile(self, key: str, name: str, command: Command, verify: Callable[[Round], None]) -> Round:
        if self._finished(self.prefix + name) is None and (stored := bundles.find_compiled(self._store, key)):
            earlier = Round.model_validate({**stored, "reused": True})
            if all(self.files.has(file.sha256) for file in earlier.files):
                self._context.log(f"{self.prefix}{name}: reusing an earlier job's.")
                self._keep(earlier.model_copy(update={"name": self.prefix + name}))
                return earlier
        made = self.run(name, "compile", command)
        verify(made)
        bundles.save_compiled(self._store, key, made.model_dump(mode="json"))
        return made

    def run(self, name: str, purpose: Purpose, command: Command) -> Round:
        done = self._finished(self.prefix + name)
        if done is None and name == self._intercepted:
            raise _Intercepted(command)
        return (done or self._run(self.prefix + name, purpose, command)).model_copy(update={"name": name})

    def command_of(self, name: str, drive: Callable[[], object]) -> Command | None:
        """Let a driver work up to the round `name`, and take its command. None if that round is done."""
        self._intercepted = name
        try:
            drive()
        except _Intercepted as intercepted:
            return intercepted.command
        finally:
            self._intercepted = None
        return None

    def run_shared(self, name: str, sides: Sequence[tuple["AttemptDevice", Command]]) -> list[SideEnding]:
        """Run the timed round `name` of every side at once, in turns. What ends them all is raised."""
        shared = f"shared-{name}"
        for device, _ in sides:
            device.deliver()
        script = shared_script([runner_script(command, device.cpus) for device, command in sides])
        began = self._launch(shared, "timed", script, "taking turns")
        spool = Spool()
        try:
            self._context.save()
            after = read_aftermath(self._follow(shared, spool))
        except (JobCancelled, OpfarmError) as interruption:
            if isinstance(interruption, JobCancelled | DeadlineExceeded):
                with suppress(DeviceError):
                    self._supervisor.finish("stop")
                    for index, (device, _) in enumerate(sides):
                        device._salvage_side(name, f"{shared}+{index}")
            raise
        conditions = [file for file in self._collect(shared, after) if file.name != LOG]
        endings = [
            device._side_ending(name, f"{shared}+{index}", conditions)
            for index, (device, _) in enumerate(sides)
        ]
        whole = RoundEnding(spool.records, False, self._rebooted(after))
        full = is_full(after.free_bytes)
        if full or whole.rebooted or (whole.exit and whole.exit.reason == "timeout"):
            self._context.journal.failed_rounds += [side.done for side in endings]
            raise disk_full(self.facts.work_dir) if full else explain(whole, "", "", ())
        for side in endings:
            self._context.journal.elapsed_s[side.done.name] = (time.monotonic() - began) / len(sides)
        return endings

    def _side_ending(self, name: str, folder: str, conditions: Sequence[FileRef]) -> SideEnding:
        spool = Spool()
        after = read_aftermath(self._follow(folder, spool, quietly=True))
        files = [self.files.add_bytes(spool.content(), SPOOL), *self._collect(folder, after), *conditions]
        done = Round(name=self.prefix + name, purpose="timed", files=files)
        ending = RoundEnding(spool.records, writes_records=True, rebooted=False)
        return SideEnding(done, ending, self._failure(done, ending, after))

    def _salvage_side(self, name: str, folder: str) -> None:
        files = [self._link.once(self._puller(folder, path)) for path in (SPOOL, LOG)]
        self._context.journal.failed_rounds.append(
            Round(name=self.prefix + name, purpose="timed", files=files)
        )

    def overhear(self, name: str, command: Command) -> str:
        """Run a `tool` round for what it says, however it ends: its log, its error and its system log."""
        if done := self._finished(self.prefix + name):
            return done.log(self.files)
        done, ending, after, _ = self._play(self.prefix + name, "tool", command)
        if ending.rebooted or (ending.exit and ending.exit.reason == "timeout"):
            self._context.journal.failed_rounds.append(done)
            raise explain(ending, "", "", ())
        errors = [record.message for record in ending.records if isinstance(record, Failed)]
        return "\n".join([self._keep(done).log(self.files), *errors, self._system_lines(after)])

    def _run(self, name: str, purpose: Purpose, command: Command) -> Round:
        done, ending, after, began = self._play(name, purpose, command)
        if error := self._failure(done, ending, after):
            self._context.journal.failed_rounds.append(done)
            raise error
        self._context.journal.elapsed_s[name] = time.monotonic() - began
        return self._keep(done)

    def _failure(self, done: Round, ending: RoundEnding, after: RoundListing) -> OpfarmError | None:
        # A runtime that cannot write its profile may not notice, so a full disk fails even a clean exit.
        if is_full(after.free_bytes):
            return disk_full(self.facts.work_dir)
        unpinned = pinning_failure(self.cpus, ending) if self.cpus else None
        if unpinned or ending.succeeded:
            return unpinned
        return explain(ending, done.log(self.files), self._system_lines(after), self._signatures)

    def _rebooted(self, after: RoundListing) -> bool:
        return after.boot != (after.began_in_boot or self.facts.boot_id or after.boot)

    def _play(
        self, name: str, purpose: Purpose, command: Command
    ) -> tuple[Round, RoundEnding, RoundListing, float]:
        """Run a round to its end, whatever that is. The number is when it began."""
        spool = Spool()
        self.deliver()
        script = runner_script(command, None if purpose == "tool" else self.cpus)
        began = self._launch(name, purpose, script, "loading")
        try:
            self._context.save()  # Only now, so that the device does not wait for the database.
            said = self._follow(name, spool)
        except (JobCancelled, OpfarmError) as interruption:
            self._salvage(name, purpose, spool, isinstance(interruption, JobCancelled | DeadlineExceeded))
            raise
        after = read_aftermath(said)
        ending = RoundEnding(spool.records, command.writes_records, self._rebooted(after))
        files = [self.files.add_bytes(spool.content(), SPOOL), *self._collect(name, after)]
        return Round(name=name, purpose=purpose, files=files), ending, after, began

    def _system_lines(self, after: RoundListing) -> str:
        """FastRPC speaks only to the system log, where other processes' lines must not be taken for ours."""
        ours = re.compile(rf"[ \[]{re.escape(after.runner_pid or 'none')}[ \]]")
        return "\n".join(filter(ours.search, self.keep_system_log().splitlines()))

    def keep_system_log(self) -> str:
        """Keep the device's logcat or journal, if it can be had."""
        with suppress(DeviceError):
            if text := self._link.once(lambda transport: transport.system_log()):
                journal, log = self._context.journal, self.files.add_bytes(text.encode(), "system.log")
                journal.logs = [*(other for other in journal.logs if other.name != log.name), log]
                return text
        return ""

    def _finished(self, name: str) -> Round | None:
        return next((done for done in self._context.journal.rounds if done.name == name), None)

    def _keep(self, done: Round) -> Round:
        self._context.journal.rounds.append(done)
        return done

    def _launch(self, name: str, purpose: Purpose, script: str, doing: str) -> float:
        """Returns when it began, which leaves out any wait for the device's lock."""
        sensors = self._context.journal.sensors
        sources = sensors.sources() if sensors and purpose == "timed" else []
        how = (script, " ".join(sources), "hold" if self._hold_clocks else "")
        waited, began = False, time.monotonic()
        while (
            self._supervisor.call("launch", _folder(name), math.ceil(self._context.remaining_s), *how)
            == "busy\n"
        ):
            if not waited:
                self._context.log("Something else holds the device's lock; waiting for it.")
            waited = True
            self._context.progress("waiting for the device's lock")
            time.sleep(_BUSY_PAUSE_S)
            began = time.monotonic()
        self._context.progress(f"{name}: {doing}")
        return began

    def _follow(self, name: str, spool: Spool, *, quietly: bool = False) -> bytes:
        """Returns what the follower said besides the records."""
        counts, said = {"warmup": 0, "timed": 0}, bytearray()

        def show(record: Record) -> None:
            if isinstance(record, Loaded):
                self._context.progress(f"{name}: loaded in {format_us(record.time_ns / 1000)}")
            elif isinstance(record, FirstInference):
                self._context.progress(f"{name}: first inference took {format_us(record.time_ns / 1000)}")
            elif isinstance(record, Samples) and record.times_ns:
                counts[record.phase] += len(record.times_ns)
                last = format_us(record.times_ns[-1] / 1000)
                self._context.progress(f"{name}: {counts[record.phase]} {record.phase} runs, last {last}")

        def on_output(chunk: bytes) -> None:
            for record in spool.feed(chunk):
                if not quietly:
                    show(record)
            alive()

        def on_aside(chunk: bytes) -> None:
            said.extend(chunk)
            if len(said) > MAX_AFTERMATH_BYTES:
                raise too_many_files()
            alive()

        def alive() -> None:
            self._link.alive()
            self._context.check()

        def follow(transport: Transport) -> int:
            said.clear()
            script = self._supervisor.script("follow", _folder(name), spool.resume())
            return transport.stream(script, on_output, on_aside, idle_s=_SILENCE_S)

        while self._link.call(follow) != 0:  # Only the follower died; the round may be going on.
            time.sleep(_BUSY_PAUSE_S)
        return bytes(said)

    def _collect(self, name: str, after: RoundListing) -> list[FileRef]:
        self._pulled_bytes = 0
        files = []
        for path, content in after.files.items():
            try:
                FileRef(name=path, sha256="0" * 64, size_bytes=0)
            except ValidationError:
                self._context.log(f"Left out {path!r}, whose name cannot be kept.")
                continue
            if content is not None:
                files.append(self.files.add_bytes(content, path))
                continue
            self._context.progress(f"{name}: fetching {path}")
            files.append(self._link.call(self._puller(name, path, self._count_pulled)))
        return files

    def _puller(
        self, name: str, path: str, progress: Callable[[int], None] | None = None
    ) -> Callable[[Transport], FileRef]:
        def pull(transport: Transport) -> FileRef:
            source = f"{self._supervisor.attempt_dir}/rounds/{_folder(name)}/{path}"
            with self.files.scratch() as folder:
                transport.pull(source, Path(folder, "pulled"), progress)
                file = self.files.add(Path(folder, "pulled"), path)
            self._made_on_device[file.sha256] = source
            return file

        return pull

    def _count_pulled(self, count: int) -> None:
        self._context.check()
        self._pulled_bytes += count
        if self._pulled_bytes > MAX_ROUND_BYTES:
            raise DeviceError(f"The runner left more than {format_bytes(MAX_ROUND_BYTES)}.", retryable=False)

    def _salvage(self, name: str, purpose: Purpose, spool: Spool, reachable: bool) -> None:
        """Keep what there is of a round that was cut short."""
        files = [self.files.add_bytes(spool.content(), SPOOL)]
        if reachable:
            with suppress(DeviceError):
                self._supervisor.finish("stop")
                files.append(self._link.once(self._puller(name, LOG)))
        self._context.journal.failed_rounds.append(Round(name=name, purpose=purpose, files=files))


def _folder(name: str) -> str:
    """The device keeps every round at one depth."""
    return name.replace("/", "-")
