"""Runs that were cancelled in one write, and whose records the controller has yet to write.

Whoever reads one of those records goes by this blob too, so they count as cancelled at once.
"""

from collections.abc import Callable
from contextlib import suppress

from pydantic import AwareDatetime, BaseModel

from spotwake.model import transitions, versions
from spotwake.model.run import Run
from spotwake.model.summary import Summary
from spotwake.storage import paths
from spotwake.storage.blobs import Blobs, MissingBlobError


class Cancellation(BaseModel, frozen=True):
    """It holds for one round, so neither a retry nor a new run with that id is touched."""

    round: int
    at: AwareDatetime


class Cancellations(BaseModel):
    """The blob."""

    format: int = 1
    runs: dict[str, Cancellation] = {}

    def apply_to(self, run: Run) -> None:
        found = self.runs.get(run.id)
        if found and found.round == run.round and run.submitted <= found.at:
            transitions.cancel(run, found.at)

    def shown_in(self, summary: Summary) -> Summary:
        """A summary has no round, but a retry dates it anew."""
        found = self.runs.get(summary.id)
        if found and summary.state == "queued" and summary.changed <= found.at:
            return summary.model_copy(update={"state": "cancelled", "changed": found.at})
        return summary


def read(blobs: Blobs) -> Cancellations:
    return _read(blobs)[0]


def update(blobs: Blobs, change: Callable[[dict[str, Cancellation]], None]) -> None:
    """The blob stays when it is empty, so that every write is conditional."""
    while True:
        found, etag = _read(blobs)
        change(found.runs)
        name, data = paths.CANCELLATIONS, found.model_dump_json().encode()
        if blobs.replace(name, data, etag) if etag else blobs.create(name, data):
            return


def _read(blobs: Blobs) -> tuple[Cancellations, str | None]:
    with suppress(MissingBlobError):
        data, etag = blobs.read_with_etag(paths.CANCELLATIONS)
        return versions.parse(Cancellations, data, f"The blob {paths.CANCELLATIONS}"), etag
    return Cancellations(), None
