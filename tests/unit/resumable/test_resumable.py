"""A loop that is stopped and resumed must do exactly what one left alone does."""

import json
import os
import random
import signal
import sys
import threading
import time
from types import SimpleNamespace

import numpy
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader

from spotwake import pod_environment
from spotwake_ops.checks.gpu_check import expectation
from spotwake_trainer import protocol
from spotwake_trainer.resumable import Resumable, progress
from spotwake_trainer.resumable.saving import pacing
from spotwake_trainer.resumable.saving.saver import Saver, best_interval, stored_in
from spotwake_trainer.resumable.saving.staging import Stager
from spotwake_trainer.resumable.sharded.detection import leaves
from spotwake_trainer.workloads import gpu_gates, language_model

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
BATCHES = 20


class Noisy(torch.utils.data.Dataset):
    def __len__(self):
        return 1000

    def __getitem__(self, index):
        noise = torch.rand(4) + random.random() + numpy.random.rand()
        return index, noise + index / 1000


class ProgressBar:
    """As tqdm wraps a loader."""

    def __init__(self, iterable):
        self.iterable = iterable

    def __iter__(self):
        yield from self.iterable

    def __len__(self):
        return len(self.iterable)


def train(folder, seen, stop_at=None, workers=0, accumulate=1, mixed=False, bar=False):
    for set_seed in (torch.manual_seed, random.seed, numpy.random.seed):
        set_seed(0)
    model = nn.Sequential(nn.Linear(4, 16), nn.Dropout(0.3), nn.BatchNorm1d(16), nn.Linear(16, 1))
    model.to(DEVICE)
    optimizer = torch.optim.AdamW(model.parameters())
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 7, 0.9)
    scaler = torch.amp.GradScaler(DEVICE, init_scale=64, growth_interval=5, enabled=mixed)
    loader = DataLoader(
        Noisy(), 1000 // BATCHES, shuffle=True, num_workers=workers, persistent_workers=workers > 0
    )
    if bar:
        loader = ProgressBar(DataLoader(Noisy(), 50, True, generator=torch.Generator()))
    run = Resumable(
        folder=folder, model=model, optimizer=optimizer, scheduler=scheduler, scaler=scaler
    )
    for _ in run.epochs(2):
        for ids, inputs in run.batches(loader):
            with torch.autocast(DEVICE, torch.bfloat16, enabled=mixed):
                loss = model(inputs.to(DEVICE)).float().square().mean()
            scaler.scale(loss).backward()
            if (run.position + 1) % accumulate == 0:
                scaler.step(optimizer)
                scaler.update()
                optimizer.zero_grad()
                scheduler.step()
            run.report(loss)
            seen += ids.tolist()
            if run.step + 1 == stop_at:
                os.kill(os.getpid(), signal.SIGTERM)
        assert loss > 0  # as code that prints the epoch's last loss would need
    return {name: value.tolist() for name, value in model.state_dict().items()}


@pytest.fixture(autouse=True)
def usual_sigterm():
    before = signal.getsignal(signal.SIGTERM)
    yield
    signal.signal(signal.SIGTERM, before)


@pytest.mark.filterwarnings("ignore:.*(fork|worker processes)")
@pytest.mark.parametrize(
    ("stops", "options"),
    [
        ([8], {}),
        ([BATCHES], {}),
        ([1, BATCHES - 1, BATCHES + 1, 2 * BATCHES], {}),
        ([8, BATCHES + 3], {"workers": 2}),
        ([9], {"accumulate": 4}),
        ([9], {"mixed": True, "accumulate": 2}),
        ([BATCHES + 3], {"bar": True}),
    ],
    ids=[
        "mid-epoch",
        "boundary",
        "often",
        "loader workers",
        "accumulation",
        "mixed",
        "progress bar",
    ],
)
def test_a_resumed_loop_sees_the_same_samples_and_ends_with_the_same_weights(
    tmp_path, stops, options
):
    expected, seen = [], []
    weights = train(tmp_path / "control", expected, **options)
    for stop_at in stops:
        with pytest.raises(SystemExit) as stopped:
            train(tmp_path / "stopped", seen, stop_at, **options)
        assert stopped.value.code == 75
    assert train(tmp_path / "stopped", seen, **options) == weights
    assert seen == expected
    assert len(list((tmp_path / "stopped").iterdir())) == 1


