"""Deciding how an attempt ended, from what was seen of it."""

from collections.abc import Sequence
from dataclasses import dataclass

from spotwake.model.run import Outcome
from spotwake.model.transitions import Ending
from spotwake_trainer.worker.attempt.stop import Cause, Stop

_KILLED = 137
_OUTCOMES: dict[Cause, Outcome] = {
    "cancel": "cancelled",
    "notice": "evicted",
    "lost lock": "lost",
    "replaced": "lost",
}


@dataclass(frozen=True)
class Exit:
    """How the process of a stage ended."""

    code: int
    failure: str = ""
    """What to say ahead of the exit code, such as "the command failed:"."""
    log_tail: str = ""
    asked_to_stop: bool = False
    killed: bool = False
    """It was still running when its time to save was up."""


@dataclass(frozen=True)
class Fault:
    """What kept the worker from running a stage, or from storing a result."""

    reason: str
    final: bool = False


def decide(result: Exit | Fault | None, stops: Sequence[Stop]) -> Ending:
    """Return how the attempt ends, given its last result and the stops that came before that.

    `result` is None if a stop left no time for one. A process that was asked to stop never counts
    as a success, and nor does one that ended under a notice: a node that shuts down signals it too.
    """
    if isinstance(result, Exit) and result.code == 0:
        signalled = result.asked_to_stop or any(stop.cause == "notice" for stop in stops)
        if not signalled:
            return Ending("succeeded")
    if stops:
        cause, reason = stops[0].cause, stops[0].reason
        if cause == "stall" and isinstance(result, Exit):
            reason = f"{reason}\n{result.log_tail}"
        return Ending(_OUTCOMES.get(cause, "failed"), reason, final=cause == "budget")
    if isinstance(result, Fault):
        return Ending("failed", result.reason, result.final)
    assert result, "only a stop can leave an attempt without a result"
    hint = ", killed, most often for memory" if result.code == _KILLED else ""
    return Ending("failed", f"{result.failure} exit code {result.code}{hint}\n{result.log_tail}")
