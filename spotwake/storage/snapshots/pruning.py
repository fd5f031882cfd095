"""Pruning deletes what no kept snapshot needs: older checkpoints, and uploads never committed."""

from functools import partial

from spotwake.errors import SpotwakeError
from spotwake.model.run import Run, Snapshot
from spotwake.parallel import in_parallel
from spotwake.storage import paths
from spotwake.storage.blobs import Blobs
from spotwake.storage.records.runs import Runs
from spotwake.storage.snapshots import snapshots
from spotwake.storage.snapshots.placing import DamagedSnapshotError


def prune(blobs: Blobs, run: Run, attempt: int, node: int) -> None:
    """Delete this node's blobs, of this attempt and earlier ones, that `run` does not need.

    `run` must be the result of a write by this node, made after its last commit was sent. Such
    a write has seen any commit whose reply was lost, and voids any that is still on its way.
    It is then safe even if the worker has since been replaced, because a later attempt uses only
    its own blobs and those of the snapshots in `run`.
    """
    kept = _parts_in(run, node)
    if turn := run.attempts[attempt - 1].members[node].turn:  # its uploads may yet be committed
        kept += [each.part for each in (turn.offer, turn.earlier_offer) if each]
    needed, lost = {paths.manifest(part.prefix) for part in kept}, []
    try:
        named = in_parallel(partial(_pieces, blobs), kept)
    except SpotwakeError:  # a later release wrote one of them
        return
    for part, pieces in zip(kept, named, strict=True):
        needed |= pieces or set()
        lost += [part] if pieces is None else []
    # A later attempt may have deleted a manifest, and still be using its pieces. One that the
    # record still names is damaged instead, and may stay there for too long to wait.
    still_named = _parts_in(Runs(blobs).read(run.id, known={}), node) if lost else []
    if any(part not in still_named for part in lost):
        return
    for prefix in [paths.run_parts(run.id, node), *run.former_prefixes]:
        later, names = paths.of_attempt(prefix, attempt + 1), blobs.names(prefix)
        unneeded = (name for name in names if name < later and name not in needed)
        # A damaged snapshot's own pieces stay, so that it could be pieced together by hand.
        spared = tuple(part.prefix for part in lost)
        in_parallel(blobs.delete, [name for name in unneeded if not name.startswith(spared)])


def _parts_in(run: Run, node: int) -> list[Snapshot]:
    wholes = [*run.stored_checkpoints, *(each.outputs for each in run.attempts)]
    return [whole.parts[node] for whole in wholes if whole and node in whole.parts]


def _pieces(blobs: Blobs, part: Snapshot) -> set[str] | None:
    try:
        return {piece.blob for piece in snapshots.read_manifest(blobs, part).pieces}
    except DamagedSnapshotError:
        return None
