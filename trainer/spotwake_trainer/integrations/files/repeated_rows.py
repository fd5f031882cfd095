"""This module removes the rows that a resumed script appends again before it reaches its save.

A script that adds a row to a table after each fold does so again for the folds that had finished.
"""

import os
from collections.abc import Iterable
from contextlib import suppress
from itertools import islice
from pathlib import Path

_MOST_FILES, _MOST_BYTES, _END_BYTES = 5000, 64 * 1024**2, 256
_ends: dict[Path, tuple[int, bytes]] = {}
"""This maps each file of whole lines to its length and its last bytes."""


def note_the_ends(paths: Iterable[Path]) -> None:
    """Record where these files end, before the script has written to them."""
    for path in islice(paths, _MOST_FILES):
        with suppress(OSError):
            if path.is_file() and (size := path.stat().st_size) <= _MOST_BYTES:
                with path.open("rb") as file:
                    file.seek(max(0, size - _END_BYTES))
                    end = file.read(size - file.tell())
                if end.endswith(b"\n"):
                    _ends[path] = size, end


def drop() -> None:
    """Truncate each file to its recorded length, if it has gained only lines that it had."""
    for path, (size, end) in list(_ends.items()):
        with suppress(OSError):
            # `listings` would take a plain `stat` for the script's, and show the file's folder.
            if size < os.lstat(path).st_size <= 2 * size:
                content = path.read_bytes()
                had, gained = content[:size], content[size:]
                if had.endswith(end) and set(gained.splitlines()) <= set(had.splitlines()):
                    os.truncate(path, size)
