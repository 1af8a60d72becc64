"""What each chat service needs of a webhook call. The service is known by the path of its URL."""

import html
import re
from collections.abc import Mapping
from typing import Any

_TEXT_CHARACTERS = 3900
_DISCORD_CHARACTERS = 2000
_DISCORD = re.compile(r"/api(?:/v\d+)?/webhooks/\d+/[\w-]+(/slack)?/?")
_DISCORD_MARKUP = re.compile(r"([\\*_~`|<\[])")
_NO_LINK_PREVIEWS = 1 << 2
_TEAMS_WORKFLOW = re.compile(r".*/workflows/[^/]+/triggers/manual/paths/invoke/?")


def slack_body(call_id: str, text: str, details: Mapping[str, object]) -> dict[str, Any]:
    """`text` is plain: it is escaped here, so that no name can ping a channel or pose as a link."""
    shown = text if len(text) <= _TEXT_CHARACTERS else text[:_TEXT_CHARACTERS] + "…"
    return {"text": html.escape(shown, quote=False), "id": call_id, "details": dict(details)}


def body_for(path: str, body: Mapping[str, Any]) -> Mapping[str, Any]:
    """`body` is Slack's, which is what the outbox keeps."""
    text = html.unescape(body["text"])
    if (discord := _DISCORD.fullmatch(path)) and not discord[1]:
        return _discord_message(text)
    if _TEAMS_WORKFLOW.fullmatch(path):
        return {**body, **_teams_card(text)}  # A workflow of the user's own may read the other fields.
    return body


def user_agent_for(path: str) -> str:
    from importlib.metadata import version

    release = version("opfarm")
    return f"DiscordBot (opfarm, {release})" if _DISCORD.fullmatch(path) else f"opfarm/{release}"


def _discord_message(text: str) -> dict[str, Any]:
    content = _DISCORD_MARKUP.sub(r"\\\1", text)
    if len(content) > _DISCORD_CHARACTERS:
        content = content[: _DISCORD_CHARACTERS - 1] + "…"
    return {"content": content, "allowed_mentions": {"parse": []}, "flags": _NO_LINK_PREVIEWS}


def _teams_card(text: str) -> dict[str, Any]:
    """A TextRun is never read as Markdown, as a TextBlock is."""
    lines = [
        {"type": "RichTextBlock", "inlines": [{"type": "TextRun", "text": line}]}
        for line in text.splitlines()
        if line
    ]
    card = {"type": "AdaptiveCard", "version": "1.2", "body": lines}
    attachment = {
        "contentType": "application/vnd.microsoft.card.adaptive",
        "contentUrl": None,
        "content": card,
    }
    return {"type": "message", "attachments": [attachment]}
