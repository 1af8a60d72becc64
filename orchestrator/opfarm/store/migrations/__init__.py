"""Alembic migrations. A store is upgraded when it is opened."""

from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

from sqlalchemy import Connection, Engine, inspect, text

from opfarm.errors import InfrastructureError

if TYPE_CHECKING:
    from alembic.config import Config

HEAD = "0002"
"""The newest revision, spelt out so that opening a current store need not import Alembic."""
VERSION_TABLE = "alembic_version"


def upgrade(engine: Engine, home: Path) -> None:
    """Any number of processes may call it at once: the first to get the write lock does the work."""
    with engine.connect() as connection:
        found = revision_of(connection)
    if found == HEAD:
        return
    if found and not is_known(found):
        raise InfrastructureError(
            f"The store of {home} was written by a newer opfarm (revision {found}).",
            "Upgrade opfarm. The store has not been changed.",
            retryable=False,
        )
    from filelock import FileLock

    with FileLock(home / "migration.lock"):
        if engine.dialect.name == "sqlite":
            with closing(engine.raw_connection()) as raw:
                raw.cursor().execute("PRAGMA journal_mode = WAL")  # Lasts; cannot be set in a transaction.
        with engine.execution_options(writes=True, patient=True).begin() as connection:
            migrate(connection, HEAD)


def migrate(connection: Connection, revision: str) -> None:
    """Within the connection's transaction."""
    from alembic import command

    config = _config()
    config.attributes["connection"] = connection
    command.upgrade(config, revision)


def is_known(revision: str) -> bool:
    from alembic.script import ScriptDirectory

    return any(s.revision == revision for s in ScriptDirectory.from_config(_config()).walk_revisions())


def revision_of(connection: Connection) -> str | None:
    if not inspect(connection).has_table(VERSION_TABLE):
        return None
    revision: str | None = connection.scalar(text(f"SELECT version_num FROM {VERSION_TABLE}"))
    return revision


def _config() -> "Config":
    from alembic.config import Config

    config = Config()
    config.set_main_option("script_location", str(Path(__file__).parent).replace("%", "%%"))
    return config
