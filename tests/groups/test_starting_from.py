"""A group that goes on from another run's checkpoint."""

import pickle

import pytest

from spotwake import Request, SpotwakeError
from spotwake.model.run import Run
from spotwake.storage import paths
from spotwake.storage.blobs import Blobs
from spotwake.storage.records.runs import Runs
from spotwake.storage.snapshots import snapshots
from support.chains import forget, without_a_bus


def a_source(group, files_by_node):
    blobs, parts, file = Blobs(group.wire), {}, group.scratch / "state"
    size = file.write_bytes(pickle.dumps((1000, "")))
    for node, name in enumerate(files_by_node):
        prefix = paths.part("first", node, 7, "checkpoint", 1)
        sources = {f".spotwake-work/out/{name}": snapshots.Source(file, size)}
        manifest = snapshots.upload_pieces(blobs, prefix, sources)
        parts[node] = snapshots.store_manifest(blobs, prefix, manifest)
    whole = parts[0].model_copy(update={"parts": parts if len(parts) > 1 else {}})
    request = Request(command="train", nodes=len(parts), outputs=["out"])
    group.runs = Runs(blobs)
    group.runs.open(Run(id="first", request=request, state="failed", checkpoints=[whole]))


def submit(group, nodes, **env):
    fields = {"outputs": ["out"], "start_from": "first", "nodes": nodes, "env": env}
    run = group.client.submit(Request(command=group.lockstep, **fields), "run")
    forget(group.wire.container.blobs, "first")
    return run


@pytest.fixture(autouse=True)
def _no_bus(monkeypatch):
    without_a_bus(monkeypatch)


@pytest.mark.parametrize(
    ("files", "env"),
    [(["state-rank0.pkl", "state-rank1.pkl"], {}), (["state.pkl"], {"RANK_0_SAVES": 1})],
    ids=["from two nodes", "from one"],
)
def test_every_node_goes_on_from_the_source_and_then_keeps_nothing_stale(group, files, env):
    a_source(group, files)
    submit(group, 2, **env)
    group.admit()
    for message in (1, 2):
        group.add(message)
    group.printed("Starting at step 1000", times=2)
    group.save()
    group.order("finish")
    assert (group.finished().state, group.run.warnings) == ("succeeded", [])
    newest, blobs = group.run.checkpoints[-1], Blobs(group.wire)
    for node in (0, 1):
        manifest = snapshots.read_manifest(blobs, newest, node)
        restored = snapshots.assemble(blobs, manifest, group.scratch / f"restored-{node}")
        assert {file.name for file in restored} == set(files)
        assert all(pickle.loads(file.read_bytes())[0] > 1000 for file in restored)


@pytest.mark.parametrize("nodes", [1, 2])
def test_fewer_nodes_get_the_files_of_all_and_no_part_that_nobody_would_replace(group, nodes):
    a_source(group, names := ["a", "b", "c"])
    (checkpoint,) = submit(group, nodes).checkpoints
    manifest = snapshots.read_manifest(Blobs(group.wire), checkpoint, nodes - 1)
    assert sorted(file.name[-1] for file in manifest.files) == names
    assert (list(checkpoint.parts), checkpoint.attempt) == ([0], 0)


def test_files_of_ranks_are_not_shared_out_among_another_number_of_nodes(group):
    a_source(group, [f"state-rank{rank}.pkl" for rank in range(3)])
    with pytest.raises(SpotwakeError, match="Keep `nodes: 3`"):
        submit(group, 2)
