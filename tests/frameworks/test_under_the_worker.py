"""`resume: auto` from the request to the weights, with several ranks that are real processes."""

import json
from pathlib import Path

import pytest
import torch

from support.attempts import as_if_alone_in_a_container, quick_world
from support.forked import plain
from support.ranks import run_ranks

SCRIPTS = Path(__file__).with_name("scripts")
LOGGING = {"logging_steps": 2}
TWO_LIGHTNING_RANKS = {"devices": 2, "strategy": "ddp"}


@pytest.mark.parametrize(
    ("launcher", "script", "arguments"),
    [
        ("torchrun --standalone --local-addr 127.0.0.1 --nproc-per-node 2", "trainer.py", LOGGING),
        ("python3", "lightning_fit.py", TWO_LIGHTNING_RANKS),
    ],
    ids=["Trainer under torchrun", "Lightning with its own launcher"],
)
def test_two_ranks_stop_at_one_step_and_end_as_without_spotwake(
    launcher, script, arguments, tmp_path, monkeypatch
):
    env = {"ARGUMENTS": json.dumps(arguments), "OMP_NUM_THREADS": "1", "HF_HUB_OFFLINE": "1"}
    env["GLOO_SOCKET_IFNAME"] = "lo"
    codes, output = run_ranks(SCRIPTS / script, alone := tmp_path / "alone", 2, **env)
    assert codes == [0, 0], output
    command = f"{launcher} {SCRIPTS / script}"
    with as_if_alone_in_a_container(monkeypatch), quick_world(tmp_path, monkeypatch) as world:
        request = {"resume": "auto", "outputs": ["result.pt"], "retries": 0}
        first = world.start(command, env=env | {"HOLD_AFTER": 5}, **request)
        run = first.printed("Waiting for the notice", 240).evict()
        assert (run.step, run.total_steps) == (6, 12) and run.metrics, world.log
        run = world.again().ended(240)
        assert (run.state, run.steps_redone, run.warnings) == ("succeeded", 0, []), world.log
        (fetched,) = world.client.fetch("run", tmp_path / "fetched")
    results = [plain(torch.load(each)) for each in (fetched, alone / "result.pt")]
    assert results[0] == results[1]
