"""`decide` derives an attempt's ending on this node from its exit code, faults and stops."""

from collections.abc import Sequence
from dataclasses import dataclass

from spotwake.model.codes import EndingCode
from spotwake.model.run import Ending, Outcome
from spotwake_trainer.worker.attempt.stop import Cause, Stop

_BROKEN_PIPE, _KILLED, _TERMINATED = 120, 137, 143
_OUTCOMES: dict[Cause, Outcome] = {
    "cancel": "cancelled",
    "notice": "evicted",
    "move": "evicted",
    "peer stop": "evicted",
    "lost lock": "lost",
    "replaced": "lost",
}


@dataclass(frozen=True)
class Exit:
    """An exit says how the process of a stage ended."""

    code: int
    failure: str = ""
    """This text precedes the exit code in the reason, such as "the command failed:"."""
    log_tail: str = ""
    asked_to_stop: bool = False
    killed: bool = False
    """The process was still running when its time to save was up."""
    orphan_crashed: bool = False
    final: bool = False
    """Another attempt would fail in the same way."""
    failure_code: EndingCode = "command-failed"

    @property
    def is_orderly(self) -> bool:
        """Return whether the exit code shows a deliberate exit, and not a crash or a signal."""
        return self.code not in (1, _BROKEN_PIPE) and self.code <= 128 and not self.orphan_crashed

    @property
    def is_a_wrappers(self) -> bool:
        """Return whether the exit code is a wrapper's, which hides how the training ended.

        A wrapper script dies of SIGTERM, and torchrun exits 1 however its ranks have ended.
        """
        is_torchruns = self.code == 1 and "SignalException" in self.log_tail
        return is_torchruns or (self.code == _TERMINATED and not self.orphan_crashed)


@dataclass(frozen=True)
class Fault:
    """A fault is what kept the worker from running a stage, or from storing a result."""

    reason: str
    code: EndingCode
    final: bool = False


def decide(result: Exit | Fault | None, stops: Sequence[Stop]) -> Ending:
    """Return how the attempt ends, given its last result and the stops that came before that.

    `result` is None if a stop left no time for one. A process that was asked to stop never counts
    as a success, and nor does one that ended under a notice: a node that shuts down signals it too.
    """
    if isinstance(result, Exit) and result.code == 0:
        signalled = result.asked_to_stop or any(
            stop.cause in ("notice", "wrong resume") for stop in stops
        )
        if not signalled:
            return Ending("succeeded")
    if stops:
        cause, reason = stops[0].cause, stops[0].reason
        if cause == "stall" and isinstance(result, Exit):
            reason = f"{reason}\n{result.log_tail}"
        is_own_doing = stops[0].code == "worker-signalled"
        outcome: Outcome = "failed" if is_own_doing else _OUTCOMES.get(cause, "failed")
        return Ending(outcome, reason, stops[0].code, final=cause in ("budget", "wrong resume"))
    if isinstance(result, Fault):
        return Ending("failed", result.reason, result.code, result.final)
    assert result, "only a stop can leave an attempt without a result"
    hint = ", killed, most often for memory" if result.code == _KILLED else ""
    reason = f"{result.failure} exit code {result.code}{hint}\n{result.log_tail}"
    return Ending("failed", reason, result.failure_code, result.final)
