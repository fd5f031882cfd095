"""Judging when the checkpoint folder holds a whole save."""

import os
import stat
import time
from collections.abc import Callable
from pathlib import Path

from spotwake_trainer.protocol import PARTIAL_SUFFIX, checkpoint_step
from spotwake_trainer.worker.process.tree import is_writing_in

QUIET_SECONDS = 5

_RESTLESS_SECONDS = 600
_TERMINATED = 143
# The pause after a look at the folder is this many times the CPU time that the look took.
_PAUSE_PER_LOOK = 50

Listing = dict[str, tuple[int, int, int]]
"""For each file's relative path: its inode, size and modification time."""


def listing(folder: Path) -> Listing:
    files, skip = {}, len(f"{folder}/")
    for parent, _, names in os.walk(folder):
        for name in names:
            path = f"{parent}/{name}"
            try:
                status = os.stat(path)  # noqa: PTH116 - Path takes four times as long
            except FileNotFoundError:
                continue
            if stat.S_ISREG(status.st_mode) and not name.endswith(PARTIAL_SUFFIX):
                files[path[skip:]] = (status.st_ino, status.st_size, status.st_mtime_ns)
    return files


class SaveDetector:
    """Watches the checkpoint folder, and says when it holds something new that is whole."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.changes_seen = 0
        self._published: Listing = {}
        self._seen: Listing = {}
        self._whole: Listing | None = None
        self._seen_since = time.monotonic()
        self._look_at = 0.0
        self._unpublished_since: float | None = None
        self._caught_writing = False
        self._when_asked: Listing | None = None

    def mark_published(self, files: Listing) -> None:
        self._published, self._unpublished_since = files, None

    def look(self) -> None:
        """List the folder, unless it has so many files that the last look must do for a while."""
        if time.monotonic() < self._look_at:
            return
        started = time.thread_time()
        files = listing(self.folder)
        if files != self._seen:
            self._seen, self._seen_since = files, time.monotonic()
            self.changes_seen += 1
        self._whole = None
        if files and files != self._published:
            self._unpublished_since = self._unpublished_since or time.monotonic()
            quiet = time.monotonic() - self._seen_since >= QUIET_SECONDS
            if self._only_the_helper_wrote(files) or (quiet and not is_writing_in(self.folder)):
                self._whole = files
        self._look_at = time.monotonic() + _PAUSE_PER_LOOK * (time.thread_time() - started)

    def whole_save(self) -> Listing | None:
        """Return the helper's new files at once, and any others when they have come to rest."""
        whole = self._whole
        return None if whole == self._published else whole

    def ask_for_a_save(self, send_sigterm: Callable[[], None]) -> None:
        """Signal the command, and remember what it was doing then."""
        self._caught_writing = is_writing_in(self.folder)
        send_sigterm()
        self._when_asked = listing(self.folder)

    def last_save(self, exit_code: int | None) -> Listing | None:
        """Return what the ended command left, if that is new and whole.

        `exit_code` is that of a command that stopped when it was asked to, or else None.
        """
        files = listing(self.folder)
        # Dying of the signal, and saving and then exiting as if it had, give the same code.
        saved = exit_code == _TERMINATED and self._when_asked not in (None, files)
        # A command that crashed, was killed or left in mid-write may have left half a file.
        orderly = saved or exit_code not in (None, 1, *range(129, 256))
        whole = (orderly and not self._caught_writing) or self._only_the_helper_wrote(files)
        return files if whole and files != self._published else None

    def has_the_helper_saved_since(self, earlier: Listing) -> bool:
        files = listing(self.folder)
        return files != earlier and self._only_the_helper_wrote(files)

    def problem(self) -> str | None:
        """Tell the user why nothing is being published, once that has gone on for long."""
        since = self._unpublished_since
        if not since or time.monotonic() - since <= _RESTLESS_SECONDS:
            return None
        return (
            "Nothing was published for ten minutes: the checkpoint folder must be left alone, "
            f"with no file open, for {QUIET_SECONDS} s. Keep logs elsewhere"
        )

    def _only_the_helper_wrote(self, files: Listing) -> bool:
        changed = {name for name, _ in files.items() ^ self._published.items()}
        return all(checkpoint_step(name) is not None for name in changed)
