"""This policy moves runs between Spot and on-demand capacity, to end them by their deadlines."""

import heapq
import math
from collections.abc import Iterator, Mapping
from dataclasses import replace

from spotwake.model.lanes.binding import Lane
from spotwake.scheduling.deadlines import TimeBudget, choose, lanes_for
from spotwake.scheduling.order import Entry
from spotwake_controller.policies.actions import RunAction, SetCapacity
from spotwake_controller.views.queue import QueueView


def decide(view: QueueView) -> Iterator[RunAction]:
    budgets = {
        run: facts.budget(view.starts, view.at)
        for run, facts in sorted(view.deadline_facts.items(), key=lambda item: item[1].deadline)
        if not view.entries[run].awaits
    }
    slots = view.on_demand_slots
    demands = {run: (budget, view.entries[run].nodes) for run, budget in budgets.items()}
    demands |= {r: (e.facts.budget(view.starts, view.at), e.slots) for r, e in view.rivals.items()}
    contention = _contention(demands, slots)
    there = [entry for entry in view.entries.values() if "on-demand" in entry.lanes]
    free = slots - sum(entry.nodes for entry in there)
    free -= sum(rival.slots for rival in view.rivals.values() if rival.is_on_demand)
    has_a_gang, is_full = any(entry.is_gang for entry in there), False
    for run, budget in budgets.items():
        entry = view.entries[run]
        if budget.left is None and not (entry.lanes or entry.has_begun or entry.resting):
            continue  # its place in the order has kept it waiting, and not a shortage
        # Moving on demand early, to make room for other runs, helps only while a slot is free.
        if free > 0 or "on-demand" in entry.lanes:
            budget = replace(budget, contention=contention.get(run, 0))
        capacity = choose(budget) if entry.nodes <= slots else "spot"
        if capacity == "spot" and not entry.has_begun:
            continue  # admission treats it like any other run
        lanes = lanes_for(capacity, budget.lane)
        if "on-demand" in lanes and "on-demand" not in entry.lanes:
            may_ask = entry.may_ask("on-demand", slots, view.at)
            has_a_gang |= may_ask and entry.is_gang
            # As in admission, runs beside a gang wait for room, and later deadlines wait behind.
            is_full |= may_ask and has_a_gang and entry.nodes > free
            if may_ask and not is_full:
                free -= entry.nodes
            else:
                lanes.remove("on-demand")
        needs_room = entry.is_gang or run in view.barred
        if needs_room and "main" in lanes and "main" not in entry.lanes:
            lanes = _until_it_has_room(lanes, entry)
        # An attempt closes its own lane as it hands over.
        in_use = {budget.lane} if budget.lane and entry.pod else set()
        if capacity != budget.capacity or set(lanes) - in_use != set(entry.lanes) - in_use:
            yield SetCapacity(run, capacity, lanes)


def _until_it_has_room(lanes: list[Lane], entry: Entry) -> list[Lane]:
    """Return the lanes of a run that wants Spot, but may have no messages there yet.

    A barred run's pools are full, and only admission opens a gang's main lane. Until there is room,
    the run keeps its on-demand lane.
    """
    return ["on-demand"] if "on-demand" in lanes + entry.lanes else []


def _contention(demands: Mapping[str, tuple[TimeBudget, int]], slots: int) -> dict[str, float]:
    """Return how much sooner each run must end, for all runs to get on-demand nodes in time.

    A demand is a run's budget and its number of slots. This plans the slots backwards from the last
    deadline, as if Spot never came back.
    """
    # The heap says when each slot's next run must start, negated so the latest is first.
    taken_from, contention = [-math.inf] * slots, {}
    by_deadline = sorted(demands.items(), key=lambda item: item[1][0].until_the_deadline)
    for run, (budget, nodes) in reversed(by_deadline):
        if budget.left is not None and nodes <= slots:
            own = [heapq.heappop(taken_from) for _ in range(nodes)]
            end = min(budget.until_the_deadline, -own[-1])
            for _ in own:
                heapq.heappush(taken_from, budget.left + budget.changeover - end)
            contention[run] = budget.until_the_deadline - end
    return contention
