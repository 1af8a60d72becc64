"""Each fault takes the farm and the name of a device, whose host it strikes unless it strikes everyone."""

import time

import redis
from sqlalchemy import select

from opfarm.scheduling.broker import RUN_ATTEMPT, celery_app, queue_of
from opfarm.store.tables import WorkerRow
from tests.lab.machine import wait_until

REBOOT = "reboot a device"


def _kill_worker(farm, device):
    host = farm.host_of(device)
    killed = host.worker_pids()
    host.signal(killed, "KILL")
    _replace_worker(farm, host, killed)


def _freeze_worker(farm, device):
    """It wakes to find that another has taken over, and works beside that one until it is asked to stop."""
    host = farm.host_of(device)
    frozen = host.worker_pids()
    host.signal(frozen, "STOP")
    _replace_worker(farm, host, frozen)
    host.signal(frozen, "CONT")
    time.sleep(1)
    host.signal(frozen, "TERM")
    wait_until(lambda: not set(frozen) & set(host.worker_pids()), "the woken worker to stop")


def _replace_worker(farm, host, pids):
    """Returns when the old worker's leases have run out, and a new worker has taken its runs up."""
    endings = tuple(f"/{pid}" for pid in pids)
    orphans = [a.id for a in farm.running() if a.host == host.name and a.claimed_by.endswith(endings)]

    def is_new(process):
        return process and not process.endswith(endings)

    def taken_over():
        workers = farm.rows(select(WorkerRow.id).filter_by(host=host.name))
        attempts = map(farm.attempt, orphans)
        return any(map(is_new, workers)) and all(a.finished_at or is_new(a.claimed_by) for a in attempts)

    host.start_worker()
    farm.wait_until(taken_over, f"a new worker on {host.name} to take up {orphans}")


def _kill_dispatcher(farm, _):
    """The orchestrator's. Each lab host's worker has one too, which dies with that worker."""
    farm.kill("worker")
    farm.start("worker")


def _cut_links(farm, device):
    """To the device, and to some of the host's others: its server, database, broker and second device."""
    cables = farm.host_of(device).cables
    cut = {farm.devices[device].relay, *farm.random.sample(cables, farm.random.randint(2, len(cables)))}
    for cable in cut:
        cable.block()
        cable.cut()
    time.sleep(farm.random.uniform(0.2, 2))
    for cable in cut:
        cable.unblock()


def _flush_redis(farm, _):
    with redis.Redis.from_url(farm.redis.url) as client:
        client.flushall()


def _deliver_twice(farm, _):
    """Tasks that are running, and some that are over or superseded."""
    live = [(attempt.host, attempt.id, attempt.token) for attempt in farm.running()]
    with celery_app(farm.redis.url) as app:
        for host, *task in [*live, *live, *sorted(farm.seen_tasks)[-10:]]:
            app.send_task(RUN_ATTEMPT, task, queue=queue_of(host))
    with redis.Redis.from_url(farm.redis.url) as client:
        farm.wait_until(lambda: not any(client.llen(queue_of(host)) for host in farm.hosts), "their delivery")


def _fill_disk(farm, device):
    """The store's, until an attempt has had to wait for room. A held runner goes on, to bring it files."""

    def is_felt():
        farm.disk.top_up()
        return any(attempt.error for attempt in farm.running()) or not farm.unfinished()

    with farm.disk.full():
        farm.witnesses[device].release()
        farm.wait_until(is_felt, "an attempt to wait for room")
        assert farm.api.status().waiting_for_room
        time.sleep(farm.random.uniform(0, 2))


FAULTS = {
    "kill -9 a worker": _kill_worker,
    "kill -9 the dispatcher": _kill_dispatcher,
    "freeze a worker past its lease": _freeze_worker,
    "cut links": _cut_links,
    REBOOT: lambda farm, device: farm.devices[device].reboot(),
    "restart Redis": lambda farm, _: farm.redis.restart(),
    "flush Redis": _flush_redis,
    "restart PostgreSQL": lambda farm, _: farm.postgres.restart(),
    "deliver tasks twice": _deliver_twice,
    "fill the store's disk": _fill_disk,
}
