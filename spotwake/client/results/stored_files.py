"""This module lists the files of a run's outputs and checkpoints, without downloading them."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from functools import partial

from spotwake.model.run import KeptBecause, Run, Snapshot
from spotwake.parallel import in_parallel
from spotwake.storage.blobs import Blobs
from spotwake.storage.records.runs import Runs
from spotwake.storage.snapshots import outputs, placing
from spotwake.storage.snapshots.placing import DamagedSnapshotError

_TRIES = 3

Sizes = dict[str, int]
"""This maps each file's name, as `fetch` would write it, to its size in bytes."""


@dataclass(frozen=True)
class StoredCheckpoint:
    """A stored checkpoint is one that `fetch` and `submit --from` can name by its number."""

    number: int | None
    attempt: int
    """This attempt stored the checkpoint. With 0, it was copied from another run."""
    step: int | None
    taken: datetime | None
    kept_because: KeptBecause | None
    """For this reason the checkpoint stays stored, however many newer ones come."""
    files: Sizes | None
    """This is None if the list of the files is damaged."""


@dataclass(frozen=True)
class StoredFiles:
    """These are the files that can be fetched from one run."""

    outputs: Sizes | None
    """This is None if the list of the files is damaged."""
    checkpoints: list[StoredCheckpoint]
    """The oldest comes first."""


def of_run(blobs: Blobs, run_id: str) -> StoredFiles:
    run = Runs(blobs).read(run_id)
    for _ in range(_TRIES):
        found = StoredFiles(
            _sizes(partial(outputs.merged, blobs, run, outputs.by_attempt(run))),
            in_parallel(partial(_described, blobs), run.stored_checkpoints),
        )
        if found.outputs is not None and all(each.files is not None for each in found.checkpoints):
            break
        # A worker deletes what its newer snapshots have replaced.
        before, run = run, Runs(blobs).read(run_id)
        if _snapshots_of(before) == _snapshots_of(run):
            break
    return found


def _snapshots_of(run: Run) -> list[Snapshot]:
    return [*run.stored_checkpoints, *outputs.by_attempt(run).values()]


def _described(blobs: Blobs, each: Snapshot) -> StoredCheckpoint:
    files = _sizes(partial(outputs.of_a_checkpoint, blobs, each))
    return StoredCheckpoint(
        each.number, each.attempt, each.step, each.taken, each.kept_because, files
    )


def _sizes(read: Callable[[], outputs.Merged]) -> Sizes | None:
    try:
        files = placing.files_that_count(read().manifest).values()
    except DamagedSnapshotError:
        return None
    return dict(sorted((file.name, file.size) for file in files))
