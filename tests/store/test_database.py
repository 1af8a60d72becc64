import math
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import func, inspect, select, text

from opfarm.errors import InfrastructureError
from opfarm.store import postgres as backend
from opfarm.store.database import Store, now
from opfarm.store.tables import BundleRow
from opfarm.store.tables.schema import SCHEMA
from tests.lab.machine import wait_until
from tests.lab.postgres import PASSWORD
from tests.lab.relay import free_ports


def add(store, name, definition=None):
    with store.write() as session:
        session.add(BundleRow(name=name, definition=definition or {}, added_at=0))


def count(session):
    return session.scalar(select(func.count()).select_from(BundleRow))


def test_the_migrations_make_the_tables_that_the_code_declares(store):
    with store.read() as session:
        assert compare_metadata(MigrationContext.configure(session.connection()), SCHEMA) == []


def test_the_schema_is_whole_in_a_process_that_imports_nothing_else(sqlite_store):
    script = "from opfarm.store.tables.schema import SCHEMA; print(*SCHEMA.tables)"
    declared = subprocess.check_output([sys.executable, "-c", script], text=True).split()

    with sqlite_store.read() as session:
        assert {*declared, "alembic_version"} == set(inspect(session.connection()).get_table_names())


def test_writers_never_overlap(store):
    add(store, "counter")

    def increment(_):
        with closing(Store(store.home)) as own:
            for _ in range(10):
                with own.write() as session:
                    session.get(BundleRow, "counter").added_at += 1

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(increment, range(4)))
    with store.read() as session:
        assert session.get(BundleRow, "counter").added_at == 40


def test_a_read_is_one_snapshot_and_blocks_no_writer(store):
    with store.read() as session:
        assert count(session) == 0
        add(store, "later")
        assert count(session) == 0
    with store.read() as session:
        assert count(session) == 1


def test_the_clock_is_the_databases_and_moves_within_a_transaction(store):
    with store.write() as session:
        first = now(session)
        assert isinstance(first, float) and first == pytest.approx(store.home.stat().st_mtime, abs=600)
        wait_until(lambda: now(session) > first, "the clock to move")


def test_odd_names_and_numbers_are_stored_and_found(store):
    add(store, "a\0b", {"op": "x\0y", "path": "C:\\u0000", "word": "NaN", "error": 1.5, "kind": "odd"})
    with store.read() as session:
        assert session.get(BundleRow, "a\0b") is not None
        found = session.scalars(
            select(BundleRow).where(BundleRow.definition["kind"].as_string() == "odd")
        ).one()
    assert found.definition["op"] in ("x\0y", "x\ufffdy")
    assert (found.definition["path"], found.definition["word"]) == ("C:\\u0000", "NaN")


