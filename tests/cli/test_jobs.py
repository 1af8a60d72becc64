"""The job commands, their JSON and their exit codes, with no farm up."""

import hashlib
from datetime import datetime, timedelta
from pathlib import Path

from opfarm.models.demo import has_qnn_emulator
from tests import networks
from tests.user import QUICK

DESIGNED_FIELDS = {
    "": "schema id attempts status model labels owner submitted_at started_at finished_at device runtime "
    "level latency_us load_us first_inference_us peak_memory_bytes peak_dma_bytes ops partitions phases "
    "artifacts warnings error",
    "model": "name sha256",
    "device": "name arch soc os",
    "runtime": "name version backend bundle components emulated",
    "level": "requested delivered",
    "latency_us": "median mean min p90 p99 rounds ci95 profiled",
    "load_us": "cold warm",
    "ops": "name type backend partition time_us cycles share details",
    "partitions": "backend native_backend op_type_counts nodes",
    "phases": "name partition time_us",
    "artifacts": "name sha256 path",
}


def test_a_submitted_job_waits_and_then_runs_on_the_model_as_it_was(cli, model, tmp_path):
    sha256 = hashlib.sha256(model.read_bytes()).hexdigest()
    submitted = cli("submit", model, *QUICK, "--label", "commit=abc")
    assert "no farm is running" in submitted.stderr
    (queued,) = cli.json("job", "list")
    assert (queued["status"], queued["attempts"], queued["started_at"]) == ("queued", 0, None)
    model.unlink()

    result = cli.json("job", "wait", queued["id"][:6])

    for field, names in DESIGNED_FIELDS.items():
        value = result.get(field, result)
        assert set(names.split()) <= set(value[0] if isinstance(value, list) else value)
    assert (result["schema"], result["model"]["sha256"], result["labels"]) == (1, sha256, {"commit": "abc"})
    assert (result["latency_us"]["ci95"], result["load_us"]["warm"], result["error"]) == (None, None, None)
    times = [datetime.fromisoformat(result[f"{step}_at"]) for step in ("submitted", "started", "finished")]
    assert times == sorted(times) and times[0].utcoffset() == timedelta(0)
    assert cli.json("job", "show", result["id"]) == result
    (listed,) = cli.json("job", "list", "--label", "commit=abc", "--device", "local", "--status", "succeeded")
    assert "ops" not in listed and "rounds" not in listed["latency_us"]
    assert listed["latency_us"]["median"] == result["latency_us"]["median"]
    assert cli.json("job", "list", "--label", "commit=other") == []
    copies = cli.json("job", "fetch", result["id"], "-o", tmp_path / "raw")
    assert {"profile/profile.json", "round-1/records.jsonl"} <= {copy["name"] for copy in copies}
    assert all(
        hashlib.sha256(Path(copy["path"]).read_bytes()).hexdigest() == copy["sha256"] for copy in copies
    )


def test_a_cancelled_job_shows_with_0_waits_with_1_and_can_be_retried(cli, model):
    job = cli.json("submit", model, *QUICK)["id"]
    assert "still queued" in cli.json("job", "retry", job, code=2)["error"]["message"]

    assert cli.json("job", "cancel", job)["status"] == "cancelled"

    cli("job", "show", job)
    cli("job", "wait", job, code=1)
    again = cli.json("job", "retry", job)["id"]
    assert again != job and cli.json("job", "wait", again)["status"] == "succeeded"
    assert cli.json("job", "cancel", again)["status"] == "succeeded"


def test_two_runs_at_once_take_turns_on_one_device(cli, model):
    for running in [
        cli.start("run", model, *QUICK, "--level", "off", "--no-check-outputs") for _ in range(2)
    ]:
        assert running.wait(100) == 0, running.stderr.read()
    assert [(job["status"], job["attempts"]) for job in cli.json("job", "list")] == [("succeeded", 1)] * 2


def test_an_import_is_kept_as_a_job_with_its_files(cli):
    files = [networks.TWO_PARTITIONS.with_name(f"qnn_two_partitions.{kind}") for kind in ("json", "csv")]

    result = cli.json("import", *files, "--model", "two")

    assert cli.json("job", "show", result["id"]) == result
    assert (result["status"], result["model"]["name"], result["latency_us"]["profiled"]) == (
        "succeeded",
        "two",
        True,
    )
    assert {artifact["name"] for artifact in result["artifacts"]} == {file.name for file in files}
    assert "odd_one" in cli("job", "show", result["id"]).stdout


def test_a_narrow_terminal_gets_whole_names_with_remarks_below(cli, model, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    job = cli.json("submit", model)["id"]
    row, _, remark, *_ = cli("job", "list").stdout.splitlines()[2:]
    assert row.split()[:3] == [job, "queued", "classifier.onnx"] and remark.startswith(f"{job}: waits for")


def test_names_cannot_drive_the_terminal(cli, model):
    named = model.rename(model.with_name("\x1b[2J[bold]x.onnx"))
    shown = cli("submit", named).stdout
    assert "\x1b" not in shown and "[bold]x.onnx" in shown


def test_the_demo_profiles_a_real_network_and_finds_a_fallback(cli):
    report = cli("demo").stdout
    assert "squeezenet" in report and "Conv" in report
    assert ("pick_peak (Hardmax" in report) == has_qnn_emulator()


def test_doctor_runs_a_job_on_the_device_and_says_how_to_mend_a_fault(cli, dropbear_board):
    cli.add("well", dropbear_board)
    cli.add("cramped", dropbear_board, "--work-dir", f"{dropbear_board.small_dir}/doctor")

    well, cramped = cli.json("doctor", "well"), cli.json("doctor", "cramped", code=1)

    assert [f["status"] for f in well if f["check"] == "a job on cpu"] == ["ok"]
    assert ["disk is full" in f["message"] for f in cramped if f["status"] == "failed"] == [True]
    assert all(finding["hint"] for finding in cramped if finding["status"] != "ok")
    dropbear_board.shell(f"rm -r {dropbear_board.small_dir}/doctor")


def test_no_table_pads_its_lines(cli):
    cli("device", "add", "spare", "local://", "--tag", "rack=2")

    for command in (["status"], ["device", "list"], ["device", "show", "spare"]):
        lines = cli(*command).stdout.splitlines()
        assert len(lines) > 1 and lines == [line.rstrip() for line in lines]
