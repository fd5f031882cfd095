"""This module gives a new run the checkpoint of the run that its `start_from` names."""

import logging
import re
from datetime import UTC, datetime
from functools import partial
from pathlib import PurePosixPath

from spotwake.errors import SpotwakeError
from spotwake.model.formats.manifest import WORK, Manifest, StoredFile
from spotwake.model.group.ranks import names_a_rank
from spotwake.model.run import Run, Snapshot
from spotwake.storage.blobs import Blobs
from spotwake.storage.snapshots import copies, snapshots, uploads
from spotwake.validation import some_of

log = logging.getLogger(__name__)


def first_checkpoint(blobs: Blobs, source: Run, number: int | None, run: Run) -> Snapshot:
    """Copy the source's checkpoint of this number, or else its newest save, for the new run."""
    assert run.request
    choose = _newest_save if number is None else partial(Run.require_a_checkpoint, number=number)
    checkpoint = copies.copy_the_checkpoint(
        blobs, source, run.id, run.nodes, choose, partial(_to_restore, blobs)
    )
    files = snapshots.read_manifest(blobs, checkpoint).files
    saved = sorted({file.name for file in files if not file.is_code})
    doubts = []
    if _left_in_the_outputs(source):
        if not saved:
            source.require_a_checkpoint()
        doubts.append(
            f"The run {source.id} has no checkpoint, so this one starts from {_shown(saved)}, "
            "which its command left on ending. That may not be a whole save"
        )
    if lost := [name for name in saved if _is_left_out(run.request.outputs, name)]:
        cause = f"`outputs` leaves out {_shown(lost)}, which {source.id} saved"
        if lost == saved:
            raise SpotwakeError(
                f"start_from: {cause}, so nothing would be restored. List that under `outputs` too."
            )
        doubts.append(f"{cause}. That is not restored")
    if number is None and (later := _written_after_the_checkpoint(blobs, source, files)):
        doubts.append(
            f"The run {source.id} wrote {_shown(later)} after its last whole save. This one starts "
            "from that save, and `spotwake fetch` has the later files"
        )
    if run.nodes not in (1, source.nodes):
        _refuse_files_of_ranks(source, saved)
    if source.nodes not in (1, run.nodes):
        doubts.append(
            f"The run {source.id} had {source.nodes} nodes, and this one has {run.nodes}. Of their "
            "files that share a name, the lowest node's is used"
        )
    for doubt in doubts:
        log.warning("%s.", doubt)
    return checkpoint.model_copy(update={"doubts": [*checkpoint.doubts, *doubts]})


def _written_after_the_checkpoint(blobs: Blobs, source: Run, saved: list[StoredFile]) -> list[str]:
    last = source.attempts[-1] if source.attempts else None
    if not (last and last.outputs and last.outcome in ("failed", "cancelled")):
        return []
    times = {file.name: file.modified_ns or 0 for file in saved}
    left = snapshots.read_manifest(blobs, last.outputs).files
    later = (file.name for file in left if (file.modified_ns or 0) > times.get(file.name, 0))
    return sorted({name for name in later if name.startswith(WORK)})


def _refuse_files_of_ranks(source: Run, saved: list[str]) -> None:
    """Refuse to share out per-rank files among a different number of nodes.

    Node 0 would own all of those files, and its old copy would hide what their rank writes next.
    The helper and `resume: auto` give each save a folder of its own, so their files are allowed.
    """
    own = (name for name in saved if not re.search(r"(^|/)spotwake-(ranks-|trainings/)", name))
    if of_ranks := list(filter(names_a_rank, own)):
        raise SpotwakeError(
            f"start_from: {source.id} saved {_shown(of_ranks)} for each rank, which cannot be "
            f"shared out among another number of nodes. Keep `nodes: {source.nodes}`, or load "
            f"them from an input run://{source.id}/checkpoint."
        )


def _newest_save(source: Run) -> Snapshot:
    return _left_in_the_outputs(source) or source.require_a_checkpoint()


def _left_in_the_outputs(source: Run) -> Snapshot | None:
    """Return the outputs of the newest failed or cancelled attempt, if the run has no checkpoint.

    A script that saves once and crashes straight away has its weights nowhere else.
    """
    has_saved = any(not each.logs_only for each in source.stored_checkpoints)
    if has_saved or not (source.finished and source.request and source.request.outputs):
        return None
    ended = [each for each in source.attempts if each.outcome in ("failed", "cancelled")]
    return next((each.outputs for each in reversed(ended) if each.outputs), None)


def _to_restore(blobs: Blobs, source: Run, manifest: Manifest) -> Manifest:
    if _left_in_the_outputs(source):
        manifest = manifest.part(work=True).renamed(lambda name: WORK + name)
    # With `outputs: [.]` a checkpoint holds the old script, which must not hide the mended one.
    if source.request and source.request.code and source.request.outputs:
        code = uploads.manifest_of(blobs, source.request.code).files
        sizes = {WORK + file.name: file.size for file in code}
        for file in manifest.files:
            if sizes.get(file.name) == file.size and _is_as_it_was_fetched(file, source):
                file.is_code = True
    return manifest


def _is_left_out(outputs: list[str], name: str) -> bool:
    path = PurePosixPath(name.removeprefix(WORK))
    return name.startswith(WORK) and not any(map(path.is_relative_to, outputs))


def _shown(names: list[str]) -> str:
    # A record cannot hold the bytes of a name that is not UTF-8.
    return some_of([name.removeprefix(WORK).encode(errors="replace").decode() for name in names])


def _is_as_it_was_fetched(file: StoredFile, run: Run) -> bool:
    """Return whether the file was last modified while an attempt fetched the run's code.

    Restoring keeps a file's modification time, so only the command can have changed that time.
    """
    modified = datetime.fromtimestamp((file.modified_ns or 0) / 1e9, UTC)
    return any(
        each.activities.get("fetching", each.started)
        <= modified
        < each.activities.get("training", each.heartbeat)
        for each in run.attempts
    )
