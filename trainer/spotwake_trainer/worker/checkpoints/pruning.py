"""Deleting what no kept checkpoint needs: older ones, and uploads that were never committed."""

from contextlib import suppress

from azure.core.exceptions import ResourceNotFoundError

from spotwake.model.run import Snapshot
from spotwake.storage import snapshots
from spotwake_trainer.worker.attempt.claim import Claim


def pieces_of(claim: Claim, snapshot: Snapshot) -> list[snapshots.Piece]:
    try:
        return snapshots.read_manifest(claim.store, snapshot).pieces
    except snapshots.DamagedSnapshotError:
        return []


def prune(claim: Claim) -> None:
    """Safe even for a worker that has been replaced without knowing it.

    A later attempt uses only its own blobs, and those of the checkpoints that this one last saw.
    """
    kept = list(filter(None, [*claim.run.checkpoints, claim.run.outputs]))
    needed = {f"{snapshot.prefix}{snapshots.MANIFEST}" for snapshot in kept}
    needed.update(piece.blob for snapshot in kept for piece in pieces_of(claim, snapshot))

    def delete(name: str) -> None:
        with suppress(ResourceNotFoundError):
            claim.store.container.delete_blob(name)

    names = claim.store.names(f"data/{claim.run.id}/")
    ours = (name for name in names if name[: len(claim.prefix)] <= claim.prefix)
    snapshots.in_parallel(delete, [name for name in ours if name not in needed])
