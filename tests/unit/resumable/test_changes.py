"""A Watch stores what training has changed, and leaves alone what belongs to one process."""

import functools
import importlib
import io
import itertools
import logging
import queue
import random
import sys
import sysconfig
import threading
import time
import weakref
from collections import Counter
from datetime import UTC, datetime
from types import SimpleNamespace

import numpy
import pytest
import torch
from rich.progress import Progress
from torch import nn
from torch.utils.data import DataLoader, Subset, TensorDataset

from spotwake_trainer import run_secrets
from spotwake_trainer.resumable import devices
from spotwake_trainer.resumable.state import close_look, ownership
from spotwake_trainer.resumable.state.changes import opened
from spotwake_trainer.resumable.state.watch import Watch

TOKEN = "hf_a1B2c3D4e5F6g7H8i9J0"


@pytest.fixture(autouse=True)
def unhurried(monkeypatch):
    """Keep a busy machine from cutting a close look short."""
    monkeypatch.setattr(close_look, "time", SimpleNamespace(monotonic=float))


def saved(make, train, elsewhere=lambda _: ()):
    """Return the bytes of what `train` has changed in a first attempt."""
    watch = Watch({"script": (script := make())}, elsewhere(script))
    train(script)
    watch.look_closely(is_the_last=True)
    torch.save(watch.changes(), file := io.BytesIO())
    return file.getvalue()


def resumed(make, save, again=lambda _: None, elsewhere=lambda _: (), **options):
    watch = Watch({"script": (script := make())}, elsewhere(script))
    again(script)
    watch.put_back(torch.load(io.BytesIO(save)), **options)
    return script


def maker(**values):
    return lambda: SimpleNamespace(**{name: make() for name, make in values.items()})


def test_what_has_not_changed_is_not_stored_and_a_shuffle_stores_only_the_order():
    make = maker(
        rows=lambda: [[n, "x" * 500] for n in range(2000)], table=lambda: torch.ones(10**6)
    )

    def train(script):
        script.rows.reverse()
        script.batch = script.table[5:900_000]

    save = saved(make, train)
    assert len(save) < 20_000
    script = resumed(make, save)
    assert (script.rows[0][0], script.batch.data_ptr()) == (1999, script.table[5].data_ptr())


def test_one_write_to_a_large_value_is_found():
    make = maker(
        rewards=lambda: numpy.zeros(10**6),
        bank=lambda: torch.ones(10**6),
        visits=lambda: [0] * 10**5,
        losses=lambda: dict.fromkeys(range(10**5), 0),
        rows=lambda: [{"misses": []} for _ in range(1000)],
        log=io.StringIO,
    )

    def train(script):
        script.rewards[7] = script.bank.data[7] = script.visits[7] = script.losses[7] = 3
        script.rows[7]["misses"].append(3)
        script.log.write("3")

    script = resumed(make, saved(make, train))
    assert script.rewards[7] == script.bank[7] == script.visits[7] == script.losses[7] == 3
    assert (script.rows[7], script.log.getvalue()) == ({"misses": [3]}, "3")


def test_looks_between_steps_take_turns_through_values_of_any_size(monkeypatch):
    make = maker(
        rewards=lambda: numpy.zeros(20 * 10**6),
        visits=lambda: [0] * 10**6,
        rows=lambda: [(numpy.zeros(2), [-1]) for _ in range(3000)],
        pairs=lambda: [[-1] for _ in range(3000)],
    )

    def found():
        return [each for each in opened(watch.changes())[0] if each.address[0] == "script"]

    watch = Watch({"script": (script := make())})
    script.rewards[-7] = script.visits[-7] = script.rows[-7][0][0] = script.pairs[-7][0] = -2
    seconds = itertools.count(10**9, 3)  # each look is then over after one part
    monkeypatch.setattr(close_look, "time", SimpleNamespace(monotonic=lambda: next(seconds)))
    watch.look_closely(is_the_last=True)
    assert len(found()) < 4, "even the last look is bounded"
    monkeypatch.setattr(close_look, "_WORK_PER_LOOK", 0)
    seconds = itertools.count(2 * 10**9, 3)
    # The other tests' modules count as the script's, and their values take turns too.
    for look in range(1, 10**6):
        watch.look_closely(is_the_last=False)
        if look % 3100 == 0 and len(found()) == 4:
            break
    assert len(found()) == 4


