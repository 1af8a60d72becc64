"""Makes a route of each operation."""

import inspect
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Annotated, Any

from fastapi import APIRouter, Body, Depends, Path, Query, Response

from opfarm.access.tokens import Caller
from opfarm.api.operations.operation import Operation
from opfarm.errors import Forbidden, NotFound, OpfarmError, SpecError
from opfarm.store.database import Store
from opfarm.web.access import TheStore, TokenFirstRoute, require
from opfarm.web.api.private_fields import conceal, without_paths
from opfarm.web.error_responses import Refusal

_PLACES: dict[str, Callable[[], Any]] = {"path": Path, "query": Query, "body": Body}
_STATUSES: dict[type[OpfarmError], int] = {Forbidden: 403, NotFound: 404}
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")
_LARGEST = 2**63 - 1


def add_route(router: APIRouter, operation: Operation[..., Any]) -> None:
    def endpoint(store: Store, caller: Caller, **arguments: Any) -> Response:
        with explained(store):
            check_storable(arguments)
            value = conceal(operation(store, caller, **arguments), store, caller)
        return Response(operation.answer.dump_json(value), media_type="application/json")

    given = {"store": TheStore, "caller": Annotated[Caller, Depends(require(operation.role))]}
    keyword = inspect.Parameter.KEYWORD_ONLY
    parameters = [inspect.Parameter(name, keyword, annotation=kind) for name, kind in given.items()]
    for name, parameter in operation.signature.parameters.items():
        if place := operation.place_of(name):
            annotation = Annotated[parameter.annotation, _PLACES[place]()]  # type: ignore[name-defined]
            parameters.append(parameter.replace(kind=keyword, annotation=annotation))
    endpoint.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    router.add_api_route(
        operation.path,
        endpoint,
        methods=[operation.method],
        name=operation.run.__name__,
        route_class_override=TokenFirstRoute if "body" in operation.signature.parameters else None,
        description=f"{inspect.getdoc(operation.run) or ''}\n\nRole: {operation.role}.".strip(),
        tags=[operation.path.split("/")[1]],
        response_model=operation.signature.return_annotation,
    )


@contextmanager
def explained(store: Store) -> Iterator[None]:
    """Gives an error its status, and takes the server's paths out of it."""
    try:
        yield
    except OpfarmError as error:
        error.message = without_paths(error.message, store)
        error.hint = error.hint and without_paths(error.hint, store)
        if status := _STATUSES.get(type(error)):
            raise Refusal(status, error.message, error.hint) from error
        raise


def check_storable(value: Any) -> None:
    """JSON can say what no database, file name or command line can hold."""
    match value:
        case str() if _UNSTORABLE.search(value):
            raise SpecError("The request has a zero byte, or text that is not Unicode.", "Send plain UTF-8.")
        case int() if abs(value) > _LARGEST:
            raise SpecError("The request has a number that is too large.", "Keep each within 64 bits.")
        case dict():
            check_storable([*value, *value.values()])
        case list() | tuple():
            for item in value:
                check_storable(item)
        case _ if hasattr(value, "__dict__"):
            check_storable(vars(value))
