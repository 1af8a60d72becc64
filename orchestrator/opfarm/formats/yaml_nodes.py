"""YAML that people write: each value keeps its line, and stays as it was typed.

So `010`, `1.10`, `12:30` and `off` are text, until the reader of a key says what they mean.
"""

import re
import unicodedata
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path

import yaml

from opfarm.errors import SpecError

_MAX_BYTES = 1 << 20
_MAX_ALIASED_VALUES = 100_000
_ODD_SPACE = re.compile("[\u00a0\u2000-\u200b\u202f\u205f\u3000]")
_COMMENT = re.compile("#.*")
_STANDARD = "tag:yaml.org,2002:"
_NESTING = "Keep an alias out of its own anchor. The docs show the file's shape."
_QUOTES = "Put quotes around a value that starts with * ! @ or %, or holds a brace, a comma or a colon."


@dataclass(frozen=True)
class YamlNode:
    value: "str | list[YamlNode] | dict[str, YamlNode] | None"
    """None for `null`, `~` or nothing."""
    line: int
    """Its key's, where it has one."""
    typed: str = ""
    """A scalar's text, even if that is `null`."""
    span: tuple[int, int] = (0, 0)
    """Of its characters in the file."""
    flow: bool = False
    """Written in braces or brackets."""


def read_yaml(path: Path, label: str, mistakes: list[tuple[int, SpecError]] | None = None) -> YamlNode:
    """`label` names the file in errors. Those that do not stop the reading go to `mistakes`, if given."""
    content = _content(path, label)
    builder = _Builder(label)
    try:
        _refuse_odd_spaces(content, label)
        root = yaml.compose(content, yaml.SafeLoader)
        node = builder.build(root) if root else YamlNode(None, 1)
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(label, error) from error
    except yaml.YAMLError as error:
        raise SpecError(f"{label} is not text: {str(error).splitlines()[0]}.", "Save it as UTF-8.") from error
    except (ValueError, OverflowError) as error:
        raise SpecError(f"{label} has an escape that is no character.", "Use single quotes.") from error
    except RecursionError as error:
        raise SpecError(f"{label} is nested without end.", _NESTING) from error
    if mistakes is not None:
        mistakes += builder.mistakes
    elif builder.mistakes:
        line, first = builder.mistakes[0]
        raise SpecError(f"{label}, line {line}: {first.message}", first.hint)
    return node


def _content(path: Path, label: str) -> bytes:
    try:
        if path.exists() and not path.is_file():  # Opening a pipe would wait for ever.
            raise SpecError(f"{label} is not a file.", "Name a YAML file.")
        with path.open("rb") as stream:
            content = stream.read(_MAX_BYTES + 1)
    except OSError as error:
        raise SpecError(f"Cannot read {label}: {error.strerror}.", "Check the path.") from None
    if len(content) > _MAX_BYTES:
        raise SpecError(f"{label} is too large: the limit is 1 MiB.", "Check that it is the YAML file.")
    return content


def _refuse_odd_spaces(content: bytes, label: str) -> None:
    """Text pasted from a web page has them. YAML takes one for a letter, and fails on some other line."""
    text = content.decode(yaml.reader.Reader(content).encoding or "utf-8")
    if not _ODD_SPACE.search(text):
        return
    # With plain spaces it reads as it was meant. Inside a value or a comment, an odd one does no harm.
    meant = _ODD_SPACE.sub(" ", text)
    tokens = list(yaml.scan(meant, yaml.SafeLoader))
    allowed = bytearray(len(text))
    for token, following in pairwise(tokens):
        start, end = token.start_mark.index, token.end_mark.index
        if isinstance(token, yaml.ScalarToken):
            allowed[start:end] = b"\1" * (end - start)
        for comment in _COMMENT.finditer(meant, end, following.start_mark.index):
            allowed[comment.start() : comment.end()] = b"\1" * len(comment[0])
    if found := next((odd for odd in _ODD_SPACE.finditer(text) if not allowed[odd.start()]), None):
        line, name = text.count("\n", 0, found.start()) + 1, unicodedata.name(found[0]).lower()
        raise SpecError(
            f"{label}, line {line}: YAML takes the {name} (U+{ord(found[0]):04X}) here for a letter.",
            "Replace it with an ordinary space. If it belongs to a value, put quotes around the value.",
        )


