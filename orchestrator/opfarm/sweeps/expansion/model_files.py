"""Finds a sweep's model files as they are now: by glob, by SoC and by bundle."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from itertools import islice
from pathlib import Path

from opfarm.errors import DeviceError, ModelError, suggest
from opfarm.fleet.socs import find_soc
from opfarm.runtimes.registry import all_suffixes
from opfarm.sweeps.expansion.targets import SweepTarget, soc_name
from opfarm.sweeps.file.definition import DEFAULT, Definition, FileChoice, ModelEntry
from opfarm.sweeps.file.reader import path_in
from opfarm.sweeps.plan import MAX_CELLS

_MAGIC = re.compile(r"[*?\[]")


@dataclass(frozen=True)
class Model:
    name: str
    entry: ModelEntry
    found: Path | None = None
    """The file, where a glob named the model after it."""


def find_models(definition: Definition) -> list[Model]:
    """A file that has an entry of its own is not also taken by a glob."""
    folder = definition.folder
    paths = (path_in(folder, choice.path) for entry in definition.models for choice in entry.files)
    own = {os.path.normpath(path) for path in paths}
    models: list[Model] = []
    for entry in definition.models:
        text = entry.files[0].path
        if entry.name or not _is_glob(folder, text):
            models.append(Model(entry.name or _readable(Path(text).stem), entry))
        elif matches := list(islice(_glob(folder, text), MAX_CELLS + 1)):
            taken = [(name, path) for name, path in sorted(matches) if os.path.normpath(path) not in own]
            models += [Model(name, entry, path) for name, path in taken]
        else:
            models.append(Model(text, entry))
        if len(models) > MAX_CELLS:
            break
    return models


def choose_file(folder: Path, model: Model, target: SweepTarget, bundle: str | None) -> FileChoice | None:
    """The first of its files that fits, with the placeholders filled in. None if it has none that does."""
    for choice in model.entry.files:
        if choice.bundles and not any(fnmatchcase(bundle or DEFAULT, each) for each in choice.bundles):
            continue
        if choice.socs:
            patterns = [soc_name(each) for each in choice.socs]
            fits = {bool(soc) and any(fnmatchcase(soc or "", p) for p in patterns) for soc in target.socs()}
            if len(fits) > 1 or (target.hole and target.socs() == {None}):
                raise _no_single_soc(model, target)
            if not any(fits):
                continue
        path = choice.path.replace("{bundle}", bundle or DEFAULT)
        if "{soc}" in path:
            soc, *others = target.socs()
            if others or not soc:
                raise _no_single_soc(model, target)
            path = _with_soc(folder, path, soc)
        return replace(choice, path=path)
    return None


def locate(folder: Path, text: str) -> Path:
    """The one file that a path or a glob means."""
    if not _is_glob(folder, text):
        path = path_in(folder, text)
        if not os.path.exists(path):
            raise ModelError(f"The model {path} does not exist.", _nearby(path))
        return path
    matches = sorted(path for _, path in islice(_glob(folder, text), 2))
    if not matches:
        raise ModelError(f"No model file matches {text}.", f"Paths are relative to {folder}.")
    if len(matches) > 1:
        raise ModelError(
            f"{text} matches both {matches[0].name} and {matches[1].name}, but has one `name`.",
            "Remove `name` to make each file a model, or keep one file.",
        )
    return matches[0]


def _with_soc(folder: Path, text: str, soc: str) -> str:
    """One chip has several part numbers, and a team names its folders after the one on its own box."""
    known = find_soc(soc)
    paths = [text.replace("{soc}", name) for name in (soc, *(known.aliases if known else ()))]
    return next((path for path in paths if _exists(folder, path)), paths[0])


def _exists(folder: Path, text: str) -> bool:
    return any(_glob(folder, text)) if _is_glob(folder, text) else os.path.exists(path_in(folder, text))


def _nearby(path: Path) -> str:
    try:
        names = [each.name for each in path.parent.iterdir() if each.suffix.lower() in all_suffixes()]
    except OSError:
        names = []
    return suggest(path.name, names) if names else "Paths are relative to the sweep file's folder."


def _no_single_soc(model: Model, target: SweepTarget) -> DeviceError:
    if target.hole:
        return DeviceError(target.hole.message, target.hole.hint)
    if len(target.socs()) > 1:
        return DeviceError(
            f"{model.name} has a file per SoC, and {target.name} matches several SoCs.",
            f'Write the device as {{match: "{target.name}", each: soc}}.',
        )
    return DeviceError(
        f"{model.name} has a file per SoC, and the SoC of {target.name} is not known.",
        "Run `opfarm device check`, or give the device a tag soc=NAME.",
    )


def _is_glob(folder: Path, text: str) -> bool:
    return bool(_MAGIC.search(text)) and not os.path.lexists(path_in(folder, text))


def _glob(folder: Path, text: str) -> Iterator[tuple[str, Path]]:
    """Each match with its name: its path from the first folder that varies, without the suffix."""
    parts = Path(os.path.expanduser(text)).parts
    fixed = next(index for index, part in enumerate(parts) if _MAGIC.search(part))
    base = folder.joinpath(*parts[:fixed])
    rest = [part if part == "**" else re.sub(r"\*+", "*", part) for part in parts[fixed:]]
    any_suffix = bool(_MAGIC.search(Path(rest[-1]).suffix or "*"))
    try:
        for path in base.glob("/".join([*rest, "*"] if rest[-1] == "**" else rest)):
            relative = path.relative_to(base)
            is_hidden = any(part.startswith(".") for part in relative.parts)  # Half-copied, or macOS's `._`.
            if not (is_hidden or path.is_dir() or (any_suffix and path.suffix.lower() not in all_suffixes())):
                yield _readable(relative.with_suffix("").as_posix()), path
    except OSError:
        return


def _readable(name: str) -> str:
    return os.fsencode(name).decode(errors="replace")
