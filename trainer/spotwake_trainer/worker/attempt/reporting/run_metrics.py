"""One thread stores an attempt's metrics. Unlike the other tasks, it never stops a training."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from spotwake.azure.errors import first_line, is_transient
from spotwake_trainer.worker.attempt.folders import Folders
from spotwake_trainer.worker.attempt.reporting.status import StatusReporter
from spotwake_trainer.worker.attempt.stop import StopSignal
from spotwake_trainer.worker.claim import Claim
from spotwake_trainer.worker.metrics.collector import Collector

_LOOK_SECONDS = 1
_BEFORE_A_SAVE_SECONDS, _AT_THE_END_SECONDS = 5, 120
# Under a notice, the metrics are awaited only this long, before the last save and again after it.
_HURRIED_SECONDS = 0.5


class MetricsKeeper:
    """The keeper stores the metrics every few seconds, before each checkpoint, and at the end."""

    def __init__(
        self, claim: Claim, folders: Folders, stop: StopSignal, status: StatusReporter
    ) -> None:
        self._claim, self._stop, self._status = claim, stop, status
        roots = [folders.work, folders.checkpoint, folders.output]
        self._collector = Collector(
            claim, folders.progress, roots, partial(status.warn, "metrics-incomplete")
        )
        self._woken, self._looked = threading.Event(), threading.Event()
        self._asked = self._tried = self._stored = 0
        self._problem: str | None = None
        self._is_over = False

    @contextmanager
    def keeping(self) -> Iterator[None]:
        threading.Thread(target=self._work, name="metrics", daemon=True).start()
        try:
            yield
        finally:
            self._store_the_rest()

    def add_a_system_sample(self, values: dict[str, float]) -> None:
        self._collector.add_a_system_sample(values)

    def hurry(self) -> int:
        """Ask the thread to store all values so far, and return this request's number at once."""
        self._asked += 1
        self._woken.set()
        return self._asked

    def store_before_a_save(self) -> None:
        """Store the values ahead of a checkpoint, since its steps are never trained again."""
        turn, started = self.hurry(), time.monotonic()
        while self._tried < turn and not (self._is_over or self._claim.replaced):
            most = _HURRIED_SECONDS if self._stop.has("notice") else _BEFORE_A_SAVE_SECONDS
            if time.monotonic() - started > most:
                return
            self._wait_for_a_look()

    def _store_the_rest(self) -> None:
        turn, started = self.hurry(), time.monotonic()
        while self._stored < turn and not (self._is_over or self._claim.replaced):
            most = _AT_THE_END_SECONDS if self._stop.seconds_to_store > 0 else _HURRIED_SECONDS
            if time.monotonic() - started > most:
                self._give_up(self._problem or "there was no time left")
            self._wait_for_a_look()
        self._is_over = True
        self._woken.set()

    def _wait_for_a_look(self) -> None:
        self._looked.wait(0.05)
        self._looked.clear()

    def _work(self) -> None:
        status, collector = self._status, self._collector
        while not (self._is_over or self._claim.replaced):
            self._woken.clear()
            turn = self._asked
            restored = None if status.ignored_the_checkpoint else status.restored
            taken = restored.taken if restored and not restored.logs_only else None
            collector.saved = taken.timestamp() if taken else 0
            try:
                collector.collect(everything=turn > self._stored)
                status.event_metrics = dict(collector.newest)
                self._stored, self._problem = turn, None
            except Exception as error:
                self._problem = f"{type(error).__name__}: {first_line(error)}"
                if not is_transient(error):
                    self._give_up(self._problem)
            self._tried = turn
            self._looked.set()
            self._woken.wait(_LOOK_SECONDS)

    def _give_up(self, why: str) -> None:
        self._status.warn(
            "metrics-incomplete",
            f"Not all of attempt {self._claim.number}'s metrics are stored: {why}",
        )
        self._is_over = True
