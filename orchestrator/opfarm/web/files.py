"""Files by hash, for lab hosts and remote clients. None is ever held in memory."""

import hashlib
import pathlib
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Path, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import FileResponse

from opfarm.access.files import may_read
from opfarm.access.tokens import Caller
from opfarm.store.files import FileStore
from opfarm.web.access import TheStore, require
from opfarm.web.error_responses import Refusal
from opfarm_protocol.base import Message

router = APIRouter(prefix="/api/v1/files", tags=["files"])
_Hash = Annotated[str, Path(pattern=r"^[0-9a-f]{64}$")]
_Reader = Annotated[Caller, Depends(require("worker", "viewer"))]
_BYTES: dict[str, Any] = {
    "content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}
}
_UPLOAD = {"requestBody": _BYTES}
_WRITERS = [Depends(require("worker", "user"))]


class Uploaded(Message):
    sha256: str
    size_bytes: int


@router.head("/{sha256}", dependencies=_WRITERS, response_class=Response)
def has_file(sha256: _Hash, store: TheStore) -> Response:
    """A client that is told yes will not upload the file, so pruning spares it for a while."""
    store.files.retain(sha256)
    return _sent(store.files, sha256)


@router.get("/{sha256}", response_class=FileResponse, responses={200: _BYTES})
def get_file(sha256: _Hash, store: TheStore, caller: _Reader) -> Response:
    """A job's raw file. A worker or an admin may have any file."""
    if store.files.has(sha256) and not may_read(store, caller, sha256):
        raise Refusal(403, "This token may read only the raw files of jobs.", "Ask an admin for the file.")
    return _sent(store.files, sha256)


@router.put("/{sha256}", dependencies=_WRITERS, status_code=204, openapi_extra=_UPLOAD)
async def put_file(sha256: _Hash, request: Request, store: TheStore) -> None:
    """The body is the file. It is kept only if it has that hash."""
    await _receive(request, store.files, sha256)


@router.post("", dependencies=[Depends(require("user"))], openapi_extra=_UPLOAD)
async def post_file(request: Request, store: TheStore) -> Uploaded:
    """The body is the file. For a browser, which cannot hash a large one."""
    return await _receive(request, store.files, None)


def _sent(files: FileStore, sha256: str) -> Response:
    if not files.has(sha256):
        raise Refusal(404, f"There is no file {sha256[:12]}.", "It may have been pruned.")
    return FileResponse(files.path(sha256), media_type="application/octet-stream", filename=sha256)


async def _receive(request: Request, files: FileStore, expected: str | None) -> Uploaded:
    digest = hashlib.sha256()
    with files.scratch() as folder:
        partial = pathlib.Path(folder, "partial")
        with partial.open("wb") as out:
            async for chunk in request.stream():
                digest.update(chunk)
                await run_in_threadpool(out.write, chunk)
            arrived = Uploaded(sha256=digest.hexdigest(), size_bytes=out.tell())
        if expected and arrived.sha256 != expected:
            raise Refusal(
                400,
                f"What arrived has the hash {arrived.sha256[:12]}, not {expected[:12]}.",
                "The file changed while it was sent, or was damaged on the way. Send it again.",
            )
        await run_in_threadpool(files.take, partial, arrived.sha256)
    return arrived
