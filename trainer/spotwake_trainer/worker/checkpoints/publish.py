"""The checkpoint folder: restored before an attempt, and published as it changes."""

import logging
import os
import shutil
import time
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path

from spotwake.model.run import Run, Snapshot
from spotwake.storage import snapshots
from spotwake_trainer.protocol import PARTIAL_SUFFIX, checkpoint_step
from spotwake_trainer.worker.attempt.claim import KEPT_CHECKPOINTS, Claim
from spotwake_trainer.worker.checkpoints.pruning import pieces_of
from spotwake_trainer.worker.process.tree import is_writing_in

log = logging.getLogger(__name__)

QUIET_SECONDS = 5
_TERMINATED = 143

Listing = dict[str, tuple[int, int, int]]
"""For each file's relative path: its inode, size and modification time."""


def listing(folder: Path) -> Listing:
    files = {}
    for parent, _, names in os.walk(folder):
        for path in (Path(parent, name) for name in names if not name.endswith(PARTIAL_SUFFIX)):
            try:
                status = path.stat()
            except FileNotFoundError:
                continue
            if path.is_file():
                relative = path.relative_to(folder).as_posix()
                files[relative] = (status.st_ino, status.st_size, status.st_mtime_ns)
    return files


class Checkpoints:
    def __init__(self, claim: Claim, folder: Path, staging: Path) -> None:
        self._claim = claim
        self._folder = folder
        self._staging = staging
        self._published: Listing = {}
        self._uploads = 0
        self._caught_writing = False
        self._when_asked: Listing | None = None
        self.seen: Listing = {}
        self._seen_since = time.monotonic()
        self.unpublished_since: float | None = None
        self.upload_seconds = 0.0
        """How long the last upload took."""

    def restore(self, before_each_piece: Callable[[], None]) -> Snapshot | None:
        """Fill the folder from the newest checkpoint that is good."""
        if suspect := _could_not_start_from(self._claim.run):
            self._discard(suspect, "the last attempt failed after restoring it")
        for checkpoint in reversed(list(self._claim.run.checkpoints)):
            try:
                snapshots.download(self._claim.store, checkpoint, self._folder, before_each_piece)
            except snapshots.DamagedSnapshotError as error:
                self._discard(checkpoint, f"it is damaged ({error})")
            else:
                log.info("Restored the checkpoint%s", _at(checkpoint.step))
                self._published = listing(self._folder)
                return checkpoint
        return None

    def publish_if_whole(self, before_each_piece: Callable[[], None]) -> bool:
        """Publish the helper's files at once, and any others when they have come to rest."""
        files = listing(self._folder)
        if files != self.seen:
            self.seen, self._seen_since = files, time.monotonic()
        if files == self._published or not files:
            return False
        self.unpublished_since = self.unpublished_since or time.monotonic()
        whole = self._only_the_helper_wrote(files) or (
            time.monotonic() - self._seen_since >= QUIET_SECONDS and not is_writing_in(self._folder)
        )
        return whole and self._publish(files, before_each_piece)

    def ask_for_a_save(self, signal: Callable[[], None]) -> None:
        self._caught_writing = is_writing_in(self._folder)
        signal()
        self._when_asked = listing(self._folder)

    def publish_last(self, exit_code: int | None, before_each_piece: Callable[[], None]) -> None:
        """`exit_code` is that of a command that stopped when it was asked to, or else None."""
        files = listing(self._folder)
        # Dying of the signal, and saving and then exiting as if it had, give the same code.
        saved = exit_code == _TERMINATED and self._when_asked not in (None, files)
        # A command that crashed, was killed or left in mid-write may have left half a file.
        orderly = saved or exit_code not in (None, 1, *range(129, 256))
        whole = (orderly and not self._caught_writing) or self._only_the_helper_wrote(files)
        if files != self._published and whole:
            self._publish(files, before_each_piece)

    def is_outdated_by_the_helper(self) -> bool:
        """Whether there is a newer checkpoint than the one being uploaded."""
        files = listing(self._folder)
        return files != self.seen and self._only_the_helper_wrote(files)

    def _discard(self, checkpoint: Snapshot, why: str) -> None:
        name = _at(checkpoint.step) or f" {checkpoint.prefix}"
        log.warning(warning := f"Skipped the checkpoint{name}: {why}")
        self._claim.discard(checkpoint, warning)

    def _only_the_helper_wrote(self, files: Listing) -> bool:
        changed = {name for name, _ in files.items() ^ self._published.items()}
        return all(checkpoint_step(name) is not None for name in changed)

    def _publish(self, files: Listing, before_each_piece: Callable[[], None]) -> bool:
        started = time.monotonic()
        self._uploads += 1
        prefix = f"{self._claim.prefix}checkpoint-{self._uploads:06}/"
        try:
            if not (staged := self._stage(files)):
                return False
            checkpoint = snapshots.upload(
                self._claim.store, prefix, staged, self._reusable(), before_each_piece
            )
            if listing(self._staging) != files:
                log.info("A checkpoint file was rewritten during its upload; waiting for the next")
                return False
            steps = [step for name in files if (step := checkpoint_step(name)) is not None]
            checkpoint.step = max(steps, default=None)
            newest = max(written for _, _, written in files.values())
            checkpoint.taken = datetime.fromtimestamp(newest / 1e9, UTC)
            self._claim.commit(checkpoint)
        finally:
            shutil.rmtree(self._staging, ignore_errors=True)
        self._published, self.unpublished_since = files, None
        self.upload_seconds = time.monotonic() - started
        log.info("Committed a checkpoint%s (%s bytes)", _at(checkpoint.step), checkpoint.size)
        return True

    def _reusable(self) -> list[snapshots.Piece]:
        """Only from the checkpoint about to be dropped: one bad blob must not spoil both kept."""
        # A commit whose reply was lost has changed which one that is.
        kept = self._claim.store.read(self._claim.run.id).checkpoints
        return pieces_of(self._claim, kept[0]) if len(kept) == KEPT_CHECKPOINTS else []

    def _stage(self, files: Listing) -> dict[str, Path]:
        """Hard links keep the files for the upload, even if the command deletes them meanwhile."""
        staged = {name: self._staging / name for name in files}
        try:
            for name, link in staged.items():
                link.parent.mkdir(parents=True, exist_ok=True)
                link.hardlink_to((self._folder / name).resolve())
        except FileNotFoundError:
            return {}
        return staged


def _could_not_start_from(run: Run) -> Snapshot | None:
    """The newest checkpoint, if the last attempt's command got nowhere from it."""
    if len(run.checkpoints) < KEPT_CHECKPOINTS or len(run.this_round) < 2:
        return None
    last, newest = run.attempts[-2], run.checkpoints[-1]
    crashed = last.outcome == "failed" and "training" in last.activities
    return (
        newest
        if crashed and last.restored == newest and last.last_step == last.first_step
        else None
    )


def _at(step: int | None) -> str:
    return "" if step is None else f" of step {step}"