def _syntax_error(label: str, error: yaml.MarkedYAMLError) -> SpecError:
    line = error.problem_mark.line + 1 if error.problem_mark else 1
    said = ", ".join(filter(None, (error.context, error.problem)))
    hint = f"Indent with spaces, and line up the keys of a block. {_QUOTES}"
    if "'\\t'" in said:
        said, hint = "YAML allows no tab here", "Use spaces."
    elif "alias" in said:
        hint = 'Put quotes around a value that starts with a star, as in "*.onnx".'
    elif "double-quoted" in said and "escape" in said:
        hint = "Write a path with / between its folders, or in single quotes."
    elif "single document" in said:
        said, hint = "a second document starts here", "Keep one document in a file."
    elif error.context_mark and error.context_mark.line + 1 < line:
        said += f" (begun on line {error.context_mark.line + 1})"
    return SpecError(f"{label}, line {line}: {said}.", hint)


class _Builder:
    def __init__(self, label: str) -> None:
        self.mistakes: list[tuple[int, SpecError]] = []
        self._label = label
        self._built: set[yaml.Node] = set()
        self._aliased = 0

    def build(self, node: yaml.Node) -> YamlNode:
        self._aliased += node in self._built
        self._built.add(node)
        if self._aliased > _MAX_ALIASED_VALUES:
            raise SpecError(
                f"{self._label} expands to over {_MAX_ALIASED_VALUES:,} values through its aliases.",
                "That is the limit. Use fewer aliases, or fewer within anchors.",
            )
        line, span = node.start_mark.line + 1, (node.start_mark.index, node.end_mark.index)
        if not node.tag.startswith(_STANDARD):
            self._mistake(node, f"YAML reads {node.tag} as a tag.", _QUOTES)
        if isinstance(node, yaml.SequenceNode):
            return YamlNode([self.build(item) for item in node.value], line, "", span, bool(node.flow_style))
        if isinstance(node, yaml.MappingNode):
            return YamlNode(self._mapping(node), line, "", span, bool(node.flow_style))
        text = self._text(node)
        return YamlNode(None if node.tag == f"{_STANDARD}null" else text, line, text, span)

    def _mapping(self, node: yaml.MappingNode) -> dict[str, YamlNode]:
        own: dict[str, YamlNode] = {}
        merged: dict[str, YamlNode] = {}
        for key_node, value_node in node.value:
            value = replace(self.build(value_node), line=key_node.start_mark.line + 1)
            if not isinstance(key_node, yaml.ScalarNode):
                self._mistake(key_node, "a key must be a word.", _QUOTES)
            elif key_node.tag == f"{_STANDARD}merge":
                for source in value.value if isinstance(value.value, list) else [value]:
                    if isinstance(source.value, dict):
                        merged = source.value | merged
                    else:
                        self._mistake(key_node, "`<<` merges only keys and values.", "Write `<<: *ANCHOR`.")
            elif (key := self._text(key_node)) in own:
                hint = f"Keep one of them. The first is on line {own[key].line}."
                self._mistake(key_node, f"`{key}` comes twice.", hint)
            else:
                own[key] = value
        return merged | own

    def _text(self, node: yaml.Node) -> str:
        # A JSON writer escapes a character outside the BMP as two surrogates, which PyYAML leaves apart.
        return str(node.value).encode("utf-16", "surrogatepass").decode("utf-16", "replace")

    def _mistake(self, node: yaml.Node, message: str, hint: str) -> None:
        self.mistakes.append((node.start_mark.line + 1, SpecError(message, hint)))
