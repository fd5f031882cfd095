"""The output folder and the request's `outputs`, through evictions, cancels and retries."""

import pytest
import torch

from spotwake import SpotwakeError
from spotwake.model import transitions
from spotwake.model.run import now
from support.waiting import until

IDLE = "echo ready; while :; do sleep 0.05; done"
EACH_ATTEMPT = f"""cd "$SPOTWAKE_OUTPUT_DIR"; echo "found: $(ls)"
    echo $SPOTWAKE_ATTEMPT | tee best.pt > only-$SPOTWAKE_ATTEMPT
    if [ $SPOTWAKE_ATTEMPT = 1 ]; then {IDLE}; fi"""
TRAINING = """
import os, pathlib, time
os.makedirs("out", exist_ok=True)
saved = pathlib.Path("out/last.pt")
for step in range(int(saved.read_text()) + 1 if saved.exists() else 1, 9):
    time.sleep(0.4)
    with open("out/metrics.csv", "a") as metrics:
        metrics.write(f"{step}\\n")
    if step % 4 == 0:
        saved.write_text(str(step))
    if step == 6 and os.environ["SPOTWAKE_ATTEMPT"] == "1":
        print("ready")
        time.sleep(600)
"""


def cancel_and_retry(attempt):
    attempt.world.client.cancel("run")
    attempt.ended()
    attempt.world.runs.update("run", lambda run: transitions.reopen(run, 1, now()))


def lose_the_node(attempt):
    until(lambda: attempt.world.run.outputs and len(attempt.world.fetch()) == 2, 60)
    attempt.lose_the_node()


@pytest.mark.parametrize("interrupt", [lambda each: each.evict(), cancel_and_retry, lose_the_node])
def test_every_attempts_files_are_fetched_the_later_over_the_earlier(world, interrupt, caplog):
    interrupt(world.start(EACH_ATTEMPT).ready())
    second = world.again()
    run = second.ended()
    assert "found: \n" in second.output
    assert world.fetch() == {"best.pt": "2", "only-1": "1", "only-2": "2"}
    assert "Later attempts hid best.pt of attempt 1" in caplog.text
    assert "best.pt hides an earlier attempt's" in str(run.warnings)
    assert world.fetch(attempt=1) == {"best.pt": "1", "only-1": "1"}
    with pytest.raises(SpotwakeError, match="Those that did: 1, 2"):
        world.fetch(attempt=3)


def test_a_file_that_hides_an_earlier_attempts_is_named_once(world):
    first = world.start(f"""cd "$SPOTWAKE_OUTPUT_DIR"; echo $SPOTWAKE_ATTEMPT > early
        [ $SPOTWAKE_ATTEMPT = 1 ] || until [ -e ../go ]; do sleep 0.05; done
        echo $SPOTWAKE_ATTEMPT > late
        if [ $SPOTWAKE_ATTEMPT = 1 ]; then {IDLE}; fi""")
    first.ready().evict()
    second = world.again()
    until(lambda: "early hides" in str(world.run.warnings), 60)
    (second.root / "go").touch()
    said = str(second.ended().warnings)
    assert (said.count("its early"), said.count("its late")) == (1, 1)


def test_a_script_that_finishes_during_a_notice_keeps_its_model(world):
    finish = """echo model > "$SPOTWAKE_OUTPUT_DIR/final.pt"; exit 0"""
    world.start(f"[ $SPOTWAKE_ATTEMPT = 2 ] && exit; trap '{finish}' TERM; {IDLE}").ready().evict()
    assert world.again().ended().state == "succeeded"
    assert world.fetch() == {"final.pt": "model"}


def test_a_file_that_is_cut_short_does_not_replace_the_one_that_was_stored(world):
    attempt = world.start(
        f"""cd "$SPOTWAKE_OUTPUT_DIR"; echo good > best.pt
        until [ -e ../go ]; do sleep 0.05; done
        exec 3> best.pt; printf 'PK\\003\\004 half' >&3; echo new > other; {IDLE}"""
    )
    until(lambda: world.run.outputs, 60)
    (attempt.root / "go").touch()
    run = attempt.ready().evict()
    assert world.fetch() == {"best.pt": "good", "other": "new"}
    assert "ended while writing best.pt" in str(run.warnings)


def test_a_file_that_was_only_opened_does_not_replace_the_one_that_was_stored(world):
    attempt = world.start(
        f"""cd "$SPOTWAKE_OUTPUT_DIR"; echo good > best.pt
        trap ': > best.pt; echo new > other; exit 1' TERM; {IDLE}"""
    )
    until(lambda: world.run.outputs, 60)
    run = attempt.ready().evict()
    assert world.fetch() == {"best.pt": "good", "other": "new"}
    assert "ended while writing best.pt" in str(run.warnings)


