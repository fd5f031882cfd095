"""Uploading a save, committing it as a checkpoint, and deleting what it replaces."""

import errno
import logging
import shutil
import time
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from azure.core.exceptions import AzureError

from spotwake.azure.errors import first_line, is_transient
from spotwake.azure.retry import Retry
from spotwake.errors import SpotwakeError
from spotwake.model import transitions
from spotwake.model.manifest import Piece
from spotwake.storage import paths, snapshots
from spotwake.storage.blobs import Blobs
from spotwake.storage.pruning import prune
from spotwake.storage.runs import Runs
from spotwake_trainer.protocol import checkpoint_step
from spotwake_trainer.worker.checkpoints.completeness import Listing, SaveDetector, listing
from spotwake_trainer.worker.claim import Claim

log = logging.getLogger(__name__)


class Publisher:
    """Turns saves into checkpoints.

    Use it from one thread at a time, or pruning would delete an upload that is under way.
    """

    def __init__(self, claim: Claim, saves: SaveDetector, staging: Path) -> None:
        self._claim = claim
        self._saves = saves
        self._staging = staging
        self._uploads = 0
        self._prune_due = claim.number > 1  # an evicted attempt has no time for it
        self.upload_seconds = 0.0
        """How long the last upload took."""

    def publish(self, files: Listing, retry: Retry) -> bool:
        """Make these files the newest checkpoint. Return False if they changed meanwhile."""
        claim, started = self._claim, time.monotonic()
        failures = []

        def note_the_failure(error: BaseException) -> bool:
            failures.append(error)
            return retry.when(error)

        patient = replace(retry, when=note_the_failure)
        blobs = claim.blobs.with_retry(patient)
        self._uploads += 1
        prefix = paths.checkpoint(claim.run.id, claim.number, self._uploads)
        try:
            if not (staged := self._stage(files)):
                return False
            checkpoint = snapshots.upload(blobs, prefix, staged, self._reusable(blobs))
            if listing(self._staging) != files:
                log.info("A checkpoint file was rewritten during its upload; waiting for the next")
                return False
        finally:
            shutil.rmtree(self._staging, ignore_errors=True)
        steps = [step for name in files if (step := checkpoint_step(name)) is not None]
        checkpoint.step = max(steps, default=None)
        newest = max(written for _, _, written in files.values())
        checkpoint.taken = datetime.fromtimestamp(newest / 1e9, UTC)
        patient(
            "commit a checkpoint",
            lambda: claim.write(lambda run: transitions.commit_checkpoint(run, checkpoint)),
        )
        self._saves.mark_published(files)
        self._prune_due = True
        if not failures:  # an outage says nothing of how long the next upload will take
            self.upload_seconds = time.monotonic() - started
        which = "" if checkpoint.step is None else f" of step {checkpoint.step}"
        log.info("Committed a checkpoint%s (%s bytes)", which, checkpoint.size)
        return True

    def prune_if_due(self) -> str | None:
        """Delete what the newest checkpoint replaced. Return the cause if storage refuses."""
        if not self._prune_due:
            return None
        refusal = None
        # Not the record as it was last seen: a commit whose reply was lost may have changed it.
        run = self._claim.write()
        try:
            prune(self._claim.blobs, run, self._claim.number)
        except AzureError as error:
            if is_transient(error):
                raise
            refusal = first_line(error)
        self._prune_due = False
        return refusal

    def _reusable(self, blobs: Blobs) -> list[Piece]:
        """Return the pieces of the checkpoint about to be dropped.

        Reusing none of the newest one's means that one bad blob cannot spoil both that are kept.
        """
        # A commit whose reply was lost has changed which one that is.
        kept = Runs(blobs).read(self._claim.run.id).checkpoints
        if len(kept) < transitions.KEPT_CHECKPOINTS:
            return []
        try:
            return snapshots.read_manifest(blobs, kept[0]).pieces
        except SpotwakeError:
            return []

    def _stage(self, files: Listing) -> dict[str, Path]:
        """Make hard links, which keep the files for the upload even if the command deletes them."""
        staged = {name: self._staging / name for name in files}
        try:
            for name, link in staged.items():
                link.parent.mkdir(parents=True, exist_ok=True)
                file = (self._saves.folder / name).resolve()
                try:
                    link.hardlink_to(file)
                except OSError as error:
                    if error.errno != errno.EXDEV:
                        raise
                    link.symlink_to(file)  # the save has a link to a file on another mount
        except FileNotFoundError:
            return {}
        return staged
