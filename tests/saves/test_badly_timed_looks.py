"""A look at the folders can come at any moment of a write, or too late to see one."""

import subprocess
from types import SimpleNamespace

import pytest

from saves.by_hand import do, restored_after, weights
from spotwake.model.run import SaveHabits
from spotwake_trainer.worker.saves import changes
from spotwake_trainer.worker.saves.instants import watcher
from spotwake_trainer.worker.saves.instants.chatter import ChatterFilter
from spotwake_trainer.worker.saves.listing import Tree

SECOND_SAVE = {"model": "2", "optimizer": "2"}


@pytest.fixture
def _empty_files_can_have_blocks(tmp_path):
    (file := tmp_path / "trial").touch()
    if subprocess.run(["fallocate", "-n", "-l", "64K", file], check=False).returncode:
        pytest.skip("This file system cannot be made to look like ext4 in the middle of an open()")
    file.unlink()


like_ext4 = pytest.mark.usefixtures("_empty_files_can_have_blocks")


def two_saves(pause=8, rest=20):
    actions = []
    for save in (1, 2):
        actions += [weights("model", save), ("wait", pause), weights("optimizer", save)]
        actions += [("wait", rest)]
    return actions


@like_ext4
@pytest.mark.parametrize("seconds", [0.1, 1, 7])
def test_a_file_that_is_slow_to_open_is_written_once(seconds, tmp_path):
    opening = [do("begin_to_open", "model"), ("wait", seconds)]
    actions = [*two_saves(), *opening, weights("model", 3), ("wait", 7)]
    assert restored_after(actions, "lost", tmp_path) == SECOND_SAVE


@like_ext4
@pytest.mark.parametrize("ending", ["lost", "saves on notice"])
def test_a_file_that_is_still_being_emptied_is_not_stored(ending, tmp_path):
    opening = [do("begin_to_open", "optimizer"), ("wait", 19)]
    actions = [*two_saves(), weights("model", 3), ("wait", 8), *opening]
    opened = [do("write", "optimizer", "")]
    assert restored_after(actions, ending, tmp_path, on_notice=opened) == SECOND_SAVE


@like_ext4
def test_a_file_that_is_being_emptied_is_not_stored_though_its_last_write_was_missed(tmp_path):
    actions = [*two_saves(), weights("model", 3), ("wait unwatched", 8), weights("optimizer", 3)]
    actions += [("wait unwatched", 7), do("begin_to_open", "model"), ("wait", 7)]
    assert restored_after(actions, "lost", tmp_path) == SECOND_SAVE


@like_ext4
def test_a_declared_save_is_not_taken_once_the_next_is_emptying_its_file(tmp_path):
    def save(number):
        return [weights("model", number), weights("optimizer", number)]

    mark = do("write", ".spotwake-whole", "")
    actions = [*save(2), mark, ("wait", 9), *save(3), mark, do("begin_to_open", "model")]
    restored = restored_after([*actions, ("wait", 1)], "lost", tmp_path)
    assert restored == SECOND_SAVE | {".spotwake-whole": ""}


def test_a_file_that_the_script_leaves_empty_holds_nothing_up(tmp_path):
    actions = [do("write", "errors", "none yet"), ("wait", 9), do("write", "errors", "")]
    actions += [weights("model", 1), ("wait", 9)]
    assert restored_after(actions, "lost", tmp_path) == {"errors": "", "model": "1"}


@pytest.mark.parametrize(
    ("first", "seconds"), [("", 0.3), ("draft" * 999, 0)], ids=["new", "twice"]
)
def test_a_look_between_the_beginning_of_a_file_and_its_content_makes_no_two_saves(
    first, seconds, tmp_path
):
    actions = [*two_saves(), do("write", "model", first), ("look",), ("wait", seconds)]
    actions += [weights("model", 3), ("look",), ("wait", 7)]
    assert restored_after(actions, "lost", tmp_path) == SECOND_SAVE


@like_ext4
def test_a_file_that_is_opened_during_a_look_is_half_written(tmp_path, monkeypatch):
    (model := tmp_path / "model").write_text("weights")
    tracker = changes.ChangeTracker(Tree(tmp_path, tmp_path / "work"), quiet_seconds=5)
    tracker.start()
    model.write_text("")
    subprocess.run(["fallocate", "-n", "-l", "64K", model], check=True)
    monkeypatch.setattr(changes, "open_files", lambda _: model.write_text("") or {})
    assert (tracker.update(), tracker.half_written) == ([], {"model"})


def test_a_file_that_is_closed_during_a_look_is_written_once(tmp_path, monkeypatch):
    tracker = changes.ChangeTracker(Tree(tmp_path, tmp_path / "work"), quiet_seconds=5)
    tracker.start()
    file = (tmp_path / "model").open("wb", buffering=0)
    file.write(b"half" * 100)

    def none_is_open_by_now(_):
        if not file.closed:
            file.write(b"rest" * 100)
            file.close()
        return {}

    monkeypatch.setattr(changes, "open_files", none_is_open_by_now)
    assert [write.size for write in (*tracker.update(), *tracker.update())] == [800]
    assert not tracker.growing


def test_a_late_look_takes_no_pause_that_it_has_not_seen_for_a_rest(tmp_path):
    actions = [*two_saves(), weights("model", 3), ("wait", 1)]
    for save, name, pause in [(3, "optimizer", 7), (4, "model", 20), (4, "optimizer", 8)]:
        actions += [("wait unwatched", pause), weights(name, save)]
    assert restored_after([*actions, ("wait", 0.2)], "lost", tmp_path) == SECOND_SAVE


@pytest.mark.parametrize("writes_per_look", [1, 2, 3, 5])
def test_a_picture_for_each_step_is_chatter_however_many_one_look_finds(writes_per_look):
    writes = []
    for step in range(1, 21):
        writes.append(changes.Write(f"pictures/{step}", 20, step, step, is_new=True))
        if step % 4 == 0:
            writes.append(changes.Write("model", 9000, step, step))
    chatter, kept = ChatterFilter(5, 0, SaveHabits()), []
    for first in range(0, len(writes), writes_per_look):
        kept += chatter.filter(writes[first : first + writes_per_look])
    assert [write.name for write in kept if write.ended > 4] == ["model"] * 4


def test_a_file_that_comes_a_few_seconds_late_is_waited_for_between_quick_saves(tmp_path):
    actions = [*two_saves(pause=0.5, rest=3), weights("model", 3), ("wait", 4)]
    assert restored_after(actions, "lost", tmp_path) == SECOND_SAVE


@pytest.mark.parametrize(("costs", "is_seen"), [([0, 0.1], True), ([0.1, 0.1], False)])
def test_looks_are_put_off_for_a_costly_folder_and_not_for_one_costly_look(
    costs, is_seen, tmp_path, monkeypatch
):
    cpu = iter([0, costs[0], 0, costs[1], 0, 0])
    clock = SimpleNamespace(time=lambda: 0, monotonic=lambda: 0, thread_time=lambda: next(cpu))
    monkeypatch.setattr(watcher, "time", clock)
    (folder := tmp_path / "saves").mkdir()
    saves = watcher.SaveWatcher(Tree(folder, tmp_path), tmp_path / "staging")
    saves.start()
    saves.look()
    saves.look()
    (folder / "model").write_text("weights")
    saves.look()
    assert ("model" in saves.changes.entries) == is_seen
