"""What a lab host downloads while its devices are busy."""

from contextlib import closing
from types import SimpleNamespace
from unittest import mock

import pytest
from sqlalchemy import select

from opfarm.errors import InfrastructureError
from opfarm.scheduling.fetching_ahead import AheadFetcher
from opfarm.store import file_cache
from opfarm.store.files import FileStore
from opfarm.store.tables import DeviceRow
from tests.simulation import REBOOT, spec_of

MODELS = {spec_of(name).model.sha256: name for name in ("net", "soon", "later", "urgent", "other")}


class Orchestrator:
    """Stands in for the server, whose downloads tests/store/test_file_cache.py covers."""

    def __init__(self):
        self.asked, self.meanwhile = [], lambda: None

    def download(self, sha256, target):
        self.asked.append(MODELS[sha256])
        self.meanwhile()
        target.write_text(MODELS[sha256])

    def close(self):
        pass


@pytest.fixture
def host(sim, tmp_path):
    server = Orchestrator()
    with closing(file_cache.FileCache(tmp_path / "cache", server, quota_bytes=100)) as cache:
        sim.add("busy")
        sim.submit("busy")
        sim.dispatch()
        yield SimpleNamespace(server=server, cache=cache, step=AheadFetcher(sim.store, cache, "local").step)


def test_only_the_job_that_would_come_next_is_fetched_and_only_once(sim, host):
    sim.submit("busy", model="soon")
    sim.submit("busy", model="later")
    host.step()
    host.step()
    assert host.server.asked == ["soon"]

    urgent = sim.submit("busy", model="urgent", priority=5)
    host.step()
    sim.end("busy")
    assert (host.server.asked, sim.dispatch()) == (["soon", "urgent"], {"busy": urgent})
    host.step()
    assert host.server.asked == ["soon", "urgent"]
    assert {MODELS[file.sha256] for file in FileStore(host.cache.root).listing()} == {"soon", "urgent"}


def test_nothing_is_fetched_for_another_host_an_idle_device_or_a_drained_one(sim, host):
    sim.add("idle")
    sim.submit("idle", model="other")
    sim.submit("busy", model="soon")
    AheadFetcher(sim.store, host.cache, "elsewhere").step()
    sim.devices.drain("busy")

    host.step()

    assert host.server.asked == []


def test_a_host_that_is_itself_being_measured_fetches_nothing(sim, host):
    sim.submit("local")
    sim.submit("busy", model="soon")
    sim.dispatch()
    host.step()
    assert host.server.asked == []

    sim.end("local")
    host.step()
    assert host.server.asked == ["soon"]


def test_a_download_that_a_device_waits_for_goes_first(sim, host):
    sim.submit("busy", model="soon")
    host.server.meanwhile = host.step
    host.cache.path(spec_of("net").model.sha256)
    assert host.server.asked == ["net"]

    host.step()
    assert host.server.asked == ["net", "soon"]


@pytest.mark.parametrize(("quota", "free", "asked"), [(2, 2, ["soon"]), (1, 2, []), (2, 1, [])])
def test_it_takes_at_most_half_of_the_quota_and_of_the_disk(tmp_path, monkeypatch, quota, free, asked):
    server = Orchestrator()
    monkeypatch.setattr(
        file_cache, "shutil", SimpleNamespace(disk_usage=lambda _: SimpleNamespace(free=free))
    )

    file_cache.FileCache(tmp_path / "cache", server, quota).fetch_if_room(spec_of("soon").model.files * 2)

    assert server.asked == asked


def test_a_failed_download_is_left_to_its_job_and_stops_no_other(sim, host):
    sim.add("second")
    sim.submit("second")
    sim.dispatch()
    sim.submit("busy", model="soon")
    sim.submit("second", model="other")

    def fail():
        raise InfrastructureError("The server is away.")

    host.server.meanwhile = fail
    three_looks = mock.Mock(wait=mock.Mock(side_effect=[False, False, False, True]))
    AheadFetcher(sim.store, host.cache, "local").run(three_looks)

    assert host.server.asked == ["soon", "other"] and not host.cache.is_transferring


def test_looking_ahead_changes_no_device(sim, host):
    sim.add("second")
    retried = sim.submit("os=linux", model="soon")
    assert sim.turn("second", REBOOT) == retried

    def looks():
        with sim.store.read() as session:
            return session.execute(select(DeviceRow.name, DeviceRow.look_at).order_by(DeviceRow.name)).all()

    before = looks()
    host.step()
    assert (host.server.asked, looks()) == ([], before)

    sim.wait(3)
    host.step()
    assert host.server.asked == ["soon"]
