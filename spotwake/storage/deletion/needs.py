"""This module finds what a run needs beyond its own folders, and protects it from deletion."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache, partial

from spotwake.model.fields.files import STORED
from spotwake.model.inputs import sources
from spotwake.model.run import Run, Snapshot
from spotwake.parallel import many_at_once
from spotwake.storage import paths
from spotwake.storage.blobs import Blobs, MissingBlobError
from spotwake.storage.records.runs import DELETED, Runs
from spotwake.storage.snapshots import snapshots


@dataclass(frozen=True)
class Needs:
    """`Needs` names the shared blobs and other runs that a run depends on.

    A run's needs are fixed when it is accepted.
    """

    uploads: frozenset[str]
    folders: frozenset[str]
    """These are the folders of the run's copied snapshots and of its pinned hub revisions.

    A copy is kept whole, since later checkpoints reuse its pieces.
    """
    reads: frozenset[str]
    """These are the runs whose files each attempt fetches."""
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
        _shared(frozenset(accepted.awaits)),
    )


@lru_cache(maxsize=16)
def _shared(ids: frozenset[str]) -> frozenset[str]:
    """Return one object for equal sets, since each run of a sweep can wait for thousands."""
    return ids


def copies_of(run: Run) -> list[Snapshot]:
    wholes = [*run.stored_checkpoints, *run.copies.values()]
    parts = [part for whole in wholes for part in whole.parts.values()]
    return [part for part in parts if part.prefix.startswith(paths.COPIES)]


def protect(blobs: Blobs, snapshot: Snapshot) -> None:
    """Touch the blobs that an accepted run needs. Raise `MissingBlobError` if one has gone.

    A deletion that listed the blobs earlier leaves them, since their ETags have changed. A deletion
    that lists them later finds the run that needs them. A deletion finds the pieces through the
    manifest, so the manifest is touched first.
    """
    blobs.touch(paths.manifest(snapshot.prefix))
    pieces = snapshots.read_manifest(blobs, snapshot).pieces
    many_at_once(blobs.touch, sorted({piece.blob for piece in pieces}))


def protect_runs(blobs: Blobs, ids: Iterable[str]) -> None:
    """Touch the records of runs that an accepted run needs, so that a deletion leaves them.

    Raise `UnknownRunError` if one of those runs has gone.
    """
    many_at_once(partial(_protect_a_run, blobs), sorted(ids))


def _protect_a_run(blobs: Blobs, run_id: str) -> None:
    try:
        record = blobs.describe(paths.record(run_id))
        if DELETED not in record.metadata:
            blobs.touch(record.name, record.metadata, record.etag)
    except MissingBlobError:
        pass  # the read below raises the error that explains this
    Runs(blobs).read(run_id)
