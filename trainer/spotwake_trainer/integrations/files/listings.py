"""This module has a training's folder look as it did in the first attempt, until training begins.

Scripts refuse to train into a folder that is in use, and loggers take the next free number for
theirs. Both would mistake the restored files for another training's.

The files are hidden from Python's `os`, and not moved away. The same folder can hold the script's
cache, an open log or a tracker's database, which the script has to find by their names. A script
that does find a file sees the whole folder from then on, since it may go on to skip the training.
"""

import atexit
import errno
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from stat import S_ISREG
from typing import Any

from spotwake_trainer import protocol
from spotwake_trainer.integrations.files import first_look
from spotwake_trainer.resumable.progress import warn

_USUAL: dict[str, Callable[..., Any]] = {
    name: getattr(os, name) for name in ("listdir", "scandir", "mkdir", "stat")
}
_OUR_OWN = (f"{os.sep}{protocol.TRAININGS}{os.sep}", f"{os.sep}.spotwake-")
_hidden: dict[Path, int] = {}
"""This maps each hidden path to its ctime. A path that the script changes is shown again."""
_new_folders: set[Path] = set()
"""These hidden paths are folders that the first attempt had yet to make."""
_trainings_folders: set[str] = set()
_awaited: set[Path] = set()
"""These hidden paths belong to trainings that this process is expected to run again."""
_left_out: set[Path] = set()
"""These hidden paths have been left out of a listing."""


def hide(folders: dict[str, list[str]], *, is_awaited: bool) -> None:
    """Hide the restored files in `folders`, which `enter` returned in an earlier attempt.

    With `is_awaited`, warn at exit if the script lists them but never runs their training.
    """
    for folder, missing in folders.items():
        with suppress(OSError):
            restored = [Path(folder, name) for name in _USUAL["listdir"](folder)]
            for path in [*restored, *map(Path, missing)]:
                _hidden[path] = os.lstat(path).st_ctime_ns
                if is_awaited:
                    _awaited.add(path)
            _new_folders.update(map(Path, missing))
            _trainings_folders.add(folder)
    if _hidden and os.listdir is _USUAL["listdir"]:
        vars(os).update(listdir=_listdir, scandir=_scandir, mkdir=_mkdir, stat=_stat)
        os.supports_follow_symlinks.add(_stat)  # `shutil` looks for it there


def enter(folders: Iterable[object]) -> dict[str, list[str]]:
    """Stop hiding a training's folders. Return those that were empty or missing at startup."""
    local = [_absolute(str(each)) for each in folders if each and "://" not in str(each)]
    reveal(local)
    return first_look.new_ones(local)


def reveal(folders: Iterable[str | Path]) -> None:
    """Stop hiding these folders, their parents and the files in them."""
    for folder in map(Path, folders):
        _trainings_folders.discard(str(folder))
        # A new folder inside this one is a later training's.
        inside = {path for path in list(_hidden) if path.parent == folder} - _new_folders
        for path in (*inside, folder, *folder.parents):
            _hidden.pop(path, None)
    if not _hidden and os.listdir is _listdir:
        vars(os).update(_USUAL)


def reveal_all_in(root: str) -> None:
    """Stop hiding the trainings' folders under `root`, which is a tracker's file store."""
    top = _absolute(root)
    reveal([each for each in list(_trainings_folders) if Path(each).is_relative_to(top)])


@atexit.register
def _warn_if_never_shown() -> None:
    if missed := min(filter(_is_hidden, _left_out & _awaited), default=None):
        warn(
            f"The script listed {missed.parent} without the restored files, and then did not call "
            "the training that had written them. Have it call each training in every attempt: one "
            "that has finished is only loaded"
        )


def _absolute(path: Any) -> Path:
    return Path(os.path.abspath(os.fsdecode(path or ".")))  # noqa: PTH100


def _is_hidden(path: Path) -> bool:
    with suppress(OSError):
        return path in _hidden and os.lstat(path).st_ctime_ns == _hidden.get(path)
    return False


def _names_to_leave_out(folder: Any) -> set[str]:
    if isinstance(folder, int):  # a descriptor, by which `shutil.rmtree` finds all there is
        return set()
    parent = _absolute(folder)
    paths = {path for path in list(_hidden) if path.parent == parent and _is_hidden(path)}
    _left_out.update(paths)
    return {path.name for path in paths}


def _listdir(path: Any = None) -> list[Any]:
    names, hidden = _USUAL["listdir"](path), _names_to_leave_out(path)
    return [name for name in names if os.fsdecode(name) not in hidden]


def _scandir(path: Any = None) -> Any:
    found, hidden = _USUAL["scandir"](path), _names_to_leave_out(path)
    return _Entries(found, hidden) if hidden else found


def _mkdir(path: Any, *args: Any, **kwargs: Any) -> None:
    folder = _absolute(path)
    if kwargs.get("dir_fd") is None and folder in _hidden:
        for each in (folder, *folder.parents):
            _hidden.pop(each, None)
        with suppress(FileExistsError):
            _USUAL["mkdir"](path, *args, **kwargs)
    else:
        _USUAL["mkdir"](path, *args, **kwargs)


def _stat(path: Any, **options: Any) -> os.stat_result:
    found: os.stat_result = _USUAL["stat"](path, **options)
    if isinstance(path, int) or options.get("dir_fd") is not None:
        return found
    name = str(whole := _absolute(path))
    if whole in _new_folders and _is_hidden(whole):
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path)
    if S_ISREG(found.st_mode) and not any(each in name for each in _OUR_OWN):
        reveal([each for each in list(_trainings_folders) if name.startswith(each + os.sep)])
    return found


class _Entries:
    """_Entries is what `os.scandir` returns, less some names."""

    def __init__(self, found: Any, hidden: set[str]) -> None:
        self._shown = (each for each in found if os.fsdecode(each.name) not in hidden)
        self.close = found.close

    def __iter__(self) -> Iterator[Any]:
        return self

    def __next__(self) -> Any:
        return next(self._shown)

    def __enter__(self) -> "_Entries":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
