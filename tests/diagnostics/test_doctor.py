"""`opfarm doctor` and `opfarm device check`."""

import pytest

from opfarm.diagnostics import doctor, host
from opfarm.diagnostics.device_checks import CheckedJob
from opfarm.diagnostics.findings import CheckResult
from opfarm.execution.context import Journal
from opfarm.fleet.inventory import show_device


def by_check(findings):
    return {finding["check"]: finding for finding in findings}


@pytest.fixture
def no_host_checks(monkeypatch, sqlite_store):
    monkeypatch.setattr(host, "_CHECKS", {})


@pytest.fixture
def store(sqlite_store):
    return sqlite_store


def test_a_bare_host_gets_warnings_with_cures_and_still_runs_a_job(cli, sqlite_store, tmp_path, monkeypatch):
    real = host.shutil.which
    absent = ("adb", "redis-server", "valkey-server")
    monkeypatch.setattr(host.shutil, "which", lambda name, **k: None if name in absent else real(name, **k))
    monkeypatch.setattr(host, "_LOW_BYTES", 2**62)

    found = by_check(cli.json("doctor"))

    assert (found["a job on cpu"]["subject"], found["a job on cpu"]["status"]) == ("local", "ok")
    for check, cure in {"adb": "apt install adb", "farm": "redis-server", "disk": "OPFARM_HOME"}.items():
        assert found[check]["status"] == "warning" and cure in found[check]["hint"]
    assert all(finding["hint"] for finding in found.values() if finding["status"] != "ok")
    assert cli.json("job", "list") == []


def test_a_board_that_does_not_answer_fails_with_the_cause(cli, no_host_checks, dropbear_board):
    cli.add("rb3", dropbear_board)
    dropbear_board.block()

    failed = by_check(cli.json("doctor", "--device", "RB3", code=1))["a job on cpu"]

    assert failed["status"] == "failed" and str(dropbear_board.port) in failed["message"] and failed["hint"]
    assert cli.json("device", "show", "rb3")["health"] == "suspect"


def test_a_device_that_cannot_be_checked_now_says_why_at_once(cli, no_host_checks, monkeypatch):
    cli("device", "add", "far", "ssh://far.invalid", "--host", "lab1")
    cli("device", "reserve", "local")
    monkeypatch.setenv("OPFARM_USER", "somebody else")

    assert "far's host lab1 has no worker" in cli.json("doctor", "far")[0]["message"]
    assert "local is reserved by" in cli.json("device", "check", "local", code=1)[0]["message"]
    assert "'far'" in cli("doctor", "fat", code=2).stderr
    assert "one device" in cli("doctor", "far", "--device", "local", code=2).stderr


@pytest.fixture
def examined(sim, monkeypatch):
    """The findings for a device with these facts, whose jobs all pass."""

    def passes(store, name, patience_s, user, backend="cpu"):
        finding = CheckResult(subject=name, check=backend, status="ok", message="")
        return [CheckedJob(backend, finding, Journal(facts=show_device(store, name).facts))]

    def examine(**facts):
        sim.add("d", facts={"arch": "aarch64", "soc_vendor": "Qualcomm", **facts})
        return {finding.check: finding for finding in sim.farm.doctor("d")}

    monkeypatch.setattr(host, "_CHECKS", {})
    monkeypatch.setattr(doctor, "run_checks", passes)
    return examine


@pytest.mark.parametrize(("hexagon", "backend"), [("v75", "qnn-htp"), ("v66", "qnn-dsp"), (None, "qnn-htp")])
def test_a_snapdragons_accelerator_is_tried_too(examined, hexagon, backend):
    fastrpc = {"fastrpc_library": "/usr/lib/libcdsprpc.so", "fastrpc_nodes": {"/dev/fastrpc-cdsp": True}}

    found = examined(hexagon=hexagon, free_bytes=10**6, **fastrpc)

    assert list(found) == ["cpu", "space", "SoC", "FastRPC library", "FastRPC node", backend]
    assert [check for check, finding in found.items() if finding.status != "ok"] == ["space"]


@pytest.mark.parametrize(
    ("facts", "check", "cure"),
    [
        (
            {"missing_libraries": ["libcdsprpc.so"], "fastrpc_library": "/l/libcdsprpc.so.1"},
            "library",
            "ln -s",
        ),
        ({}, "library", "FastRPC package"),
        ({}, "node", "firmware"),
        ({"fastrpc_nodes": {"/dev/fastrpc-cdsp": False}}, "node", "group"),
    ],
)
def test_what_fastrpc_lacks_comes_with_its_cure(examined, facts, check, cure):
    finding = examined(**facts)[f"FastRPC {check}"]

    assert finding.status == "warning" and cure in finding.hint


def test_a_phone_without_a_hexagon_is_told_so_and_gets_no_npu_job(examined):
    found = examined(soc="s5e9945", soc_vendor="Samsung")

    assert list(found) == ["cpu", "SoC"] and "has no Hexagon" in found["SoC"].message
