from types import SimpleNamespace

import pytest

from opfarm.diagnostics import host


@pytest.mark.parametrize(("outer", "inner", "status"), [("ext4", "nfs4", "warning"), ("nfs4", "ext4", "ok")])
def test_sqlite_on_a_network_file_system_is_a_warning(sqlite_store, monkeypatch, outer, inner, status):
    mounts = {"/": outer, str(sqlite_store.home.resolve()): inner, f"{sqlite_store.home}/opfarm": "cifs"}
    listed = [SimpleNamespace(mountpoint=place, fstype=kind) for place, kind in mounts.items()]
    monkeypatch.setattr(host.psutil, "disk_partitions", lambda **_: listed)
    monkeypatch.setattr(host, "_CHECKS", {"database": host._CHECKS["database"]})

    assert [finding.status for finding in host.host_findings(sqlite_store)] == [status]
