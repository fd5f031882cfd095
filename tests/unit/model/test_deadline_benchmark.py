"""These tests check the deadline benchmark's optimum, its model of AKS and its split of a trace."""

import json
import math
import random
from functools import cache
from itertools import pairwise, product

import pytest

from benchmarks.deadlines.autoscaler import Autoscaler
from benchmarks.deadlines.bound import least_cost
from benchmarks.deadlines.jobs import HOUR, ON_DEMAND_PRICE, Job, jobs_in, with_varied_delays
from benchmarks.deadlines.replay import Replay


def cheapest_schedule(job):
    """Return the least cost by trying, in each tick, every set of pools to have a node in."""
    is_up = [*job.zones, [True] * len(job.zones[0])]
    prices = [*(1 for _ in job.zones), ON_DEMAND_PRICE]

    @cache
    def cost_from(tick, left, boot_ticks):
        if left == 0:
            return 0
        if tick + left > len(is_up[0]):
            return math.inf
        choices = [[None] for _ in is_up]
        for pool, ticks in enumerate(boot_ticks):
            if is_up[pool][tick]:
                choices[pool].append(job.delay_in(pool, tick * job.tick) // job.tick)
                choices[pool] += [] if ticks is None else [max(0, ticks - 1)]
        return min(
            sum(price for price, ticks in zip(prices, nodes, strict=True) if ticks is not None)
            + cost_from(tick + 1, left - (0 in nodes), nodes)
            for nodes in product(*choices)
        )

    return job.share(cost_from(0, job.work // job.tick, (None,) * len(is_up)) * job.tick)


@pytest.mark.parametrize("seed", range(30))
def test_the_optimum_is_the_cheapest_of_all_schedules(seed):
    chance, tick = random.Random(seed), HOUR // 2
    zones = [[chance.random() < 0.7 for _ in range(12)] for _ in range(2)]
    job = with_varied_delays(Job(zones, tick, tick, work=chance.randint(4, 9) * tick), seed)
    assert least_cost(job) == pytest.approx(cheapest_schedule(job))


def test_the_optimum_boots_a_node_in_another_zone_ahead_of_an_eviction():
    zones = [[True] * 4 + [False] * 3, [False] * 3 + [True] * 4]
    job = Job(zones, tick=60, delay=60, work=6 * 60)
    assert least_cost(job) == pytest.approx(job.share(8 * 60))


@pytest.mark.parametrize("is_aks", [False, True])
def test_no_replay_costs_less_than_the_optimum(is_aks):
    for seed in range(20):
        chance = random.Random(seed)
        zones = [
            [up for up in chance.choices([True, False], k=14) for _ in range(12)] for _ in "abc"
        ]
        job = with_varied_delays(Job(zones, tick=300, delay=600, work=10 * HOUR), seed)
        replay = Replay(job, is_aks=is_aks, seed=seed).run()
        assert not replay.is_late and replay.cost >= least_cost(job)


def test_a_replay_on_aks_pays_for_the_boot_the_work_and_the_idle_node():
    job = Job([[True] * 180], tick=60, delay=600, work=HOUR)
    assert Replay(job, is_aks=True, seed=0).run().cost == pytest.approx(job.share(600 + HOUR + 300))


def test_an_on_demand_node_that_is_no_longer_wanted_is_paid_for_until_it_has_booted_and_idled():
    job = Job([[True] * 660], tick=60, delay=600, work=10 * HOUR, delays=[[5] * 11, [20] * 11])
    replay = Replay(job, is_aks=True, seed=0).run()
    assert replay.lanes_used == ["main"]
    assert replay.cost == pytest.approx(job.share(10 * HOUR + 600 + 1500 * ON_DEMAND_PRICE))


def refusals(autoscaler, minutes):
    """Return the minutes at which a pool that has no Spot refuses."""
    ends = set()
    for minute in minutes:
        assert autoscaler.ask(60 * minute, [False]) is None
        ends.add(autoscaler.busy_until / 60)
    return sorted(ends)


def test_a_back_off_doubles_up_to_half_an_hour_and_is_forgotten_after_three_hours():
    autoscaler = Autoscaler()
    ends = refusals(autoscaler, range(130))
    assert [later - 5 - earlier for earlier, later in pairwise(ends)] == [5, 10, 20, 30, 30]
    assert refusals(autoscaler, range(310, 325)) == [315, 325]


def test_the_next_zone_is_asked_only_once_the_first_has_refused():
    autoscaler = Autoscaler()
    assert [autoscaler.ask(at, [False, True]) for at in (0, 299, 300)] == [None, None, 1]


def test_a_waiting_run_tries_every_zone_before_one_again_and_the_next_begins_with_the_first():
    autoscaler = Autoscaler()
    assert [autoscaler.ask(at, [False, False, True]) for at in (0, 300, 600)] == [None, None, 2]
    assert autoscaler.ask(HOUR, [True, True, True], since=HOUR) == 0


def test_a_job_lies_in_one_half_of_a_trace_and_has_the_zones_of_its_region(tmp_path):
    zone = {"runs": [[1, 72], [0, 72]]}
    zones = dict.fromkeys(["east-a", "east-b", "west-a"], zone)
    (trace := tmp_path / "trace.json").write_text(json.dumps({"gap_seconds": HOUR, "zones": zones}))
    for part, is_up in [("first half", True), ("second half", False)]:
        jobs = list(jobs_in(trace, part, HOUR, hours=60))
        assert [len(job.zones) for job in jobs] == [2, 2, 2, 2, 1, 1]
        assert {up for job in jobs for zone in job.zones for up in zone} == {is_up}
