"""This module describes how a run stands with its deadline, and what the controller will do."""

from dataclasses import dataclass
from datetime import datetime

from spotwake.client.watching.shared_pools import sizes_of
from spotwake.durations import duration
from spotwake.model.connection import lane_name
from spotwake.model.lanes import tickets
from spotwake.model.run import Run
from spotwake.scheduling import deadlines
from spotwake.scheduling.controller_report import ControllerReport, starts_key
from spotwake.scheduling.deadlines import TimeBudget


@dataclass(frozen=True)
class DeadlinePlan:
    """A DeadlinePlan says how much time a run has to spare, and when it will move on demand."""

    text: str
    slack_seconds: float | None = None
    """The slack is negative if the run will be late, and None if its time left is unknown."""
    changeover_seconds: float | None = None
    on_demand_in_seconds: float | None = None
    """This is set only while the run waits for Spot alone."""


def plan_for(
    run: Run, report: ControllerReport | None, is_silent: bool, at: datetime
) -> DeadlinePlan | None:
    if run.deadline and run.state == "succeeded":
        spare = (run.deadline - run.changed).total_seconds()
        said = f"met, with {duration(spare)} to spare"
        return DeadlinePlan(said if spare >= 0 else f"missed by {duration(-spare)}", spare)
    if not (facts := deadlines.facts_of(run, is_silent)):
        return None
    queue = (run.request and run.request.queue) or ""
    key = starts_key(queue, next(iter(sizes_of(run)), None))
    budget = facts.budget(report.starts.get(key, []) if report else [], at)
    switch, rest = None, tickets.resting_until(run, "on-demand")
    if not report:
        doing = "the controller is down, and nothing moves the run until it is back"
    elif not run.sizes and lane_name(queue, "on-demand") not in report.slots:
        doing = "its queue has no on-demand pool to move it to"
    elif run.awaits:
        doing = "it cannot start before the runs in `after`"
    elif run.capacity == "spot" and not budget.lane:
        switch = deadlines.seconds_until_on_demand(budget)
        doing = f"waiting for Spot, and going on demand within {duration(switch)} if none comes"
    elif run.capacity != "spot" and rest and rest > at:
        doing = (
            "it got only some of its on-demand nodes and gave them back, and asks again at "
            f"{rest:%H:%M} UTC"
        )
    else:
        doing = _doing(budget)
    return DeadlinePlan(f"{_slack(budget)}; {doing}", budget.slack, budget.changeover, switch)


def _slack(budget: TimeBudget) -> str:
    if (slack := budget.slack) is None:
        return "slack unknown, since it has no expected_runtime and has not reported how far it is"
    return f"{duration(slack)} of slack" if slack >= 0 else f"will be {duration(-slack)} late"


def _doing(budget: TimeBudget) -> str:
    match budget.lane, budget.capacity:
        case "main", "on-demand":
            return "moving on demand, since an eviction would now make it late"
        case "main", _:
            if not (wait := deadlines.seconds_until_on_demand(budget)):
                return "on Spot, and going on demand at once if it is evicted"
            return f"on Spot, and going on demand within {duration(wait)} of losing it"
        case "on-demand", "on-demand":
            return "on demand to the end"
        case "on-demand", _:
            return "on demand, and going back as soon as a Spot node is ready"
        case _, "on-demand":
            return "waiting for an on-demand node, to stay on it to the end"
        case _:
            return "waiting for an on-demand node or a Spot node, whichever comes first"
