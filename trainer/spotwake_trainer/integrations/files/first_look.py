"""This module records what the script's folders hold before the script has written to them."""

import os
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

# Folders nearest to the roots are recorded first. One as large as a data set's is skipped.
_MOST_FOLDERS, _MOST_NAMES = 500, 2000
_names: dict[Path, set[str]] = {}


def take(roots: Iterable[Path]) -> None:
    """Record the names in these folders, and in those below them."""
    _names.clear()
    waiting = deque(roots)
    while waiting and len(_names) < _MOST_FOLDERS:
        with suppress(OSError), os.scandir(folder := waiting.popleft()) as found:
            entries = list(islice(found, _MOST_NAMES))
            if len(entries) < _MOST_NAMES:
                _names[folder] = {each.name for each in entries}
            waiting += [Path(each) for each in entries if each.is_dir(follow_symlinks=False)]


def paths() -> Iterator[Path]:
    """Yield the path of each recorded file and folder, the nearest to the roots first."""
    return (folder / name for folder, names in _names.items() for name in names)


def new_ones(folders: Iterable[Path]) -> dict[str, list[str]]:
    """Return those of these absolute folders that were empty or missing.

    Each is mapped to the missing ones among itself and its parents.
    """
    found: dict[str, list[str]] = {}
    for folder in folders:
        chain = [folder, *folder.parents]
        for count, path in enumerate(chain, 1):
            if path.name not in _names.get(path.parent, [path.name]):
                found[str(folder)] = list(map(str, chain[:count]))
        if _names.get(folder) == set():
            found[str(folder)] = []
    return found
