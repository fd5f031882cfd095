"""Ways of saving that the generator lacks, played on the same simulated clock."""

import pytest

from saves.by_hand import do, restored_after, weights


def rows(*numbers):
    return [each for n in numbers for each in (do("write", "rows", f"{n}\n", "a"), ("wait", 2))]


@pytest.mark.parametrize("then", [[], [do("write", "status", "saving")]], ids=["alone", "status"])
@pytest.mark.parametrize(
    "make_room",
    [do("rename", "model", "backup"), do("delete", "model")],
    ids=["moved aside", "deleted"],
)
def test_making_room_for_the_next_save_displaces_no_checkpoint(make_room, then, tmp_path):
    first = [weights("model", 1), ("wait", 0.3), weights("optimizer", 1), ("wait", 20)]
    actions = [*first, make_room, *then, ("wait", 9)]
    assert restored_after(actions, "lost", tmp_path) == {"model": "1", "optimizer": "1"}


def test_a_save_that_is_renamed_long_after_it_was_written_is_stored_under_its_new_name(tmp_path):
    actions = []
    for save in (1, 2):
        actions += [weights("new", save), ("wait", 7), do("rename", "new", "model"), ("wait", 30)]
    assert restored_after(actions, "lost", tmp_path) == {"model": "2"}


@pytest.mark.parametrize(("files", "newest"), [(2, "2"), (3, "3")], ids=["before", "after"])
def test_the_file_that_a_framework_writes_last_completes_a_save_at_once(files, newest, tmp_path):
    actions = []
    for save in (1, 2, 3):
        mark = do("write", f"{save}/mark", f"{save}")
        writes = [weights(f"{save}/model", save), weights(f"{save}/optimizer", save), mark]
        actions += [("wait", 20)]
        for write in writes[: files if save == 3 else None]:
            actions += [write, ("wait", 1)]
    restored = restored_after(actions, "killed", tmp_path)
    assert (max(restored.values()), len(restored)) == (newest, 3 * int(newest))


def test_a_first_save_of_many_equal_shards_is_not_taken_for_quick_saves(tmp_path):
    actions = [("wait", 30)]
    for shard in range(12):
        actions += [("print",), ("wait", 1), ("print",), weights(f"shard-{shard}", 1), ("wait", 1)]
    assert restored_after(actions, "killed", tmp_path) == {}


@pytest.mark.parametrize("mode", ["w", "w+"])
def test_a_result_that_is_as_slow_to_write_as_those_before_is_no_log_or_database(mode, tmp_path):
    actions = []
    for clip in "123":
        actions += [do("begin", clip, "half" * 999, mode), ("wait", 14), do("close", clip, "rest")]
        actions += [("wait", 6)]
    assert restored_after(actions[:-2], "killed", tmp_path).keys() == {"1", "2"}


@pytest.mark.parametrize(
    ("saves", "seconds", "ending"), [(1, 1, "saves on notice"), (1, 19, "lost"), (3, 19, "killed")]
)
def test_files_that_are_further_apart_than_saves_are_never_mixed(saves, seconds, ending, tmp_path):
    actions = []
    for save in range(1, saves + 1):
        actions += [weights("model", save), ("wait", 20), weights("optimizer", save), ("wait", 14)]
    actions += [weights("model", 9), ("wait", seconds)]
    assert restored_after(actions, ending, tmp_path) == dict.fromkeys(
        ("model", "optimizer"), f"{saves}"
    )


def test_a_summary_that_is_written_on_sigterm_brings_no_later_rows_into_the_save(tmp_path):
    actions = [*rows(1, 2, 3), weights("model", 3), ("wait", 6), *rows(4, 5)]
    summary = [do("write", "summary", "stopped")]
    restored = restored_after(actions, "saves on notice", tmp_path, summary)
    assert restored == {"model": "3", "rows": "1\n2\n3\n"}


def test_a_list_of_finished_items_is_stored_as_it_grows_though_it_began_like_a_save(tmp_path):
    actions = [*rows(0), ("wait", 9), *rows(1, 2, 3)]
    assert restored_after(actions, "killed", tmp_path) == {"rows": "0\n1\n2\n3\n"}


@pytest.mark.parametrize(("seconds", "ending"), [(7, "lost"), (1, "killed")])
@pytest.mark.parametrize("mode", ["w", "a"], ids=["status", "log"])
def test_a_note_that_goes_with_each_file_does_not_split_the_save(mode, seconds, ending, tmp_path):
    def file(name, save):
        return [weights(name, save), do("write", "note", f"saved {name}\n", mode)]

    actions = []
    for save in (1, 2, 3):
        actions += [*file("model", save), ("wait", 8), *file("optimizer", save), ("wait", 20)]
    restored = restored_after([*actions, *file("model", 4), ("wait", seconds)], ending, tmp_path)
    assert (restored["model"], restored["optimizer"]) == ("3", "3")


def test_a_file_that_is_left_empty_until_the_next_save_hides_no_rest(tmp_path):
    actions = []
    for save in (1, 2, 3, 4):
        actions += [do("write", f"scores-{save}", "0.3\n"), ("wait", 0.3), weights("model", save)]
        actions += [("wait", 2), weights("optimizer", save), do("write", f"scores-{save + 1}", "")]
        actions += [("wait", 20)]
    restored = restored_after([*actions[:-4], ("wait", 1.9)], "lost", tmp_path)
    assert (restored["model"], restored["optimizer"]) == ("3", "3")
