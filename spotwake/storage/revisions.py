"""This module pins a branch or tag on the Hugging Face hub to one commit for a whole run."""

from collections.abc import Callable
from contextlib import suppress

from spotwake.model.inputs.sources import HubSource
from spotwake.model.run import Run
from spotwake.storage import paths
from spotwake.storage.blobs import Blobs, MissingBlobError


def commit_of(blobs: Blobs, run: Run, source: HubSource, look_up: Callable[[], str]) -> str:
    """Return the commit that a run's hub source is pinned to, and pin it if it is not yet.

    The first commit that is stored wins, so every attempt, node and run of a sweep gets the same.
    """
    if not blobs.exists(name := _name(run, source)):
        blobs.create(name, look_up().encode())
    return blobs.read(name).decode()


def copy_pin(blobs: Blobs, source: HubSource, earlier: Run, later: Run) -> None:
    """Pin the later run to the same commit as the earlier run, if that has pinned one."""
    with suppress(MissingBlobError):
        blobs.create(_name(later, source), blobs.read(_name(earlier, source)))


def _name(run: Run, source: HubSource) -> str:
    branch = f"{source.kind}/{source.repo}@{source.revision}"
    return paths.revision(run.revisions or paths.revisions(run.id), branch)