@pytest.mark.parametrize("options", [{"maxsize": None}, {"maxsize": 3, "typed": True}])
def test_a_cache_has_its_draws_again_and_drops_them_in_the_same_order(options):
    def make():
        chance = random.SystemRandom()
        return functools.lru_cache(**options)(lambda *_, **__: chance.random())

    def draws(cached):
        return [cached(1), cached((1, 2), 3, size=4), cached(), cached(1)]

    first = []
    cached = resumed(make, saved(make, lambda cached: first.extend(draws(cached))))
    assert cached("new") not in first
    assert [cached(1), cached()] == [first[0], first[2]]
    assert (cached((1, 2), 3, size=4) == first[1]) == (options["maxsize"] is None)


def test_a_queue_comes_back_unless_it_feeds_another_thread():
    make, may_end = maker(replay=queue.PriorityQueue, batches=queue.Queue), threading.Event()

    def train(script):
        def prefetch(batches):
            may_end.wait()

        threading.Thread(target=prefetch, args=[script.batches]).start()
        for each in (3, 1, 2):
            script.replay.put(each)
            script.batches.put(each)

    save = saved(make, train)
    may_end.set()
    script = resumed(make, save)
    assert [script.replay.get() for _ in range(3)] == [1, 2, 3] and script.batches.empty()


def test_a_module_that_the_loop_imports_has_its_first_draws_and_its_changes(tmp_path, monkeypatch):
    (tmp_path / "late.py").write_text("import random\nshift, seen = random.random(), []")
    monkeypatch.syspath_prepend(tmp_path)
    save = saved(object, lambda _: importlib.import_module("late").seen.append(3))
    first = sys.modules.pop("late")
    resumed(object, save)
    assert ((late := sys.modules.pop("late")).shift, late.seen) == (first.shift, [3])


def test_an_object_that_is_made_again_stays_only_if_nothing_else_has_the_saved_one():
    make = maker(history=list)

    def train(script):
        script.history.append({})
        script.row, script.alone = script.history[-1], {"loss": [1.0]}

    def again(script):
        train(script)
        made.append(script.alone)

    made = []
    script = resumed(make, saved(make, train), again)
    assert script.row is script.history[0] and script.alone is made[0]


@pytest.mark.parametrize(
    ("index", "local_rank", "later_rank", "expected"),
    [(1, "1", "3", "cuda:3"), (0, "1", "1", "cuda"), (2, "", "", "cuda:2"), (7, "", "", "cuda")],
)
def test_a_tensor_returns_to_its_ranks_gpu(monkeypatch, index, local_rank, later_rank, expected):
    for name, answer in {"is_available": True, "current_device": 0, "device_count": 4}.items():
        monkeypatch.setattr(torch.cuda, name, lambda answer=answer: answer)
    monkeypatch.setenv("LOCAL_RANK", local_rank)
    gpu = devices.gpu_of(SimpleNamespace(is_cuda=True, device=torch.device("cuda", index)))
    monkeypatch.setenv("LOCAL_RANK", later_rank)
    assert devices.device_for(gpu) == expected


def test_values_that_shared_an_object_share_it_again():
    make = maker(model=lambda: nn.Linear(1, 1), history=list)

    def train(script):
        script.history.append({"seen": Counter()})
        script.best = script.history[-1]["seen"]
        script.optimizer = torch.optim.SGD(script.model.parameters())

    script = resumed(make, saved(make, train))
    assert script.best is script.history[0]["seen"]
    assert script.optimizer.param_groups[0]["params"][0] is script.model.weight


def test_a_weight_outside_the_model_is_saved_however_little_of_it_moved():
    def make():
        table = nn.Parameter(torch.zeros(10**5))
        return SimpleNamespace(optimizer=torch.optim.SGD([table]))

    def table(script):
        return script.optimizer.param_groups[0]["params"][0].data

    def only_the_optimizer(script):
        return [script.optimizer]

    save = saved(make, lambda script: table(script)[77].fill_(1), only_the_optimizer)
    assert table(resumed(make, save, elsewhere=only_the_optimizer)).sum() == 1