def test_postgres_takes_what_json_and_utf8_cannot_spell(postgres_store):
    add(postgres_store, "half\udc80", {"low": -math.inf, "unknown": math.nan, "name": "\udc80"})
    with postgres_store.read() as session:
        row = session.scalars(select(BundleRow)).one()
    assert (row.name, row.definition) == ("half\ufffd", {"low": -math.inf, "unknown": None, "name": "\ufffd"})


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
def test_processes_that_start_at_once_migrate_once(kind, request, tmp_path, monkeypatch):
    homes = [tmp_path] * 2
    if kind == "postgres":
        server = request.getfixturevalue("postgres")
        monkeypatch.setenv("OPFARM_DATABASE_URL", server.url(server.create_database()))
        homes = [tmp_path / "a", tmp_path / "b"]
    script = """if True:
        import sys, pathlib, alembic.command
        from opfarm.store.database import Store
        print(flush=True); input(); Store(pathlib.Path(sys.argv[1]))"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    started = [subprocess.Popen([sys.executable, "-c", script, home], **pipes) for home in homes]
    for process in started:
        process.stdout.readline()
    for process in started:
        process.stdin.write(b"\n")
    for process in started:
        process.communicate(timeout=100)
    assert [process.returncode for process in started] == [0, 0]


def test_a_store_from_a_newer_release_is_refused(store):
    with store.write() as session:
        session.execute(text("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(InfrastructureError, match="newer opfarm"):
        Store(store.home)


def test_a_frozen_writer_is_ended_and_its_work_undone(postgres_store, monkeypatch):
    with closing(Store(postgres_store.home)) as other:
        with pytest.raises(InfrastructureError), postgres_store.write() as session:
            limit = session.scalar(text("SHOW idle_in_transaction_session_timeout"))
            session.add(BundleRow(name="frozen", definition={}, added_at=0))
            session.flush()
            session.execute(text("SET LOCAL idle_in_transaction_session_timeout = 200"))
            add(other, "awake")
        assert limit == "10s"
    add(postgres_store, "woken")
    with postgres_store.read() as session:
        assert set(session.scalars(select(BundleRow.name))) == {"awake", "woken"}


def test_hundreds_of_threads_share_a_few_connections(postgres_store):
    together = threading.Barrier(200)

    def attempt(number):
        together.wait(100)
        add(postgres_store, str(number))
        with postgres_store.read() as session:
            return session.scalar(
                text("SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()")
            )

    with ThreadPoolExecutor(200) as pool:
        # A connection that was just closed lingers in the server's list.
        assert max(pool.map(attempt, range(200))) <= 3 * backend.POOL_SIZE


def test_a_store_outlasts_an_outage_and_a_restart(postgres_store, postgres):
    add(postgres_store, "before")
    postgres.relay.block()
    postgres.relay.cut()
    with pytest.raises(InfrastructureError, match="postgresql://opfarm") as raised:
        add(postgres_store, "during")
    assert raised.value.retryable and PASSWORD not in raised.value.message
    postgres.relay.mend()
    add(postgres_store, "between")
    postgres.restart()
    with postgres_store.read() as session:
        assert count(session) == 2


@pytest.mark.parametrize(
    "address",
    [
        "postgresql://opfarm:hunter2@{server}/postgres",
        "postgresql://opfarm@{server}/postgres?password=hunter2",
        "postgresql://opfarm:at@hunter2@{server}/postgres",
        "postgresql://opfarm:hunter2",
        "mysql://opfarm:hunter2@{server}/postgres",
        "hunter2",
    ],
)
def test_a_wrong_address_is_explained_without_its_password(address, postgres, cli, monkeypatch):
    monkeypatch.setenv("OPFARM_DATABASE_URL", address.format(server=f"127.0.0.1:{postgres.relay.port}"))
    done = cli("status", "--json", code=1)
    assert "OPFARM_DATABASE_URL" in done.stderr and "hunter2" not in done.stdout + done.stderr


def test_ctrl_c_while_a_connection_goes_back_to_the_pool_prints_no_traceback(sqlite_store):
    script = """
import pathlib, sys
from sqlalchemy import event
from opfarm.store.database import Store

def interrupt(*_):
    raise KeyboardInterrupt

store = Store(pathlib.Path(sys.argv[1]))
event.listen(store._engine, "reset", interrupt, once=True)
try:
    with store.read() as session:
        session.connection()
except KeyboardInterrupt:
    with store.read() as session:
        print(session.connection().exec_driver_sql("SELECT 1").scalar() == 1)
"""
    done = subprocess.run([sys.executable, "-c", script, sqlite_store.home], capture_output=True, text=True)

    assert (done.stdout, done.stderr) == ("True\n", "")


def test_a_list_of_hosts_is_tried_in_turn(postgres_store, postgres, monkeypatch):
    add(postgres_store, "kept")
    (closed,) = free_ports(1)
    address = os.environ["OPFARM_DATABASE_URL"].replace("@", f"@[::1]:{closed},127.0.0.1:{closed},")
    monkeypatch.setenv("OPFARM_DATABASE_URL", address)
    with closing(Store(postgres_store.home)) as store, store.read() as session:
        assert count(session) == 1
    assert str(postgres.relay.port) in store.location and PASSWORD not in store.location


def test_a_database_of_another_owner_gets_a_hint_that_mends_it(postgres, tmp_path, monkeypatch):
    name = postgres.create_database()
    postgres.execute(f"CREATE ROLE guest LOGIN PASSWORD '{PASSWORD}'")
    monkeypatch.setenv("OPFARM_DATABASE_URL", postgres.url(name).replace("//opfarm:", "//guest:"))
    with pytest.raises(InfrastructureError, match="permission denied") as raised:
        Store(tmp_path)
    assert "ALTER DATABASE NAME OWNER TO USER" in raised.value.hint
    postgres.execute(f"ALTER DATABASE {name} OWNER TO guest")
    Store(tmp_path).close()
