"""An unchanged Trainer script that is stopped must end as one does that never met spotwake."""

import json

import pytest
import torch

AUTO = {"auto": "transformers"}
BEST = {"eval_strategy": "steps", "eval_steps": 3, "save_steps": 3, "save_total_limit": 1}
BEST |= {"load_best_model_at_end": True, "num_train_epochs": 20, "learning_rate": 0.2}
EACH_EPOCH = {"eval_strategy": "epoch", "save_strategy": "epoch", "save_only_model": True}


def given(arguments=(), **variables):
    return {"ARGUMENTS": json.dumps(dict(arguments)), **variables}


# An epoch has 8 steps.
@pytest.mark.parametrize(
    ("variables", "stops"),
    [
        (given({"save_strategy": "no"}), [1, 7, 9, 7]),
        (given({**EACH_EPOCH, "gradient_accumulation_steps": 3}), [2, 1, 4]),
        (given({"dataloader_num_workers": 2, "max_steps": 13}), [5, 6]),
        (given({"eval_on_start": True, **BEST}, EARLY_STOPPING=1), [4, 4, 2]),
        (given({"max_steps": 20}, STREAM=1), [3, 5, 6]),
        (given({"max_steps": 20}, STREAM="hub"), [3, 5, 6]),
        (given(EACH_EPOCH, PEFT=1), [5, 9]),
        (given({"num_train_epochs": 1}, ROUNDS=2), [5, 3, 2]),
        (given(AVERAGE=1, FOLDER="runs/%b%d_%H-%M-%S"), [5, 9]),
    ],
    ids=[
        *("no saves of its own", "accumulation", "loader workers", "early stopping"),
        *("a stream", "a hub stream", "peft", "twice in a row"),
        "an average in a callback, and a folder named by the time",
    ],
)
def test_it_ends_bit_for_bit_as_without_spotwake_and_repeats_no_step(script, variables, stops):
    training = script("trainer", **variables)
    expected, steps = training.left_alone()
    for stop in stops:
        training.stopped(stop, **AUTO)
    assert training.finish(**AUTO) == expected
    assert (training.steps, training.warnings) == (steps, [])
    if "EARLY_STOPPING" in variables:
        assert expected["best"] != f"out/checkpoint-{steps}" and steps < 160
    assert training.finish(**AUTO) == expected, "as after an eviction in the code below"
    assert training.steps == steps


def test_the_logged_losses_and_the_totals_cover_all_attempts(script):
    training = script("trainer", **given({"logging_steps": 5, "max_steps": 12}, TOTALS=1))
    expected, _ = training.left_alone()
    training.stopped(7, **AUTO)
    assert training.finish(**AUTO) == expected
    assert training.finish(**AUTO) == expected, "also if the finished training is only loaded"


def test_a_lost_node_costs_only_the_step_since_the_last_save(script):
    training = script("trainer", **given(EACH_EPOCH))
    expected, steps = training.left_alone()
    training.stopped(11, notice=False, **AUTO)
    (file,) = training.checkpoint.rglob("spotwake-step-*.pt")
    assert torch.load(file)["step"] == 10
    assert (training.finish(**AUTO), training.steps) == (expected, steps + 1)


def test_a_notice_in_a_long_evaluation_costs_only_the_step_before_it(script):
    training = script("trainer", **given(EACH_EPOCH))
    expected, steps = training.left_alone()
    training.stopped_in_a_validation(NOTICE_IN_EVALUATION=8, **AUTO)
    assert (training.finish(**AUTO), training.steps) == (expected, steps + 1)


def test_the_explicit_callback_resumes_and_reports(script):
    training = script("trainer", **given({"logging_steps": 2}, EXPLICIT=1))
    expected, _ = training.left_alone()
    training.stopped(5)
    progress = training.progress
    assert (progress.step, progress.total_steps) == (5, 24)
    assert progress.metrics["loss"] > 0 < progress.seconds_left
    assert training.finish() == expected
    assert (training.progress.first_step, training.progress.done) == (5, True)


def test_a_script_without_a_seed_has_the_same_data_in_every_attempt(script):
    training = script("trainer", UNSEEDED=1, SPOTWAKE_SEED=1)
    first = training.finish(**AUTO)
    assert training.finish(SPOTWAKE_ATTEMPT=2, **AUTO) == first


def test_a_save_of_other_settings_is_not_loaded_and_the_run_is_told(script):
    training = script("trainer")
    training.stopped(3, **AUTO)
    training.finish(**given({"learning_rate": 0.01}), **AUTO)
    assert training.steps == 3 + 24
    assert "from step 0" in (said := training.warnings[0]) and "learning_rate (0.02 then" in said


def test_a_version_that_has_not_been_tested_is_tried_with_a_warning(script, tmp_path):
    training = script("trainer")
    expected, _ = training.left_alone()
    claim = "import spotwake_trainer.integrations.transformers as ours; ours.NEWEST = '4.0'\n"
    (tmp_path / "train.py").write_text(claim + training.file.read_text())
    training.file = tmp_path / "train.py"
    training.stopped(3, **AUTO)
    assert "It is tried all the same" in training.warnings[0]
    assert training.finish(**AUTO) == expected
