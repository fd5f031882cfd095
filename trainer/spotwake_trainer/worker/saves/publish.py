"""The publisher uploads a node's save, records it as a part, and deletes what it replaces."""

import logging
import math
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime

from azure.core.exceptions import AzureError

from spotwake.azure.errors import first_line, is_transient
from spotwake.azure.retry import Retry
from spotwake.model.formats.manifest import Piece
from spotwake.model.run import Snapshot
from spotwake.storage import paths
from spotwake.storage.blobs import Blobs
from spotwake.storage.records.runs import Runs
from spotwake.storage.snapshots import snapshots
from spotwake.storage.snapshots.files import Hashes
from spotwake.storage.snapshots.pruning import prune
from spotwake_trainer.protocol import checkpoint_step, is_the_helpers
from spotwake_trainer.worker.claim import Claim
from spotwake_trainer.worker.saves.capture import Capture, hashes_in
from spotwake_trainer.worker.saves.group.offers import Offers
from spotwake_trainer.worker.saves.instants.instant import Instant
from spotwake_trainer.worker.saves.instants.watcher import SaveWatcher

log = logging.getLogger(__name__)

# The manifest, the metrics, the write of the record, and the listing that pruning makes.
_REQUESTS_BESIDE = 4
# A line for each checkpoint would bury the output of a script that saves often.
_SECONDS_BETWEEN_LINES = 300


@dataclass(frozen=True)
class Upload:
    """This is what storing one save took."""

    seconds: float = 0
    new_bytes: int = 0
    requests: int = 0


@dataclass(frozen=True)
class _HeadStart:
    """A head start is what has been uploaded of a save that cannot be committed yet."""

    capture: Capture | None = None
    """This keeps the files, so that no other file gets an inode that `hashes` names."""
    pieces: list[Piece] = field(default_factory=list)
    hashes: Hashes = field(default_factory=dict)


class Publisher:
    """A publisher turns one node's saves into its parts of checkpoints.

    Use it from one thread at a time, or pruning would delete an upload that is under way.
    """

    def __init__(self, claim: Claim, saves: SaveWatcher, offers: Offers) -> None:
        self._claim = claim
        self._saves, self._offers = saves, offers
        self._uploads = 0
        self.prune_due = claim.number > 1  # an evicted attempt has no time to prune
        self._head_start = _HeadStart()
        self.last_upload = Upload()
        self.began = time.time()
        """This is the Unix time of the command's start, less its resumed training seconds."""
        self._logged_at = -math.inf

    def start_ahead(self, save: Instant, retry: Retry) -> None:
        """Upload the helper's own files of a save whose other files may still change."""
        if not self._head_start.capture:
            blobs, prefix = self._claim.blobs.with_retry(retry), self._next_prefix()
            own = save.capture.only(is_the_helpers)
            with suppress(snapshots.FileChangedError):  # `publish` will meet that too
                manifest = own.upload(blobs, prefix, self._reusable(blobs))
                new = [piece for piece in manifest.pieces if piece.blob.startswith(prefix)]
                inodes = {name: file.path.stat().st_ino for name, file in own.files.items()}
                self._head_start = _HeadStart(own, new, hashes_in(manifest, inodes))

    def publish(self, save: Instant, retry: Retry, also_reusable: Iterable[Piece] = ()) -> bool:
        """Upload the save and record it as a part. Return False if its files changed meanwhile."""
        claim, started, failures = self._claim, time.monotonic(), []

        def note_the_failure(error: BaseException) -> bool:
            failures.append(error)
            return retry.when(error)

        patient = replace(retry, when=note_the_failure)
        blobs = claim.blobs.with_retry(patient)
        ahead = self._head_start
        reusable = [*ahead.pieces, *self._reusable(blobs), *also_reusable]
        prefix, self.prune_due = self._next_prefix(), True
        try:
            manifest = save.capture.upload(blobs, prefix, reusable, ahead.hashes)
        except snapshots.FileChangedError as changed:
            self._saves.give_up_on(save, changed.name)
            return False
        checkpoint = _described(snapshots.store_manifest(blobs, prefix, manifest), save)
        checkpoint.trained_seconds = max(0, save.moment - self.began)
        # This is reset before the commit, so that a lost reply cannot leave its pieces for reuse.
        self._head_start = _HeadStart()
        self._commit(checkpoint, save, patient)
        self._saves.mark_published(save)
        if not (failures or ahead.capture):  # either would distort the timing
            new = {each.blob: each.size for each in manifest.pieces if each.blob.startswith(prefix)}
            seconds = time.monotonic() - started
            self.last_upload = Upload(seconds, sum(new.values()), len(new) + _REQUESTS_BESIDE)
        return True

    def prune_if_due(self) -> str | None:
        """Delete what the newest snapshots replaced. Return the cause if storage refuses."""
        if not self.prune_due or self._head_start.pieces:
            return None
        refusal = None
        run = self._claim.settled_run()
        try:
            prune(self._claim.blobs, run, self._claim.number, self._claim.node)
        except AzureError as error:
            if is_transient(error):
                raise
            refusal = first_line(error)
        self.prune_due = False
        return refusal

    def _reusable(self, blobs: Blobs) -> list[Piece]:
        # A commit whose reply was lost has changed which checkpoint is the last but one. Only that
        # one's pieces are reused, so that one bad blob cannot spoil two checkpoints in a row.
        run = Runs(blobs).read(self._claim.run.id, known={})
        return snapshots.pieces_of(blobs, self._claim.own_parts(run.checkpoints[-2:-1]))

    def _next_prefix(self) -> str:
        claim, self._uploads = self._claim, self._uploads + 1
        return paths.part(claim.run.id, claim.node, claim.number, "checkpoint", self._uploads)

    def _commit(self, part: Snapshot, save: Instant, retry: Retry) -> None:
        whole = self._offers.make(part, save, retry)
        is_due = time.monotonic() - self._logged_at >= _SECONDS_BETWEEN_LINES
        if save.logs_only or not (is_due or self._saves.was_taken_on_request(save)):
            return
        self._logged_at = time.monotonic()
        if whole:
            which = "" if whole.step is None else f" of step {whole.step}"
            log.info("Committed a checkpoint%s (%s bytes)", which, whole.size)
        elif self._claim.has_peers:
            log.info("Stored this node's part of a checkpoint (%s bytes)", part.size)


def _described(checkpoint: Snapshot, save: Instant) -> Snapshot:
    steps = [step for name in save.capture.entries if (step := checkpoint_step(name)) is not None]
    checkpoint.step, checkpoint.logs_only = max(steps, default=None), save.logs_only
    checkpoint.taken = datetime.fromtimestamp(min(save.moment, time.time()), UTC)
    checkpoint.habits = save.habits
    return checkpoint
