"""This module downloads a run's outputs or its checkpoint."""

import filecmp
import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from spotwake.client.results.file_selection import selected
from spotwake.errors import SpotwakeError
from spotwake.model.run import Run
from spotwake.storage.blobs import Blobs
from spotwake.storage.records.runs import Runs
from spotwake.storage.snapshots import outputs, snapshots
from spotwake.storage.snapshots.placing import DamagedSnapshotError
from spotwake.validation import some_of

log = logging.getLogger(__name__)

_TRIES = 3


def fetch(
    blobs: Blobs,
    run: Run,
    folder: Path,
    attempt: int | None,
    checkpoint: bool | int | None,
    only: Sequence[str],
    progress: snapshots.Progress | None = None,
) -> list[Path]:
    """Download the outputs, or a checkpoint, into the folder, and return the files' paths.

    `checkpoint` is True for the newest, or a number. If the download fails, the folder is
    unchanged.
    """
    choose: Callable[[Run], outputs.Merged] = partial(_outputs, blobs, attempt)
    what, stored = "outputs", _all_snapshots
    if checkpoint is not None and checkpoint is not False:  # 0 is the number of a copied one
        if attempt is not None:
            raise SpotwakeError(
                f"Name a checkpoint or an attempt, and not both. `spotwake files {run.id}` says "
                "which attempt stored each checkpoint."
            )
        choose = partial(_checkpoint, blobs, None if checkpoint is True else checkpoint)
        what, stored = "checkpoint", _checkpoints
    for _ in range(_TRIES):
        try:
            return _download(blobs, choose(run), folder, only, progress)
        except DamagedSnapshotError as error:
            # A worker deletes what its newer snapshots have replaced.
            before, run = run, Runs(blobs).read(run.id)
            if stored(before) <= stored(run):
                are = "is" if what == "checkpoint" else "are"
                raise SpotwakeError(
                    f"The stored {what} of {run.id} {are} damaged: {error}."
                ) from None
    raise SpotwakeError(
        f"The run {run.id} replaces its {what} faster than the download goes. Fetch only some "
        "files, or cancel the run first: `retry` takes it up again."
    )


def _checkpoints(run: Run) -> set[str]:
    return {part.prefix for each in run.stored_checkpoints for part in [each, *each.parts.values()]}


def _all_snapshots(run: Run) -> set[str]:
    return _checkpoints(run) | {each.prefix for each in outputs.by_attempt(run).values()}


def _checkpoint(blobs: Blobs, number: int | None, run: Run) -> outputs.Merged:
    merged = outputs.of_a_checkpoint(blobs, run.require_a_checkpoint(number))
    if merged.set_aside:
        log.warning(
            "Both `outputs` and the checkpoint folder have %s. The second is under %s.",
            some_of(merged.set_aside),
            outputs.CHECKPOINT_ASIDE,
        )
    return replace(merged, set_aside=[])


def _outputs(blobs: Blobs, attempt: int | None, run: Run) -> outputs.Merged:
    own = outputs.by_attempt(run)
    if attempt is not None and attempt not in own:
        those = f"Those that did: {', '.join(map(str, own))}." if own else "None did."
        raise SpotwakeError(f"Attempt {attempt} of {run.id} stored no outputs. {those}")
    if attempt is not None:
        return outputs.of_one_attempt(blobs, own[attempt])
    merged = outputs.merged(blobs, run, own)
    if not (own or merged.manifest.entries):
        has_saved = run.checkpoints and not run.checkpoints[-1].logs_only
        raise SpotwakeError(
            f"The run {run.id} ({run.state}) has no outputs. Those are what its command writes "
            "to $SPOTWAKE_OUTPUT_DIR, or to the paths that its request lists as `outputs`."
            + (" It has a checkpoint, which --checkpoint fetches." if has_saved else "")
        )
    return merged


def _download(
    blobs: Blobs,
    merged: outputs.Merged,
    folder: Path,
    only: Sequence[str],
    progress: snapshots.Progress | None,
) -> list[Path]:
    replaced = []

    def note_if_different(staged: Path, target: Path) -> None:
        if target.is_file() and not filecmp.cmp(staged, target, shallow=False):
            replaced.append(str(target))

    manifest = selected(merged.manifest, only) if only else merged.manifest
    try:
        files = snapshots.assemble(
            blobs, manifest, folder, before_placing=note_if_different, progress=progress
        )
    except OSError as error:
        raise SpotwakeError(
            f"Cannot write to {folder}: {error.strerror}. Nothing in it has changed."
        ) from None
    taken = {entry.name for entry in manifest.entries}
    hidden = [each for each in merged.hidden if not only or each.name in taken]
    for earlier in sorted({each.earlier for each in hidden}):
        names = some_of([each.name for each in hidden if each.earlier == earlier])
        log.warning("Later attempts hid %s of attempt %s; see --attempt.", names, earlier)
    if merged.set_aside:
        log.warning(
            "Both `outputs` and the output folder have %s. The output folder's is under %s.",
            some_of(merged.set_aside),
            folder / outputs.ASIDE,
        )
    if by_node := [name for name in merged.by_node if name in taken]:
        log.warning(
            "Several nodes wrote files with the same name. The lowest node's file keeps the name, "
            "and the others are %s.",
            some_of(by_node),
        )
    if replaced:
        log.warning("Replaced %s, which had other content.", some_of(replaced))
    return files
