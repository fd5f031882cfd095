"""This module reads and cancels several runs at once.

The id of a run in a sweep is the sweep's id, a hyphen and a number.
"""

import logging
import re
from collections.abc import Iterable
from functools import partial

from spotwake.errors import SpotwakeError
from spotwake.model import transitions
from spotwake.model.lanes import tickets
from spotwake.model.run import Run
from spotwake.parallel import many_at_once
from spotwake.storage import paths
from spotwake.storage.blobs import Blobs
from spotwake.storage.controller_report import current_report
from spotwake.storage.records import cancellations
from spotwake.storage.records.cancellations import Cancellation, Cancellations
from spotwake.storage.records.runs import Runs, UnknownRunError

log = logging.getLogger(__name__)

_MOST_ONE_BY_ONE = 50


class Selection:
    """A Selection holds the runs that some ids of runs or sweeps name."""

    def __init__(self, ids: Iterable[str]) -> None:
        self._ids = list(dict.fromkeys(ids))
        self._cached: dict[str, tuple[str, Run | None]] = {}
        self._last_seen: dict[str, Run] = {}
        self._expected: dict[str, str] = {}

    def read_to_the_end(self, blobs: Blobs) -> list[Run]:
        """Return the runs. Once all have finished, add their sweeps' deleted or unreadable runs.

        Unless such a run was seen to finish, it is returned as failed, so that a sweep never seems
        to have succeeded because a run of it has been deleted or damaged.
        """
        runs = self.read(blobs)
        self._last_seen |= {run.id: run for run in runs}
        if not all(run.finished for run in runs):
            return runs
        present = {run.id for run in runs}
        return runs + [self._stand_in(each) for each in sorted(self._expected.keys() - present)]

    def read(self, blobs: Blobs) -> list[Run]:
        """Return the runs. A later call downloads only the runs that may have changed."""
        runs = Runs(blobs)
        listed = many_at_once(partial(_candidates, blobs), self._ids)
        etags = {run_id: etag for found in listed for run_id, etag in found.items()}
        changed = [each for each, etag in etags.items() if not self._is_cached(each, etag)]
        for run_id, run in zip(changed, read_all(runs, changed) if changed else [], strict=True):
            self._cached[run_id] = (etags[run_id], run)
        named: dict[str, Run] = {}
        for given, found in zip(self._ids, listed, strict=True):
            readable = filter(None, (self._cached[each][1] for each in found))
            own = [run for run in readable if given in (run.id, run.sweep)]
            if own and own[0].sweep == given:
                unreadable = [each for each in found if not self._cached[each][1]]
                self._expected |= dict.fromkeys(_ids_in_the_sweep(own, unreadable), given)
            # If the id names nothing, `runs.read` raises the error that says so.
            named |= {run.id: run for run in own or [runs.read(given)]}
        return list(named.values())

    def cancel(self, blobs: Blobs) -> list[Run]:
        """Cancel the unfinished runs, and return all of the runs.

        Held runs are cancelled first. Otherwise the controller would give each slot that came free
        to the next of them.
        """

        def one(run: Run) -> Run:
            # A record is read after its ETag was listed, so the write is safe with that ETag.
            seen = (run, self._cached[run.id][0]) if run.id in self._cached else None
            return Runs(blobs, Cancellations()).update(
                run.id, lambda run: transitions.cancel(run, blobs.clock.now()), seen
            )

        chosen = self.read(blobs)
        held = list(filter(tickets.is_held, chosen))
        together = [run for run in held if run.sweep]
        # Without a controller, nobody would write these runs' records afterwards.
        if len(together) > _MOST_ONE_BY_ONE and current_report(blobs):
            at = blobs.clock.now()
            # The timestamp must not precede the run's own, which came from another clock.
            news = {
                run.id: Cancellation(round=run.round, at=max(at, run.changed, run.submitted))
                for run in together
            }
            cancellations.update(blobs, lambda pending: pending.update(news))
            for run in together:
                Cancellations(runs={run.id: news[run.id]}).apply_to(run)
        held = [run for run in held if not run.finished]
        admitted = [run for run in chosen if not (run.finished or tickets.is_held(run))]
        done = {run.id: run for some in (held, admitted) for run in many_at_once(one, some)}
        return [done.get(run.id, run) for run in chosen]

    def _stand_in(self, run_id: str) -> Run:
        if (seen := self._last_seen.get(run_id)) and seen.finished:
            return seen
        run = Run(id=run_id, request=None, sweep=self._expected[run_id])
        reason = "its record is gone or cannot be read, so it is not known to have succeeded"
        transitions.fail(run, "unreadable", reason, run.changed)
        return run

    def _is_cached(self, run_id: str, etag: str) -> bool:
        """Return whether the cached run has this ETag and no workers, whose heartbeats change."""
        known, run = self._cached.get(run_id, (None, None))
        return known == etag and not (run and run.seats)