def test_a_model_gets_back_what_its_state_dict_leaves_out():
    def make():
        model = nn.Sequential(nn.Linear(300, 300), nn.Dropout(0.1))
        model.register_buffer("seen", torch.zeros(1), persistent=False)
        return model

    def train(model):
        model[1].p, model.seen = 0.4, model.seen + 3
        model[0].weight.data.add_(1)
        model[0].requires_grad_(False).eval()

    save = saved(make, train, lambda model: [model])
    assert len(save) < 20_000
    model = resumed(make, save, elsewhere=lambda model: [model])
    assert (model[1].p, model.seen.item()) == (0.4, 3)
    assert not (model[0].training or model[0].bias.requires_grad)


def test_a_table_that_gains_rows_in_place_gets_them_back():
    pandas = pytest.importorskip("pandas")
    make = maker(history=lambda: pandas.DataFrame(columns=["loss", "note"]))

    def train(script):
        script.history.loc[0] = [0.5, "best"]

    assert resumed(make, saved(make, train)).history.to_numpy().tolist() == [[0.5, "best"]]


def test_a_graph_from_before_the_training_is_freed_when_its_variable_is_used_again():
    script = SimpleNamespace(loss=nn.Linear(1, 1)(torch.ones(1)))
    first = weakref.ref(script.loss)
    watch = Watch({"script": script})
    assert not watch.changes()["tensors"]
    script.loss = torch.ones(1)
    assert (first(), len(watch.changes()["tensors"])) == (None, 1)


def test_objects_that_cannot_be_read_or_that_load_lazily_are_left_as_they_are():
    class Lazy(dict):
        def __iter__(self):
            raise AssertionError

        keys = items = values = __getitem__ = __iter__

    class History(list):
        best = 0

    def freed():
        (tensor := torch.ones(8)).untyped_storage().resize_(0)
        return tensor

    def train(script):
        script.history.append(1)
        script.history.best = 1

    make = maker(
        lazy=lambda: Lazy(a=[]), freed=freed, gone=lambda: weakref.proxy(Lazy()), history=History
    )
    history = resumed(make, saved(make, train)).history
    assert (history, history.best) == ([1], 1)


def test_code_that_runs_again_is_undone_where_the_value_was_as_it_began():
    make = maker(phase=lambda: "train", pending=list, count=int)

    def again(script):
        script.phase, script.count = "warm-up", 7
        script.pending.append(1)

    script = resumed(make, saved(make, lambda _: None), again)
    assert vars(script) == vars(make())


@pytest.mark.parametrize(
    "clock", [time.time, time.monotonic, time.time_ns, lambda: datetime.now(UTC)]
)
def test_a_clocks_reading_is_this_processs_own_or_else_as_old_as_it_was(clock):
    make = maker(started=lambda: None, last=lambda: None)

    def train(script):
        # One reading in 10,000 of the monotonic clock looks like a round number.
        script.started = script.last = next(
            now for now in iter(clock, None) if type(now) is not float or round(now, 5) != now
        )

    first, own = [], make()
    save = saved(make, lambda script: (train(script), first.append(script.last)))
    train(own)
    script = resumed(make, save, lambda script: setattr(script, "started", own.started))
    assert script.started == own.started
    assert first[0] < script.last < clock()


def test_a_sum_is_not_taken_for_the_monotonic_clock():
    make, now = maker(total=float), time.monotonic()
    total = float(numpy.float32(now - 0.01))
    assert resumed(make, saved(make, lambda s: setattr(s, "total", total))).total == total


def test_a_folder_that_has_gone_gives_way_to_this_attempts(tmp_path):
    make = maker(scratch=str, best=str)

    def train(script):
        script.scratch, script.best = str(tmp_path / "gone"), "epoch-3.pt"

    script = resumed(make, saved(make, train), lambda s: setattr(s, "scratch", str(tmp_path)))
    assert (script.scratch, script.best) == (str(tmp_path), "epoch-3.pt")


