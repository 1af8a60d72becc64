"""The next step after a misspelt name."""

from collections.abc import Collection
from difflib import get_close_matches

_LISTED_AT_MOST = 16


def suggest(word: str, choices: Collection[str], otherwise: str | None = None) -> str:
    """With no close choice, the hint is `otherwise`, or else lists the choices."""
    if close := get_close_matches(word, list(choices), n=1):
        return f"Did you mean {close[0]!r}?"
    if otherwise or not choices:
        return otherwise or "There are none to choose from."
    listed = ", ".join(sorted(choices)[:_LISTED_AT_MOST])
    return f"Choose from: {listed}{', …' if len(choices) > _LISTED_AT_MOST else '.'}"
