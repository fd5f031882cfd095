"""This module works out what a new run takes from other runs, and which of them it waits for."""

import logging
import secrets
from collections.abc import Sequence

from spotwake.client.submitting import starting_from
from spotwake.errors import SpotwakeError
from spotwake.model import transitions
from spotwake.model.fields.run_ids import run_and_checkpoint
from spotwake.model.inputs import sources
from spotwake.model.request import Request
from spotwake.model.run import Run
from spotwake.storage import paths, revisions
from spotwake.storage.records.runs import Runs, UnknownRunError
from spotwake.storage.snapshots import copies, outputs

log = logging.getLogger(__name__)


class Chain:
    """A Chain holds the runs that a request names, as they were when the Chain was made."""

    def __init__(self, runs: Runs, request: Request) -> None:
        """Read the named runs, and refuse inputs that cannot work. Nothing is stored yet."""
        self._runs, self._request = runs, request
        self._origin: Run | None = None
        self._checkpoint: int | None = None
        if request.start_from:
            origin, self._checkpoint = run_and_checkpoint(request.start_from)
            self._origin = self._read("start_from", origin)
        # The checkpoint that a run goes on from was trained with these very files.
        given = self._origin.copies if self._origin else {}
        self._kept = {each: given[each] for each in request.inputs.values() if each in given}
        self._to_copy: dict[str, Run] = {}
        self.awaits: list[str] = []
        for name, address in request.inputs.items():
            if address.startswith(sources.RUN) and address not in self._kept:
                self._add_an_input(f"inputs.{name}", address)

    def fill_in(self, run: Run) -> None:
        """Copy the checkpoints that `run` starts from or reads, and record the copies in `run`.

        Inputs from runs that have succeeded, or have yet to finish, are not copied.
        """
        blobs, addresses = self._runs.blobs, self._request.inputs.values()
        if self._origin:
            first = starting_from.first_checkpoint(blobs, self._origin, self._checkpoint, run)
            transitions.begin_with(run, [first])
        run.copies = self._kept | {
            address: copies.copy_the_checkpoint(blobs, source, run.id, source.nodes)
            for address, source in self._to_copy.items()
        }
        on_the_hub = [each for each in addresses if each.startswith(sources.HUB)]
        if on_the_hub or (run.sweep and self._request.requirements):
            # The name has a random part, since the id may have belonged to a deleted run.
            run.revisions = paths.revisions(f"{run.id}-{secrets.token_hex(4)}")
        if self._origin:
            for address in on_the_hub:
                revisions.copy_pin(blobs, sources.hub_source(address), self._origin, run)

    def _add_an_input(self, key: str, address: str) -> None:
        wanted = sources.run_source(address)
        source = self._read(key, wanted.run)
        if not source.finished:
            self.awaits.append(source.id)
        elif source.state == "succeeded":
            outputs.as_an_input(self._runs.blobs, source, checkpoint=wanted.checkpoint)
        elif wanted.checkpoint:
            # The source can be retried, and would then delete this checkpoint.
            source.require_a_checkpoint()
            log.warning("%s: the run %s (%s) has not succeeded.", key, source.id, source.state)
            self._to_copy[address] = source
        else:
            raise SpotwakeError(
                f"{key}: the run {source.id} ({source.state}) has not succeeded, so its outputs "
                f"may be half-done. Retry it, or take its last save: run://{source.id}/checkpoint."
            )

    def _read(self, key: str, run_id: str) -> Run:
        try:
            return self._runs.read(run_id)
        except UnknownRunError as error:
            raise SpotwakeError(f"{key}: {error}") from None


def share(first: Run, others: Sequence[Run]) -> None:
    """Give a sweep's other runs the checkpoints, copied inputs and revisions of its first run."""
    for run in others:
        transitions.begin_with(run, first.checkpoints)
        run.copies, run.revisions = first.copies, first.revisions
