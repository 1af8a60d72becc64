"""A device held for one attempt: runs rounds on it and brings their files back."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError

from opfarm.errors import DeadlineExceeded, DeviceError, OpfarmError
from opfarm.execution.context import AttemptContext, JobCancelled
from opfarm.execution.pinning import pinning_failure
from opfarm.execution.playing import Player, Series, folder_of
from opfarm.execution.round_failure import RoundEnding, explain
from opfarm.execution.staging import Stager
from opfarm.execution.supervisor import Supervisor, disk_full, is_full, runner_script, shared_script
from opfarm.execution.transcript import PlayedRound, RoundListing, Transcript
from opfarm.runtimes.diagnosis import Signature
from opfarm.runtimes.rounds import LOG, SPOOL, Command, Purpose, Round
from opfarm.store import bundles
from opfarm.store.database import Store
from opfarm.transports.base import Transport
from opfarm.units import format_bytes
from opfarm_protocol.base import FileRef
from opfarm_protocol.facts import DeviceFacts
from opfarm_protocol.records import Failed

MAX_ROUND_BYTES = 32 * 10**9


class _Intercepted(Exception):
    def __init__(self, command: Command) -> None:
        self.command = command


@dataclass(frozen=True)
class EndedRound:
    """The journal does not have it yet."""

    done: Round
    ending: RoundEnding
    listing: RoundListing


class AttemptDevice:
    """The `Bench` that a runtime's driver works on. The journal knows its rounds as `prefix` + name."""

    def __init__(
        self,
        store: Store,
        supervisor: Supervisor,
        player: Player,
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
        self._player = player
        self._link = supervisor.link
        self._context = context
        self._signatures = signatures
        self._stager = Stager(supervisor, store.files, context, quota_bytes)
        self._made_on_device: dict[str, str] = {}
        self._pulled_bytes = 0
        self._intercepted: str | None = None
        self._expected: Mapping[str, str] = {}

    def stage(self, role: str, files: Sequence[FileRef]) -> str:
        return self._stager.plan(role, files)

    def deliver(self) -> None:
        """Bring all that has been staged to the device."""
        self._stager.deliver(self._made_on_device)

    def progress(self, message: str) -> None:
        self._context.log(message)

    def compile(self, key: str, name: str, command: Command, verify: Callable[[Round], None]) -> Round:
        if self.finished(name) is None and (stored := bundles.find_compiled(self._store, key)):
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
        done = self.finished(name)
        if done is None and name == self._intercepted:
            raise _Intercepted(command)
        return (done or self._run(name, purpose, command)).model_copy(update={"name": name})

    def expect(self, rounds: Mapping[str, str]) -> None:
        """The first of these timed rounds takes the others along, with its command. Each has its pause."""
        self._expected = rounds

    def finished(self, name: str) -> Round | None:
        return next((done for done in self._context.journal.rounds if done.name == self.prefix + name), None)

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

    def run_shared(
        self, name: str, pause: str, sides: Sequence[tuple["AttemptDevice", Command]]
    ) -> list[tuple[EndedRound, OpfarmError | None]]:
        """Run the timed round `name` of every side at once, in turns. What ends them all is raised."""
        shared, transcript = f"shared-{name}", Transcript()
        for device, _ in sides:
            device.deliver()
        script = shared_script([runner_script(command, device.cpus) for device, command in sides])
        try:
            self._player.play(
                Series({shared: pause}, script, True, self._hold_clocks, "taking turns"), transcript
            )
        except (JobCancelled, DeadlineExceeded):
            with suppress(DeviceError):
                self._supervisor.finish("stop")
                for index, (device, _) in enumerate(sides):
                    device._salvage_side(name, f"{shared}+{index}")
            raise
        played = transcript.rounds[0]
        listing = played.listing()
        conditions = [file for file in self._collect(shared, listing) if file.name != LOG]
        # A side that never began has no folder.
        parts = zip(sides, [*played.sides, *[PlayedRound()] * len(sides)], strict=False)
        endings = [
            (device, device._ended(device.prefix + name, "timed", part, f"{shared}+{index}"))
            for index, ((device, _), part) in enumerate(parts)
        ]
        for _, side in endings:
            side.done.files += conditions
            self._context.journal.elapsed_s[side.done.name] = played.took_s / len(sides)
        whole = RoundEnding(played.spool.records, False, self._rebooted(listing))
        full = is_full(listing.free_bytes)
        if full or whole.rebooted or (whole.exit and whole.exit.reason == "timeout"):
            self._context.journal.failed_rounds += [side.done for _, side in endings]
            raise disk_full(self.facts.work_dir) if full else explain(whole, "", "", ())
        return [(side, device._failure(side)) for device, side in endings]

    def _salvage_side(self, name: str, folder: str) -> None:
        files = [self._link.once(self._puller(folder, path)) for path in (SPOOL, LOG)]
        self._context.journal.failed_rounds.append(
            Round(name=self.prefix + name, purpose="timed", files=files)
        )

    def overhear(self, name: str, command: Command) -> str:
        """Run a `tool` round for what it says, however it ends: its log, its error and its system log."""
        if done := self.finished(name):
            return done.log(self.files)
        (played,) = self._play({self.prefix + name: None}, "tool", command)
        ended = self._ended(self.prefix + name, "tool", played, writes_records=command.writes_records)
        ending = ended.ending
        if ending.rebooted or (ending.exit and ending.exit.reason == "timeout"):
            self._context.journal.failed_rounds.append(ended.done)
            raise explain(ending, "", "", ())
        errors = [record.message for record in ending.records if isinstance(record, Failed)]
        return "\n".join([self._keep(ended.done).log(self.files), *errors, self._system_lines(ended.listing)])

    def _run(self, name: str, purpose: Purpose, command: Command) -> Round:
        is_expected = name == next(iter(self._expected), None)
        asked: Mapping[str, str | None] = self._expected if is_expected else {name: None}
        rounds = {self.prefix + each: pause for each, pause in asked.items()}
        kept: list[Round] = []
        for each, played in zip(rounds, self._play(rounds, purpose, command), strict=False):
            ended = self._ended(each, purpose, played, writes_records=command.writes_records)
            if error := self._failure(ended):
                if kept:  # It is followed once more when its driver asks for it, and fails then.
                    break
                self._context.journal.failed_rounds.append(ended.done)
                raise error
            self._context.journal.elapsed_s[each] = played.took_s
            kept.append(self._keep(ended.done))
        return kept[0]

    def _failure(self, ended: EndedRound) -> OpfarmError | None:
        # A runtime that cannot write its profile may not notice, so a full disk fails even a clean exit.
        if is_full(ended.listing.free_bytes):
            return disk_full(self.facts.work_dir)
        ending = ended.ending
        unpinned = pinning_failure(self.cpus, ending) if self.cpus else None
        if unpinned or ending.succeeded:
            return unpinned
        return explain(
            ending, ended.done.log(self.files), self._system_lines(ended.listing), self._signatures
        )

    def _rebooted(self, after: RoundListing) -> bool:
        return after.boot != (after.began_in_boot or self.facts.boot_id or after.boot)

    def _play(
        self, rounds: Mapping[str, str | None], purpose: Purpose, command: Command
    ) -> list[PlayedRound]:
        """Run rounds to their ends, whatever those are. The first is always among them."""
        self.deliver()
        script, transcript = runner_script(command, None if purpose == "tool" else self.cpus), Transcript()
        try:
            self._player.play(Series(rounds, script, purpose == "timed", self._hold_clocks), transcript)
        except (JobCancelled, OpfarmError) as interruption:
            reachable = isinstance(interruption, JobCancelled | DeadlineExceeded)
            self._salvage(list(zip(rounds, transcript.rounds, strict=False)), purpose, reachable)
            raise
        return transcript.rounds

    def _ended(
        self,
        name: str,
        purpose: Purpose,
        played: PlayedRound,
        folder: str = "",
        *,
        writes_records: bool = True,
    ) -> EndedRound:
        listing = played.listing()
        files = [self.files.add_bytes(played.spool.content(), SPOOL), *self._collect(folder or name, listing)]
        ending = RoundEnding(played.spool.records, writes_records, self._rebooted(listing))
        return EndedRound(Round(name=name, purpose=purpose, files=files), ending, listing)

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

    def _keep(self, done: Round) -> Round:
        self._context.journal.rounds.append(done)
        return done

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
            else:
                self._context.progress(f"{name}: fetching {path}")
                files.append(self._link.call(self._puller(name, path, self._count_pulled)))
            self._made_on_device[files[-1].sha256] = self._path_of(name, path)
        return files

    def _path_of(self, name: str, path: str) -> str:
        return f"{self._supervisor.attempt_dir}/rounds/{folder_of(name)}/{path}"

    def _puller(
        self, name: str, path: str, progress: Callable[[int], None] | None = None
    ) -> Callable[[Transport], FileRef]:
        def pull(transport: Transport) -> FileRef:
            with self.files.scratch() as folder:
                transport.pull(self._path_of(name, path), Path(folder, "pulled"), progress)
                return self.files.add(Path(folder, "pulled"), path)

        return pull

    def _count_pulled(self, count: int) -> None:
        self._context.check()
        self._pulled_bytes += count
        if self._pulled_bytes > MAX_ROUND_BYTES:
            raise DeviceError(f"The runner left more than {format_bytes(MAX_ROUND_BYTES)}.", retryable=False)

    def _salvage(self, begun: Sequence[tuple[str, PlayedRound]], purpose: Purpose, reachable: bool) -> None:
        """Keep what there is of rounds that were cut short."""
        rounds = [
            Round(name=name, purpose=purpose, files=[self.files.add_bytes(played.spool.content(), SPOOL)])
            for name, played in begun
        ]
        self._context.journal.failed_rounds += rounds
        if reachable and rounds:
            with suppress(DeviceError):
                self._supervisor.finish("stop")
                rounds[-1].files.append(self._link.once(self._puller(rounds[-1].name, LOG)))
