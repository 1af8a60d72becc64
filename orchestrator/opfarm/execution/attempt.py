"""One attempt on one device, from connecting to cleaning up."""

import time
from collections.abc import Hashable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass

from opfarm.bundles.catalog import resolve_bundle
from opfarm.errors import DatabaseFailure, DeviceError, InfrastructureError, OpfarmError, is_disk_full
from opfarm.execution import pacing
from opfarm.execution.connections import Connections, DeviceLink, KeptConnection
from opfarm.execution.context import BASELINE, SUSTAINED, Account, AttemptContext, Superseded
from opfarm.execution.held_device import AttemptDevice
from opfarm.execution.pinning import cluster_cpus
from opfarm.execution.playing import Player
from opfarm.execution.readiness import Readiness
from opfarm.execution.side import AttemptSide, blaming
from opfarm.execution.staging import DEFAULT_QUOTA_BYTES
from opfarm.execution.supervisor import AssumedWrongly, Fence, Supervisor
from opfarm.execution.turns import interleaving_notices, run_round_set
from opfarm.fleet.facts import ask_facts, read_facts
from opfarm.runtimes.base import Driver
from opfarm.runtimes.generation import check_fits
from opfarm.runtimes.registry import runtime_named
from opfarm.store.database import Store
from opfarm.transports import Endpoint
from opfarm_protocol.facts import DeviceFacts
from opfarm_protocol.spec import JobSpec


@dataclass(frozen=True)
class LeasedDevice:
    """A device, and the right to use it."""

    endpoint: Endpoint
    work_dir: str | None
    quota_bytes: int | None
    fence: Fence
    connections: Connections | None = None

    @property
    def key(self) -> Hashable:
        """Of its kept connection."""
        return self.fence.scope, self.endpoint, self.work_dir


def run_on_device(store: Store, spec: JobSpec, target: LeasedDevice, context: AttemptContext) -> None:
    """Fills the context's journal. However it ends, nothing is left running, unless another took over."""
    connections, journal = target.connections, context.journal
    kept = connections.take(target.key) if connections and journal.facts is None else None
    try:
        _run(store, spec, target, kept, context)
    except AssumedWrongly:
        journal.facts = journal.sensors = None
        _run(store, spec, target, None, context)


def _run(
    store: Store, spec: JobSpec, target: LeasedDevice, kept: KeptConnection | None, context: AttemptContext
) -> None:
    with _held(target, kept, context) as (supervisor, facts):
        if context.journal.readings == []:
            printed = {
                "facts.txt": supervisor.link.call(lambda transport: ask_facts(transport, target.work_dir)),
                "sensors.txt": supervisor.call("survey").encode(),
            }
            context.journal.readings = [store.files.add_bytes(text, name) for name, text in printed.items()]
        specs = {"": spec, BASELINE: spec.baseline} if spec.baseline else {"": spec}
        readiness = Readiness(supervisor, context, spec, local=target.endpoint.url.startswith("local:"))
        benches = [
            _device(store, each, prefix, target, supervisor, readiness, facts, context)
            for prefix, each in specs.items()
        ]
        try:
            sides = [
                _start(store, each, device, context)
                for each, device in zip(specs.values(), benches, strict=True)
            ]
            context.journal.accounts = _measure(store, spec, sides, readiness, context)
        except OpfarmError:
            if not context.journal.logs:
                benches[0].keep_system_log()
            raise


def _device(
    store: Store,
    spec: JobSpec,
    prefix: str,
    target: LeasedDevice,
    supervisor: Supervisor,
    readiness: Readiness,
    facts: DeviceFacts,
    context: AttemptContext,
) -> AttemptDevice:
    with blaming(prefix):
        check_fits(spec, facts)
        cpus = cluster_cpus(spec.cluster, facts) if spec.cluster else None
    failures, quota_bytes = runtime_named(spec.runtime).failures, target.quota_bytes or DEFAULT_QUOTA_BYTES
    return AttemptDevice(
        store,
        supervisor,
        Player(supervisor, readiness, context),
        facts,
        context,
        failures,
        quota_bytes,
        prefix=prefix,
        cpus=cpus,
        hold_clocks=spec.hold_clocks,
    )


