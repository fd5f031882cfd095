"""Deleting what no kept snapshot needs: older checkpoints, and uploads never committed."""

from collections.abc import Iterable

from spotwake.errors import SpotwakeError
from spotwake.model.run import Run, Snapshot
from spotwake.parallel import in_parallel
from spotwake.storage import paths
from spotwake.storage.blobs import Blobs
from spotwake.storage.snapshots import snapshots


def prune(blobs: Blobs, run: Run, attempt: int) -> None:
    """Delete the blobs of this attempt and earlier ones that `run` does not need.

    `run` must be the result of a write by this attempt, made after its last commit was sent. Such
    a write has seen any commit whose reply was lost, and voids any that is still on its way.

    It is then safe even if the worker has since been replaced, because a later attempt uses only
    its own blobs and those of the snapshots in `run`.
    """
    outputs = [run.outputs, *(each.outputs for each in run.attempts)]
    kept = filter(None, [*run.checkpoints, *run.passed_over, *outputs])
    _delete_all_but(blobs, kept, [paths.run_data(run.id), paths.run_outputs(run.id)], attempt)


def prune_parts(blobs: Blobs, run: Run, attempt: int, node: int) -> None:
    """Do as `prune` does, for one node of a group. Its offers may yet be committed."""
    wholes = [*run.checkpoints, *run.passed_over, *(each.outputs for each in run.attempts)]
    kept = [whole.parts[node] for whole in wholes if whole and node in whole.parts]
    turn = run.attempts[attempt - 1].members[node].turn
    offered = [each.part for each in (turn.offer, turn.earlier_offer) if each] if turn else []
    _delete_all_but(blobs, [*kept, *offered], [paths.run_parts(run.id, node)], attempt)


def _delete_all_but(
    blobs: Blobs, kept: Iterable[Snapshot], prefixes: list[str], attempt: int
) -> None:
    needed = set()
    for snapshot in kept:
        try:
            pieces = snapshots.read_manifest(blobs, snapshot).pieces
        except SpotwakeError:
            # A later attempt may have deleted the manifest, and still be using its pieces.
            return
        needed |= {paths.manifest(snapshot.prefix), *(piece.blob for piece in pieces)}
    for prefix in prefixes:
        later, names = paths.of_attempt(prefix, attempt + 1), blobs.names(prefix)
        in_parallel(blobs.delete, [name for name in names if name < later and name not in needed])
