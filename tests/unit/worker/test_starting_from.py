"""`submit --from`, with the real client and the real worker."""

import json
import sys
from contextlib import nullcontext
from unittest.mock import Mock

import pytest

from spotwake import Request, Run, SpotwakeError
from spotwake.client.reading.request_file import request_of
from spotwake.model import transitions
from spotwake.model.timeline import timeline
from spotwake.storage import paths
from spotwake.storage.blobs import Blobs
from spotwake.storage.snapshots import snapshots
from spotwake.storage.snapshots.pruning import prune
from spotwake_ops import cli
from spotwake_ops.commands import submitting
from support.chains import a_platform, forget
from support.memory_blobs import Wire, next_claim, whole

MODEL = '"$SPOTWAKE_CHECKPOINT_DIR/model"'
IDLE = "echo ready; while :; do sleep 0.05; done"


@pytest.fixture
def platform(tmp_path, monkeypatch):
    with a_platform(tmp_path, monkeypatch) as platform:
        yield platform


@pytest.fixture
def save(platform, tmp_path):
    """Have the run "first" commit a checkpoint of these files and prune, as its worker would."""
    platform.submit("first", "train", env={"LR": "1", "SEED": "1"})
    claim, numbers = next_claim(platform.runs, "first"), iter(range(1, 100))

    def save(files):
        sources = {}
        for index, (name, text) in enumerate(files.items()):
            (file := tmp_path / f"file-{index}").write_text(text)
            sources[name] = snapshots.Source(file, len(text))
        prefix = paths.part("first", 0, 1, "checkpoint", next(numbers))
        manifest = snapshots.upload_pieces(claim.blobs, prefix, sources)
        saved = snapshots.store_manifest(claim.blobs, prefix, manifest)
        prune(
            claim.blobs,
            claim.write(lambda run: transitions.commit_checkpoint(run, whole(saved))),
            1,
            0,
        )
        return manifest

    return save


def model_of(platform, run):
    return platform.world.files_of(run.checkpoints[-1])["model"]


def test_a_mended_script_exports_a_finished_training_and_trains_no_step(platform, tmp_path):
    (code := tmp_path / "code/src").mkdir(parents=True)
    train = "test -e src/model || { echo trained >> src/model; echo more >> notes; }\n"
    (code / "train.sh").write_text(f"{train}exprot\n")
    (code / "dropped.sh").touch()
    (code.parent / "notes").write_text("from the code\n")
    request = {"code": str(code.parent), "outputs": ["."], "command": "sh src/train.sh"}
    platform.submit(
        "first", **request | {"command": f"trap 'exit 0' TERM; sh src/train.sh || {{ {IDLE}; }}"}
    )
    attempt = platform.attempt("first").ready()
    platform.client.cancel("first")
    attempt.ended()

    (code / "train.sh").write_text(f"{train}cp src/model exported\n")
    (code / "dropped.sh").rename(code / "added.sh")
    run = platform.train("second", start_from="first", **request)
    files = platform.fetch("second")
    assert (run.state, run.warnings) == ("succeeded", [])
    assert (files["exported"], files["notes"]) == ("trained", "from the code\nmore")
    assert ("src/added.sh" in files, "src/dropped.sh" in files) == (True, False)


def test_a_save_that_a_crash_followed_at_once_is_taken_from_the_outputs(platform, monkeypatch):
    platform.world.set_timers(quiet_seconds=600)
    report = 'echo 1 > "$SPOTWAKE_OUTPUT_DIR/report"'
    first = platform.train("first", f"{report}; echo weights > model; exit 1", outputs=["model"])
    assert (first.state, first.checkpoints) == ("failed", [])
    export = 'ls "$SPOTWAKE_CHECKPOINT_DIR" | cat model - > exported'
    run = platform.train("second", export, outputs=["model", "exported"], start_from="first")
    assert platform.fetch("second") == {"model": "weights", "exported": "weights"}
    assert "starts from model, which its command left" in run.warnings[0]
    platform.train("empty", f"{report}; exit 1", outputs=["model"])
    with pytest.raises(SpotwakeError, match=r"empty \(failed\) has no checkpoint"):
        platform.submit("third", outputs=["model"], start_from="empty")


