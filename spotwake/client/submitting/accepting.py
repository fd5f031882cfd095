"""This module stores everything that new runs need, and reserves their ids."""

import logging
from collections.abc import Callable, Sequence
from functools import partial

from spotwake.azure.retry import TRANSFER_RETRY
from spotwake.client.submitting import chaining, placement
from spotwake.client.submitting.uploads import LocalFiles, Progress, upload_files
from spotwake.errors import SpotwakeError
from spotwake.model.connection import Connection
from spotwake.model.run import Run
from spotwake.parallel import many_at_once
from spotwake.storage import paths
from spotwake.storage.blobs import Blobs, MissingBlobError
from spotwake.storage.deletion import needs
from spotwake.storage.records.runs import Runs, UnknownRunError
from spotwake.storage.snapshots import uploads
from spotwake.storage.snapshots.placing import DamagedSnapshotError
from spotwake.validation import some_of

log = logging.getLogger(__name__)

_TRIES = 3
_GONE = (MissingBlobError, DamagedSnapshotError, UnknownRunError)


def accept(
    runs: Runs,
    new: Sequence[Run],
    files: LocalFiles,
    progress: Progress | None,
    connection: Connection,
) -> list[Run]:
    """Upload the runs' files and store their requests. Return the runs that are not queued yet.

    The runs may differ only as those of a sweep do, and are completed in place.
    """
    request, sweep = new[0].request, new[0].sweep
    assert request
    # This read fails quickly if storage is out of reach, and its reply sets the clock.
    earlier = runs.as_accepted(new[0].id)
    if sweep and runs.has_record(sweep):
        raise SpotwakeError(f"The id {sweep} belongs to a run. Choose another for the sweep.")
    retrying = Runs(runs.blobs.with_retry(TRANSFER_RETRY))
    # A repeated `submit` reuses the first one's copies and awaited runs, even if those runs
    # changed.
    chain = None if earlier else chaining.Chain(retrying, request)
    for run in new:
        run.submitted = runs.blobs.clock.now()
    placement.place(
        runs,
        new,
        chain.awaits if chain else earlier.awaits if earlier else [],
        not chain,
        connection,
    )
    if chain:
        chain.fill_in(new[0])
    elif earlier:
        chaining.share(earlier, new[:1])
    upload = partial(upload_files, retrying.blobs, request, files, progress)
    stored = upload()
    for run in new:
        assert run.request
        run.request = run.request.model_copy(update=stored)
        run.submitted = run.changed = runs.blobs.clock.now()
    created: list[str] = []
    try:
        reserved = [_reserve(runs, created, new[0])]
        chaining.share(reserved[0][0], new[1:])
        reserved += many_at_once(partial(_reserve, runs, created), new[1:])
        unqueued = [run for run, has_record in reserved if not has_record]
        _protect(retrying.blobs, unqueued, upload)
    except SpotwakeError:
        # The runs of an earlier `submit` stay, since their messages may be on their way.
        many_at_once(runs.blobs.delete, map(paths.accepted, created))
        raise
    if created and len(unqueued) < len(new):
        log.warning(
            "The rest of this sweep exists already, so only %s will be added.",
            some_of(sorted(created)),
        )
    return unqueued


def _reserve(runs: Runs, created: list[str], ours: Run) -> tuple[Run, bool]:
    run, has_record = runs.accept(ours)
    if run is ours:
        created.append(run.id)
    if run.request != ours.request:
        raise SpotwakeError(f"The id {run.id} belongs to a different request. Choose another id.")
    return run, has_record


def _protect(blobs: Blobs, accepted: Sequence[Run], upload: Callable[[], object]) -> None:
    """Keep a concurrent deletion from removing the blobs that the accepted runs need.

    Until a run is accepted nothing refers to those blobs, so a deletion may have removed some as
    unused. `upload` is called to send missing ones again.
    """
    wanted = set(map(needs.needs_of, accepted))
    sources = sorted({source for each in wanted for source in each.uploads})

    for source in sources:
        for tries_left in reversed(range(_TRIES)):
            try:
                needs.protect(blobs, uploads.snapshot_of(source))
                break
            except _GONE:
                if not tries_left:
                    raise SpotwakeError(
                        f"The upload {source} is not stored, perhaps because the last run "
                        "that used it was deleted. Nothing was queued. Give the files' path."
                    ) from None
                upload()  # sends only what is missing
    copies = {each.prefix: each for run in accepted for each in needs.copies_of(run)}
    try:
        for copy in copies.values():
            needs.protect(blobs, copy)
        needs.protect_runs(blobs, {other for each in wanted for other in each.reads | each.awaits})
    except _GONE:
        raise SpotwakeError(
            "A run that this one reads, waits for or goes on from has just been deleted. Nothing "
            "was queued. Submit it without that run."
        ) from None
