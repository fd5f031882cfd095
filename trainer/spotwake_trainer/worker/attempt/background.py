"""An attempt's background tasks cannot die unseen, since each failure gives the stop signal."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from spotwake.azure.errors import first_line, is_transient
from spotwake_trainer.protocol import WATCHED_SECONDS
from spotwake_trainer.worker.attempt.stop import Stop, StoppedError, StopSignal
from spotwake_trainer.worker.claim import ReplacedError

log = logging.getLogger(__name__)

_STEADY_PAUSE_SECONDS = 5


class Task:
    """A task is a named piece of work that can be run again and again."""

    def __init__(self, name: str, work: Callable[[], None], stop: StopSignal) -> None:
        self.name = name
        self._work = work
        self._stop = stop
        self._in_an_outage = False
        self.failed = False

    def run(self) -> bool:
        """Do the work once. Return False after a lasting error, or if the claim has ended."""
        try:
            self._work()
            self._in_an_outage = False
        except StoppedError:
            pass
        except ReplacedError:
            return False
        except Exception as error:
            if not is_transient(error):
                cause = f"{type(error).__name__}: {first_line(error)}"
                reason = f"the worker's {self.name} task failed ({cause})"
                self.failed = True
                self._stop.give(Stop("task failure", reason, "worker-failed"))
                log.exception("The %s task failed (%s)", self.name, cause)
                return False
            # Training goes on while storage is out of reach.
            if not self._in_an_outage:
                log.warning("Cannot write to storage, and will keep trying: %s", error)
            self._in_an_outage = True
        return True


class WriteThrottle:
    """The throttle allows a write at most every 5 s once an attempt is two minutes old.

    Each write is paid for, and people watch an attempt closely only at its start.
    """

    def __init__(self) -> None:
        self._began = self._done = time.monotonic()

    def is_due(self) -> bool:
        at = time.monotonic()
        return at - self._began < WATCHED_SECONDS or at - self._done >= _STEADY_PAUSE_SECONDS

    def note_a_write(self) -> None:
        self._done = time.monotonic()


def start(task: Task) -> threading.Thread:
    """Run the task once, in a thread of its own."""
    thread = threading.Thread(target=task.run, name=task.name, daemon=True)
    thread.start()
    return thread


@contextmanager
def repeating(
    task: Task, pause_seconds: float, *, join: bool = True
) -> Iterator[Callable[[], None]]:
    """Repeat the task in a thread of its own, and give a function that cuts its pause short.

    With `join`, the block ends only when the task's last run has.
    """
    done, woken = threading.Event(), threading.Event()

    def repeat() -> None:
        while True:
            woken.wait(pause_seconds)
            woken.clear()
            if done.is_set() or not task.run():
                return

    thread = threading.Thread(target=repeat, name=task.name, daemon=True)
    thread.start()
    try:
        yield woken.set
    finally:
        done.set()
        woken.set()
        if join:
            thread.join()
