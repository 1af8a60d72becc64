"""The load while a command starts, with a file for /proc/stat and a made-up clock."""

import os
from unittest import mock

import pytest

from opfarm import startup_load


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Sets the clock, the CPUs' busy and idle seconds, and this process's and its children's."""
    monkeypatch.setattr(startup_load, "_PROC_STAT", tmp_path / "stat")
    monkeypatch.setattr(startup_load, "_watched", [])

    def move_to(at_s, busy_s, idle_s, own_s=0, children_s=0):
        busy, idle = (round(s * os.sysconf("SC_CLK_TCK")) for s in (busy_s, idle_s))
        (tmp_path / "stat").write_text(f"cpu  {busy} 0 0 {idle} 0 0 0 0 999 0\ncpu0 1 1 1 1 1 1 1 1 1 1\n")
        times = (own_s, 0, children_s, 0, at_s)
        monkeypatch.setattr(startup_load, "time", mock.Mock(monotonic=lambda: at_s))
        monkeypatch.setattr(startup_load, "os", mock.Mock(sysconf=os.sysconf, times=lambda: times))

    return move_to


@pytest.mark.parametrize(
    ("after", "load"),
    [
        ((11, 51.2, 70.8, 0.9, 0.1), 0.1),
        ((11, 52, 70, 1), 0.5),
        ((11, 50.9, 71.1, 1), 0),
        ((10.1, 50, 70.2), None),
        ((12.1, 50, 74.2), None),
        ((11, 50, 70), None),
    ],
)
def test_it_is_the_others_share_of_a_time_that_is_neither_short_nor_long(machine, after, load):
    machine(10, 50, 70)
    startup_load.watch()
    machine(*after)

    assert [startup_load.take(), startup_load.take()] == [load, None]


@pytest.mark.parametrize("is_there", [False, True])
def test_a_missing_or_empty_file_gives_none(machine, tmp_path, is_there):
    if is_there:
        (tmp_path / "stat").touch()
    startup_load.watch()
    assert startup_load.take() is None


def test_the_real_file_is_understood():
    assert startup_load._count().of_all_cpus > 0
