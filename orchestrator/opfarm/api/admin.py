"""`farm.admin`: tokens, retention and backups."""

from datetime import timedelta
from pathlib import Path

from opfarm.access.tokens import NewToken, Role, Token, create_token, list_tokens, revoke_token
from opfarm.api.farm_link import FarmLink
from opfarm.api.options import PathLike
from opfarm.scheduling.queue import current_user
from opfarm.service.backups import Backup, back_up, restore
from opfarm.service.retention import Pruned, prune
from opfarm.store.database import Store


class Admin:
    def __init__(self, link: FarmLink) -> None:
        self._link = link

    @property
    def _store(self) -> Store:
        return self._link.own_store("Administration")

    def create_token(self, name: str, role: Role, *, user: str | None = None) -> NewToken:
        """Its secret is in the answer, and nowhere else. `user` owns its jobs; by default, `name`."""
        return create_token(self._store, name, role, user, current_user())

    def list_tokens(self) -> list[Token]:
        return list_tokens(self._store)

    def revoke_token(self, name: str) -> Token:
        return revoke_token(self._store, name)

    def prune(self, older_than: timedelta, *, dry_run: bool = False) -> Pruned:
        """Remove the raw files and models that only jobs older than this name. Results stay."""
        return prune(self._store, older_than.total_seconds(), dry_run)

    def backup(self, file: PathLike) -> Backup:
        """On the orchestrator, while the farm runs."""
        return back_up(self._store, Path(file).expanduser().absolute())

    def restore(self, file: PathLike) -> Backup:
        """On the orchestrator, into a store that is empty."""
        return restore(self._store, Path(file).expanduser().absolute())
