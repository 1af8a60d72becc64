"""Markdown in which users' names stay text."""

import re
from collections.abc import Iterator, Sequence

from opfarm.reports.text import printable

_TEXT_AT_MOST = 300
_MARKUP = re.compile(r"[\\`*_{}\[\]<>|~!&$]|^[-+=]")
# A mention, an issue number, a bare link or an emoji is found after escapes are undone, so it is broken up.
_LINKED = re.compile(r"[@#]|:(?=[/\w])|(?<=www)\.|(?<=GH)-", re.IGNORECASE)


def escaped(text: str) -> str:
    line = " ".join(printable(text).split())
    line = line if len(line) <= _TEXT_AT_MOST else line[:_TEXT_AT_MOST] + "…"
    return _LINKED.sub("\\g<0>\u200b", _MARKUP.sub(r"\\\g<0>", line))


def markdown_table(headers: Sequence[str], rows: Sequence[Sequence[str]]) -> Iterator[str]:
    """A header that starts with `>` is right-aligned. A column with nothing in it is left out."""
    kept = [at for at in range(len(headers)) if any(row[at] for row in rows)]
    yield _row([escaped(headers[at].lstrip(">")) for at in kept])
    yield _row(["--:" if headers[at].startswith(">") else "---" for at in kept])
    yield from (_row([escaped(row[at]) for at in kept]) for row in rows)


def _row(cells: Sequence[str]) -> str:
    return f"| {' | '.join(cells)} |"
