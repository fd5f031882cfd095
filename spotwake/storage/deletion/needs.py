"""What a run needs beyond its own folders, and how a new run protects that from deletion."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial

from spotwake.model.inputs import sources
from spotwake.model.request import STORED
from spotwake.model.run import Run, Snapshot
from spotwake.parallel import many_at_once
from spotwake.storage import paths
from spotwake.storage.blobs import Blobs, MissingBlobError
from spotwake.storage.records.runs import DELETED, Runs
from spotwake.storage.snapshots import snapshots


@dataclass(frozen=True)
class Needs:
    """These are fixed when the run is accepted."""

    uploads: frozenset[str]
    folders: frozenset[str]
    """Of copies and revisions. A copy stays whole, since later checkpoints reuse its pieces."""
    reads: frozenset[str]
    """The runs whose files each attempt fetches."""
    awaits: frozenset[str]


def needs_of(accepted: Run) -> Needs:
    request = accepted.request
    given = [request.code or "", *request.inputs.values()] if request else []
    copies = [each.prefix for each in copies_of(accepted)]
    chained = [each for each in given if each.startswith(sources.RUN)]
    return Needs(
        frozenset(each for each in given if each.startswith(STORED)),
        frozenset(map(paths.copy_that_holds, copies))
        | {accepted.revisions or paths.revisions(accepted.id)},
        frozenset(sources.run_source(each).run for each in chained if each not in accepted.copies),
        frozenset(accepted.awaits),
    )


def copies_of(run: Run) -> list[Snapshot]:
    wholes = [*run.checkpoints, *run.copies.values()]
    parts = [part for whole in wholes for part in whole.parts.values() or [whole]]
    return [part for part in parts if part.prefix.startswith(paths.COPIES)]


def protect(blobs: Blobs, snapshot: Snapshot) -> None:
    """Touch the blobs that an accepted run needs. Raise `MissingBlobError` if one has gone.

    A deletion that listed them before now leaves them, since their ETags have changed. One that
    lists them later finds the run. It finds the pieces through the manifest, so that comes first.
    """
    blobs.touch(paths.manifest(snapshot.prefix))
    pieces = snapshots.read_manifest(blobs, snapshot).pieces
    many_at_once(blobs.touch, sorted({piece.blob for piece in pieces}))


def protect_runs(blobs: Blobs, ids: Iterable[str]) -> None:
    """Do as `protect` does, for the records of other runs. Raise `UnknownRunError` instead."""
    many_at_once(partial(_protect_a_run, blobs), sorted(ids))


def _protect_a_run(blobs: Blobs, run_id: str) -> None:
    try:
        record = blobs.describe(paths.record(run_id))
        if DELETED not in record.metadata:
            blobs.touch(record.name, record.metadata, record.etag)
    except MissingBlobError:
        pass  # reading it explains that
    Runs(blobs).read(run_id)
