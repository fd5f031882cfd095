"""Filling the checkpoint folder from the newest checkpoint that is good."""

import logging
from pathlib import Path

from spotwake.azure.retry import Retry
from spotwake.model import transitions
from spotwake.model.run import Run, Snapshot
from spotwake.storage import snapshots
from spotwake_trainer.worker.claim import Claim

log = logging.getLogger(__name__)


def restore(claim: Claim, folder: Path, retry: Retry) -> Snapshot | None:
    """Return the checkpoint that the folder now holds, or None if there was none to use."""

    def discard(checkpoint: Snapshot, why: str) -> None:
        name = checkpoint.prefix if checkpoint.step is None else f"of step {checkpoint.step}"
        log.warning("%s", warning := f"Skipped the checkpoint {name}: {why}")
        retry(
            "skip a checkpoint",
            lambda: claim.write(
                lambda run: transitions.discard_checkpoint(run, checkpoint, warning)
            ),
        )

    if suspect := _could_not_start_from(claim.run):
        discard(suspect, "the last attempt failed after restoring it")
    for checkpoint in reversed(list(claim.run.checkpoints)):
        try:
            snapshots.download(claim.blobs.with_retry(retry), checkpoint, folder)
        except snapshots.DamagedSnapshotError as error:
            discard(checkpoint, f"it is damaged ({error})")
        else:
            step = "" if checkpoint.step is None else f" of step {checkpoint.step}"
            log.info("Restored the checkpoint%s", step)
            return checkpoint
    return None


def _could_not_start_from(run: Run) -> Snapshot | None:
    """Return the newest checkpoint, if the last attempt's command got nowhere from it."""
    if len(run.checkpoints) < transitions.KEPT_CHECKPOINTS or len(run.this_round) < 2:
        return None
    last, newest = run.attempts[-2], run.checkpoints[-1]
    crashed = last.outcome == "failed" and "training" in last.activities
    got_nowhere = last.restored == newest and last.last_step == last.first_step
    return newest if crashed and got_nowhere else None
