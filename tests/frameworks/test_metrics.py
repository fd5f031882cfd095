"""The frameworks' metrics, from `resume: auto` and from their own TensorBoard files."""

import time

from spotwake.client.results import curves
from spotwake.model.transitions import Ending
from spotwake_trainer.worker.metrics.collector import Collector
from support.forked import STOPPED
from support.memory_blobs import next_claim, runs_with_one


def test_each_logged_value_is_kept_once_through_two_evictions(script):
    training, runs, warnings = script("logging_to_tensorboard"), runs_with_one(), []
    for stop_after, code in [(3, STOPPED), (6, STOPPED), (None, 0)]:
        claim, progress = next_claim(runs), training.node / "progress"
        collector = Collector(claim, progress, [training.work], warnings.append)
        collector.saved = time.time()
        assert training.attempt(stop_after, auto="transformers") == code, training.output
        collector.collect(everything=True)
        claim.end(Ending("evicted" if code else "succeeded", None))
    found = curves.of_run(runs.blobs, "run")
    expected = {
        # Lightning's eight steps are counted on from the Trainer's four.
        "loss": [2, *range(4, 13)],
        "eval_loss": [4],
        "now_and_then": [6, 10],
        "val_loss": [8, 12],
        "final_loss": [4],
        "test_loss": [12],
        "train/loss": [2, 4],
        "eval/loss": [4],
        "tensorboard/train_loss": [1, 3, 5, 7],
        "tensorboard/val_loss": [3, 7],
    }
    assert {name: list(found.get(name, [])) for name in expected} == expected
    assert [*found["val_loss"].values()] == [*found["tensorboard/val_loss"].values()]
    assert training.progress.step == 12 and "final_loss" in training.progress.metrics
    assert warnings == training.warnings == []
