"""These are the paper's policies and its optimum, which see for free whether Spot is there."""

import math

import numpy as np

from benchmarks.deadlines.jobs import ON_DEMAND_PRICE, Job


def optimum(job: Job) -> float:
    """Return the least cost for someone who knows the future, and has one VM at a time."""
    up, delay, needed = job.zones[0], job.delay // job.tick, math.ceil(job.work / job.tick)
    # Each array has the least cost so far for every amount of progress.
    never = np.full(needed + 1, np.inf)
    spot, on_demand, best = never, never, [np.concatenate([[0], never[1:]])]
    for done in range(1, len(up) + 1):
        spot = np.concatenate([[np.inf], spot[:-1] + 1]) if up[done - 1] else never
        on_demand = np.concatenate([[np.inf], on_demand[:-1] + ON_DEMAND_PRICE])
        if done >= delay:
            on_demand = np.minimum(on_demand, best[done - delay] + delay * ON_DEMAND_PRICE)
            if all(up[done - delay : done]):
                spot = np.minimum(spot, best[done - delay] + delay)
        best.append(np.minimum(best[-1], np.minimum(spot, on_demand)))
    return job.share(float(best[-1][needed]) * job.tick)


def greedy(job: Job) -> float:
    """Return the cost of taking Spot whenever there is any, and waiting until time runs short."""
    return _replay(job, keeps_pace=False)


def uniform_progress(job: Job) -> float:
    """Return the cost of a greedy policy that also keeps up with an even pace.

    When it is behind, it trains on demand until it is ahead and Spot is there.
    """
    return _replay(job, keeps_pace=True)


def _replay(job: Job, keeps_pace: bool) -> float:
    price = booting = progress = cost = 0.0
    pace = job.work / job.deadline
    for number, is_up in enumerate(job.zones[0]):
        at, wanted = number * job.tick, 1.0 if is_up else 0.0
        is_tight = (job.deadline - at) - (job.work - progress) <= 2 * job.delay
        if price == ON_DEMAND_PRICE:
            is_behind = not is_up or progress < (at + 2 * job.delay) * pace
        else:
            is_behind = not is_up and progress < at * pace
        if not (price == 1 and is_up) and (is_tight or (keeps_pace and is_behind)):
            wanted = ON_DEMAND_PRICE
        if wanted != price:
            price, booting = wanted, job.delay
        cost += price * job.tick
        progress += job.tick if price and booting <= 0 else 0
        booting -= job.tick
        if progress >= job.work:
            break
    return job.share(cost)