def test_loggers_and_progress_bars_start_anew_without_a_warning(capsys):
    def make():
        bar = Progress(disable=True)
        return SimpleNamespace(bar=bar, task=bar.add_task("x"), log=logging.Logger("own"))

    def train(script):
        script.bar.advance(script.task, 5)
        script.log.setLevel(logging.ERROR)

    script = resumed(make, saved(make, train))
    assert (script.bar.tasks[0].completed, script.log.level, capsys.readouterr().err) == (0, 0, "")


def test_what_cannot_be_stored_is_named_and_its_flag_is_not_restored(tmp_path, capsys):
    make = maker(file=lambda: None, is_open=bool, rows=int, stream=lambda: (n for n in range(9)))

    def train(script):
        with (tmp_path / "log").open("w") as script.file:
            script.is_open, script.rows = True, next(script.stream) + 4

    script = resumed(make, saved(make, train))
    assert (script.is_open, script.rows) == (False, 4)
    said = capsys.readouterr().err
    assert "`script.file`, which holds a TextIOWrapper" in said
    assert "`script.stream`, which holds an iterator" in said


def test_a_loader_that_training_has_replaced_comes_back_without_its_data():
    def make():
        data = TensorDataset(torch.arange(10.0**6))
        return SimpleNamespace(data=data, loader=DataLoader(data))

    def train(script):
        script.loader = DataLoader(Subset(script.data, range(4, 9)), batch_size=2)

    save = saved(make, train)
    assert len(save) < 20_000
    assert next(iter(resumed(make, save).loader))[0].tolist() == [4, 5]


def test_a_secret_is_never_stored_and_the_next_attempt_fills_it_in(monkeypatch, capsys):
    monkeypatch.setenv("HUB_TOKEN", TOKEN)
    monkeypatch.setenv(run_secrets.NAMES_VARIABLE, "HUB_TOKEN")
    make = maker(uses=dict, part=str)

    def train(script):
        script.headers = {"Authorization": f"Bearer {TOKEN}", "calls": 3}
        script.uses[TOKEN], script.part = 1, TOKEN[4:]

    save = saved(make, train)
    assert TOKEN[4:].encode() not in save
    script = resumed(make, save)
    assert script.headers == {"Authorization": f"Bearer {TOKEN}", "calls": 3}
    assert (script.uses, script.part) == ({TOKEN: 1}, "")
    assert "`script.part`, which holds part of a secret" in capsys.readouterr().err


def test_another_run_keeps_the_numbers_that_it_begins_differently():
    def train(script):
        script.config["noise"] *= 0.5
        script.config["seen"] += 9

    save = saved(maker(config=lambda: {"noise": 1.0, "seen": 0, "size": 8}), train)
    other = maker(config=lambda: {"noise": 0.2, "seen": 0, "size": 4})
    assert resumed(other, save, on_purpose=True).config == {"noise": 0.2, "seen": 9, "size": 4}


def test_an_object_that_a_loading_hook_has_copied_is_shared_again():
    def make():
        scaler = SimpleNamespace(center=torch.zeros(1))
        return SimpleNamespace(scaler=scaler, settings={"scaler": scaler}, other=[0])

    def train(script):
        script.scaler.center = torch.ones(1)

    def load(script):
        script.settings, script.other = {"scaler": SimpleNamespace(center=torch.ones(1))}, [1]

    script = resumed(make, saved(make, train), load)
    assert script.settings["scaler"] is script.scaler and script.other == [1]


def test_a_packages_model_is_watched_though_its_mixin_comes_after_the_frameworks_class():
    def use_it(self):
        return self.scaler

    framework = type("Base", (nn.Module,), {"__module__": "lightning", "run": lambda s: s.log})
    mixin = type("Mixin", (), {"__module__": "rich"})
    kind = type("Model", (framework, mixin), {"__module__": "rich", "use_it": use_it})

    def make():
        vars(model := kind()).update(scaler=None, log=logging.Logger("own"))
        return model

    assert resumed(make, saved(make, lambda model: setattr(model, "scaler", "x"))).scaler == "x"


def test_pythons_build_settings_are_not_the_scripts():
    sysconfig.get_config_vars()
    names = [name for name in sys.modules if name.startswith("_sysconfigdata")]
    assert names and not any(map(ownership.is_the_scripts, names))
