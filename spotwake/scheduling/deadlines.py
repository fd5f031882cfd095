"""This module chooses the capacity that a run with a deadline needs. See docs/scheduling.md."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from statistics import median

from pydantic import AwareDatetime, BaseModel

from spotwake.model.lanes import handover
from spotwake.model.lanes.binding import Lane
from spotwake.model.run import Attempt, Capacity, Run
from spotwake.model.timeline import timeline
from spotwake.scheduling.controller_report import Start

UNMEASURED_CHANGEOVER_SECONDS = 30 * 60
# Starts are planned to take this many times the median. With the median itself, one run in twenty
# was late where starts varied up to this factor.
_SLOW_START_FACTOR = 2.5
# This share of the remaining work is kept as slack, to pay for later moves back to Spot.
_RESERVE = 0.12
# The margin is counted in changeovers. A run that goes back to Spot must have one left afterwards.
_LEAST_MARGIN = 1.2
# This covers the silence after which a death is noticed, a pass of the controller and KEDA's poll.
_REACTION_SECONDS = 40
_TRUSTED_SHARE, _TRUSTED_SECONDS = 0.02, 600
# A run that has outlasted its expected_runtime still has something left.
_LEAST_SHARE_LEFT = 0.1
# A run of unknown length waits for Spot for this share of the time until its deadline.
_UNKNOWN_WAIT_SHARE = 0.1
_HANDOVER = timedelta(seconds=20)


@dataclass(frozen=True, kw_only=True)
class TimeBudget:
    """A time budget says how a run stands with its deadline at one moment.

    Its durations are in seconds.
    """

    until_the_deadline: float
    left: float | None
    """This much training is left. It is None if nothing is known of the run's length."""
    changeover: float
    """A slow start takes this long, from asking for a node until the next training step."""
    capacity: Capacity
    """This is the capacity that was last chosen."""
    lane: Lane | None = None
    """This is the lane in which the run trains, if it does."""
    unsaved: float = 0
    """An eviction without notice would undo this much training."""
    waited: float = 0
    contention: float = 0
    """The run must end this much sooner, for other runs to get an on-demand node in time."""

    @property
    def slack(self) -> float | None:
        return None if self.left is None else self.until_the_deadline - self.left


def choose(budget: TimeBudget) -> Capacity:
    """Choose a run's capacity without knowing if Spot is there, which AKS tells only when asked."""
    changeover, left, before = budget.changeover, budget.left, budget.capacity
    # A move loses what is unsaved, unless the script saves when it is asked to stop.
    saves_rarely = budget.unsaved > changeover
    if left is None and budget.lane == "on-demand":
        return "on-demand" if saves_rarely else "both"
    if left is None:
        may_wait = before == "spot" and seconds_until_on_demand(budget)
        return "spot" if budget.lane or may_wait else "both"
    margin = budget.until_the_deadline - left - budget.unsaved
    if budget.lane == "main" and saves_rarely and margin < 0:
        return "spot"
    # Going back to Spot takes a wider margin than leaving it, or nodes would boot for nothing.
    if before == "on-demand" and margin <= 3 * changeover:
        return "on-demand"
    if budget.lane == "main":
        return "spot" if margin >= changeover else "on-demand"
    is_nearly_done = budget.lane == "on-demand" and left <= changeover / _SLOW_START_FACTOR
    if margin <= _LEAST_MARGIN * changeover or is_nearly_done:
        return "on-demand"
    to_spare = margin - budget.contention - _reserve(budget)
    return "spot" if to_spare > (0 if before == "spot" else 2 * (left + changeover)) else "both"


def lanes_for(capacity: Capacity, training_in: Lane | None) -> list[Lane]:
    """Return the lanes in which a run should ask for nodes.

    On-demand GPUs run out too, so a run gives Spot up only once it trains on one of them.
    """
    if capacity == "spot":
        return ["main"]
    has_arrived = capacity == "on-demand" and training_in == "on-demand"
    return ["on-demand"] if has_arrived else ["main", "on-demand"]


def seconds_until_on_demand(budget: TimeBudget) -> float:
    """Return how much longer a run that has no node will wait for Spot alone."""
    if budget.slack is None:
        patience = _UNKNOWN_WAIT_SHARE * (budget.until_the_deadline + budget.waited)
        return max(0, max(patience, budget.changeover) - budget.waited)
    return max(0, budget.slack - _reserve(budget))