def test_a_save_holds_the_state_of_its_moment_while_training_goes_on(tmp_path):
    saver, weight = Saver(tmp_path), torch.zeros(1000, 1000, device=DEVICE)
    for step in (1, 2):
        saver.stage({"weight": weight, "tied": weight}, f"spotwake-step-{step}.pt", step)
        saver.write()
        weight += 1
    saver.wait()
    (file,) = stored_in(tmp_path)
    assert torch.load(file)["weight"].unique().tolist() == [1]
    assert file.stat().st_size < 1.1 * weight.nbytes


def test_a_list_of_numbers_is_one_leaf_of_a_state():
    found = leaves({"order": [2, 0, 1.5], "mixed": [1, "a"]}, lambda _: True)
    assert found == {("order",): [2, 0, 1.5], ("mixed", 0): 1, ("mixed", 1): "a"}


def test_an_object_that_holds_a_result_of_the_forward_pass_can_be_saved():
    layer = nn.Linear(1, 1)
    layer.last = layer(torch.ones(1))
    staged = Stager().stage({"loss": layer})["loss"]
    assert staged.last.equal(layer.last) and staged.last.data_ptr() != layer.last.data_ptr()


@pytest.mark.skipif(DEVICE == "cpu", reason="needs a GPU")
def test_a_copy_from_the_gpu_is_pinned_at_its_own_size():
    weight = torch.ones(2**20 + 1024, device=DEVICE)
    before = torch.cuda.host_memory_stats().get("allocated_bytes.current", 0)
    copy = Stager().stage(weight)
    assert copy.is_pinned() and copy.equal(weight.cpu())
    assert torch.cuda.host_memory_stats().get("allocated_bytes.current", 0) == before


def test_saves_are_further_apart_when_they_cost_more_or_nodes_last_longer():
    hour, hours = protocol.SaveHints(3600, 0), protocol.SaveHints(4 * 3600, 0)
    assert best_interval(2, hour) == 120
    assert best_interval(8, hour) == best_interval(2, hours) == 240
    assert best_interval(2, protocol.SaveHints(3600, upload_seconds=200)) == 300


def test_a_save_waits_for_every_optimizer_that_is_accumulating(tmp_path):
    model = nn.Linear(1, 1)
    often, seldom = (torch.optim.SGD([weight]) for weight in model.parameters())
    run = Resumable(folder=tmp_path, model=model, often=often, seldom=seldom)
    with pytest.raises(SystemExit):
        for _ in run.epochs(1):
            for batch in run.batches(range(1, 10)):
                model(torch.ones(1)).backward()
                for optimizer in [often] + [seldom] * (batch % 4 == 0):
                    optimizer.step()
                    optimizer.zero_grad()
                os.kill(os.getpid(), signal.SIGTERM)
    assert run.step == 4


def test_a_second_loader_in_one_epoch_is_refused(tmp_path):
    run = Resumable(folder=tmp_path)
    with pytest.raises(RuntimeError, match="any other loader directly"):
        for _ in run.epochs(1):
            list(run.batches("training"))
            list(run.batches("validation"))


def test_step_loss_and_time_left_reach_the_worker(tmp_path, monkeypatch):
    monkeypatch.setenv(pod_environment.PROGRESS_FILE, str(tmp_path / "progress"))
    with pytest.raises(SystemExit):
        train(tmp_path, [], stop_at=8)
    shown = protocol.read_note(protocol.Progress, tmp_path / "progress")
    assert (shown.step, shown.total_steps) == (8, 2 * BATCHES)
    assert shown.metrics["loss"] > 0
    assert shown.seconds_left > 0


