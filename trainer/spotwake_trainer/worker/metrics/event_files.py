"""This module finds and follows the TensorBoard event files that a command writes."""

import os
import struct
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from spotwake_trainer.worker.metrics import event_format

# After a search, wait this many times its CPU time, so that a large tree costs little.
_SEARCH_PAUSE_FACTOR = 100
# Two changes this close together can leave a folder with the same timestamp.
_SETTLED_SECONDS = 0.1
_PARSE_ERRORS = (ValueError, LookupError, TypeError, AttributeError, struct.error)


@dataclass
class _File:
    """A `_File` tracks how far one event file has been read, wherever it is moved or copied."""

    folder: Path
    paths: list[str] = field(default_factory=list)
    offset: int = 0
    scalar_tags: set[bytes] = field(default_factory=set)


class EventFiles:
    """`EventFiles` follows the event files under `roots` whose first event is not before `began`.

    Older event files came with the code, an input or a checkpoint, and are ignored.
    """

    def __init__(self, roots: Sequence[Path], began: float, warn: Callable[[str], None]) -> None:
        self._roots, self._began, self._warn = roots, began, warn
        self._folders: dict[str, tuple[float | None, list[str], list[str]]] = {}
        self._classified: set[str] = set()
        self._files: dict[tuple[float, str], _File] = {}
        self._search_at = 0.0

    def search(self, *, at_once: bool) -> list[Path]:
        """Look for new event files, and return all files' folders, oldest first.

        Without `at_once`, the search is skipped if the last one was too recent.
        """
        if at_once or time.monotonic() >= self._search_at:
            started = time.thread_time()
            for path in self._walk():
                if path not in self._classified:
                    with suppress(OSError), self._warning_of_damage(path):
                        self._follow_if_new(path)
            self._search_at = time.monotonic() + _SEARCH_PAUSE_FACTOR * (
                time.thread_time() - started
            )
        return [self._files[key].folder for key in sorted(self._files)]

    def read(self) -> Iterator[tuple[Path, list[event_format.Scalar]]]:
        """Yield the folder and the scalars of each new event."""
        for _, file in sorted(self._files.items()):
            size, path = max(((_size(each), each) for each in file.paths), default=(0, ""))
            if size <= file.offset:
                continue
            with suppress(OSError), self._warning_of_damage(path), Path(path).open("rb") as data:
                data.seek(file.offset)
                for record in event_format.records(data, size):
                    file.offset = data.tell()
                    yield file.folder, list(event_format.scalars(record, file.scalar_tags))

    def _walk(self) -> Iterator[str]:
        """Yield the path of every event file, listing again only the folders that have changed."""
        known, self._folders, waiting = self._folders, {}, list(map(str, self._roots))
        for folder in waiting:
            with suppress(OSError):
                changed = os.lstat(folder).st_ctime
                listed, inner, files = known.get(folder, (None, [], []))
                if listed != changed:
                    listed = changed if time.time() - changed > _SETTLED_SECONDS else None
                    inner, files = [], []
                    for entry in os.scandir(folder):
                        if entry.is_dir(follow_symlinks=False):
                            inner.append(entry.path)
                        elif ".tfevents." in entry.name and entry.is_file():
                            files.append(entry.path)
                self._folders[folder] = listed, inner, files
                waiting += inner
                yield from files

    def _follow_if_new(self, path: str) -> None:
        file = Path(path)
        if file.stat().st_mtime >= self._began and file.suffix not in (".gz", ".zip", ".tar"):
            with file.open("rb") as data:
                first = next(event_format.records(data, _size(path)), None)
            if first is None:
                return
            if (begun := event_format.time_of(first)) >= self._began:
                self._files.setdefault((begun, file.name), _File(file.parent)).paths.append(path)
        self._classified.add(path)

    @contextmanager
    def _warning_of_damage(self, path: str) -> Iterator[None]:
        try:
            yield
        except _PARSE_ERRORS as error:
            self._classified.add(path)
            for file in self._files.values():
                file.paths = [each for each in file.paths if each != path]
            self._warn(f"The rest of {Path(path).name} is left out of the metrics: {error}")


def _size(path: str) -> int:
    with suppress(OSError):
        return Path(path).stat().st_size
    return 0
