"""Loops as people write them, each attempt in a process of its own."""

import textwrap

import pytest
import torch

from support.forked import Script

START = """
import os, signal, time, torch
from torch.utils.data import DataLoader, random_split
from spotwake_trainer.resumable import Resumable
def validate(name):
    if os.environ.get("NOTICE_IN") == name:
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(60)
def train(inputs):
    loss = model(inputs).square().mean()
    loss.backward(); optimizer.step(); optimizer.zero_grad()
    return loss
if not os.environ.get("UNSEEDED"):
    torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Linear(2, 4), torch.nn.Dropout(), torch.nn.Linear(4, 1))
optimizer = torch.optim.AdamW(model.parameters())
"""


@pytest.fixture
def script(tmp_path):
    def write(body, ahead="", **variables):
        (file := tmp_path / "train.py").write_text(ahead + START + textwrap.dedent(body))
        return Script(file, tmp_path, **variables)

    return write


def test_a_loop_that_fetches_its_next_batch_ahead_resumes_exactly(script):
    training = script("""
        batch = torch.randn(4, 2)
        run = Resumable(model=model, optimizer=optimizer)
        batch = run.state.get("batch", batch)
        for step in run.steps(12):
            loss = model(batch).square().mean()
            batch = run.state["batch"] = torch.randn(4, 2)
            loss.backward(); optimizer.step(); optimizer.zero_grad()
        torch.save([model.state_dict(), step, loss, torch.rand(1)], "result.pt")
    """)
    expected, _ = training.left_alone()
    for stop in (1, 6, 5):
        training.stopped(stop)
    assert (training.finish(), training.steps) == (expected, 12)


EPOCHS = """
    def main():
        run = Resumable(model=model, optimizer=optimizer)
        loader = DataLoader(torch.randn(20, 2), 4, shuffle=True)
        for epoch in run.epochs(9):
            total = count = 0
            for inputs in run.batches(loader):
                loss = train(inputs)
                total, count = total + loss.item(), count + 1
            run.state.setdefault("means", []).append(total / count)
            backup = [weight.data.clone() for weight in model.parameters()]
            for weight in model.parameters():
                weight.data.zero_()  # as when averaged weights are swapped in
            validate(f"epoch {epoch}")
            for weight, kept in zip(model.parameters(), backup):
                weight.data.copy_(kept)
            if os.environ.get("CRASH") == str(epoch):
                raise RuntimeError
            if abs(epoch - 2) < run.state.get("best", (9, 0))[0]:
                run.state["best"] = abs(epoch - 2), epoch
            elif epoch == 4:
                break
        validate("the test")
        torch.save([model.state_dict(), run.state, epoch, loss, torch.rand(1)], "result.pt")
    main()
"""


def test_a_notice_in_a_long_validation_loses_no_step(script):
    training = script(EPOCHS)
    expected, steps = training.left_alone()
    training.stopped_in_a_validation(NOTICE_IN="epoch 0")
    assert (training.finish(), training.steps) == (expected, steps)
    assert expected[1]["best"] == [0, 2]


def test_a_loop_that_has_ended_with_break_is_not_trained_again(script):
    training = script(EPOCHS)
    expected, steps = training.left_alone()
    assert training.attempt(NOTICE_IN="the test") != 0
    assert (training.finish(), training.steps) == (expected, steps)


def test_a_crash_is_not_taken_for_a_break(script):
    training = script(EPOCHS)
    expected, _ = training.left_alone()
    assert training.attempt(CRASH=1) == 1
    assert training.finish() == expected


def test_a_second_loop_resumes_without_the_first(script):
    training = script("""
        run = Resumable(model=model, optimizer=optimizer)
        for first in run.steps(99):
            train(torch.randn(4, 2))
            if first == 3:
                break
        for epoch in run.epochs(2):
            for inputs in run.batches(DataLoader(torch.arange(12.0).view(6, 2), 2, True)):
                train(inputs)
        torch.save([model.state_dict(), first], "result.pt")
    """)
    expected, steps = training.left_alone()
    for stop in (2, 4, 2):
        training.stopped(stop)
    assert (training.finish(), training.steps) == (expected, steps)


FOLDS = """
    results = []
    for fold in range(3):
        model = torch.nn.Linear(2, 1)
        optimizer = torch.optim.Adam(model.parameters())
        run = Resumable(model=model, optimizer=optimizer, folder={folder})
        for step in run.steps(4):
            train(torch.randn(4, 2))
        results.append(model.state_dict())
    torch.save(results, "result.pt")
"""


@pytest.mark.parametrize("folder", ['f"fold{fold}"', '"same"'])
def test_each_fold_is_trained_and_resumed(script, folder):
    training = script(FOLDS.format(folder=folder))
    expected, steps = training.left_alone()
    for stop in (2, 4, 5):
        training.stopped(stop)
    assert (training.finish(), training.steps, training.warnings) == (expected, 12, [])
    assert steps == training.progress.step == 12


