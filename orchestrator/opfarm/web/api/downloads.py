"""A job's files and exports. Each is sent as an attachment, so that no browser runs it as this site."""

import posixpath
from typing import Any, Literal

from fastapi import APIRouter, Response
from fastapi.responses import FileResponse

from opfarm.api.operations.jobs import show_job
from opfarm.errors import NotFound
from opfarm.web.access import TheStore, Viewer
from opfarm.web.api.private_fields import conceal
from opfarm.web.api.routes import check_storable, explained

router = APIRouter(tags=["jobs"])
_BYTES = "application/octet-stream"
_A_FILE: dict[int | str, dict[str, Any]] = {200: {"description": "The file.", "content": {"*/*": {}}}}


@router.get("/jobs/{job}/artifacts/{name:path}", response_class=FileResponse, responses=_A_FILE)
def get_artifact(job: str, name: str, store: TheStore, caller: Viewer) -> Response:
    """One of the raw files that the job's `artifacts` lists."""
    with explained(store):
        check_storable(job)
        result = show_job(store, caller, job)
        found = next((a for a in result.artifacts if a.name == name and a.path), None)
        if found is None:
            raise NotFound(f"The job {result.id} has no file {name!r}.", "Its `artifacts` lists them.")
        path = store.files.path(found.sha256)
    return FileResponse(path, media_type=_BYTES, filename=posixpath.basename(name))


@router.get("/jobs/{job}/exports/{format}", response_class=Response, responses=_A_FILE)
def get_export(
    job: str, format: Literal["perfetto", "html", "csv", "json"], store: TheStore, caller: Viewer
) -> Response:
    from opfarm.reports.exports import FORMATS, export_result

    with explained(store):
        check_storable(job)
        result = conceal(show_job(store, caller, job), store, caller)
        content = export_result(result, format)
    saved_as = f'attachment; filename="{result.id}{FORMATS[format].endings[0]}"'
    return Response(content, media_type=FORMATS[format].media_type, headers={"Content-Disposition": saved_as})
