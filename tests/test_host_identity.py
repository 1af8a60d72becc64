"""A Mac is stood in for by what its `ioreg` and `scutil` print."""

import os
import socket
import subprocess
import sys

import psutil
import pytest

from opfarm import host_identity
from opfarm.scheduling.presence import has_ended, runs_here, this_process
from opfarm.service import records
from opfarm.service.listening import Listening

REGISTRY = """+-o J314sAP  <class IOPlatformExpertDevice, id 0x100000222, registered>
    {{
      "IOPlatformSerialNumber" = "X0X0X0X0X0"
      "IOPlatformUUID" = "{uuid}"
    }}"""


@pytest.fixture
def mac(monkeypatch):
    def start_process(host_name, uuid="11111111-2222-3333-4444-555555555555"):
        said = {"/usr/sbin/ioreg": REGISTRY.format(uuid=uuid), "/usr/sbin/scutil": "Laptop"}
        monkeypatch.setattr(host_identity, "_ask_mac", lambda program, *_: said[program])
        monkeypatch.setattr(socket, "gethostname", lambda: host_name)
        host_identity.machine_id.cache_clear()

    yield start_process
    host_identity.machine_id.cache_clear()


def test_a_mac_knows_its_processes_on_another_network_and_not_those_of_its_namesake(mac):
    mac("laptop.home.example")
    with subprocess.Popen([sys.executable, "-c", ""]) as child:
        ended = f"{this_process().rpartition('/')[0]}/{child.pid}"
    mine = this_process()
    mac("dhcp-7.office.example")
    assert (this_process(), has_ended(mine), has_ended(ended)) == (mine, False, True)
    assert Listening("0.0.0.0").names[:2] == ["Laptop.local", "dhcp-7.office.example"]
    mac("laptop.home.example", uuid="99999999-2222-3333-4444-555555555555")
    assert not has_ended(ended)


def test_a_process_that_a_release_recorded_is_still_known(mac):
    mac("laptop")
    assert runs_here(f"laptop/{os.stat('/proc/self/ns/pid').st_ino}/1")


def test_a_process_keeps_its_name_when_the_host_is_renamed(monkeypatch):
    before = this_process()
    monkeypatch.setattr(socket, "gethostname", lambda: "renamed")
    assert this_process() == before


def test_without_proc_a_recorded_process_is_found_after_the_clock_is_set(tmp_path, monkeypatch):
    monkeypatch.setattr(records, "Path", lambda path: tmp_path / "absent")
    records.record(tmp_path, {"farm": psutil.Process()})
    monkeypatch.setattr(psutil.Process, "create_time", lambda _: 1.5)
    assert records.recorded(tmp_path)["farm"].pid == os.getpid()
    for started, found in ("1.5", ["farm"]), ("2.5", []):  # As release 0.1.0 wrote them.
        (tmp_path / "run/processes.json").write_text(f'{{"farm": [{os.getpid()}, "{started}"]}}')
        assert list(records.recorded(tmp_path)) == found
