"""The body for each kind of receiver. These addresses are only parsed."""

import re

import pytest

from spotwake_controller.notifying.bodies import body_for
from spotwake_controller.notifying.message import Message

SLACK = "https://hooks.slack.com/services/x"
DISCORD = "https://discord.com/api/webhooks/x"
TEAMS = "https://x.environment.api.powerplatform.com:443/powerautomate/x"
MARKUP = "` <!channel> @everyone\n[bank](https://example.com) <https://example.com|bank> &lt;"


def message_about(hooked, count, reason=MARKUP):
    for number in range(count):
        hooked.submit(f"run{number}", {"name": "<!here>"}, owner="`@all")
        hooked.fail(f"run{number}", reason)
    hooked.run_for(5)
    return Message.model_validate(hooked.hook.bodies()[0])


@pytest.mark.parametrize("count", [1, 60])
def test_what_users_wrote_stays_inside_code_spans_and_whole_in_the_fields(hooked, count):
    body = body_for("https://example.com/hooks.slack.com", message_about(hooked, count), "lab")
    assert not re.search("[<>]", body["text"])
    assert not re.search(r"[@\[`]|https", re.sub("`[^`\n]*`", "", body["text"]))
    assert (body["runs"][0]["reason"], body["runs"][0]["name"]) == (MARKUP, "<!here>")
    assert "attachments" not in body


def test_slack_gets_escaped_text_and_unfurls_nothing(hooked):
    body = body_for(SLACK, message_about(hooked, 1), "lab")
    assert "&amp;lt;" in body.pop("text")
    assert body == {"parse": "none", "unfurl_links": False, "unfurl_media": False}


def test_discord_gets_no_more_than_it_takes_and_mentions_nobody(hooked):
    body = body_for(DISCORD, message_about(hooked, 60, "long " * 2000), "n" * 63)
    assert 1000 < len(body["content"]) <= 2000
    assert body["allowed_mentions"] == {"parse": []}


def test_teams_gets_a_card_that_reads_no_markdown_beside_the_fields(hooked):
    body = body_for(TEAMS, message_about(hooked, 60), "lab")
    (card,) = body["attachments"]
    assert (body["type"], card["content"]["type"]) == ("message", "AdaptiveCard")
    inlines = [inline for block in card["content"]["body"] for inline in block["inlines"]]
    assert {inline["type"] for inline in inlines} == {"TextRun"}
    assert "\n".join(inline["text"] for inline in inlines) == body["text"]
    assert len(body["ids"]["failed"]) == 60


def test_a_long_reason_keeps_its_error_and_loses_signatures(hooked):
    reason = f"exit code 1\n{'noise ' * 900}\nOSError: https://example.com/data?sig=hidden"
    body = body_for("https://example.com", message_about(hooked, 1, reason), "lab")
    assert re.search("failed: `exit code 1 .*OSError: https://example.com/data`$", body["text"])
    assert "hidden" not in str(body)