def read_all(runs: Runs, ids: Iterable[str]) -> list[Run | None]:
    """Read the runs in parallel, giving None for one that is deleted or unreadable.

    One bad record must not keep the other runs from being shown or cancelled.
    """

    runs = Runs(runs.blobs, cancellations.read(runs.blobs))

    def read(run_id: str) -> Run | None:
        try:
            return runs.read(run_id)
        except UnknownRunError:  # it has just been deleted
            return None
        except SpotwakeError:
            log.warning("This leaves out the run %r, whose record cannot be read.", run_id)
            return None

    return many_at_once(read, ids)


def ids_of(sweep: str, size: int) -> list[str]:
    return [f"{sweep}-{number:0{len(str(size))}}" for number in range(1, size + 1)]


def _ids_in_the_sweep(known: list[Run], unreadable: list[str]) -> list[str]:
    """Return the ids that a sweep was submitted with, as far as its remaining runs show them."""
    sweep, size = known[0].sweep or "", known[0].sweep_size
    if size:
        return ids_of(sweep, size)
    last = max(run.id for run in known).rpartition("-")[2]
    return [f"{sweep}-{number:0{len(last)}}" for number in range(1, int(last) + 1)] + unreadable


def require_the_same_size(runs: Runs, sweep: str, size: int) -> None:
    """Refuse a sweep whose id was used for one of another size, which has other runs' ids."""
    names, ours = runs.blobs.names(f"{paths.REQUESTS}{sweep}-"), set(ids_of(sweep, size))
    numbered = [each for each in map(paths.run_of_record, names) if is_numbered(each, sweep)]
    for run_id in sorted(numbered, key=lambda each: each in ours):
        try:
            earlier = runs.as_accepted(run_id)
        except SpotwakeError:  # it is damaged, or is being deleted
            continue
        if earlier and earlier.sweep == sweep:
            if run_id in ours and earlier.sweep_size in (None, size):
                return
            had = f"{earlier.sweep_size} runs" if earlier.sweep_size else "another size"
            raise SpotwakeError(
                f"The id {sweep} belongs to a different request: a sweep of {had}, where this one "
                f"has {size}. Choose another id, and give the grid only the values that are new."
            )


def exists(blobs: Blobs, sweep: str) -> bool:
    ids = list(_candidates(blobs, sweep))  # any of them can have been deleted
    batches = (read_all(Runs(blobs), some) for some in (ids[:1], ids[1:]))
    return any(run and run.sweep == sweep for batch in batches for run in batch)


def _candidates(blobs: Blobs, given: str) -> dict[str, str]:
    """Return the ETags, by id, of the records that `given` may name.

    That is the record with this very id if there is one, and otherwise each whose id is `given`
    with a number.
    """
    listed = blobs.listing(paths.record(given).removesuffix(".json"))
    etags = {paths.run_of_record(blob.name): blob.etag for blob in listed}
    if given in etags:
        return {given: etags[given]}
    return {each: etag for each, etag in etags.items() if is_numbered(each, given)}


def is_numbered(run_id: str, given: str) -> bool:
    return re.fullmatch(rf"{re.escape(given)}-\d+", run_id) is not None
