"""Reads an inventory, as YAML or as a spreadsheet's CSV."""

import csv
import io
import os
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from pydantic import ByteSize, TypeAdapter

from opfarm.errors import SpecError, suggest
from opfarm.fleet.changes import InventoryEntry
from opfarm.fleet.inventory import DeviceDefinition
from opfarm.formats.source import MIB, Source
from opfarm.formats.spreadsheet import DELIMITERS
from opfarm.formats.yaml_nodes import YamlNode, read_yaml

_KEYS = ("name", "url", "host", "key", "password_env", "work_dir", "cache_quota", "power_cycle", "tags")
_ALIASES = {"device": "name", "device_name": "name", "lab_host": "host", "key_file": "key"}
_MAX_BYTES = 8 * MIB
_HEADER_WITHIN = 30
_SIZE = re.compile(r"[0-9]{1,15}(\.[0-9]{1,2})? ?([kmgt]i?b?|b)", re.IGNORECASE)
_SEE_DOCS = "docs/fleet.md describes the file."


@dataclass
class _Draft:
    """A device as the file has it so far."""

    folder: Path
    settings: dict[str, Any] = field(default_factory=dict)
    tags: dict[str, str] = field(default_factory=dict)

    def set(self, key: str, text: str, where: str) -> None:
        text = text.strip()
        if not text:
            return
        if key == "tags":
            self.tags |= _pairs(text, where)
        elif key == "power_cycle":
            self.settings[key] = _words(text, where)
        elif key == "cache_quota":
            self.settings["cache_quota_bytes"] = _size(text, where)
        elif key == "key":  # A `~` is the home on the device's host, which expands it.
            self.settings["key_file"] = text if text.startswith("~") else os.path.normpath(self.folder / text)
        else:
            self.settings[key] = text

    def entry(self, where: str) -> InventoryEntry:
        for key in ("name", "url"):
            if key not in self.settings:
                device = repr(self.settings["name"]) if "name" in self.settings else "the device"
                hint = "Each needs a name and a url. Start a line that is no device with #."
                raise SpecError(f"{where}: {device} has no {key}.", hint)
        return InventoryEntry(where, DeviceDefinition(**self.settings, tags=self.tags))


def read_inventory(path: Path) -> list[InventoryEntry]:
    source = Source(path)
    if source.head.startswith((b"PK\3\4", b"\xd0\xcf\x11\xe0")):
        raise source.error("is a workbook, not text.", "Save it as CSV.")
    suffixes = {suffix.lower() for suffix in path.suffixes}
    looks_like_yaml = re.search(r"^(devices:|- +\w+:)", source.opening, re.MULTILINE)
    is_yaml = suffixes & {".yaml", ".yml", ".json"} or (looks_like_yaml and ".csv" not in suffixes)
    entries = list(_from_yaml(path) if is_yaml else _from_csv(source))
    if not entries:
        raise source.error("lists no device.", _SEE_DOCS)
    return entries


def _from_yaml(path: Path) -> Iterator[InventoryEntry]:
    root = read_yaml(path, path.name)
    sections = root.value if isinstance(root.value, dict) else {"devices": root}
    for key, node in sections.items():
        if key not in ("devices", "defaults"):
            raise _unknown(key, ("devices", "defaults"), f"{path.name}, line {node.line}")
    devices = sections.get("devices", YamlNode(None, 1))
    if isinstance(devices.value, str):
        raise SpecError(f"{path.name}, line {devices.line}: that is not a list of devices.", _SEE_DOCS)
    listed = devices.value or []
    for name, node in listed.items() if isinstance(listed, dict) else [("", node) for node in listed]:
        draft, where = _Draft(path.absolute().parent), f"{path.name}, line {node.line}"
        if "defaults" in sections:
            _fill(draft, sections["defaults"], path.name)
        draft.set("name", name, where)
        _fill(
            draft,
            YamlNode({"url": node}, node.line) if name and isinstance(node.value, str) else node,
            path.name,
        )
        yield draft.entry(where)


def _fill(draft: _Draft, settings: YamlNode, label: str) -> None:
    if not isinstance(settings.value, dict | None):
        raise SpecError(f"{label}, line {settings.line}: expected keys such as `name: rb3`.", _SEE_DOCS)
    for written, node in (settings.value or {}).items():
        key, where = _key(written), f"{label}, line {node.line}"
        if key not in _KEYS:
            raise _unknown(written, _KEYS, where)
        if key == "tags" and isinstance(node.value, dict):
            texts = {tag: _text(value, tag, label) for tag, value in node.value.items()}
            draft.tags |= {tag: text for tag, text in texts.items() if text}
        elif key in ("tags", "power_cycle") and isinstance(node.value, list):
            draft.set(key, shlex.join(_text(word, key, label) for word in node.value), where)
        else:
            draft.set(key, _text(node, key, label), where)


def _text(node: YamlNode, key: str, label: str) -> str:
    if isinstance(node.value, list | dict):
        raise SpecError(f"{label}, line {node.line}: `{key}` takes a single value.", _SEE_DOCS)
    return node.value or ""


