"""One blob lists the runs that were cancelled in one write, until their records are written.

Whoever reads one of those records applies this blob too, so they count as cancelled at once.
A copy stands in for the blob if that is damaged, since the runs would otherwise train after all.
"""

from collections.abc import Callable

from pydantic import AwareDatetime, BaseModel

from spotwake.errors import SpotwakeError
from spotwake.model import transitions
from spotwake.model.formats import versions
from spotwake.model.run import Run
from spotwake.model.summary import Summary
from spotwake.storage import paths
from spotwake.storage.blobs import Blobs, MissingBlobError


class Cancellation(BaseModel, frozen=True):
    """A cancellation holds for one round, so it touches no retry, and no new run with that id."""

    round: int
    at: AwareDatetime


class Cancellations(BaseModel):
    """This is the content of the blob: the pending cancellations, by the ids of their runs."""

    format: int = 1
    runs: dict[str, Cancellation] = {}

    def apply_to(self, run: Run) -> None:
        found = self.runs.get(run.id)
        if found and found.round == run.round and run.submitted <= found.at:
            transitions.cancel(run, found.at)

    def shown_in(self, summary: Summary) -> Summary:
        """Return a queued run's summary as cancelled, unless it changed after the cancellation."""
        found = self.runs.get(summary.id)
        if found and summary.state == "queued" and summary.changed <= found.at:
            return summary.model_copy(update={"state": "cancelled", "changed": found.at})
        return summary


def read(blobs: Blobs) -> Cancellations:
    return _read(blobs)[0]


def update(blobs: Blobs, change: Callable[[dict[str, Cancellation]], None]) -> None:
    """Change the pending cancellations. An empty blob stays, so that every write is conditional."""
    while True:
        found, etag = _read(blobs)
        change(found.runs)
        name, data = paths.CANCELLATIONS, found.model_dump_json().encode()
        blobs.write(paths.CANCELLATIONS_COPY, data)
        if blobs.replace(name, data, etag) if etag else blobs.create(name, data):
            return


def _read(blobs: Blobs) -> tuple[Cancellations, str | None]:
    try:
        data, etag = blobs.read_with_etag(paths.CANCELLATIONS)
    except MissingBlobError:
        return Cancellations(), None
    return _parsed(data) or _read_the_copy(blobs), etag


def _read_the_copy(blobs: Blobs) -> Cancellations:
    try:
        found = _parsed(blobs.read(paths.CANCELLATIONS_COPY))
    except MissingBlobError:  # the copy is written first, so nothing has been cancelled
        return Cancellations()
    if not found:
        raise SpotwakeError(
            f"The blobs {paths.CANCELLATIONS} and {paths.CANCELLATIONS_COPY} are damaged, so it is "
            "not known which sweeps are cancelled. Delete both, and cancel those sweeps again."
        )
    return found


def _parsed(data: bytes) -> Cancellations | None:
    """Return a blob's content, or None if it is damaged. Only a later format is an error."""
    try:
        found = versions.parse(Cancellations, data, f"The blob {paths.CANCELLATIONS}")
    except versions.LaterFormatError:
        raise
    except SpotwakeError:
        return None
    return found if "runs" in found.model_fields_set else None
