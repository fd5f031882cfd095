"""This module computes the least cost at which any policy could end a job on time.

The optimum knows the future, may use each of the job's zones, and may boot a node while another
trains. It pays the job's delays. It is never refused, loses no work and leaves no node idle.
"""

import numpy as np
from numpy.typing import NDArray

from benchmarks.deadlines.jobs import ON_DEMAND_PRICE, Job


def least_cost(job: Job) -> float:
    """Return the optimum's cost. The work is rounded down to whole ticks, to keep this a bound.

    Going back to a node that was kept running never beats training on it throughout. So the best
    schedule is a series of stretches, each on a new node, with or without waits between them.
    """
    is_up = np.array([*job.zones, [True] * len(job.zones[0])])
    prices = np.array([*(1 for _ in job.zones), ON_DEMAND_PRICE])[:, None]
    training, booting = np.where(is_up, prices, np.inf), _boot_ticks(job, is_up) * prices
    ticks, needed = is_up.shape[1], job.work // job.tick
    # These have the least cost so far for each number of ticks spent waiting: of any schedule, and
    # of one that now trains in each pool.
    best = np.full(ticks - needed + 1, np.inf)
    in_pool = np.full((len(prices), len(best)), np.inf)
    best[0], least = 0, np.inf
    for tick in range(ticks):
        np.minimum(in_pool, best + booting[:, tick, None], out=in_pool)
        in_pool += training[:, tick, None]
        waiting, best = best[:-1], in_pool.min(axis=0)
        np.minimum(best[1:], waiting, out=best[1:])
        if tick + 1 >= needed:
            least = min(least, best[tick + 1 - needed])
    return job.share(float(least) * job.tick)


def _boot_ticks(job: Job, is_up: NDArray[np.bool_]) -> NDArray[np.float64]:
    """Return the ticks for which a pool's node is paid, if it becomes ready at each tick.

    That is infinite where no node that the pool grants becomes ready at that tick.
    """
    pools, ticks = is_up.shape
    boot_ticks = np.full(is_up.shape, np.inf)
    for pool in range(pools):
        granted = np.arange(ticks)
        delays = np.array([job.delay_in(pool, n * job.tick) // job.tick for n in range(ticks)])
        gaps = np.concatenate([[0], np.cumsum(~is_up[pool])])
        ready = np.minimum(granted + delays, ticks)
        lives = (ready < ticks) & (gaps[ready] == gaps[granted])
        np.minimum.at(boot_ticks[pool], ready[lives], delays[lives])
    return boot_ticks