def test_a_save_is_on_time_between_two_reports_and_reports_slow_down_later(tmp_path, monkeypatch):
    clock, copied, reported = SimpleNamespace(at=1000, time=time.time, sleep=time.sleep), [], set()
    clock.monotonic = lambda: clock.at

    def copy_for_a_second(*_):
        copied.append(clock.at)
        clock.at += 1

    def reports_in_ten_seconds(start):
        return sum(start < each <= start + 10 for each in reported)

    for module in (pacing, progress):
        monkeypatch.setattr(module, "time", clock)
    monkeypatch.setattr(Saver, "stage", copy_for_a_second)
    monkeypatch.setattr(progress.Reporter, "write_the_values", lambda _: reported.add(clock.at))
    monkeypatch.setenv(pod_environment.PROGRESS_FILE, str(tmp_path / "progress"))
    run = Resumable(folder=tmp_path / "saves", model=nn.Linear(1, 1), save_every_seconds=100.25)
    for _ in run.steps(1200):
        clock.at += 1 / 8
    assert copied == [1000, 1100.25, 1152]
    assert (reports_in_ten_seconds(1010), reports_in_ten_seconds(1130)) == (20, 5)


def test_steps_do_not_wait_for_a_busy_disk_and_the_last_one_is_shown(tmp_path, monkeypatch):
    monkeypatch.setenv(pod_environment.PROGRESS_FILE, str(tmp_path / "progress"))
    monkeypatch.setattr(progress, "_WRITE_SECONDS", 0)
    run = Resumable(folder=tmp_path / "saves", model=nn.Linear(1, 1), save_every_seconds=0)
    is_busy, is_free, write_note = threading.Event(), threading.Event(), protocol.write_note

    def write_to_a_busy_disk(*arguments):
        is_busy.set()
        assert is_free.wait(20)
        write_note(*arguments)

    monkeypatch.setattr(protocol, "write_note", write_to_a_busy_disk)
    for step in run.steps(5):
        if step == 4:
            assert is_busy.wait(20)
            is_free.set()
    shown = protocol.read_note(protocol.Progress, tmp_path / "progress")
    assert (shown.step, shown.done) == (5, True)


def test_a_checkpoint_of_other_objects_is_refused_and_kept(tmp_path):
    train(tmp_path, [])
    with pytest.raises(ValueError, match="Pass the same objects"):
        Resumable(folder=tmp_path, model=nn.Linear(1, 1))
    assert len(list(tmp_path.iterdir())) == 1


def test_the_built_in_workload_learns_a_given_text(tmp_path, monkeypatch):
    (tmp_path / "text").write_text(language_model.__doc__ * 100)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["workload", "--steps", "25", "--text", "text"])
    language_model.main()
    result = json.loads((tmp_path / "outputs/result.json").read_text())
    assert result["steps"] == 25
    assert result["held_out_loss"] < result["held_out_loss_before"] - 1


def test_a_counted_device_without_cuda_points_at_mig(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    gate = gpu_gates.identity(expectation("Standard_NC24ads_A100_v4"))
    assert not gate["passed"]
    assert "MIG" in gate["finding"]


@pytest.mark.parametrize(
    ("major", "minor", "gib", "passes"),
    [(8, 0, 79.2, True), (8, 0, 39.4, False), (8, 6, 80, False)],
)
def test_the_card_must_be_the_vm_sizes(monkeypatch, major, minor, gib, passes):
    card = type("Card", (), {"name": "card", "major": major, "minor": minor})
    card.total_memory = gib * 2**30
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: card)
    assert gpu_gates.identity(expectation("Standard_NC24ads_A100_v4"))["passed"] == passes


def test_a_cpu_learns_but_passes_neither_throughput_nor_convergence(monkeypatch):
    monkeypatch.setattr(gpu_gates, "SUSTAINED_SECONDS", 0.1)
    monkeypatch.setattr(torch, "set_float32_matmul_precision", lambda _: None)
    a100 = expectation("Standard_NC24ads_A100_v4")
    throughput = gpu_gates.throughput(a100, "cpu", size=256)
    convergence = gpu_gates.convergence(a100, "cpu")
    assert (throughput["passed"], throughput["tflops"] > 0) == (False, True)
    assert (convergence["passed"], convergence["learned"]) == (False, True)
