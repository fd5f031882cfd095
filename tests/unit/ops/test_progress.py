"""Uploads and fetches tell how far they have got."""

import os
import sys

import pytest

from spotwake import Request
from spotwake_ops.output import progress
from support.chains import a_platform
from support.command import command_for

SIZE = 20_000_000


@pytest.fixture
def platform(tmp_path, monkeypatch):
    with a_platform(tmp_path, monkeypatch) as platform:
        yield platform


def test_an_upload_counts_up_from_nothing_to_its_size(platform, tmp_path):
    (data := tmp_path / "data.bin").write_bytes(os.urandom(SIZE))
    seen = []
    request = Request(command="true", inputs={"data": str(data)})
    platform.client.submit(request, progress=lambda *news: seen.append(news))
    assert seen == sorted(seen) and len(seen) > 2
    assert (seen[0], seen[-1]) == (("inputs.data", 0, SIZE), ("inputs.data", SIZE, SIZE))


@pytest.mark.parametrize(
    ("is_a_terminal", "shown"), [(True, "20.0/20.0 MB"), (False, "Fetching a: 20.0 MB of 20.0 MB")]
)
def test_a_fetch_shows_a_bar_or_lines(platform, tmp_path, monkeypatch, capfd, is_a_terminal, shown):
    platform.train("a", f"head -c {SIZE} /dev/urandom > $SPOTWAKE_OUTPUT_DIR/model.pt")
    spotwake = command_for(platform.client, monkeypatch, capfd)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_a_terminal)
    monkeypatch.setattr(progress, "LINE_SECONDS", 0)
    monkeypatch.setenv("TERM", "xterm")
    said = spotwake("fetch", "a", tmp_path / "fetched")
    assert shown in said.err and said.out == ""