def _start(store: Store, spec: JobSpec, device: AttemptDevice, context: AttemptContext) -> AttemptSide:
    if device.cpus and spec.threads is None:
        # Left to itself, a runtime starts a thread for every core, and may move them off the cluster.
        spec = spec.model_copy(update={"threads": len(device.cpus)})
    runtime = runtime_named(spec.runtime)
    with blaming(device.prefix):
        sources = [] if spec.bundle else runtime.default_sources(spec.backend, device.facts)
        bundle = resolve_bundle(store, spec.bundle, sources, device.facts, context.log)
        if bundle.command:
            from opfarm.runtimes.command.driver import CommandDriver

            driver: Driver = CommandDriver(spec, bundle, device)
        else:
            driver = runtime.start(spec, bundle, device)
        device.deliver()
    info = driver.setup.runtime
    info.backend, info.bundle, info.threads = spec.backend, bundle.name, spec.threads
    info.components = bundle.components | info.components
    info.emulated |= device.facts.emulated
    if device.prefix:
        context.journal.baseline_setup = driver.setup
    else:
        context.journal.setup = driver.setup
    return AttemptSide(driver, device, context)


@contextmanager
def _held(
    target: LeasedDevice, kept: KeptConnection | None, context: AttemptContext
) -> Iterator[tuple[Supervisor, DeviceFacts]]:
    """On the last job's connection, the attempt is opened as part of its first call."""
    journal, supervisor = context.journal, None
    link = DeviceLink(target.endpoint, context, kept.transport if kept else None)
    read_at = kept.facts_read_at if kept else time.monotonic()
    try:
        if kept:
            journal.facts, journal.sensors = kept.facts, kept.sensors
        elif journal.facts is None:
            journal.facts = link.call(lambda transport: read_facts(transport, target.work_dir))
            context.save()
        supervisor = Supervisor(link, journal.facts.work_dir, target.fence, kept)
        if kept and kept.facts.boot_id:
            supervisor.assume(kept.facts.boot_id, "open", pacing.round_name([]))
        else:
            supervisor.open()
        yield supervisor, journal.facts
        if target.connections and (transport := link.detach()):
            known = (journal.facts, read_at, journal.sensors, supervisor.cached, supervisor.runners)
            target.connections.keep(target.key, KeptConnection(transport, *known, supervisor.script("close")))
            supervisor = None
    except (Superseded, AssumedWrongly):
        supervisor = None
        raise
    except (OSError, InfrastructureError) as error:
        # The attempt goes on from here, once the host has room or the database is back.
        if is_disk_full(error) or isinstance(error, DatabaseFailure):
            supervisor = None
        raise
    finally:
        with closing(link):
            if supervisor is not None:
                # A worker that took over would run again what was removed, unless the journal has it.
                _clean_up(supervisor, "close" if context.save() else "stop", context)


def _clean_up(supervisor: Supervisor, operation: str, context: AttemptContext) -> None:
    for _ in range(2):  # The first try may only find that the link has died.
        with suppress(DeviceError):
            supervisor.finish(operation)
            return
    context.log(
        "Could not clean up on the device. Its runner ends at the timeout, or when the next job starts."
    )


def _measure(
    store: Store, spec: JobSpec, sides: Sequence[AttemptSide], readiness: Readiness, context: AttemptContext
) -> list[Account]:
    """The job's own side comes first. Of any number of sides, the last is the baseline."""
    sets: list[pacing.RoundSet] = []
    # A round that was sent ahead is used, even if the budget has since run out.
    while not (stopped := pacing.reason_to_stop(spec, sets)) or sides[0].has_run(sets):
        sets.append(run_round_set(sides, sets, context))
    counted = pacing.counted(spec, sets)
    numbers = {one.rounds[0].number for one in counted}
    for one in sets:
        for done in one.rounds:
            done.counted = done.number in numbers
    for notice in interleaving_notices(counted, context.journal):
        sides[0].warn(notice)
    for side in sides:
        side.profile(store)
    for index, side in enumerate(sides):
        if side.spec.sustained_s:
            readiness.wait(f"{SUSTAINED}{index}")
            side.sustain(side.spec.sustained_s)
    interleaving = None if len(sides) == 1 else "rounds" if context.journal.whole_rounds else "turns"
    return [side.account(stopped, interleaving) for side in sides]
