"""This module says when `spotwake run` evicts the command."""

from collections.abc import Collection
from dataclasses import dataclass

from spotwake.model.run import Run
from spotwake_ops.trial import printed_counts
from spotwake_ops.trial.printed_counts import Counter

# Evict at this fraction of the training. It is past a save at the halfway point, and seldom at the
# end of an epoch, where resuming is easiest.
_SHARE = 0.57


@dataclass(frozen=True, kw_only=True)
class Eviction:
    """An Eviction gives the moment of the notice, in one of three ways."""

    after_seconds: float = 0
    at_step: int = 0
    """The helper or `resume: auto` counts this step, or else the command prints it."""
    counter: Counter | None = None
    """Only this printed counter is taken for the step. By default, any that rises is."""
    after_saving_bytes: int = 0
    """The notice follows the first checkpoint of at least this size."""

    @property
    def later(self) -> str:
        """Return the words that advise a later eviction."""
        return "a later --evict-at-step" if self.at_step else "a longer --evict-after"

    @property
    def sooner(self) -> str:
        return "an earlier --evict-at-step" if self.at_step else "a shorter --evict-after"

    def __str__(self) -> str:
        if self.at_step:
            return f"at {self.counter.unit if self.counter else 'step'} {self.at_step}"
        return "after a save" if self.after_saving_bytes else f"after {self.after_seconds:.3g} s"


def in_the_middle(undisturbed: Run, log: str, lasting: Collection[Counter]) -> Eviction:
    """Choose a moment in the middle of the training, from the undisturbed run and its log.

    `lasting` has the printed counters that may stand for the step.
    """
    attempt = undisturbed.attempts[0]
    if attempt.last_step:
        return Eviction(at_step=max(1, int(_SHARE * attempt.last_step)))
    counter, values = printed_counts.finest(log, among=lasting)
    if len(values) > 1:
        return Eviction(at_step=values[int(_SHARE * len(values))], counter=counter)
    if saves := [each for each in undisturbed.checkpoints[:-1] if not each.logs_only]:
        # The first checkpoint may have only the script's settings.
        return Eviction(after_saving_bytes=max(1, saves[-1].size // 2))
    took = attempt.activities["saving"] - attempt.activities["training"]
    return Eviction(after_seconds=_SHARE * took.total_seconds())
