"""Runs that earlier releases left unfinished are trained to the right end by this one's workers.

The second release's count.py hashes twelve steps, and notes the step at which each attempt began.
"""

import hashlib

import pytest
import torch

from spotwake.storage.blobs import Blobs
from support.attempts import as_if_alone_in_a_container
from support.chains import a_platform
from support.groups import running_group
from support.release import FIRST, SECOND, retry_and_train


@pytest.fixture
def group(tmp_path):
    with running_group(tmp_path) as group:
        yield group


@pytest.fixture
def platform(tmp_path, monkeypatch):
    with as_if_alone_in_a_container(monkeypatch), a_platform(tmp_path, monkeypatch) as platform:
        SECOND.fill(platform.world.wire)
        yield platform


def uninterrupted():
    model = ""
    for step in range(12):
        model = hashlib.sha256(f"{model}{step}".encode()).hexdigest()
    return model


@pytest.mark.parametrize(
    ("run_id", "outcomes", "first_step"),
    [
        ("queued", [], 0),
        ("evicted", ["evicted"], 3),
        ("training", ["lost", "lost"], 6),
        ("group-queued", [], 6),
        ("group-training", ["evicted", "lost"], 6),
    ],
)
def test_the_stored_messages_take_a_run_from_its_checkpoint_to_the_end(
    group, run_id, outcomes, first_step
):
    blobs, group.id = Blobs(SECOND.fill(group.wire)), run_id
    oldest = [part for whole in group.run.checkpoints[:-1] for part in whole.parts.values()]
    messages = [m for m in SECOND.document("messages.json") if f'"{run_id}"' in m["body"]]
    workers = [group.add(message["sequence_number"], message) for message in messages]
    assert [worker.settled() for worker in workers] == ["completed"] * group.run.nodes

    run, files = group.run, group.fetch()
    assert [attempt.outcome for attempt in run.attempts] == [*outcomes, "succeeded"], group.log
    for rank in range(run.nodes):
        assert files[f"attempt-{len(run.attempts)}-rank{rank}.txt"] == f"from {first_step}"
        assert files[f"result-rank{rank}.txt"] == uninterrupted()
    assert files.keys() >= (SECOND.document("shown.json")[run_id]["outputs"] or {}).keys()

    # The oldest checkpoint and the merged manifests are pruned, and the two newest are whole.
    assert not [name for part in oldest for name in blobs.names(part.prefix)]
    assert not [name for name in blobs.names(f"outputs/{run_id}/") if "/all/" in name]
    assert all(group.files_of(checkpoint) for checkpoint in run.checkpoints)


@pytest.mark.parametrize(
    ("release", "run_id", "twin"),
    [
        pytest.param(FIRST, "cancelled", "succeeded", id="the first release's"),
        pytest.param(SECOND, "helper", "continued", id="the second release's"),
        pytest.param(SECOND, "sharded", "continued", id="sharded", marks=pytest.mark.slow),
    ],
)
def test_the_helpers_checkpoint_resumes_to_the_weights_that_the_release_reached(
    group, release, run_id, twin, tmp_path
):
    release.fill(group.wire)
    weights = retry_and_train(group, run_id)
    group.client.fetch(twin, tmp_path / "twin", only=["weights.pt"])
    # The weights are not compared bit for bit, since the release ran on another processor.
    torch.testing.assert_close(torch.load(weights), torch.load(tmp_path / "twin/weights.pt"))


def test_a_new_run_starts_from_a_stored_checkpoint_and_reads_stored_outputs(platform):
    command = 'cat out/state-rank0.json "$SPOTWAKE_INPUT_DIR"/*/result-rank0.txt > out/all'
    inputs = {"one": "run://moved", "two": "run://group"}
    run = platform.train("new", command, start_from="training", outputs=["out"], inputs=inputs)
    assert run.state == "succeeded", run.reason
    found = platform.fetch("new")["out/all"]
    assert found.startswith("[6, ") and found.endswith(uninterrupted() * 2)


def test_a_held_run_gets_the_checkpoint_that_was_copied_for_it(platform):
    platform.client.delete(["helper"])
    platform.release("held")
    attempt = platform.attempt("held")
    assert attempt.ended().state == "succeeded"
    (file,) = attempt.root.rglob("state/spotwake-step-10.pt")
    stored = SECOND.document("shown.json")["helper"]["checkpoint"][file.name]
    assert hashlib.sha256(file.read_bytes()).hexdigest().startswith(stored)
