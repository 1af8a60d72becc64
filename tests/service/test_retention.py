import os
from pathlib import Path

import pytest

from opfarm.service import retention
from opfarm.store import bundles
from opfarm.store import bundles as compiled
from opfarm.store.tables import AttemptRow, JobRow
from tests.service.rows import add_job, contents, old_file

OLD = 40 * 86400


def test_old_files_go_and_results_and_all_that_is_in_use_stay(cli, store, monkeypatch):
    old = add_job(store, "succeeded", age_s=OLD, model="old model", raw=["old raw", "shared raw"])
    add_job(store, "failed", age_s=OLD / 2, model="new model", raw=["new raw", "shared raw"])
    add_job(store, "queued", age_s=OLD, model="queued model", baseline="baseline model")
    running = add_job(store, "running", age_s=OLD, model="running model")
    check = add_job(store, "succeeded", age_s=OLD, model="old model", raw=["check raw"], kind="check")

    def naming(content):
        return {"files": [old_file(store, content).model_dump()]}

    journal = {"rounds": [naming("journal's round")]}
    with store.write() as session:
        place = {"device_id": "d", "host": "local", "device": {}, "token": 1, "expires_at": 0}
        session.add(AttemptRow(id="a", job_id=running, number=1, journal=journal, **place))
    definition = bundles.define(store, "b", naming("bundle's source"))
    bundles.keep_build(store, "b", definition, "arm", naming("bundle's library"))
    compiled.save_compiled(store, "key", naming("context"))
    swept = old_file(store, "sweep's model").sha256
    monkeypatch.setattr("opfarm.sweeps.retention.files_in_use", lambda _: {swept})
    store.files.add_bytes(b"just added", "f")
    store.files.add_bytes(old_file(store, "added again").name.encode(), "f")
    store.files.retain(old_file(store, "retained").sha256)
    old_file(store, "stray")
    before, shown = contents(store), cli.json("job", "show", old)
    going = {"old model", "old raw", "check raw", "stray"}

    planned = cli.json("prune", "--older-than", "30d", "--dry-run")
    assert contents(store) == before
    done = cli.json("prune", "--older-than", "30d")

    assert before - contents(store) == going
    assert (done["files"], done["size_bytes"]) == (4, sum(map(len, going)))
    assert planned == {**done, "dry_run": True}
    assert cli.json("job", "show", old) == {**shown, "artifacts": shown["artifacts"][1:]}
    assert "pruned" in cli.log(old)
    with store.read() as session:
        assert not session.query(JobRow).filter_by(id=check).count()


def test_an_old_compiled_context_goes_with_its_row_unless_a_recent_job_used_it(store):
    for name in ("unused", "used"):
        compiled.save_compiled(store, name, {"files": [old_file(store, name).model_dump()]})
    add_job(store, "running", raw=["used"])
    retention.prune(store, 0, dry_run=False)
    assert [bool(compiled.find_compiled(store, name)) for name in ("unused", "used")] == [False, True]


def test_a_file_retained_in_the_instant_before_its_removal_is_put_back(sqlite_store, monkeypatch):
    sha256, replace = old_file(sqlite_store, "wanted").sha256, Path.replace

    def retain_first(path, target):
        sqlite_store.files.retain(sha256)
        return replace(path, target)

    monkeypatch.setattr(Path, "replace", retain_first)
    assert retention.prune(sqlite_store, 0, dry_run=False).files == 0
    assert contents(sqlite_store) == {"wanted"}


def test_what_a_killed_process_left_is_mended(sqlite_store):
    add_job(sqlite_store, "queued")
    files = sqlite_store.files
    path = files.path(next(files.listing()).sha256)
    path.rename(f"{path}.leaving")
    for name in ("abandoned", "live"):
        (files.root / "scratch" / name).mkdir()
        (files.root / "scratch" / f"{name} file").touch()
    for left in files.root.glob("scratch/abandoned*"):
        os.utime(left, (1, 1))
    retention.prune(sqlite_store, 0, dry_run=False)
    assert contents(sqlite_store) == {"model"}
    assert sorted(os.listdir(files.root / "scratch")) == ["live", "live file"]


@pytest.mark.parametrize("age", ["30", "-1d", "1y", "nand", "9" * 30 + "d"])
def test_an_age_needs_a_number_and_a_unit(cli, age):
    assert "such as 12h" in cli("prune", f"--older-than={age}", code=2).stderr


def test_a_lab_host_cannot_prune_or_back_up_the_farm(cli, server, monkeypatch, tmp_path):
    monkeypatch.setenv("OPFARM_SERVER_URL", server.url)
    monkeypatch.setenv("OPFARM_WORKER_TOKEN", server.token("worker"))
    for command in (("prune", "--older-than", "1d"), ("backup", tmp_path / "farm.zip")):
        assert "on the orchestrator" in cli(*command, code=2).stderr
