"""One declaration makes a local call, a route and a remote client's request."""

import inspect
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any, Concatenate, Generic, Literal, ParamSpec, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError

from opfarm.access.tokens import Caller, Role
from opfarm.errors import Forbidden, SpecError
from opfarm.store.database import Store

P = ParamSpec("P")
R = TypeVar("R")
Method = Literal["GET", "PUT", "POST", "DELETE"]

PREFIX = "/api/v1"
MAX_PAGE = 1000
Limit = Annotated[int, Field(ge=1, le=MAX_PAGE)]


@dataclass(frozen=True)
class Operation(Generic[P, R]):
    """After the store and the caller, a parameter is in the path, or is `body`, or else is in the query.

    Keyword-only parameters are callbacks, which only a caller in the same process can give.
    """

    run: Callable[Concatenate[Store, Caller, P], R]
    method: Method
    path: str
    role: Role
    repeatable: bool
    """Doing it twice is as doing it once, so a client that got no answer may ask again."""

    def __call__(self, store: Store, caller: Caller, /, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.run(store, caller, *args, **kwargs)

    @cached_property
    def signature(self) -> inspect.Signature:
        """Without the store and the caller."""
        whole = inspect.signature(self.run)
        return whole.replace(parameters=list(whole.parameters.values())[2:])

    @cached_property
    def answer(self) -> TypeAdapter[R]:
        """Between what it returns and JSON."""
        return TypeAdapter(self.signature.return_annotation)

    def place_of(self, name: str) -> Literal["path", "query", "body"] | None:
        if self.signature.parameters[name].kind is inspect.Parameter.KEYWORD_ONLY:
            return None
        return "body" if name == "body" else "path" if f"{{{name}}}" in self.path else "query"


def operation(
    method: Method, path: str, role: Role, *, repeatable: bool = False
) -> Callable[[Callable[Concatenate[Store, Caller, P], R]], Operation[P, R]]:
    return lambda run: Operation(run, method, path, role, repeatable or method in ("GET", "PUT"))


def declared_operations() -> list[Operation[..., Any]]:
    """Of every module in this package, each in the order of its source."""
    names = (found.name for found in pkgutil.iter_modules([str(Path(__file__).parent)]))
    return [
        value
        for module in (import_module(f"{__package__}.{name}") for name in names)
        for value in vars(module).values()
        if isinstance(value, Operation) and value.run.__module__ == module.__name__
    ]


class Body(BaseModel):
    """What a request carries. A misspelt field is refused, where a result's would be ignored.

    Fields are described by `Field`: to read their docstrings, pydantic would parse the source at each start.
    """

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    @classmethod
    def of(cls, **fields: Any) -> Self:
        try:
            return cls(**fields)
        except ValidationError as error:
            first = error.errors()[0]
            raise SpecError(f"{first['loc'][0]} cannot be {first['input']!r}.", f"{first['msg']}.") from None


class Page(BaseModel, Generic[R]):
    # Only the server and a remote client need the schema of a page of anything in particular.
    model_config = ConfigDict(defer_build=True)

    items: list[R]
    next: str | None = Field(
        default=None, description="Pass it as `cursor` for the next page. Null on the last."
    )


Page.model_rebuild()


def page_of(items: list[R], limit: int, cursor_of: Callable[[R], str]) -> Page[R]:
    """`items` has one more than `limit` if there are more."""
    more = len(items) > limit
    return Page(items=items[:limit], next=cursor_of(items[limit - 1]) if more else None)


def page_by_name(items: list[R], limit: int, cursor: str | None, name_of: Callable[[R], str]) -> Page[R]:
    """For lists that are short enough to read whole."""
    rest = [item for item in sorted(items, key=name_of) if cursor is None or name_of(item) > cursor]
    return page_of(rest, limit, name_of)


def check_owner(caller: Caller, owner: str, what: str) -> None:
    if owner != caller.name and not caller.may("admin"):
        raise Forbidden(f"{what} is {owner}'s.", f"Ask {owner} or an admin.")