def test_a_model_and_an_optimizer_that_training_rebuilds_resume_exactly(script):
    training = script("""
        from torch.nn.utils import prune
        run = Resumable(model=model, optimizer=optimizer)
        for epoch in run.epochs(4):
            if epoch == 1:
                model.append(torch.nn.Linear(1, 1))
                optimizer.add_param_group({"params": model[-1].parameters(), "lr": 0.1})
                model[0].bias.register_hook(lambda gradient: gradient * epoch)
            if epoch == 2:
                optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)
            for inputs in run.batches(DataLoader(torch.arange(12.0).view(6, 2) / 9, 2, True)):
                train(inputs)
            if epoch == 0:
                prune.l1_unstructured(model[0], "weight", 0.3)
                model[1] = torch.nn.Tanh()
        torch.save(model.state_dict(), "result.pt")
    """)
    expected, steps = training.left_alone()
    for stop in (4, 6):
        training.stopped(stop)
    assert (training.finish(), training.steps, training.warnings) == (expected, steps, [])


@pytest.mark.parametrize(
    "batches",
    [
        "enumerate(track(run.batches(range(4))), 1)",
        "enumerate(run.batches(range(4)), run.position)",
    ],
)
def test_counts_sums_and_gradients_go_on_in_mid_epoch(script, batches):
    training = script(f"""
        import collections
        from rich.progress import track
        def train_one_epoch():
            sums = collections.defaultdict(lambda: 0.0)
            for number, _ in {batches}:
                (loss := model(torch.randn(4, 2)).mean()).backward()
                optimizer.step()  # and no zero_grad
                sums["loss"] += number * loss.item()
            return sums["loss"]
        run, history = Resumable(model=model, optimizer=optimizer), collections.defaultdict(list)
        for epoch in run.epochs(2):
            history["loss"].append(train_one_epoch())
        torch.save([model.state_dict(), dict(history)], "result.pt")
    """)
    expected, _ = training.left_alone()
    training.stopped(6)
    assert training.finish() == expected


def test_a_second_loop_that_has_no_turn_is_warned_of(script):
    training = script("""
        run = Resumable(model=model, optimizer=optimizer)
        for phase in range(2):
            for step in run.steps(3):
                train(torch.randn(4, 2))
        torch.save(run.step, "result.pt")
    """)
    assert training.finish() == 3
    assert ["counted on" in each for each in training.warnings] == [True]


@pytest.mark.parametrize("detach", [True, False])
def test_optimizers_that_take_turns_do_not_hold_up_a_stop(script, detach):
    training = script(f"""
        critic = torch.nn.Linear(1, 1)
        other = torch.optim.Adam(critic.parameters())
        run = Resumable(model=model, optimizer=optimizer, critic=critic, other=other)
        for step in run.steps(40):
            made, turn = model(torch.randn(4, 2))[:, :1], other if step % 2 else optimizer
            turn.zero_grad()
            critic(made.detach() if step % 2 and {detach} else made).square().mean().backward()
            turn.step()
        torch.save([model.state_dict(), critic.state_dict()], "result.pt")
    """)
    expected, _ = training.left_alone()
    training.stopped(7)
    assert training.steps <= (8 if detach else 17)
    assert (training.finish(), training.steps) == (expected, 40)


def test_a_break_under_a_progress_bar_ends_the_loop_for_good(script):
    training = script("""
        from rich.progress import track
        run = Resumable(model=model, optimizer=optimizer)
        turns = run.steps(100)
        for step in track(turns, total=100):
            train(torch.randn(4, 2))
            if step == 5:
                break
        torch.save(model.state_dict(), "result.pt")
    """)
    assert (training.finish(), training.steps) == (training.finish(), 6)


def test_a_validation_inside_a_step_costs_only_that_step(script):
    training = script("""
        from spotwake_trainer.resumable.saving import pacing
        pacing._WORK_PER_ROUTINE_COPY = 0  # as if each step took far longer than a copy
        run = Resumable(model=model, optimizer=optimizer)
        for step in run.steps(4):
            train(torch.randn(4, 2))
            validate(f"step {step}")
        torch.save(model.state_dict(), "result.pt")
    """)
    expected, steps = training.left_alone()
    training.stopped_in_a_validation(NOTICE_IN="step 2")
    assert (training.finish(), training.steps) == (expected, steps + 1)


def test_a_stream_that_can_seek_is_neither_read_again_nor_skipped(script):
    training = script("""
        class Stream:
            at = 0
            def state_dict(self): return {"at": self.at}
            def load_state_dict(self, state): self.at = state["at"]
            def __iter__(self):
                while True:
                    self.at += 1
                    print("read", flush=True)
                    yield self.at
        run = Resumable(model=model, data=(data := Stream()))
        for _ in run.epochs(steps=9):
            for sample in run.batches(data):
                assert sample == run.step + 1
                train(torch.ones(2))
        torch.save(sample, "result.pt")
    """)
    training.stopped(5)
    assert (training.finish(), training.output.count("read")) == (9, 4)