def _from_csv(source: Source) -> Iterator[InventoryEntry]:
    text = source.read_text(_MAX_BYTES)
    start, delimiter = _find_header(source, text)
    rows = _rows(source, text, start, delimiter)
    where, header = next(rows)
    columns = _columns(header, where)
    for where, cells in rows:
        if not any(cells) or cells[0].startswith("#") or cells == header:
            continue
        draft = _Draft(source.path.absolute().parent)
        for number, cell in enumerate(cells):
            column = columns[number] if number < len(columns) else ""
            if cell and not column:
                hint = f"Give it one. A cell that holds {delimiter!r} needs quotes."
                raise SpecError(f"{where}: {cell!r} is in a column with no heading.", hint)
            if column.startswith("tag:"):
                draft.tags |= {column.removeprefix("tag:"): cell} if cell else {}
            else:
                draft.set(column, cell, where)
        yield draft.entry(where)


def _find_header(source: Source, text: str) -> tuple[int, str]:
    """Its line and its delimiter. A title may come before it."""
    near = None
    for number, line in enumerate(text.split("\n", _HEADER_WITHIN)[:_HEADER_WITHIN]):
        for delimiter in DELIMITERS:
            keys = [_key(cell) for cell in line.split(delimiter)]
            missing = [key for key in ("name", "url") if key not in keys]
            if not missing:
                return number, delimiter
            if len(missing) == 1 and len(keys) > 1:
                near = near or (number + 1, missing[0], keys)
    if near is None:
        raise source.error("has no row of headings with `name` and `url`.", _SEE_DOCS)
    line_number, key, keys = near
    close = get_close_matches(key, keys, 1)
    hint = f"Did you mean {key!r} for {close[0]!r}?" if close else "Add it."
    raise SpecError(f"{source.name}, line {line_number}: there is no column `{key}`.", hint)


def _rows(source: Source, text: str, start: int, delimiter: str) -> Iterator[tuple[str, list[str]]]:
    body = io.StringIO(text.split("\n", start)[-1])
    reader = csv.reader(body, delimiter=delimiter, skipinitialspace=True, strict=True)
    while True:
        where = f"{source.name}, line {start + reader.line_num + 1}"
        try:
            cells = next(reader, None)
        except csv.Error as error:
            raise SpecError(
                f"{where}: {error}.", "Close each quote, and double one inside a cell."
            ) from error
        if cells is None:
            return
        if any("\ufffd" in cell for cell in cells):
            raise SpecError(f"{where}: it is not UTF-8.", "Save it as CSV UTF-8.")
        yield where, [cell.strip() for cell in cells]


def _columns(header: Sequence[str], where: str) -> list[str]:
    """Each is a setting, `tag:KEY`, or empty."""
    columns: list[str] = []
    for heading in header:
        key = _key(heading)
        if heading.lower().startswith("tag:"):
            key = f"tag:{heading[4:].strip()}"
        elif re.search("passw|^pwd?$", key) and key != "password_env":
            raise SpecError(f"{where}: an inventory must not hold passwords.", "Use key, or password_env.")
        elif key and key not in _KEYS:
            if close := get_close_matches(key, _KEYS, 1, 0.85) or [
                k for k in _KEYS if sorted(k) == sorted(key)
            ]:
                hint = f"Did you mean {close[0]!r}? If it is a tag, write tag:{key}."
                raise SpecError(f"{where}: {heading!r} is not a setting.", hint)
            key = f"tag:{key}"
        if key and key in columns:
            raise SpecError(f"{where}: the column {heading!r} comes twice.", "Keep one of them.")
        columns.append(key)
    return columns


def _key(heading: str) -> str:
    key = "_".join(re.findall(r"[\w.]+", heading.lower()))
    return _ALIASES.get(key, key)


def _unknown(key: str, keys: Sequence[str], where: str) -> SpecError:
    return SpecError(f"{where}: there is no key `{key}` here.", suggest(key, keys))


def _words(text: str, where: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError as error:
        raise SpecError(f"{where}: {error}.", "Quote it as in a shell.") from error


def _pairs(text: str, where: str) -> dict[str, str]:
    words = [pair for word in _words(text, where) for pair in re.split(r"[,;](?=[\w.-]+=|$)", word) if pair]
    if wrong := [word for word in words if "=" not in word]:
        raise SpecError(f"{where}: the tag {wrong[0]!r} is not KEY=VALUE.", "Write rack=2 team=vision.")
    return dict(word.split("=", 1) for word in words)


def _size(text: str, where: str) -> int:
    """It needs a unit: a bare 8 is more likely gigabytes than bytes."""
    unit_is_short = text[-1:].lower() in "kmgti"
    if _SIZE.fullmatch(text) and (size := TypeAdapter(ByteSize).validate_python(text + "b" * unit_is_short)):
        return int(size)
    raise SpecError(f"{where}: {text!r} is not a size with a unit.", "Write one such as 500MB or 1.5GB.")
