import os
from unittest import mock

from opfarm.scheduling import doorbell


def test_a_ring_wakes_every_listener_and_clears_away_the_bells_of_dead_ones(tmp_path):
    with doorbell.listening(tmp_path, "ended") as first, doorbell.listening(tmp_path, "ended") as second:
        os.mkfifo(tmp_path / "run/ended-killed")

        doorbell.ring(tmp_path, "ended")

        first(10**6)
        second(10**6)
        assert len(list((tmp_path / "run").iterdir())) == 2
    assert list((tmp_path / "run").iterdir()) == []


def test_without_a_bell_a_listener_only_sleeps(tmp_path):
    (tmp_path / "run").touch()
    with doorbell.listening(tmp_path, "queued") as sleep:
        doorbell.ring(tmp_path, "queued")
        assert sleep(0) is None


def test_only_a_job_that_opens_a_lane_wakes_the_dispatcher(cli, sqlite_store, model):
    with mock.patch.object(doorbell, "ring") as ring:
        rings = []
        for priority in (0, 0, 1):
            cli.json("submit", model, "--priority", priority)
            rings.append(ring.call_count)

    assert rings == [1, 1, 2]