SPLIT = """
    kept, held_out = random_split(range(40), [32, 8], **how)
    run = Resumable(model=model)
    for _ in run.epochs(1):
        for numbers in run.batches(DataLoader(kept, 4)):
            run.state.setdefault("seen", []).extend(numbers.tolist())
            train(torch.ones(2))
    torch.save(sorted([*run.state["seen"], *held_out]), "result.pt")
"""


def test_a_split_without_a_seed_is_the_same_in_every_attempt(script):
    training = script(SPLIT, "how = {}", UNSEEDED=1)
    for stop in (2, 3):
        training.stopped(stop)
    assert (training.finish(), training.warnings) == (list(range(40)), [])


@pytest.mark.parametrize(
    ("ahead", "said"),
    [
        ("import torch; torch.rand(1); how = {}", "before its imports have ended"),
        (
            "import torch; how = {'generator': (own := torch.Generator())}; own.seed()",
            "first batch",
        ),
    ],
)
def test_randomness_that_cannot_be_repeated_is_warned_of(script, ahead, said):
    training = script(SPLIT, ahead, UNSEEDED=1)
    training.stopped(2)
    training.finish()
    assert [said in each for each in training.warnings] == [True]


def test_a_long_replay_names_its_remedy(script):
    ahead = "from spotwake_trainer.resumable.data import data_position as d"
    ahead += "; d._LONG_REPLAY_SECONDS = 0"
    training = script(SPLIT, f"{ahead}; how = {{}}")
    training.stopped(2)
    training.finish()
    assert ["StatefulDataLoader" in each for each in training.warnings] == [True]


def test_a_checkpoint_opens_with_the_default_load_and_nan_reaches_the_worker(script):
    training = script("""
        import numpy
        run = Resumable(model=model, optimizer=optimizer)
        for _ in run.epochs(1):
            for inputs in run.batches(DataLoader(torch.ones(8, 2))):
                run.state["score"] = numpy.float64(0.5)
                run.report(train(inputs) * float("nan"), accuracy=numpy.float32(0.25))
    """)
    training.stopped(3)
    (file,) = training.checkpoint.iterdir()
    assert torch.load(file)["ranks"][0]["state"] == {"score": 0.5}
    assert str(training.progress.metrics) == "{'loss': nan, 'accuracy': 0.25}"


@pytest.mark.parametrize("order", ["{warm_up}; {resume}", "{resume}; {warm_up}"])
def test_a_step_that_holds_on_to_its_tensors_gets_the_saved_values_in_them(script, order):
    """A CUDA graph holds them in this way, where the helper cannot see it."""
    parts = {"warm_up": "capture()", "resume": "run = Resumable(model=model, optimizer=optimizer)"}
    training = script(
        f"""
        rate, graph = torch.tensor(0.1), Thread()
        optimizer = torch.optim.AdamW(model.parameters(), rate, fused=True)
        def capture():
            model(torch.ones(4, 2)).sum().backward(); optimizer.step()
            moments = [each["exp_avg"] for each in optimizer.state.values()]
            graph.held = iter(lambda m=moments, g=[w.grad for w in model.parameters()]: (m, g), 0)
        {order.format(**parts)}
        for step in run.steps(12):
            moments, gradients = next(graph.held)
            loss = model(torch.randn(4, 2)).square().mean()
            torch._foreach_copy_(gradients, torch.autograd.grad(loss, list(model.parameters())))
            torch._foreach_mul_(moments, 0.5)
            optimizer.step(); rate *= 0.9
        torch.save(model.state_dict(), "result.pt")
    """,
        ahead="from threading import Thread",
    )
    expected, _ = training.left_alone()
    training.stopped(6)
    assert training.finish() == expected


def test_a_tensor_that_the_loop_replaces_in_the_optimizer_keeps_its_first_value(script):
    training = script("""
        optimizer = torch.optim.AdamW(model.parameters(), base := torch.tensor(0.1))
        run = Resumable(model=model, optimizer=optimizer)
        for step in run.steps(12):
            optimizer.param_groups[0]["lr"] = base * (1 - step / 12)
            train(torch.randn(4, 2))
        torch.save([model.state_dict(), base], "result.pt")
    """)
    expected, _ = training.left_alone()
    for stop in (4, 4):
        training.stopped(stop)
    assert training.finish() == expected


def test_a_model_with_buffers_of_unusual_kinds_stops_and_resumes(script):
    training = script("""
        model.register_buffer("scales", torch.ones(3).to(torch.float8_e4m3fn))
        model.register_buffer("tokens", torch.ones(3).to(torch.uint16))
        model.register_buffer("positions", torch.ones(1, 3).expand(5, 3), persistent=False)
        run = Resumable(model=model, optimizer=optimizer)
        for step in run.steps(12):
            train(torch.randn(4, 2))
        torch.save(list(model.parameters()), "result.pt")
    """)
    expected, _ = training.left_alone()
    training.stopped(6)
    assert training.finish() == expected
