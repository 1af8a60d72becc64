"""The two ways to reach a farm: its store in this process, or its server over HTTP."""

import os
import shutil
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any, cast
from urllib.parse import quote

from pydantic import BaseModel, ValidationError

from opfarm.access.tokens import Caller
from opfarm.api.operations.operation import PREFIX, Operation, P, Page, R
from opfarm.errors import InfrastructureError, NotFound, SpecError
from opfarm.home import default_home
from opfarm.scheduling.queue import current_user
from opfarm.store.database import Store
from opfarm.store.files import FileStore

_PAGE = 500


class FarmLink(ABC):
    place: str
    files: FileStore
    store: Store | None
    """None for a farm on another machine."""

    @abstractmethod
    def call(self, operation: Operation[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R: ...

    @abstractmethod
    def copy_file(self, sha256: str, target: Path) -> None: ...

    @abstractmethod
    def close(self) -> None: ...

    def collect(self, operation: Operation[..., Page[R]], limit: int | None = None, **query: Any) -> list[R]:
        """Page after page, up to `limit` items."""
        items: list[R] = []
        while (wanted := _PAGE if limit is None else min(_PAGE, limit - len(items))) > 0:
            page = self.call(operation, limit=wanted, **query)
            items += page.items
            if page.next is None:
                break
            query["cursor"] = page.next
        return items

    def own_store(self, what: str) -> Store:
        """For what can be done only on the farm's own machine."""
        if self.store is None:
            raise SpecError(
                f"{what} cannot be done from another machine, and this farm is at {self.place}.",
                "Log in to the orchestrator and do it there. For a farm on this machine, unset OPFARM_URL.",
            )
        return self.store


class LocalLink(FarmLink):
    """Whoever can open the store can change anything in it, and so is an admin."""

    store: Store

    def __init__(self, home: Path) -> None:
        self.store = Store(home)
        self.place, self.files = str(home), self.store.files

    def call(self, operation: Operation[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        return operation(self.store, Caller(current_user(), "admin"), *args, **kwargs)

    def copy_file(self, sha256: str, target: Path) -> None:
        shutil.copyfile(self.files.path(sha256), target)

    def close(self) -> None:
        self.store.close()


class RemoteLink(FarmLink):
    store = None

    def __init__(self, url: str, token: str) -> None:
        from opfarm.remote.files import RemoteFiles
        from opfarm.remote.server import FarmServer

        self._server = FarmServer(url, token)
        self.place, self.files = self._server.url, RemoteFiles(self._server)

    def call(self, operation: Operation[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        path, query, body = operation.path, {}, None
        for name, value in operation.signature.bind(*args, **kwargs).arguments.items():
            match operation.place_of(name):
                case "path":
                    path = path.replace(f"{{{name}}}", _segment(name, str(value)))
                case "query" if value is not None:
                    query[name] = value
                case "body":
                    body = cast(BaseModel, value).model_dump_json().encode()
        answer = self._server.request(
            operation.method, PREFIX + path, query, body, repeatable=operation.repeatable
        )
        try:
            return operation.answer.validate_json(answer)
        except ValidationError as error:
            raise InfrastructureError(
                f"The answer from {self.place} is not what this opfarm expects: {error.errors()[0]['msg']}.",
                "Check OPFARM_URL, and that this opfarm is as new as the server's.",
            ) from error

    def copy_file(self, sha256: str, target: Path) -> None:
        self._server.download(sha256, target)

    def close(self) -> None:
        self.files.close()
        self._server.close()


def open_link(home: str | os.PathLike[str] | None, url: str | None, token: str | None) -> FarmLink:
    """What is given outranks the environment, and there OPFARM_URL outranks OPFARM_HOME."""
    if home and (url or token):
        raise SpecError("A farm has a home, or a URL and a token, not both.", "Leave one out.")
    if home:
        return LocalLink(Path(home).expanduser().absolute())
    url = url or os.environ.get("OPFARM_URL", "").strip()
    if not url and token:
        raise SpecError("A token needs the farm's URL.", "Give `url`, or set OPFARM_URL.")
    if not url:
        return LocalLink(default_home())
    if not (token := token or os.environ.get("OPFARM_TOKEN")):
        raise SpecError(
            "A farm on another machine needs a token.",
            "Set OPFARM_TOKEN; an admin makes one with `opfarm token create`. "
            "For a farm on this machine, unset OPFARM_URL.",
        )
    return RemoteLink(url, token)


def _segment(what: str, value: str) -> str:
    """No name has a slash or is only dots, and one that did would lead to another route."""
    if "/" in value or not value.strip("."):
        raise NotFound(f"There is no {what} {value!r}.", "Check how it is spelt.")
    return quote(value, safe="", errors="replace")
