"""Takes values of the expected shape out of a sweep file, and notes each that has another."""

import os
from collections.abc import Callable, Collection
from pathlib import Path
from typing import TypeVar

from opfarm.errors import SpecError, suggest
from opfarm.formats.yaml_nodes import YamlNode
from opfarm.sweeps.file.definition import Word
from opfarm.sweeps.file.problems import Problems

T = TypeVar("T")
Keys = dict[str, YamlNode]
SEE_DOCS = "docs/sweeps.md describes the file."
_LONGEST = 1000


class Reader:
    def __init__(self, folder: Path, problems: Problems) -> None:
        self.folder = folder
        self.problems = problems

    def refuse(self, line: int, message: str, hint: str = SEE_DOCS) -> None:
        self.problems.add("fatal", line, message, hint)

    def keys(self, node: YamlNode | None, what: str, known: Collection[str] | None = None) -> Keys:
        """Without `known`, the keys are the user's own."""
        if node is None or node.value is None:
            return {}
        if not isinstance(node.value, dict):
            self.refuse(node.line, f"{what} must hold keys and values.", "Write `KEY: VALUE`, with a space.")
            return {}
        found = {}
        for key, child in node.value.items():
            if child.value is None and (":" in key or "=" in key):
                self.refuse(child.line, f"`{key}` has no value.", "Write `KEY: VALUE`, with a space.")
            elif known is not None and key not in known:
                self.refuse(child.line, f"{what} has no key `{key}`.", suggest(key.lower(), known))
            elif not key or not key.isprintable() or len(key) > _LONGEST:
                self.refuse(child.line, f"{key[:40]!r} cannot be a key.", "Use a short, printable name.")
            else:
                found[key] = child
        return found

    def items(self, node: YamlNode | None) -> list[YamlNode]:
        """A single value stands for a list of one."""
        if node is None or node.value is None:
            return []
        return node.value if isinstance(node.value, list) else [node]

    def filled(self, keys: Keys, key: str) -> list[YamlNode]:
        """An empty axis could mean nothing as well as the default."""
        items = self.items(keys.get(key))
        if key in keys and not items:
            self.refuse(keys[key].line, f"`{key}` is empty.", "Give it a value, or remove it.")
        return items

    def parsed(self, node: YamlNode, what: str, parse: Callable[[str], T]) -> T | None:
        with self.problems.at(node.line):
            if isinstance(node.value, list | dict):
                hint = "Put quotes around a value that holds a brace, or a colon and a space."
                raise SpecError(f"{what} must be a single value.", hint)
            if not (text := (node.value or "").strip()):
                raise SpecError(f"{what} is empty.", "Give it a value, or remove it.")
            if "\0" in text or "\n" in text or len(text) > _LONGEST:
                raise SpecError(f"{what} must be one short line of text.", SEE_DOCS)
            return parse(text)
        return None

    def value(self, keys: Keys, key: str, parse: Callable[[str], T]) -> T | None:
        return self.parsed(keys[key], f"`{key}`", parse) if key in keys else None

    def words(self, keys: Keys, key: str, parse: Callable[[str], str] = str) -> list[Word]:
        found = [(self.parsed(item, f"`{key}`", parse), item.line) for item in self.filled(keys, key)]
        return [Word(text, line) for text, line in found if text]


def path_in(folder: Path, text: str) -> Path:
    return folder / os.path.expanduser(text)


def one_of(choices: Collection[str], what: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if text.lower() not in choices:
            raise SpecError(f"There is no {what} {text!r}.", suggest(text.lower(), choices))
        return text.lower()

    return parse
