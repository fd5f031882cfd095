"""Deleting what no kept snapshot needs: older checkpoints, and uploads never committed."""

from spotwake.errors import SpotwakeError
from spotwake.model.run import Run
from spotwake.parallel import in_parallel
from spotwake.storage import paths, snapshots
from spotwake.storage.blobs import Blobs


def prune(blobs: Blobs, run: Run, attempt: int) -> None:
    """Delete the blobs of this attempt and earlier ones that `run` does not need.

    `run` must be the result of a write by this attempt, made after its last commit was sent. Such
    a write has seen any commit whose reply was lost, and voids any that is still on its way.

    It is then safe even if the worker has since been replaced, because a later attempt uses only
    its own blobs and those of the snapshots in `run`.
    """
    needed = set()
    outputs = [run.outputs, *(each.outputs for each in run.attempts)]
    for snapshot in filter(None, [*run.checkpoints, *run.passed_over, *outputs]):
        try:
            pieces = snapshots.read_manifest(blobs, snapshot).pieces
        except SpotwakeError:
            # A later attempt may have deleted the manifest, and still be using its pieces.
            return
        needed |= {paths.manifest(snapshot.prefix), *(piece.blob for piece in pieces)}
    for prefix in (paths.run_data(run.id), paths.run_outputs(run.id)):
        later, names = paths.of_attempt(prefix, attempt + 1), blobs.names(prefix)
        in_parallel(blobs.delete, [name for name in names if name < later and name not in needed])
