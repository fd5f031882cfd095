"""A script that runs again is not misled by the files that its earlier attempt left."""

# ruff: noqa: PTH208 (scripts call `os.listdir`, which is what is tested)
import atexit
import os
import runpy
import shutil
from types import SimpleNamespace

import pytest

from spotwake_trainer.integrations.files import first_look, listings, repeated_rows


@pytest.fixture
def process(monkeypatch):
    """Return the module `listings` as a new process has it, with what it will run at its exit."""
    at_exit = []
    monkeypatch.setattr(atexit, "register", at_exit.append)
    return SimpleNamespace(**runpy.run_path(listings.__file__), exit=at_exit.pop())


@pytest.fixture
def out(tmp_path, process):
    """Return the folder `runs/1`, which an earlier attempt made and filled, beside an older one."""
    (tmp_path / "runs/0").mkdir(parents=True)
    first_look.take([tmp_path])
    ((folder := tmp_path / "runs/1") / "samples").mkdir(parents=True)
    (folder / "log").write_text("old")
    process.hide(
        process.enter([folder, tmp_path / "runs", None, "s3://bucket/runs"]), is_awaited=True
    )
    yield folder
    process.enter([folder])
    assert os.listdir.__module__ == "posix"


def test_the_folder_seems_to_be_missing_and_can_be_made_again_once(out):
    assert [each.name for each in out.parent.glob("*")] == ["0"] and not out.exists()
    out.mkdir()
    assert sorted(os.listdir(out.parent)) == ["0", "1"] and out.is_dir()
    assert os.listdir(out) == list(os.scandir(out)) == list(out.iterdir()) == []
    (out / "samples").mkdir()
    with pytest.raises(FileExistsError):
        out.mkdir()


def test_what_the_script_writes_is_listed(out):
    (out / "settings").write_text("new")
    assert os.listdir(out) == ["settings"]


def test_a_script_that_finds_a_file_by_its_name_sees_the_whole_folder(out):
    assert (out / "log").exists()
    assert sorted(os.listdir(out)) == ["log", "samples"] and len(os.listdir(out.parent)) == 2


def test_a_trackers_store_is_shown_with_the_trainings_folders_in_it(out, process):
    process.reveal_all_in(str(out.parent / "0"))
    assert not out.exists()
    process.reveal_all_in(str(out.parent))
    assert sorted(os.listdir(out)) == ["log", "samples"] and len(os.listdir(out.parent)) == 2


def test_the_folder_can_be_removed(out):
    shutil.rmtree(out)
    assert not os.path.lexists(out)


def test_a_script_that_lists_the_folder_and_never_trains_is_told(out, process, capsys):
    process.exit()
    assert capsys.readouterr().err == ""
    os.listdir(out)
    process.exit()
    assert f"listed {out} without the restored files" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("mode", "written", "left"),
    [
        ("a", "fold\n0\n", "fold\n0\n1\n"),
        ("a", "0\n2\n", "fold\n0\n1\n0\n2\n"),
        ("w", "fold\n1\n1\n1\n", "fold\n1\n1\n1\n"),
    ],
    ids=["repeated", "with a new row", "written anew"],
)
def test_rows_are_dropped_only_if_all_that_were_added_are_repeats(tmp_path, mode, written, left):
    (table := tmp_path / "scores.csv").write_text("fold\n0\n1\n")
    repeated_rows.note_the_ends([table, tmp_path, tmp_path / "missing"])
    with table.open(mode) as file:
        file.write(written)
    repeated_rows.drop()
    assert table.read_text() == left
