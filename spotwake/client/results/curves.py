"""This module reads the metrics of runs, once or as they grow."""

import time
from collections.abc import Iterator, Sequence

from spotwake.azure.errors import explained
from spotwake.azure.retry import Retry
from spotwake.client.results.metric_history import Curve, History
from spotwake.client.watching import following
from spotwake.model import migrations
from spotwake.model.formats.metrics import Batch
from spotwake.model.run import Attempt, Run
from spotwake.parallel import in_parallel
from spotwake.storage.blobs import Blobs
from spotwake.storage.records.runs import Runs
from spotwake.storage.streams.metrics import parts_by_attempt, read_batches

Curves = dict[str, dict[str, Curve]]
"""Curves are keyed by a run's id, and then by a metric's name."""

PAUSE_SECONDS = 4


def of_run(blobs: Blobs, run_id: str) -> dict[str, dict[int, float]]:
    with explained(f"read the metrics of {run_id}"):
        return dict(_Reader().refresh(blobs, Runs(blobs).read(run_id)))


def by_attempt(blobs: Blobs, run_id: str) -> dict[int, dict[str, Curve]]:
    with explained(f"read the metrics of {run_id}"):
        run, parts, found = Runs(blobs).read(run_id), parts_by_attempt(blobs, run_id), {}
        for attempt in run.attempts:
            history = History()
            if attempt.number not in parts:
                history.add(_from_the_record(run, attempt))
            for part in parts.get(attempt.number, []):
                for batch, _ in read_batches(blobs, part, 0):
                    history.add(batch)
            found[attempt.number] = history.curves()
        return found


def watch(blobs: Blobs, ids: Sequence[str]) -> Iterator[Curves]:
    readers: dict[str, _Reader] = {}
    retrying = blobs.with_retry(Retry())

    def refresh(run: Run) -> tuple[str, dict[str, Curve]]:
        return run.id, readers.setdefault(run.id, _Reader()).refresh(retrying, run)

    for runs in following.watch_all(blobs, [ids] if isinstance(ids, str) else ids, None):
        with explained("read the metrics"):
            found = dict(in_parallel(refresh, runs))
        yield found
        if not all(run.finished for run in runs):
            time.sleep(PAUSE_SECONDS)


class _Reader:
    """A _Reader keeps one run's metrics, and each `refresh` downloads only what is new."""

    def __init__(self) -> None:
        self._history, self._attempt = History(), 0
        self._offsets: dict[str, int] = {}
        self._sizes: dict[str, int] = {}
        self._seen: Run | None = None

    def refresh(self, blobs: Blobs, run: Run) -> dict[str, Curve]:
        # Metrics are stored before the record is final, and a queued run adds none.
        if run.attempts and (run.state == "running" or run != self._seen):
            self._read(blobs, run)
        self._seen = run
        return self._history.curves()

    def _read(self, blobs: Blobs, run: Run) -> None:
        parts = parts_by_attempt(blobs, run.id)
        earlier = (part for number in parts if number < self._attempt for part in parts[number])
        # A worker that was presumed dead can still append to its attempt. Its values must not
        # replace a later attempt's, so the history is then read again in order.
        if any(self._sizes.get(part.name, 0) < part.size for part in earlier):
            self._history, self._attempt, self._offsets = History(), 0, {}
        for attempt in run.attempts[max(0, self._attempt - 1) :]:
            self._attempt = attempt.number
            if attempt.number not in parts:
                self._history.add(_from_the_record(run, attempt))
            for part in parts.get(attempt.number, []):
                for batch, end in read_batches(blobs, part, self._offsets.get(part.name, 0)):
                    self._history.add(batch)
                    self._offsets[part.name] = end
                self._sizes[part.name] = part.size


def _from_the_record(run: Run, attempt: Attempt) -> Batch:
    """Return the metrics of an attempt that has stored no blob of them."""
    losses = [each.model_dump() for each in run.losses]
    return Batch(**migrations.metrics_batch(losses, attempt.number, attempt.first_step or 0))