def test_the_checkpoint_outlasts_its_source_and_an_eviction_before_the_first_save(platform):
    platform.train("first", f"echo weights > {MODEL}")
    platform.submit("second", f"cat {MODEL}; {IDLE}", start_from="first")
    forget(platform.blobs, "first")
    for _ in range(2):
        run = platform.attempt("second").printed("weights\nready\n").evict()
    assert (run.state, run.warnings, model_of(platform, run)) == ("queued", [], "weights")
    stretches = timeline(run)
    assert stretches[0].start == run.submitted
    assert {each.kind for each in stretches} == {"waiting", "starting", "redone", "saving"}


def test_its_own_saves_take_over_and_leave_the_source_alone(platform, save):
    save({"model": "1"})
    before = {name for name in platform.blobs if "/first/" in name}
    platform.submit("second", f"trap 'echo 2 >> {MODEL}; exit' TERM; {IDLE}", start_from="first")
    for _ in range(2):
        run = platform.attempt("second").ready().evict()
    assert [each.attempt for each in run.checkpoints] == [1, 2]
    assert model_of(platform, run) == "12\n2"
    assert before <= set(platform.blobs)


def test_no_piece_passes_through_the_submitter(platform, save):
    save({"model": "1"})
    moved = []
    platform.clients_wire.before = lambda call, name: moved.append((call, name))
    platform.submit("second", start_from="first")
    pieces = {call for call, name in moved if len(name.rpartition("/")[2]) == 64}
    assert pieces == {"start_copy_from_url", "set_blob_metadata"}


@pytest.mark.parametrize("times", [1, 100], ids=["once", "every time"])
def test_a_source_that_prunes_during_the_copy_is_followed_or_named(platform, save, times):
    save({"model": "0"})
    steps = iter(range(2, 2 * times + 1, 2))

    def save_twice(call, _):
        if call == "start_copy_from_url" and (step := next(steps, None)):
            save({"model": str(step - 1)})
            save({"model": str(step)})

    platform.clients_wire.before = save_twice
    if times == 1:
        assert model_of(platform, platform.submit("second", start_from="first")) == "2"
    else:
        with pytest.raises(SpotwakeError, match="faster than it can be copied"):
            platform.submit("second", start_from="first")


@pytest.mark.parametrize("end", ["success", "failed"])
def test_a_copy_that_the_service_finishes_later_is_waited_for(monkeypatch, end):
    wire, statuses = Wire(), iter(["pending", end, None])
    Blobs(wire).write("piece", b"1")
    monkeypatch.setattr(
        wire.container, "start_copy_from_url", lambda *_: {"copy_status": "pending"}
    )
    monkeypatch.setattr(
        wire.container,
        "get_blob_properties",
        lambda _: Mock(copy=Mock(status=next(statuses))),
    )
    with pytest.raises(SpotwakeError, match="did not copy") if end == "failed" else nullcontext():
        Blobs(wire).copy("piece", "copy")
    assert end not in statuses


def test_the_sources_request_keeps_its_uploads_and_drops_what_it_waited_for():
    stored = {"command": "train", "code": "spotwake:1", "requirements": "pins.txt"}
    source = Run(id="first", request=Request(after=["older"], **stored))
    assert request_of(source, ["max_runtime=1h"]) == Request(max_runtime=3600, **stored)
    with pytest.raises(SpotwakeError, match="add `--set code=FOLDER`"):
        request_of(source, ["requirements=new.txt"])


def test_a_sweep_shares_one_copy_and_repeating_its_id_keeps_that(platform, save):
    save({"model": "1"})
    grid = [Request(command="true", start_from="first", env={"LR": n}) for n in range(3)]
    runs = platform.client.submit_sweep(grid, "sweep")
    copied = {name for name in platform.blobs if name.startswith("copies/")}
    save({"model": "2"})
    forget(platform.blobs, "sweep-3")  # as if the first `submit` had been cut short
    forget(platform.blobs, "first")
    again = platform.client.submit_sweep(grid, "sweep")
    assert [run.checkpoints for run in [*runs, *again]] == [runs[0].checkpoints] * 6
    assert {name for name in platform.blobs if name.startswith("copies/")} == copied
    assert len(copied) == 2


