"""A device held for one attempt: runs the rounds that a driver asks for, and keeps them in the journal."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from opfarm.bundles.bundle import Bundle
from opfarm.errors import DeadlineExceeded, DeviceError, OpfarmError
from opfarm.execution.context import AttemptContext, JobCancelled
from opfarm.execution.pinning import pinning_failure
from opfarm.execution.playing import Launch, Player, Series
from opfarm.execution.round_failure import RoundEnding, explain
from opfarm.execution.round_files import RoundFiles
from opfarm.execution.staging import Stager
from opfarm.execution.supervisor import Supervisor, disk_full, is_full, runner_script, shared_script
from opfarm.execution.transcript import PlayedRound, RoundListing, Transcript
from opfarm.runtimes.diagnosis import Signature
from opfarm.runtimes.rounds import LOG, SPOOL, Command, Purpose, Round
from opfarm.store import bundles
from opfarm.store.database import Store
from opfarm.toolchains.recipe import Recipe
from opfarm_protocol.base import FileRef
from opfarm_protocol.facts import DeviceFacts
from opfarm_protocol.records import Failed


@dataclass(frozen=True)
class PlannedRound:
    name: str
    purpose: Purpose
    command: Command
    pause: str | None = None


class _Intercepted(Exception):
    def __init__(self, planned: PlannedRound) -> None:
        self.planned = planned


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
        self._context = context
        self._signatures = signatures
        self._stager = Stager(supervisor, store.files, context, quota_bytes)
        self._round_files = RoundFiles(supervisor, store.files, context)
        self._intercepts: Callable[[str], bool] | None = None
        self._expected: Sequence[PlannedRound] = ()

    def stage(self, role: str, files: Sequence[FileRef]) -> str:
        return self._stager.plan(role, files)

    def stage_runner(self, recipe: Recipe, bundle: Bundle) -> str:
        from opfarm.toolchains.runners import native_runner  # Slow to import, and Python's runner needs none.

        key = recipe, bundle.model_dump_json()
        program = self._supervisor.runners.get(key)
        if program is None or not self.files.retain(program.sha256):
            program = native_runner(recipe, bundle, self.facts, self.files, self.progress)
            self._supervisor.runners[key] = program
        return f"{self.stage('agent', [program])}/{program.name}"

    def deliver(self) -> None:
        """Bring all that has been staged to the device."""
        self._stager.deliver(self._round_files.on_device)

    def progress(self, message: str) -> None:
        self._context.log(message)

    def compile(self, key: str, name: str, command: Command, verify: Callable[[Round], None]) -> Round:
        self._offer(PlannedRound(name, "compile", command))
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
        self._offer(asked := PlannedRound(name, purpose, command))
        return (self.finished(name) or self._run(asked)).model_copy(update={"name": name})

    def expect(self, series: Sequence[PlannedRound]) -> None:
        """When the driver asks for the first of these rounds, it takes the others along."""
        self._expected = series

    def finished(self, name: str) -> Round | None:
        return next((done for done in self._context.journal.rounds if done.name == self.prefix + name), None)

    def command_of(self, name: str, drive: Callable[[], object]) -> Command | None:
        """Let a driver work up to the round `name`, and take its command. None if that round is done."""
        planned = self._intercept(lambda asked: asked == name and not self.finished(name), drive)
        return planned.command if planned else None

    def first_round_of(self, drive: Callable[[], object]) -> PlannedRound | None:
        """The round that a driver would begin with. Nothing is run."""
        return self._intercept(lambda _: True, drive)

    def _intercept(self, wanted: Callable[[str], bool], drive: Callable[[], object]) -> PlannedRound | None:
        self._intercepts = wanted
        try:
            drive()
        except _Intercepted as intercepted:
            return intercepted.planned
        finally:
            self._intercepts = None
        return None

    def _offer(self, asked: PlannedRound) -> None:
        if self._intercepts and self._intercepts(asked.name):
            raise _Intercepted(asked)

    def run_shared(
        self, name: str, pause: str, sides: Sequence[tuple["AttemptDevice", Command]]
    ) -> list[tuple[EndedRound, OpfarmError | None]]:
        """Run the timed round `name` of every side at once, in turns. What ends them all is raised."""
        shared, transcript = f"shared-{name}", Transcript()
        for device, _ in sides:
            device.deliver()
        script = shared_script([runner_script(command, device.cpus) for device, command in sides])
        try:
            series = Series([Launch(shared, script, True, pause)], self._hold_clocks, "taking turns")
            self._player.play(series, transcript)
        except (JobCancelled, DeadlineExceeded):
            with suppress(DeviceError):
                self._supervisor.finish("stop")
                for index, (device, _) in enumerate(sides):
                    device._salvage_side(name, f"{shared}+{index}")
            raise
        played = transcript.rounds[0]
        listing = played.listing()
        conditions = [file for file in self._round_files.collect(shared, listing) if file.name != LOG]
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
        files = [self._round_files.salvage(folder, path) for path in (SPOOL, LOG)]
        self._context.journal.failed_rounds.append(
            Round(name=self.prefix + name, purpose="timed", files=files)
        )

    def overhear(self, name: str, command: Command) -> str:
        """Run a `tool` round for what it says, however it ends: its log, its error and its system log."""
        self._offer(asked := PlannedRound(name, "tool", command))
        if done := self.finished(name):
            return done.log(self.files)
        (played,) = self._play([asked])
        ended = self._ended_as(asked, played)
        ending = ended.ending
        if ending.rebooted or (ending.exit and ending.exit.reason == "timeout"):
            self._context.journal.failed_rounds.append(ended.done)
            raise explain(ending, "", "", ())
        errors = [record.message for record in ending.records if isinstance(record, Failed)]
        return "\n".join([self._keep(ended.done).log(self.files), *errors, self._system_lines(ended.listing)])

    def _run(self, asked: PlannedRound) -> Round:
        plan = self._expected if self._expected and self._expected[0].name == asked.name else [asked]
        for planned, played in self._not_kept(plan, self._play(plan)):
            ended = self._ended_as(planned, played)
            if error := self._failure(ended):
                if planned is not plan[0]:  # It is followed once more when its driver asks, and fails then.
                    break
                self._context.journal.failed_rounds.append(ended.done)
                raise error
            self._keep(ended.done, played.took_s)
        done = self.finished(asked.name)
        assert done
        return done

    def _keep_meanwhile(self, plan: Sequence[PlannedRound], transcript: Transcript) -> None:
        """Keeps those rounds before the running one that went well, and that left nothing to fetch."""
        for planned, played in self._not_kept(plan, transcript.rounds[:-1]):
            if None in played.listing().files.values():
                return
            ended = self._ended_as(planned, played)
            if not ended.ending.succeeded or self._failure(ended):
                return
            self._keep(ended.done, played.took_s)

    def _not_kept(
        self, plan: Sequence[PlannedRound], rounds: Sequence[PlayedRound]
    ) -> list[tuple[PlannedRound, PlayedRound]]:
        return [pair for pair in zip(plan, rounds, strict=False) if not self.finished(pair[0].name)]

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

    def _play(self, plan: Sequence[PlannedRound]) -> list[PlayedRound]:
        """Run rounds to their ends, whatever those are. The first is always among them."""
        self.deliver()
        launches, transcript = [self._launch(planned) for planned in plan], Transcript()
        meanwhile = partial(self._keep_meanwhile, plan, transcript)
        try:
            self._player.play(Series(launches, self._hold_clocks, meanwhile=meanwhile), transcript)
        except (JobCancelled, OpfarmError) as interruption:
            reachable = isinstance(interruption, JobCancelled | DeadlineExceeded)
            self._salvage(self._not_kept(plan, transcript.rounds), reachable)
            raise
        return transcript.rounds

    def _launch(self, planned: PlannedRound) -> Launch:
        script = runner_script(planned.command, None if planned.purpose == "tool" else self.cpus)
        return Launch(self.prefix + planned.name, script, planned.purpose == "timed", planned.pause)

    def _ended_as(self, planned: PlannedRound, played: PlayedRound) -> EndedRound:
        name, writes_records = self.prefix + planned.name, planned.command.writes_records
        return self._ended(name, planned.purpose, played, writes_records=writes_records)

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
        files = [
            self.files.add_bytes(played.spool.content(), SPOOL),
            *self._round_files.collect(folder or name, listing),
        ]
        ending = RoundEnding(played.spool.records, writes_records, self._rebooted(listing))
        return EndedRound(Round(name=name, purpose=purpose, files=files), ending, listing)

    def _system_lines(self, after: RoundListing) -> str:
        """FastRPC speaks only to the system log, where other processes' lines must not be taken for ours."""
        ours = re.compile(rf"[ \[]{re.escape(after.runner_pid or 'none')}[ \]]")
        return "\n".join(filter(ours.search, self.keep_system_log().splitlines()))

    def keep_system_log(self) -> str:
        """Keep the device's logcat or journal, if it can be had."""
        with suppress(DeviceError):
            if text := self._supervisor.link.once(lambda transport: transport.system_log()):
                journal, log = self._context.journal, self.files.add_bytes(text.encode(), "system.log")
                journal.logs = [*(other for other in journal.logs if other.name != log.name), log]
                return text
        return ""

    def _keep(self, done: Round, took_s: float | None = None) -> Round:
        if took_s is not None:
            self._context.journal.elapsed_s[done.name] = took_s
        self._context.journal.rounds.append(done)
        return done

    def _salvage(self, begun: Sequence[tuple[PlannedRound, PlayedRound]], reachable: bool) -> None:
        """Keep what there is of rounds that were cut short."""
        rounds = [
            Round(
                name=self.prefix + planned.name,
                purpose=planned.purpose,
                files=[self.files.add_bytes(played.spool.content(), SPOOL)],
            )
            for planned, played in begun
        ]
        self._context.journal.failed_rounds += rounds
        if reachable and rounds:
            with suppress(DeviceError):
                self._supervisor.finish("stop")
                rounds[-1].files.append(self._round_files.salvage(rounds[-1].name, LOG))
