"""A task group does an attempt's preparations at once, and reports which one it waits for."""

import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from types import TracebackType
from typing import Self

from spotwake.model.run import Activity
from spotwake_trainer.worker.attempt.stop import StoppedError, StopSignal


class TaskGroup:
    """Each task gets a thread. The block ends once all have ended, and raises the first failure.

    The record shows one activity at a time: that of the earliest task that is still at work.
    """

    def __init__(self, stop: StopSignal, begin: Callable[[Activity], None]) -> None:
        self._stop, self._begin = stop, begin
        self._tasks: list[tuple[Activity, Future[None]]] = []
        self._failures: list[BaseException] = []
        self.shown_by_ns: dict[Activity, int] = {}
        """This maps each activity to a Unix time just after its recorded start, in nanoseconds."""

    def __enter__(self) -> Self:
        return self

    def start(self, activity: Activity, task: Callable[[], None]) -> Future[None]:
        def run() -> None:
            try:
                task()
            except BaseException as error:
                self._failures.append(error)
                raise

        future = ThreadPoolExecutor(1, activity).submit(run)
        self._tasks.append((activity, future))
        return future

    def raise_if_one_has_failed(self) -> None:
        if self._failures:
            raise StoppedError

    def raise_if_useless(self) -> None:
        self.raise_if_one_has_failed()
        self._stop.raise_if_given()

    def __exit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self._failures += filter(None, [error])
        is_going_well = True
        for activity, future in self._tasks:
            if is_going_well and not self._stop.stops:
                self._begin(activity)
                self.shown_by_ns.setdefault(activity, time.time_ns())
            is_going_well &= future.exception() is None
        if self._failures:
            # Prefer a real error to the StoppedErrors that it caused in the other tasks.
            raise min(self._failures, key=lambda each: isinstance(each, StoppedError))
