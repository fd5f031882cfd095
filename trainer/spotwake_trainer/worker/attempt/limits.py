"""A request limits a run's time, its money, and how long it may make no progress."""

from collections.abc import Hashable
from datetime import datetime

from spotwake.durations import duration
from spotwake.model.run import Run
from spotwake_trainer.protocol import Progress
from spotwake_trainer.worker.attempt.stop import Stop

# Slower than this share of its best pace, a run counts as making no progress.
_CRAWL = 1 / 100
_TIMEOUTS_WITHOUT_STORING = 24
_DAY = 24 * 3600


def over_budget(run: Run, at: datetime) -> Stop | None:
    """Return a stop if the run has reached `max_runtime` or `max_cost`, or long stored nothing."""
    assert run.request
    used = [
        (each, each.seconds if each.ended else (at - each.started).total_seconds())
        for each in run.this_round
    ]
    remedy = "`spotwake retry` goes on from its last checkpoint, and renews this limit"
    if (most := run.request.max_runtime) and sum(seconds for _, seconds in used) >= most:
        return Stop("budget", f"stopped at its max_runtime of {most:g} s; {remedy}", "max-runtime")
    if most := run.request.max_cost:
        paid = [(machine, seconds) for each, seconds in used for machine in each.machines]
        paid += [(wait.machine, wait.seconds) for wait in run.waits if wait.round == run.round]
        dearest, cost = max(run.prices.values(), default=0), 0.0
        for machine, seconds in paid:
            hourly = run.prices.get(machine.pool, dearest) * machine.share if machine else dearest
            cost += hourly * seconds / 3600
        if cost >= most:
            return Stop("budget", f"stopped at its max_cost of ${most:g}; {remedy}", "max-cost")
    if (most := _longest_without_storing(run)) and _seconds_without_storing(run, at) >= most:
        symptom = "with no new checkpoint or output. Have it save"
        if "training" not in run.attempts[-1].activities:
            symptom = "before its command had started. Make its inputs and requirements quicker"
        reason = f"stopped after {duration(most)} {symptom}, or raise its stall_timeout; {remedy}"
        return Stop("budget", reason, "stalled")
    return None


def _longest_without_storing(run: Run) -> float:
    """Return how long a run may store nothing, or 0 for no limit. Printing does not reset it."""
    timeout = run.request.stall_timeout if run.request else 0
    return timeout and max(_DAY, _TIMEOUTS_WITHOUT_STORING * timeout)


def _seconds_without_storing(run: Run, at: datetime) -> float:
    if run.state != "running":
        return 0
    began = run.attempts[-1].activities.get("training") or run.attempts[-1].started
    stored = filter(None, [*run.checkpoints, run.attempts[-1].outputs])
    return (at - max([began, *(each.taken for each in stored if each.taken)])).total_seconds()


class Watchdog:
    """The watchdog detects a stall, by the helper's steps if any, or else by output and writes."""

    def __init__(self, timeout: float, started: float) -> None:
        self._timeout = timeout
        self._since = started
        self._signs: Hashable = None
        self._step: int | None = None
        self._first: tuple[float, int] | None = None
        self._best_pace = 0.0
        self._replayed = 0

    def stalled(self, at: float, progress: Progress | None, signs: Hashable) -> Stop | None:
        counting = progress is not None and not progress.done
        if progress and counting:
            self._count(at, progress.step)
            if progress.replayed != self._replayed:
                self._since, self._replayed = at, progress.replayed
        elif signs != self._signs:
            self._since, self._signs = at, signs
        if not self._timeout or at - self._since < self._timeout:
            return None
        symptom = "no output and no new checkpoint"
        if progress and counting:
            steps = progress.step - (self._step or 0)
            symptom = f"only {steps} steps, far below its earlier pace," if steps else "no step"
        return Stop(
            "stall", f"stalled: {symptom} in {self._timeout:g} s (stall_timeout)", "stalled"
        )

    def _count(self, at: float, step: int) -> None:
        enough = max(1, self._best_pace * self._timeout * _CRAWL)
        if self._step is None or step - self._step >= enough:
            if self._first and at > self._first[0]:
                pace = (step - self._first[1]) / (at - self._first[0])
                self._best_pace = max(self._best_pace, pace)
            self._first = self._first or (at, step)
            self._since, self._step = at, step
