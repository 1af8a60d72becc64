import json
import shutil
import zipfile
from contextlib import closing
from pathlib import Path

import pytest
from sqlalchemy import select, text

from opfarm.access.tokens import bearer_of
from opfarm.service import backups
from opfarm.store import migrations
from opfarm.store.database import Store
from opfarm.store.tables import JobRow
from opfarm.store.tables.schema import SCHEMA
from tests.service.rows import add_job, contents

LATER_MIGRATION = f"""
from alembic import op
revision, down_revision = "later", "{migrations.HEAD}"
def upgrade():
    op.execute("ALTER TABLE jobs RENAME COLUMN owner TO submitter")
"""


def rows(store):
    with store.read() as session:
        return {
            t.name: session.execute(select(t).order_by(*t.primary_key)).all() for t in SCHEMA.sorted_tables
        }


@pytest.fixture
def archive(cli, sqlite_store, tmp_path, monkeypatch):
    """A backup of one job. Commands then use a new, empty home."""
    add_job(sqlite_store, "succeeded", raw=["raw"])
    cli("backup", tmp_path / "farm.zip")
    monkeypatch.setenv("OPFARM_HOME", str(tmp_path / "new"))
    return tmp_path / "farm.zip"


def test_a_farm_moves_from_sqlite_to_postgres_and_back(
    cli, sqlite_store, postgres_url, model, tmp_path, monkeypatch
):
    add_job(sqlite_store, "succeeded", model="modèle", raw=["raw"])
    cli("submit", model)
    token = cli.json("token", "create", "ci", "--role", "user")["token"]
    (cli.home / "known_hosts").write_text("board ssh-ed25519 AAAA\n")
    expected, files = rows(sqlite_store), {file.sha256 for file in sqlite_store.files.listing()}

    for name, url in (("postgres", postgres_url), ("sqlite", "")):
        assert cli.json("backup", tmp_path / "farm.zip")["jobs"] == len(expected["jobs"]) + (not url)
        monkeypatch.setenv("OPFARM_HOME", str(tmp_path / name))
        monkeypatch.setenv("OPFARM_DATABASE_URL", url)
        cli("restore", tmp_path / "farm.zip")
        with closing(Store(tmp_path / name)) as store:
            restored = rows(store)
            assert {**restored, "jobs": restored["jobs"][:2]} == expected
            assert {file.sha256 for file in store.files.listing()} == files
            assert bearer_of(store, token).name == "ci"
            add_job(store, "queued", model="modèle")  # Its number must be a new one.
            with store.read() as session:
                assert session.query(JobRow).filter(JobRow.error.is_not(None)).count() == 0
        assert (tmp_path / name / "known_hosts").read_text() == "board ssh-ed25519 AAAA\n"
    assert (tmp_path / "farm.zip").stat().st_mode & 0o777 == 0o600


def test_a_backup_is_of_one_moment_while_jobs_keep_ending(store, tmp_path, monkeypatch):
    dump = backups.dump_table

    def dump_after_a_write(connection, table):
        if table.name in ("jobs", "artifacts"):
            add_job(store, "succeeded", raw=[table.name])
        return dump(connection, table)

    add_job(store, "succeeded", raw=["raw"])
    monkeypatch.setattr(backups, "dump_table", dump_after_a_write)
    backups.back_up(store, tmp_path / "farm.zip")
    with zipfile.ZipFile(tmp_path / "farm.zip") as written:
        assert [written.read(f"tables/{name}.jsonl").count(b"\n") for name in ("jobs", "artifacts")] == [1, 1]


def test_a_later_release_restores_it_and_then_migrates(archive, tmp_path, monkeypatch):
    later = shutil.copytree(Path(migrations.__file__).parent, tmp_path / "migrations")
    (later / "versions/later.py").write_text(LATER_MIGRATION)
    monkeypatch.setattr(migrations, "__file__", str(later / "__init__.py"))
    for module in (migrations, backups):
        monkeypatch.setattr(module, "HEAD", "later")
    with closing(Store(tmp_path / "new")) as store:
        backups.restore(store, archive)
        with store.read() as session:
            assert session.scalar(text("SELECT submitter FROM jobs")) == "ada"


def test_a_store_with_data_is_not_overwritten(cli, archive):
    cli("device", "list")
    cli("restore", archive)
    assert "not empty" in cli("restore", archive, code=2).stderr
    assert len(cli.json("job", "list")) == 1


def a_file(members):
    return next(name for name in members if name.startswith("files/"))


DAMAGE = {
    "it holds '../outside'": lambda members: members.update({"../outside": b"x"}),
    "it holds 'files/../../outside'": lambda members: members.update({"files/../../outside": b"x"}),
    "does not match its hash": lambda members: members.update({a_file(members): b"rot"}),
    "1 of its 2 files": lambda members: members.pop(a_file(members)),
    "manifest.json": lambda members: members.pop("manifest.json"),
    "tables/events.jsonl": lambda members: members.pop("tables/events.jsonl"),
    "FOREIGN KEY": lambda members: members.update({"tables/jobs.jsonl": b""}),
    "does not fit the table events": lambda members: members.update({"tables/events.jsonl": b"7\n"}),
    "newer opfarm": lambda members: members.update(
        {"manifest.json": json.dumps({**json.loads(members["manifest.json"]), "revision": "9999"})}
    ),
}


@pytest.mark.parametrize("said", DAMAGE)
def test_a_bad_archive_is_refused_and_restores_no_row(cli, archive, tmp_path, said):
    with zipfile.ZipFile(archive) as whole:
        members = {name: whole.read(name) for name in whole.namelist()}
    DAMAGE[said](members)
    with zipfile.ZipFile(archive, "w") as bad:
        for name, content in members.items():
            bad.writestr(name, content)
    assert said in cli.json("restore", archive, code=None)["error"]["message"]
    assert cli.json("job", "list") == [] and not list(tmp_path.rglob("outside"))


def test_a_cut_or_absent_archive_is_explained(cli, archive):
    archive.write_bytes(archive.read_bytes()[:-100])
    assert "not a whole opfarm backup" in cli("restore", archive, code=2).stderr
    assert "no file" in cli("restore", archive.with_name("absent"), code=2).stderr
    assert "folder that exists" in cli("backup", archive / "inside", code=2).stderr


def test_a_damaged_file_is_reported_and_left_out(cli, sqlite_store, tmp_path):
    add_job(sqlite_store, "succeeded")
    path = sqlite_store.files.path(sqlite_store.files.add_bytes(b"whole", "f").sha256)
    path.unlink()
    path.write_text("rot")
    assert cli.json("backup", tmp_path / "farm.zip")["damaged"] == [path.name]
    with closing(Store(tmp_path / "new")) as store:
        backups.restore(store, tmp_path / "farm.zip")
        assert contents(store) == {"model"}
