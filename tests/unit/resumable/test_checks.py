"""A resume is checked against its save, and no training gets the save of another."""

import os
import textwrap

import pytest
import torch

from spotwake import pod_environment
from spotwake_trainer import protocol, run_secrets
from support.forked import Script

START = """
import os, signal, time, torch
from torch.utils.data import DataLoader
from spotwake_trainer.resumable import Resumable
def option(name, usual):
    return type(usual)(os.environ.get(name, usual))
def train(inputs):
    loss = (model(inputs) - option("TARGET", 1.0)).square().mean()
    optimizer.zero_grad(); loss.backward(); optimizer.step()
torch.manual_seed(option("SEED", 0))
model = torch.nn.Sequential(torch.nn.Linear(2, 4), torch.nn.Dropout(), torch.nn.Linear(4, 1))
optimizer = torch.optim.Adam(model.parameters(), option("LR", 0.01))
loader = DataLoader(torch.arange(40.0).view(20, 2) / option("SCALE", 40), 4, shuffle=True)
"""
EPOCHS = """
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: step / 10)
    run = Resumable(model=model, optimizer=optimizer, schedule=schedule)
    rates = []
    for epoch in run.epochs(option("EPOCHS", 2)):
        for inputs in run.batches(loader):
            if run.step == option("STUCK_AT", -1):
                time.sleep(60)
            rates.append(optimizer.param_groups[0]["lr"])
            train(inputs); schedule.step()
    torch.save([model.state_dict(), rates], "result.pt")
"""


@pytest.fixture
def script(tmp_path):
    def write(body=EPOCHS, **variables):
        (file := tmp_path / "train.py").write_text(START + textwrap.dedent(body))
        return Script(file, tmp_path, **{pod_environment.RUN_ID: "first", **variables})

    return write


def check_of(training):
    note = protocol.resume_check_beside(training.node / "progress")
    return protocol.read_note(protocol.CheckResult, note)


def files_of(training):
    return {file: file.read_bytes() for file in training.checkpoint.rglob("*.pt")}


def test_a_resume_that_differs_stops_and_keeps_its_checkpoint_unless_that_is_allowed(script):
    (training := script()).stopped(3)
    kept = files_of(training)
    for change, said in [({"SCALE": 9}, "its batch differs"), ({"TARGET": 1.01}, ": its loss is")]:
        assert training.attempt(**change) == os.EX_DATAERR
        check = check_of(training)
        assert check.stops_the_run and said in check.reason.splitlines()[0]
        assert "allow_inexact_resume" in check.reason and check.reason in training.output
        assert (files_of(training), training.steps) == (kept, 3)
    training.finish(SCALE=9, **{pod_environment.ALLOW_INEXACT_RESUME: 1})
    assert not (check_of(training).verified or check_of(training).stops_the_run)
    assert ["not exact" in each for each in training.warnings[-1:]] == [True]


def test_a_periodic_save_has_a_probe_too(script):
    training = script("""
        from spotwake_trainer import protocol
        run = Resumable(model=model, optimizer=optimizer, save_every_seconds=0)
        for step in run.steps(4):
            train(torch.randn(4, 2))
            if step == option("LOST_AT", -1):
                first = f"{os.environ['SPOTWAKE_CHECKPOINT_DIR']}/{protocol.checkpoint_name(0)}"
                while not os.path.exists(first):
                    time.sleep(0.01)
                os.kill(os.getpid(), signal.SIGKILL)
        torch.save(model.state_dict(), "result.pt")
    """)
    training.attempt(LOST_AT=0)
    training.finish()
    assert check_of(training).verified


