"""Which commit a branch or tag on the Hugging Face hub stands for, settled once for a run."""

from collections.abc import Callable
from contextlib import suppress

from spotwake.model.inputs.sources import HubSource
from spotwake.model.run import Run
from spotwake.storage import paths
from spotwake.storage.blobs import Blobs, MissingBlobError


def commit_of(blobs: Blobs, run: Run, source: HubSource, look_up: Callable[[], str]) -> str:
    """Return the same commit to every attempt, node and run of a sweep: the first one found."""
    if not blobs.exists(name := _name(run, source)):
        blobs.create(name, look_up().encode())
    return blobs.read(name).decode()


def pass_on(blobs: Blobs, source: HubSource, earlier: Run, later: Run) -> None:
    """Have the later run read the commit that the earlier one did, if it has read any."""
    with suppress(MissingBlobError):
        blobs.create(_name(later, source), blobs.read(_name(earlier, source)))


def _name(run: Run, source: HubSource) -> str:
    branch = f"{source.kind}/{source.repo}@{source.revision}"
    return paths.revision(run.revisions or paths.revisions(run.id), branch)
