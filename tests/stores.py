"""The `store` fixture: an empty store, once on SQLite and once on a real PostgreSQL.

It has the home and the environment of the `cli` fixture, so commands and child processes see the same store.
"""

from contextlib import closing
from functools import partial

import pytest
from sqlalchemy import create_engine
from sqlalchemy.dialects.sqlite.base import SQLiteDialect

from opfarm.store import sqlite
from opfarm.store.database import Store
from tests.lab.postgres import Postgres


@pytest.fixture(scope="session", autouse=True)
def _compile_each_statement_once():
    """SQLAlchemy compiles anew for each engine and its dialect, and each command of each test has its own."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(SQLiteDialect, "__eq__", lambda one, other: type(one) is type(other))
        patch.setattr(SQLiteDialect, "__hash__", lambda one: hash(type(one)))
        patch.setattr(
            sqlite, "create_engine", partial(create_engine, execution_options={"compiled_cache": {}})
        )
        yield


@pytest.fixture(scope="session")
def postgres(tmp_path_factory):
    with closing(Postgres(tmp_path_factory.mktemp("Postgres"))) as server:
        yield server


@pytest.fixture(scope="session")
def _postgres_template(postgres, tmp_path_factory):
    name = postgres.create_database()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OPFARM_DATABASE_URL", postgres.url(name))
        Store(tmp_path_factory.mktemp("template")).close()
    return name


@pytest.fixture
def postgres_url(postgres, _postgres_template):
    """Of a new database with opfarm's tables."""
    name = postgres.create_database(_postgres_template)
    yield postgres.url(name)
    postgres.relay.mend()
    postgres.drop_database(name)


@pytest.fixture
def postgres_store(postgres_url, cli, monkeypatch):
    monkeypatch.setenv("OPFARM_DATABASE_URL", postgres_url)
    with closing(Store(cli.home)) as opened:
        yield opened


@pytest.fixture
def sqlite_store(cli):
    with closing(Store(cli.home)) as opened:
        yield opened


@pytest.fixture(params=["sqlite", "postgres"])
def store(request):
    return request.getfixturevalue(f"{request.param}_store")
