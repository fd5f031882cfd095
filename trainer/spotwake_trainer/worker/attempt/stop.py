"""One signal tells an attempt to stop, whatever the cause."""

import math
import threading
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from spotwake.model.codes import EndingCode
from spotwake.model.run import now
from spotwake_trainer.worker.node.eviction_notices import FROM_THE_COMMAND, Notices

Cause = Literal[
    "cancel",
    "notice",
    "move",
    "lost lock",
    "replaced",
    "budget",
    "resources",
    "wrong resume",
    "stall",
    "task failure",
    "peer stop",
    "peer loss",
]

WRAP_UP_SECONDS = 4
"""This much of a notice is kept back to record the attempt's end and release the message."""

# The command gets this long to save. It is short if another worker may start any moment or the
# command is unlikely to answer, and 0 if a save would be useless or exceed the pod's limits.
_GRACE_SECONDS: dict[Cause, float] = {
    "cancel": 120,
    "notice": 120,
    "move": 120,
    "budget": 120,
    "task failure": 120,
    "peer stop": 120,
    "lost lock": 5,
    "stall": 5,
    "peer loss": 3,
    "replaced": 0,
    "resources": 0,
    "wrong resume": 0,
}


@dataclass(frozen=True)
class Stop:
    """A stop is a reason to end the attempt before its command has finished."""

    cause: Cause
    reason: str
    code: EndingCode

    @property
    def allows_a_save(self) -> bool:
        return _GRACE_SECONDS[self.cause] >= _GRACE_SECONDS["notice"]


_SIGNALLED = Stop(
    "notice",
    "the command sent SIGTERM to spotwake's worker, as `pkill python` does. Have it end its own "
    "processes by their ids, as with `kill $!`",
    "worker-signalled",
)


class StoppedError(Exception):
    """Some work was aborted because of the stop signal."""


class StopSignal:
    """The signal holds the causes for stopping. Any thread may add one, and none is taken back.

    `poll` is called on each read of `stops`, and yields further causes from the current state.
    """

    def __init__(self, notices: Notices, poll: Callable[[], Iterable[Stop]]) -> None:
        self._notices = notices
        self._poll = poll
        self._given: dict[Cause, Stop] = {}
        self._kill_at = math.inf
        self.first_given: datetime | None = None
        self._lock = threading.Lock()

    def give(self, stop: Stop) -> None:
        with self._lock:
            self._given.setdefault(stop.cause, stop)
            self.first_given = self.first_given or now()
            self._kill_at = min(self._kill_at, time.monotonic() + _GRACE_SECONDS[stop.cause])

    @property
    def stops(self) -> list[Stop]:
        """Return every cause so far, the earliest first."""
        for stop in self._poll():
            self.give(stop)
        if notice := self._notices.notice:
            evicted = Stop("notice", f"evicted ({notice.cause})", "evicted")
            self.give(_SIGNALLED if notice.cause == FROM_THE_COMMAND else evicted)
        with self._lock:
            return list(self._given.values())

    def has(self, cause: Cause) -> bool:
        return any(stop.cause == cause for stop in self.stops)

    @property
    def seconds_to_store(self) -> float:
        """Return how long uploads may go on. A Preempt event can shorten SIGTERM's grace period."""
        return 0 if self.has("replaced") else self._notices.seconds_left - WRAP_UP_SECONDS

    @property
    def seconds_to_save(self) -> float:
        """Return how long the command may go on before it is killed."""
        return min(self.seconds_to_store, self._kill_at - time.monotonic())

    def raise_if_given(self) -> None:
        if self.stops:
            raise StoppedError

    def raise_if_out_of_time(self) -> None:
        if self.seconds_to_store <= 0:
            raise StoppedError