@pytest.mark.parametrize("has_a_worker", [True, False])
def test_the_save_on_a_notice_does_not_wait_for_its_probe_and_is_still_checked(
    script, has_a_worker
):
    training = script(f"""
        if not {has_a_worker}:
            del os.environ["SPOTWAKE_PROGRESS_FILE"]
        save = os.environ["SPOTWAKE_CHECKPOINT_DIR"] + "/spotwake-step-3.pt"
        for step in Resumable(model=model, optimizer=optimizer).steps(5):
            while step == 3 and not os.path.exists(save):
                time.sleep(0.01)
            train(torch.randn(4, 2))
    """)
    training.stopped(3)
    assert training.attempt(TARGET=2.0) == os.EX_DATAERR
    assert training.attempt() == 0


def test_a_step_that_hangs_after_a_notice_costs_the_probe_and_not_the_save(script):
    training = script(
        "\n    from spotwake_trainer.resumable.saving import pacing"
        "\n    pacing._WORK_PER_ROUTINE_COPY = 10**9  # so that only the last save can be written"
        f"\n    pacing._PATIENCE_SECONDS = 0.1{EPOCHS}"
    )
    expected, steps = training.left_alone()
    training.stopped(3, STUCK_AT=3)
    assert (training.finish(), training.steps) == (expected, steps)
    assert "has no probe" in check_of(training).reason


def test_a_last_save_that_cannot_be_written_is_not_called_saved(script):
    training = script("""
        def full(*_):
            raise OSError("No space left on device")
        torch.save = full
        for step in Resumable(model=model, optimizer=optimizer).steps(9):
            time.sleep(0.1)  # the write fails before the probe is taken
            train(torch.randn(4, 2))
    """)
    assert training.attempt(2) == 1
    assert "No space left" in training.output and "Saved step" not in training.output


def test_a_training_that_begins_differently_starts_at_step_0_and_spares_the_save(script):
    training = script()
    first, other = training.left_alone()[0], script(LR=0.5).left_alone()[0]
    training.stopped(3)
    training.stopped(2, LR=0.5)
    assert ["(0.01 then, 0.5 now)" in each for each in training.warnings] == [True]
    assert (training.finish(LR=0.5), training.finish(), training.steps) == (other, first, 20)


def test_a_program_with_another_seed_does_not_get_the_finished_ones_weights(script):
    training = script(SPOTWAKE_SEED=1)
    assert training.finish(SEED=123456789) != training.finish(SEED=987654321)
    assert (training.steps, training.warnings) == (20, [])


def test_programs_that_differ_only_in_their_data_each_train_and_resume(script):
    training = script()
    first, second = training.left_alone()[0], script(SCALE=9).left_alone()[0]
    assert training.finish() == first
    training.stopped(3, SCALE=9)
    assert (training.finish(), training.finish(SCALE=9)) == (first, second)
    assert (training.steps, training.warnings) == (20, [])


def test_a_seed_from_the_clock_makes_another_training_only_within_one_attempt(script):
    training = script("""
        results = []
        for program in range(2):
            if not os.fork():
                torch.manual_seed(time.time_ns())
                for step in Resumable(model=model, optimizer=optimizer).steps(3):
                    train(torch.randn(4, 2))
                torch.save(model.state_dict(), "model.pt")
                os._exit(0)
            assert os.wait()[1] == 0
            results.append(torch.load("model.pt"))
        torch.save(results, "result.pt")
    """)
    first, second = training.finish(SPOTWAKE_SEED=1)
    assert first != second
    assert training.finish(SPOTWAKE_SEED=1) == [first, second]


def test_a_run_from_another_takes_its_own_rate_and_keeps_the_schedules_place(script):
    (training := script()).stopped(3)
    _, rates = training.finish(LR=1.0, TARGET=5.0, **{pod_environment.RUN_ID: "second"})
    assert rates == pytest.approx([0, 0.001, 0.002, *(step / 10 for step in range(3, 10))])
    assert (training.warnings, check_of(training).stops_the_run) == ([], False)