@pytest.mark.parametrize("notice", [True, False], ids=["evicted", "lost"])
@pytest.mark.parametrize("path", ["out", "."])
def test_listed_outputs_resume_a_script_with_each_row_once(world, notice, path):
    attempt = world.start(["python3", "-c", TRAINING], outputs=[path]).ready()
    until(lambda: any(not each.logs_only for each in world.run.checkpoints), 60)
    # The first row alone can be a checkpoint, since the tests' rest is shorter than a step.
    until(lambda: "out/last.pt" in world.fetch(), 60)
    attempt.evict() if notice else attempt.lose_the_node()
    assert world.fetch()["out/metrics.csv"].split() == list("1234")
    run = world.again().ended()
    assert (run.state, run.warnings) == ("succeeded", [])
    assert world.fetch() == {"out/last.pt": "8", "out/metrics.csv": "\n".join("12345678")}


def test_a_failed_run_keeps_its_listed_outputs_as_evidence(world):
    world.start("mkdir out; echo why > out/error.log; exit 3", outputs=["out"], retries=0).ended()
    assert world.fetch() == {"out/error.log": "why"}


def test_a_listed_file_that_is_cut_short_is_fetched_from_the_checkpoint(world):
    attempt = world.start(
        """mkdir out; echo whole > out/last.pt; until [ -e go ]; do sleep 0.05; done
        echo why > out/error.log; printf 'PK\\003\\004 half' > out/last.pt; exit 1""",
        outputs=["out"],
    )
    until(lambda: world.run.checkpoints, 60)
    (attempt.root / "work/go").touch()
    attempt.ended()
    assert world.fetch()["out/last.pt"] == "whole"


def test_the_last_state_of_the_checkpoint_folder_is_stored_on_success(world):
    run = world.start('echo last > "$SPOTWAKE_CHECKPOINT_DIR/model"').ended()
    assert world.files_of(run.checkpoints[-1]) == {"model": "last"}
    assert "no outputs, only a checkpoint" in run.warnings[0]


@pytest.mark.parametrize(
    ("outputs", "said"),
    [([], "runs/big.dat, model.pt in its working folder"), (["out"], "wrote nothing at out")],
)
def test_a_success_without_outputs_names_what_was_left_behind(world, outputs, said):
    command = "mkdir runs; head -c 1M /dev/zero > runs/big.dat; touch notes"
    command += "; python3 -m zipfile -c model.pt notes"
    run = world.start(command, outputs=outputs).ended()
    assert (run.state, said in str(run.warnings)) == ("succeeded", True)


def test_a_backup_that_the_script_deletes_at_its_end_is_no_missing_output(world):
    command = "mkdir backup; echo 1 > backup/last; sleep 1; rm -r backup; echo 2 > model"
    run = world.start(command, outputs=["backup", "model"]).ended()
    assert (run.state, list(run.warnings)) == ("succeeded", [])


BEST_MODEL = """
import os, time, torch
from spotwake_trainer.resumable import Resumable
os.makedirs("out", exist_ok=True)
run = Resumable(model=torch.nn.Linear(2, 1), save_every_seconds=0)
for epoch in run.epochs(6):
    for _ in run.batches(range(4)):
        time.sleep(0.2)
    with open("out/metrics.csv", "a") as metrics:
        metrics.write(f"{epoch}\\n")
    if epoch <= 2:
        torch.save(epoch, "out/best.pt")
    print(f"epoch {epoch}")
"""


def test_listed_outputs_are_committed_with_the_helpers_saves(world):
    attempt = world.start(["python3", "-c", BEST_MODEL], outputs=["out"]).printed("epoch 3", 180)
    attempt.lose_the_node()
    run = world.again().ended(180)
    assert run.attempts[1].first_step > 0
    world.client.fetch("run", world.scratch)
    assert (world.scratch / "out/metrics.csv").read_text().split() == list("012345")
    assert torch.load(world.scratch / "out/best.pt") == 2


@pytest.mark.parametrize("attempt", [None, 1])
def test_a_name_in_both_outputs_and_the_output_folder_loses_neither_file(world, attempt, caplog):
    command = """mkdir out; echo listed | tee out/model.pt > notes
        cd "$SPOTWAKE_OUTPUT_DIR"; mkdir out notes; echo other | tee out/model.pt notes/a > out/b
        ln out/model.pt twin"""
    world.start(command, outputs=["out", "notes"]).ended()
    assert world.fetch(attempt=attempt) == {
        **dict.fromkeys(["out/model.pt", "notes"], "listed"),
        **dict.fromkeys(["out/b", "twin"], "other"),
        "SPOTWAKE_OUTPUT_DIR/out/model.pt": "other",
        "SPOTWAKE_OUTPUT_DIR/notes/a": "other",
    }
    assert "the output folder have notes, out/model.pt" in caplog.text


def test_a_file_that_never_rests_outlives_a_lost_node(world):
    save = "date +%N > ../part; mv ../part best.pt"
    attempt = world.start(f'cd "$SPOTWAKE_OUTPUT_DIR"; while :; do {save}; sleep 0.03; done')
    until(lambda: world.run.outputs and "best.pt" in world.fetch(), 60)
    attempt.lose_the_node()
    assert world.fetch()["best.pt"].isdigit()
