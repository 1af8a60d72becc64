"""The HTTP API: a route for each operation, downloads, and the OpenAPI document."""

from fastapi import APIRouter

from opfarm.api.operations.operation import PREFIX, declared_operations
from opfarm.web.api import document, downloads
from opfarm.web.api.routes import add_route

router = APIRouter(prefix=PREFIX)
for _operation in declared_operations():
    add_route(router, _operation)
router.include_router(downloads.router)
router.include_router(document.router)
