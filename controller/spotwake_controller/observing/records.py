"""This module reads many runs' records at once, and sets aside those that are gone or damaged."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from datetime import timedelta

from spotwake.errors import SpotwakeError
from spotwake.model.run import Run, now
from spotwake.parallel import in_parallel
from spotwake.scheduling import deadlines
from spotwake.scheduling.order import entry_of
from spotwake.storage import paths
from spotwake.storage.blobs import MissingBlobError
from spotwake.storage.records.runs import Runs, UnknownRunError
from spotwake.validation import some_of

RUN_ERRORS = (SpotwakeError, LookupError, ArithmeticError, ValueError, TypeError, AssertionError)
"""One run's record can cause these errors, by being unreadable or by making no sense."""

# A run whose record and heartbeats have not been written for this long has no worker left.
_ABANDONED = timedelta(minutes=5)


class RecordReader:
    """A record reader remembers which runs it could not read, so that scheduling skips them."""

    def __init__(self, runs: Runs) -> None:
        self._runs = runs
        self._gone: set[str] = set()
        self._unreadable: set[str] = set()

    @property
    def set_aside(self) -> set[str]:
        """Return the runs that were deleted or unreadable when they were last read."""
        return self._gone | self._unreadable

    @property
    def faults(self) -> list[str]:
        said = (
            f"it cannot read the record of {some_of(sorted(self._unreadable))}, so it schedules "
            "only the other runs. `spotwake status` says why, and `spotwake delete` removes a "
            "damaged run"
        )
        return [said] if self._unreadable else []

    def read(self, run_ids: Sequence[str]) -> list[Run]:
        """Return those of the runs that can be read."""
        return list(filter(None, in_parallel(self._read_one, dict.fromkeys(run_ids))))

    def forget_all_but(self, run_ids: Collection[str]) -> None:
        self._gone.intersection_update(run_ids)
        self._unreadable.intersection_update(run_ids)

    def may_hide_a_worker(self) -> bool:
        """Return whether a pod may be training one of the runs that cannot be read."""
        return any(in_parallel(self._is_being_written, list(self._unreadable)))

    def _read_one(self, run_id: str) -> Run | None:
        try:
            run = self._runs.read(run_id)
            # A pass derives these from every run, so an odd one has to fail here.
            entry_of(run)
            deadlines.facts_of(run)
        except UnknownRunError:
            self._unreadable.discard(run_id)
            self._gone.add(run_id)
            return None
        except RUN_ERRORS:
            self._unreadable.add(run_id)
            return None
        self._gone.discard(run_id)
        self._unreadable.discard(run_id)
        return run

    def _is_being_written(self, run_id: str) -> bool:
        blobs = self._runs.blobs.listing(paths.heartbeats(run_id))
        with suppress(MissingBlobError, SpotwakeError):
            blobs.append(self._runs.blobs.describe(paths.record(run_id)))
        return any(now() - blob.modified < _ABANDONED for blob in blobs)