@pytest.mark.parametrize("groups", ["model.parameters()", "[{'params': w} for w in weights]"])
def test_a_run_from_another_takes_its_own_rate_if_that_is_a_tensor(script, groups):
    training = script(f"""
        weights = list(model.parameters())
        optimizer = torch.optim.AdamW({groups}, torch.tensor(option("LR", 0.1)))
        schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 0.5)
        run, rates = Resumable(model=model, optimizer=optimizer, schedule=schedule), []
        for step in run.steps(5):
            rates.append(optimizer.param_groups[0]["lr"].item())
            train(next(iter(loader))); schedule.step()
        torch.save(rates, "result.pt")
    """)
    training.stopped(3)
    rates = training.finish(LR=0.01, **{pod_environment.RUN_ID: "second"})
    assert rates == pytest.approx([0.05] * 3 + [0.005] * 2)


def test_runs_from_one_save_differ_by_their_seeds(script):
    (training := script()).stopped(3)
    kept, weights = files_of(training), []
    for seed in (1, 2):
        weights.append(training.finish(SEED=seed, **{pod_environment.RUN_ID: "second"})[0])
        for file in files_of(training):
            file.unlink()
        for file, content in kept.items():
            file.write_bytes(content)
    assert weights[0] != weights[1]


def test_a_run_from_another_keeps_a_setting_that_the_top_of_an_epoch_makes(script):
    training = script("""
        run = Resumable(model=model, optimizer=optimizer)
        for epoch in run.epochs(1):
            weight, total = option("WEIGHT", 1), 0
            for inputs in run.batches(loader):
                train(inputs)
                total += weight
        torch.save(total, "result.pt")
    """)
    training.stopped(3)
    assert training.finish(WEIGHT=10, **{pod_environment.RUN_ID: "second"}) == 23


def test_the_scripts_own_class_can_be_kept_in_the_state_and_hides_its_token(script):
    token = "hf_a1B2c3D4e5F6g7H8i9J0"
    body = """
        class Client:
            def __init__(self, token): self.token, self.calls = token, torch.ones(1)
        run = Resumable(model=model)
        for step in run.steps(1):
            run.state.update(plain=Client(""), secret=Client(os.environ["HUB_TOKEN"].encode()))
        torch.save([vars(each) for each in run.state.values()], "result.pt")
    """
    training = script(body, HUB_TOKEN=token, **{run_secrets.NAMES_VARIABLE: "HUB_TOKEN"})
    expected = [{"token": "", "calls": [1]}, {"token": token.encode(), "calls": [1]}]
    assert training.finish() == training.finish() == expected
    assert [token.encode() in each for each in files_of(training).values()] == [False]


def test_code_that_runs_again_does_not_change_the_objects_twice(script):
    training = script("""
        run = Resumable(model=model, optimizer=optimizer)
        for step in run.steps(2):
            train(torch.randn(4, 2))
        optimizer.param_groups[0]["lr"] /= 3
        model[2].reset_parameters()
        for epoch in run.epochs(2):
            optimizer.param_groups[0]["lr"] *= 0.5
            run.state["begun"] = run.state.get("begun", 0) + 1
            for inputs in run.batches(loader):
                train(inputs)
        torch.save([model.state_dict(), run.state], "result.pt")
    """)
    expected, _ = training.left_alone()
    training.stopped(9)
    assert training.finish() == training.finish() == expected


def test_a_fractional_count_is_rounded_up_and_a_token_stays_out_of_the_save(script):
    token = "hf_a1B2c3D4e5F6g7H8i9J0"
    body = """
        run = Resumable(model=model)
        for step in run.steps(1000 / 32):
            headers = run.state["headers"] = {"token": os.environ["HUB_TOKEN"]}
        torch.save([run.step, headers, run.state], "result.pt")
    """
    training = script(body, HUB_TOKEN=token, **{run_secrets.NAMES_VARIABLE: "HUB_TOKEN"})
    expected = [32, {"token": token}, {"headers": {"token": token}}]
    assert training.finish() == training.finish() == expected
    assert repr(training.progress.total_steps) == "32"
    ((file, content),) = files_of(training).items()
    assert token.encode() not in content and torch.load(file)["step"] == 32
