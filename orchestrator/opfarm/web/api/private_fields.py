"""Takes the server's own paths out of what a remote caller is shown."""

import re
import sys
from dataclasses import fields, is_dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

from pydantic import BaseModel

import opfarm
from opfarm.access.tokens import Caller
from opfarm.analysis.comparison.model import OpChange
from opfarm.bundles.catalog import BundleInfo
from opfarm.home import cache_folder
from opfarm.store.database import Store
from opfarm_protocol.base import ShownTo
from opfarm_protocol.result import Op, Partition
from opfarm_protocol.spec import JobSpec

T = TypeVar("T")
_FROM_THE_MODEL = (JobSpec, Op, Partition, OpChange)
"""Names in a model look like paths, and are none."""


def conceal(value: T, store: Store, caller: Caller) -> T:
    """A copy, however deep the paths lie."""
    admin = caller.may("admin")
    roots = _roots(store.home, cache_folder())

    def walk(item: Any) -> Any:
        match item:
            case str():
                return _renamed(item, roots) if "/" in item else item
            case float() | int() | None:
                return item
            case list() | tuple():
                return type(item)(map(walk, item))
            case dict():
                return {key: walk(inner) for key, inner in item.items()}
            case BaseModel() if not isinstance(item, _FROM_THE_MODEL):
                update = walk(vars(item))
                for name in _hidden_fields(type(item), admin):
                    update[name] = type(update[name])() if isinstance(update[name], list | dict) else None
                if isinstance(item, BundleInfo) and not admin:
                    update["sources"] = [re.sub(r"^/.*/|^\w:\\.*\\", "", source) for source in item.sources]
                return item.model_copy(update=update)
        if is_dataclass(item) and not isinstance(item, type):
            return replace(item, **{field.name: walk(getattr(item, field.name)) for field in fields(item)})
        return item

    return cast(T, walk(value))


def without_paths(text: str, store: Store) -> str:
    return _renamed(text, _roots(store.home, cache_folder()))


@cache
def _hidden_fields(model: type[BaseModel], admin: bool) -> list[str]:
    marks = (ShownTo.NOBODY,) if admin else tuple(ShownTo)
    return [name for name, field in model.model_fields.items() if any(m in field.metadata for m in marks)]


def _renamed(text: str, roots: tuple[re.Pattern[str], dict[str, str]]) -> str:
    pattern, names = roots
    return pattern.sub(lambda found: names[found[0]], text)


@cache
def _roots(home: Path, cached: Path) -> tuple[re.Pattern[str], dict[str, str]]:
    folders = {
        Path.home() / ".ssh": "~/.ssh",
        Path(sys.prefix): "$PYTHON",
        Path(opfarm.__file__).parent: "$OPFARM",
        cached: "$OPFARM_CACHE",
        home: "$OPFARM_HOME",
    }
    names = {str(form): name for folder, name in folders.items() for form in (folder, folder.resolve())}
    names = {folder: name for folder, name in names.items() if folder not in ("/", "/usr")}
    longest_first = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
    return re.compile(rf"(?<![\w.-])(?:{longest_first})(?![\w-]|\.\w)"), names
