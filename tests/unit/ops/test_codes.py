"""`--json` gives programs a code for each ending and warning, and the docs list those codes."""

import json

import pytest

from spotwake.model import transitions
from spotwake.model.run import Ending
from support.command import command_for
from support.memory_blobs import Wire, next_claim, runs_with_one
from support.offline import client_on


@pytest.mark.parametrize("command", [("status", "run"), ("list", "run")])
def test_json_has_the_codes_beside_the_texts(command, monkeypatch, capfd):
    claim = next_claim(runs_with_one(wire := Wire()))
    claim.write(lambda run: transitions.warn(run, "save-lost", "A save was lost"))
    claim.end(Ending("failed", "out of time", "max-runtime", final=True))
    shown = json.loads(command_for(client_on(wire), monkeypatch, capfd)(*command, "--json").out)
    run = shown[0] if isinstance(shown, list) else shown
    for ending in (run, run["attempts"][0]):
        assert (ending["code"], ending["reason"]) == ("max-runtime", "out of time")
    assert run["warnings"] == ["A save was lost"]
    assert run["coded_warnings"] == [{"code": "save-lost", "text": "A save was lost"}]