def _reserve(budget: TimeBudget) -> float:
    changeover, left = budget.changeover, budget.left or 0
    # A short run too must have enough left, once its on-demand node has booted, to go back.
    return _LEAST_MARGIN * changeover + max(_RESERVE * left, min(changeover, left / 2))


def changeover_seconds(starts: Sequence[Start]) -> float:
    if not starts:
        return UNMEASURED_CHANGEOVER_SECONDS
    # A slow start on Spot may have been a shortage, so those count only through the median.
    usual = median(each.seconds for each in starts)
    on_demand = (each.seconds for each in starts if each.lane == "on-demand")
    return max([usual * _SLOW_START_FACTOR, *on_demand]) + _REACTION_SECONDS


class DeadlineFacts(BaseModel, frozen=True):
    """These facts are the part of a time budget that a record gives. Waiting changes none."""

    deadline: AwareDatetime
    left: float | None
    preparation: float
    """The run has taken at most this many seconds to restore, fetch and install."""
    capacity: Capacity
    since: AwareDatetime
    """The run has been asking for a node since this time."""
    lane: Lane | None = None
    unsaved: float = 0
    is_handing_over: bool = False

    def budget(self, starts: Sequence[Start], at: datetime) -> TimeBudget:
        is_about_to_train = self.is_handing_over and at - self.since < _HANDOVER
        return TimeBudget(
            until_the_deadline=(self.deadline - at).total_seconds(),
            left=self.left,
            changeover=changeover_seconds(starts) + self.preparation,
            capacity=self.capacity,
            lane=None if self.is_handing_over and not is_about_to_train else self.lane,
            unsaved=self.unsaved,
            waited=(at - self.since).total_seconds(),
        )


def facts_of(run: Run, is_silent: bool = False) -> DeadlineFacts | None:
    """Return an unfinished run's deadline facts. With `is_silent`, its attempt counts as dead."""
    if not run.deadline or run.finished:
        return None
    left, unsaved = seconds_left(run), _unsaved_seconds(run)
    lane = run.attempts[-1].lane if run.state == "running" else None
    if is_silent:
        left, unsaved, lane = None if left is None else left + unsaved, 0, None
    # Giving nodes back and asking again does not start the wait anew.
    has_had_a_node = run.given_back or (run.this_round and not run.is_gang)
    ticket = None if has_had_a_node else run.tickets.get("main")
    standby = handover.standby_lane(run) if run.state == "queued" else None
    return DeadlineFacts(
        deadline=run.deadline,
        left=left,
        preparation=max(filter(None, map(preparation_seconds, run.attempts)), default=0),
        capacity=run.capacity,
        since=max(run.changed, ticket.at) if ticket else run.changed,
        lane=standby or lane,
        unsaved=unsaved,
        is_handing_over=standby is not None,
    )


def seconds_left(run: Run) -> float | None:
    """Return the seconds of training that are left, by the run's progress or else its request."""
    stretches = timeline(run)

    def spent(kind: str, attempts: Sequence[Attempt]) -> float:
        numbers = {attempt.number for attempt in attempts}
        own = (each for each in stretches if each.attempt and each.attempt.number in numbers)
        return sum(each.seconds for each in own if each.kind == kind)

    trained = spent("useful", run.attempts)
    for attempt in reversed(run.attempts):
        if (reported := attempt.seconds_left) is None:
            continue
        # The first steps are slow, and would make the whole run look so.
        share = (attempt.last_step or 0) / run.total_steps if run.total_steps else 1
        if share >= _TRUSTED_SHARE or trained >= _TRUSTED_SECONDS:
            since = spent("useful", run.attempts[attempt.number :])
            return max(0, reported + spent("redone", [attempt]) - since)
    expected = run.request and (run.request.expected_runtime or run.request.train_seconds)
    return max(expected - trained, _LEAST_SHARE_LEFT * expected) if expected else None


def preparation_seconds(attempt: Attempt) -> float | None:
    began = attempt.first_step_at or attempt.activities.get("training")
    return max(0, (began - attempt.started).total_seconds()) if began else None


def _unsaved_seconds(run: Run) -> float:
    if run.state != "running" or "training" not in (last := run.attempts[-1]).activities:
        return 0
    saves = [each.taken for each in run.checkpoints if each.taken and not each.logs_only]
    return max(0, (last.heartbeat - max([last.activities["training"], *saves])).total_seconds())
