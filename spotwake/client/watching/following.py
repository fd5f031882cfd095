"""This module keeps following runs and their logs through outages of Blob Storage and sign-in."""

import math
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from azure.core.exceptions import AzureError

from spotwake.azure.errors import explain, explained, is_outage, is_transient
from spotwake.azure.retry import Retry
from spotwake.client.sweeps import Selection
from spotwake.client.watching import nodes
from spotwake.client.watching.line_merger import LineMerger
from spotwake.errors import SpotwakeError, UnreachableError
from spotwake.model.run import Run
from spotwake.storage.blobs import Blobs
from spotwake.storage.records.runs import Runs
from spotwake.storage.streams.logs import read_log, start_of_tail
from spotwake.validation import some_of

POLL_SECONDS = 1
OUTAGE_SECONDS = 3600


def watch(blobs: Blobs, run_id: str, timeout: float | None) -> Iterator[Run]:
    """Yield the run about once a second, until it has finished or `timeout` has passed."""
    for runs in _watch(blobs, run_id, lambda blobs: [Runs(blobs).read(run_id)], timeout):
        yield runs[0]


def watch_all(blobs: Blobs, ids: Sequence[str], timeout: float | None) -> Iterator[list[Run]]:
    return _watch(blobs, some_of(list(ids), 3), Selection(ids).read_to_the_end, timeout)


def _watch(
    blobs: Blobs, name: str, read: Callable[[Blobs], list[Run]], timeout: float | None
) -> Iterator[list[Run]]:
    deadline = math.inf if timeout is None else time.monotonic() + timeout
    runs = None
    while True:
        seconds = min(OUTAGE_SECONDS, deadline - time.monotonic())
        if runs and seconds <= 0:
            return
        # A refusal on the first read is raised. A later one may be a sign-in outage, so it is
        # retried.
        retry = Retry(seconds, is_transient if runs else is_outage)
        try:
            with _explained(name, retry):
                runs = read(blobs.with_retry(retry))
        except UnreachableError:
            if runs and time.monotonic() >= deadline:
                return
            raise
        yield runs
        if all(run.finished for run in runs) or time.monotonic() >= deadline:
            return
        time.sleep(POLL_SECONDS)


def logs(
    blobs: Blobs, run_id: str, follow: bool, node: int | None, only: int | None, tail: int | None
) -> Iterator[bytes]:
    """Yield the output of every attempt, or of the attempt `only`.

    With `follow`, go on until the run, or that attempt, has ended.
    """
    first, offsets, merger = only or 1, Counter[tuple[int, int]](), LineMerger()
    retry = Retry(OUTAGE_SECONDS if follow else 0)
    retrying = blobs.with_retry(retry)
    for run in watch(blobs, run_id, None if follow else 0):
        nodes.check_number(run, node or 0)
        if only is not None and not 0 < only <= len(run.attempts):
            raise SpotwakeError(
                f"There is no attempt {only}: {run_id} has had {len(run.attempts)}."
            )
        wanted = range(run.nodes) if node is None else [node]
        attempts = run.attempts[first - 1 : only]
        with _explained(run_id, retry):
            if tail is not None:
                for each in wanted:
                    starts = start_of_tail(
                        retrying, run_id, [a.number for a in attempts], each, tail
                    )
                    offsets.update({(number, each): at for number, at in starts.items()})
                tail = None
            for attempt in attempts:
                first = attempt.number
                for each in wanted:
                    for chunk in read_log(retrying, run_id, first, offsets[first, each], each):
                        offsets[first, each] += len(chunk)
                        yield from merger.add(each, chunk) if len(wanted) > 1 else [chunk]
                if attempt.ended:
                    yield from merger.finish()
        if only and attempts[0].ended:
            return
    yield from merger.finish()


@contextmanager
def _explained(run_id: str, retry: Retry) -> Iterator[None]:
    with explained(f"read the run {run_id}"):
        try:
            yield
        except AzureError as error:
            if retry.seconds <= 0 or not retry.when(error):
                raise
            raise UnreachableError(
                f"Cannot follow the run {run_id}: {explain(error)} The run itself is not affected."
            ) from error
