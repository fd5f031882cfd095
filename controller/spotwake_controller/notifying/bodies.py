"""Each kind of receiver gets its own JSON body, since they disagree on `attachments`."""

import html
from typing import Any
from urllib.parse import urlsplit

from spotwake_controller.notifying.message import Message
from spotwake_controller.notifying.wording import text_of

_SLACK = (".slack.com", ".slack-gov.com")
_DISCORD = (".discord.com", ".discordapp.com")
# Teams' Workflows are flows of Power Automate, whose earlier addresses are those of Logic Apps.
_TEAMS = (".api.powerplatform.com", ".logic.azure.com")
_SUPPRESS_EMBEDS = 1 << 2


def body_for(url: str, message: Message, stack: str) -> dict[str, Any]:
    host, text = f".{urlsplit(url).hostname}", text_of(message, stack)
    if host.endswith(_SLACK):
        # https://api.slack.com/reference/surfaces/formatting#escaping
        no_links = {"parse": "none", "unfurl_links": False, "unfurl_media": False}
        return {"text": html.escape(text, quote=False), **no_links}
    if host.endswith(_DISCORD):
        return {"content": text, "allowed_mentions": {"parse": []}, "flags": _SUPPRESS_EMBEDS}
    body = message.model_dump(mode="json") | {"stack": stack, "text": text}
    if host.endswith(_TEAMS):
        body |= {"type": "message", "attachments": [_adaptive_card(text)]}
    return body


def _adaptive_card(text: str) -> dict[str, Any]:
    # A TextBlock would read Markdown, and a TextRun does not.
    lines = [
        {"type": "RichTextBlock", "inlines": [{"type": "TextRun", "text": line}]}
        for line in text.splitlines()
    ]
    return {
        "contentType": "application/vnd.microsoft.card.adaptive",
        "contentUrl": None,
        "content": {
            "$schema": "http://adaptivecards.io/schemas/adaptive-card.json",
            "type": "AdaptiveCard",
            "version": "1.2",
            "body": lines,
        },
    }
