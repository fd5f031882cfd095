"""This module notices a command that starts again from step 0, though it was given a checkpoint."""

import logging
import os
import tempfile
from pathlib import Path

from spotwake_trainer.worker.saves.detection import file_kinds
from spotwake_trainer.worker.saves.listing import Tree

log = logging.getLogger(__name__)

_WATCHED_FILES = 64


class ReadCheck:
    """The check goes by the access times of the restored weights, which any read moves on.

    Other files can show that a save was read, but not that it was ignored: they may be results.
    """

    def __init__(self, tree: Tree, first_trained: float) -> None:
        self._first_trained = first_trained
        entries = tree.listing()
        files = [n for n, e in entries.items() if e.kind == "file" and not file_kinds.is_log(n)]
        files.sort(key=lambda name: entries[name].modified_ns)
        weights = list(filter(file_kinds.is_weights, files))
        files = [name for name in files if entries[name].size]  # a mark is touched, and not read
        self.was_read = False
        self._has_weights = bool(weights)
        # Held open, since the command may replace a file right after it has read it.
        self._files: dict[int, int] = {}
        if (weights or files) and _keeps_access_times(tree.folder.parent):
            for name in (weights or files)[-_WATCHED_FILES:]:
                descriptor = os.open(tree.path_of(name), os.O_PATH)
                self._files[descriptor] = os.fstat(descriptor).st_atime_ns

    def was_ignored(self) -> bool:
        """Return whether no weights were read. Ask once, before the worker reads any itself."""
        files, self._files = self._files, {}
        read = []
        for descriptor, accessed in files.items():
            if (status := os.fstat(descriptor)).st_atime_ns != accessed:
                read.append(status)
            os.close(descriptor)
        # An older file came with the code, and may be the script itself.
        if any(each.st_mtime >= self._first_trained for each in read):
            log.info("The command has read its restored save")
            self.was_read = True
        return self._has_weights and bool(files) and not read


def _keeps_access_times(folder: Path) -> bool:
    with tempfile.NamedTemporaryFile(dir=folder, buffering=0) as probe:
        probe.write(b"x")
        os.utime(probe.name, (1, 1))
        Path(probe.name).read_bytes()
        return os.fstat(probe.fileno()).st_atime != 1