def test_a_source_that_is_missing_unsaved_or_damaged_is_refused(platform, save):
    def refused(source, said):
        with pytest.raises(SpotwakeError, match=said):
            platform.submit("second", start_from=source)
        assert not any("second" in name for name in platform.blobs)

    refused("frist", "start_from: There is no run frist")
    refused("first", r"first \(running\) has no checkpoint yet")
    del platform.blobs[save({"model": "1"}).pieces[0].blob]
    refused("first", "checkpoint of first is damaged")


def test_a_damaged_copy_fails_the_run_at_once_and_never_starts_it_anew(platform, save):
    Blobs(platform.world.wire).write(save({"model": "1"}).pieces[0].blob, b"2")
    platform.client.submit(Request(command="echo started", start_from="first"), "second")
    run = platform.attempt("second").ended()
    assert (run.state, "was to go on from first" in run.reason) == ("failed", True)
    assert "started" not in platform.world.log


def test_outputs_that_leave_out_the_saves_are_refused_or_warned_of(platform, save, tmp_path):
    save({".spotwake-work/exp/out/model": "1", ".spotwake-work/samples/a": "2"})
    with pytest.raises(SpotwakeError, match=r"leaves out .*exp/out/model.*nothing would be"):
        platform.submit("second", start_from="first", outputs=["export"])
    (tmp_path / "code/exp").mkdir(parents=True)
    (tmp_path / "code/exp/train.sh").write_text("cp exp/out/model exp/copy")
    fields = {"code": str(tmp_path / "code"), "outputs": ["exp"], "start_from": "first"}
    run = platform.train("second", "sh exp/train.sh", **fields)
    assert (run.state, platform.fetch("second")["exp/copy"]) == ("succeeded", "1")
    assert ["leaves out samples/a" in warning for warning in run.warnings] == [True]


def test_a_training_that_counts_from_step_0_again_is_warned_of(platform, save):
    save({"spotwake-trainings/abc-1/spotwake-finished": "1"})
    progress = """echo '{"first_step": 0, "step": 5}' > "$SPOTWAKE_PROGRESS_FILE" """
    run = platform.train("second", progress, start_from="first")
    assert "began at step 0, and not where first had got to" in run.warnings[0]


def test_the_command_takes_the_sources_request_unless_there_is_a_file(
    platform, save, tmp_path, monkeypatch, capsys
):
    def submit(*arguments, code=0):
        monkeypatch.setattr(sys, "argv", ["spotwake", "submit", "--json", *arguments])
        with pytest.raises(SystemExit) as ended:
            cli.main()
        out, err = capsys.readouterr()
        assert ended.value.code == code, err
        return json.loads(out) if out else err

    save({"model": "1"})
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(submitting, "open_client", lambda *_: platform.client)
    ids = submit("--from", "first", "--set", "env.LR=2", "--grid", "SEED=3,4")["ids"]
    runs = list(map(platform.client.status, ids))
    assert [run.request.env for run in runs] == [{"LR": "2", "SEED": seed} for seed in "34"]
    assert {(run.request.command, model_of(platform, run)) for run in runs} == {("train", "1")}
    (tmp_path / "run.yaml").write_text("command: mended")
    run = platform.client.status(submit("--from", ids[0])["id"])
    assert (run.request.command, model_of(platform, run)) == ("mended", "1")
    assert "not a run id" in submit("--from", "", code=1)


def test_files_that_are_newer_than_the_checkpoint_are_named(platform, monkeypatch):
    platform.train("first", "echo 1 > model; echo same > other", outputs=["model", "other"])
    platform.world.set_timers(quiet_seconds=600)
    fields = {"outputs": ["model", "other", "final"]}
    platform.train("second", "echo 2 > final; exit 1", start_from="first", **fields)
    (checkpoint,) = platform.submit("third", start_from="second", **fields).checkpoints
    assert [each.partition(" after")[0] for each in checkpoint.doubts] == [
        "The run second wrote final"
    ]


def test_new_code_brings_its_own_requirements_or_is_asked_for_them(platform, tmp_path):
    for folder in ("old", "new", "bare"):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / ("a.py" if folder == "bare" else "needs.txt")).write_text("six")
    old = tmp_path / "old"
    run = platform.submit("first", code=str(old), requirements=str(old / "needs.txt"))
    assert request_of(run, [f"code={tmp_path}/new"]).requirements == f"{tmp_path}/new/needs.txt"
    with pytest.raises(SpotwakeError, match="--set requirements=FILE"):
        request_of(run, [f"code={tmp_path}/bare"])
