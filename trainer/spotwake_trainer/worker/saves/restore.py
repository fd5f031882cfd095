"""This module gives an attempt the folders of the newest checkpoint that is good."""

import logging
import os
import shutil
from collections.abc import Callable
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from spotwake.azure.retry import Retry
from spotwake.model import transitions
from spotwake.model.codes import WarningCode
from spotwake.model.formats.manifest import WORK, Manifest
from spotwake.model.restoring import is_suspect
from spotwake.model.run import Snapshot
from spotwake.storage.snapshots import placing, snapshots
from spotwake.storage.snapshots.placing import DamagedSnapshotError
from spotwake_trainer.worker.claim import Claim
from spotwake_trainer.worker.process.command import CannotRunError
from spotwake_trainer.worker.saves.listing import Listing, Tree

log = logging.getLogger(__name__)


class Restored(NamedTuple):
    """This is the checkpoint that a node has been given."""

    checkpoint: Snapshot
    manifest: Manifest
    """This lists the files of all nodes."""
    own_part: Manifest | None


def restore(
    claim: Claim, tree: Tree, retry: Retry, warn: Callable[[WarningCode, str], None]
) -> Restored | None:
    """Download the newest usable checkpoint, and return it, or None if there is none."""
    candidates = list(reversed(claim.run.checkpoints))
    origin = claim.run.request and claim.run.request.start_from
    if len(candidates) > 1 and is_suspect(claim.run, candidates[0]):
        candidates.append(suspect := candidates.pop(0))
        warn(
            "checkpoint-passed-over",
            f"Passed over the checkpoint {_name(suspect)}, since two attempts in a row failed soon "
            "after restoring it. It is still stored",
        )
    for checkpoint in candidates:
        try:
            blobs = claim.blobs.with_retry(retry)
            parts = snapshots.read_parts(blobs, checkpoint)
            manifest = snapshots.as_seen_by(claim.node, parts)
            snapshots.assemble(blobs, manifest, tree.folder, on_a_node=True)
        except DamagedSnapshotError as error:
            warning = f"Skipped the checkpoint {_name(checkpoint)}: it is damaged ({error})"
            _discard(claim, checkpoint, warning, retry)
        else:
            step = "" if checkpoint.step is None else f" of step {checkpoint.step}"
            copied = f", copied from {origin}" if checkpoint.attempt == 0 else ""
            log.info("Restored the checkpoint%s%s", step, copied)
            for doubt in checkpoint.doubts:
                warn("checkpoint-uncertain", doubt)
            return Restored(checkpoint, manifest, parts.get(claim.node))
    if origin:
        raise CannotRunError(
            f"it was to go on from {origin}, and has no whole checkpoint to do that from. Submit "
            "it again with `spotwake submit --from`"
        )
    if any("training" in attempt.activities for attempt in claim.run.attempts[:-1]):
        said = f"Attempt {claim.number} starts from nothing: no earlier attempt left a checkpoint"
        warn("no-checkpoint", said)
    return None


def put_in_place(claim: Claim, tree: Tree, restored: Restored | None) -> Listing:
    """Move the restored `outputs` in among the code, and return the restored entries.

    From now on the tree omits the files that another node stores, until this node changes them.
    """
    names, own = set[str](), set[str]()
    if restored:
        is_inherited = claim.run.request and claim.run.request.start_from
        _move_the_work(tree, restored.manifest if is_inherited else None)
        names = {entry.name for entry in restored.manifest.entries}
        own = {entry.name for entry in restored.own_part.entries} if restored.own_part else own
    entries = tree.listing() if restored or claim.node else {}
    # Node 0 alone stores what came with the code, or a stale copy could hide its newer one.
    foreign = (entries.keys() if claim.node else entries.keys() & names) - own
    tree.foreign.update({name: entries[name] for name in foreign})
    return {name: entry for name, entry in entries.items() if name in names}


def _move_the_work(tree: Tree, inherited: Manifest | None) -> None:
    """Put the restored `outputs` into the working folder, in place of what the code has there.

    `inherited` is the checkpoint's manifest, if that may stem from a run with other code.
    """
    restored = tree.folder / WORK
    if not restored.is_dir():
        return
    shared = _make_way_for_the_code(tree, inherited) if inherited else set()
    # A folder that is listed along with another inside it has been moved with it by then.
    for path in sorted(os.listdir(restored) if "." in tree.kept else tree.kept):  # noqa: PTH208
        if os.path.lexists(restored / path):
            _move(restored / path, tree.work / path, shared)
    shutil.rmtree(restored)


def _make_way_for_the_code(tree: Tree, manifest: Manifest) -> set[Path]:
    """Delete the source files from a checkpoint that `submit --from` copied from another run.

    Return its folders that must be merged into this run's code, and must not replace a folder
    there: those that held source files, and those that are only parents of `outputs` paths.
    """
    code = [file.name for file in placing.files_that_count(manifest).values() if file.is_code]
    for name in code:
        (tree.folder / name).unlink()

    def above(names: list[str]) -> set[Path]:
        return {tree.folder / up for name in names for up in PurePosixPath(name).parents}

    # A folder that is not listed only leads to the other run's `outputs`.
    listed = {tree.folder / folder.name for folder in manifest.folders or []}
    return above(code) | (above([entry.name for entry in manifest.entries]) - listed)


def _move(source: Path, target: Path, shared: set[Path]) -> None:
    if target.is_dir() and not target.is_symlink():
        if source in shared:
            for each in list(source.iterdir()):
                _move(each, target / each.name, shared)
            return
        shutil.rmtree(target)
    target.unlink(missing_ok=True)
    target.parent.mkdir(parents=True, exist_ok=True)
    source.rename(target)


def _discard(claim: Claim, checkpoint: Snapshot, warning: str, retry: Retry) -> None:
    log.warning("%s", warning)
    retry(
        "skip a checkpoint",
        lambda: claim.write(lambda run: transitions.discard_checkpoint(run, checkpoint, warning)),
    )


def _name(checkpoint: Snapshot) -> str:
    return checkpoint.prefix if checkpoint.step is None else f"of step {checkpoint.step}"
