"""This module copies a run's checkpoint, within Blob Storage, to where no worker deletes it."""

import secrets
from collections.abc import Callable

from spotwake.errors import SpotwakeError
from spotwake.model.formats.manifest import Manifest
from spotwake.model.run import Run, Snapshot
from spotwake.parallel import in_parallel
from spotwake.storage import paths
from spotwake.storage.blobs import Blobs, MissingBlobError
from spotwake.storage.records.runs import Runs
from spotwake.storage.snapshots import snapshots
from spotwake.storage.snapshots.placing import DamagedSnapshotError

_TRIES = 5

Edit = Callable[[Run, Manifest], Manifest]


def copy_the_checkpoint(
    blobs: Blobs,
    source: Run,
    for_run: str,
    nodes: int,
    choose: Callable[[Run], Snapshot] = Run.require_a_checkpoint,
    edit: Edit = lambda _, same: same,
) -> Snapshot:
    """Copy the source's checkpoint for a run of this many nodes. `edit` changes each manifest."""
    # The token keeps a second `submit` with the same id from writing over a copy that is in use.
    copier = _Copier(blobs, paths.copy(for_run, secrets.token_hex(8)), edit)
    for _ in range(_TRIES):
        checkpoint = choose(source)
        try:
            return copier.whole(source, checkpoint, nodes)
        except (DamagedSnapshotError, MissingBlobError) as error:
            # A worker deletes a checkpoint only once the record has dropped it.
            source = Runs(blobs).read(source.id)
            if choose(source) == checkpoint:
                raise SpotwakeError(
                    f"The checkpoint of {source.id} is damaged: {error}. `spotwake files "
                    f"{source.id}` lists the others, which `--from {source.id}@NUMBER` takes."
                ) from None
    raise SpotwakeError(
        f"The run {source.id} replaces its checkpoint faster than it can be copied. Cancel it "
        "first; `retry` takes it up again."
    )


class _Copier:
    """A copier remembers its pieces, since the source's next checkpoint may share some of them."""

    def __init__(self, blobs: Blobs, prefix: str, edit: Edit) -> None:
        self._blobs, self._prefix, self._edit = blobs, prefix, edit
        self._copied: set[str] = set()

    def whole(self, source: Run, checkpoint: Snapshot, nodes: int) -> Snapshot:
        # Another number of nodes gets one part. Node 0 owns it, and so is the one to replace it.
        originals = checkpoint.parts if nodes == source.nodes else {0: checkpoint}
        parts = {node: self._part(source, part, node) for node, part in originals.items()}
        stored = parts[min(parts)].model_dump(include={"prefix", "manifest_sha256"})
        return checkpoint.model_copy(update={**stored, "parts": parts})

    def _part(self, source: Run, part: Snapshot, node: int) -> Snapshot:
        manifest = self._edit(source, snapshots.read_manifest(self._blobs, part))
        originals = {piece.sha256: piece.blob for piece in manifest.pieces}

        def copy(sha256: str) -> None:
            self._blobs.copy(originals[sha256], paths.piece(self._prefix, sha256))
            self._copied.add(sha256)

        in_parallel(copy, [sha256 for sha256 in originals if sha256 not in self._copied])
        for piece in manifest.pieces:
            piece.blob = paths.piece(self._prefix, piece.sha256)
        prefix = paths.part_of_a_copy(self._prefix, node)
        stored = snapshots.store_manifest(self._blobs, prefix, manifest)
        where = stored.model_dump(include={"prefix", "manifest_sha256"})
        return part.model_copy(update={**where, "parts": {}})
