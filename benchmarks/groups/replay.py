"""This replays one job under a policy that learns of Spot only by asking. Times are in seconds."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from benchmarks.deadlines.jobs import HOUR
from benchmarks.groups.jobs import Job
from benchmarks.groups.pool import Pool, World
from spotwake.model.group.seats import rest_seconds

_HORIZON = 180 * 24 * HOUR


class UnfinishedError(Exception):
    """A job was not done in half a year."""


@dataclass(frozen=True)
class Policy:
    hold: float = math.inf
    rest: Callable[[float, int], float] = rest_seconds
    tears_down: bool = False
    """At any loss of a node, the policy gives every node back and starts new ones."""
    all_or_nothing: bool = False
    deletes: bool = False
    """The policy deletes its own VMs, so none is paid for while it waits for the autoscaler."""


@dataclass(frozen=True)
class Outcome:
    cost: float
    """This many node-hours were paid for each useful one."""
    time: float
    """The job took this many hours for each hour of work."""
    give_backs: int
    """This is the most give-backs in a row. No limit ends a replay, so no costly job drops out."""


def replay(job: Job, policy: Policy, world: World, seed: int = 0) -> Outcome:
    run = _Run(job, policy, world, Pool(job, world, seed))
    while run.left > 0:
        if run.at > _HORIZON:
            raise UnfinishedError(f"{job.nodes} nodes, under {policy}")
        run.take_losses()
        run.gather()
        run.pass_time()
    return Outcome(run.paid / (job.work * job.nodes), run.at / job.work, run.most_given_back)


class _Run:
    def __init__(self, job: Job, policy: Policy, world: World, pool: Pool) -> None:
        self._nodes, self._policy, self._world, self._pool = job.nodes, policy, world, pool
        self._trains_from = self._held_until = math.inf
        self._rests_until = 0.0
        self._given_back = self.most_given_back = 0
        self.at = self.paid = 0.0
        self.left = float(job.work)

    def take_losses(self) -> None:
        pool, had = self._pool, len(self._pool.taken)
        pool.move_to(self.at)
        if len(pool.taken) == had:
            return
        if self.at > self._trains_from:
            self.left += min(self.at - self._trains_from, self._world.redone)
        self._trains_from = math.inf
        if self._policy.tears_down:
            pool.give_back(self.at, self._policy.deletes)

    def gather(self) -> None:
        at, pool, policy = self.at, self._pool, self._policy
        if self._trains_from < math.inf or at < self._rests_until:
            return
        if not policy.tears_down:
            pool.retake(at)
        pool.ask(at, self._nodes, policy.all_or_nothing)
        ready = sum(node.ready_at <= at for node in pool.taken)
        if ready == self._nodes:
            self._trains_from, self._given_back = at + self._world.restore, 0
        is_partial = 0 < ready < self._nodes
        self._held_until = min(self._held_until, at + policy.hold) if is_partial else math.inf
        if at >= self._held_until:
            pool.give_back(at)
            self._given_back += 1
            self.most_given_back = max(self.most_given_back, self._given_back)
            self._held_until = math.inf
            self._rests_until = at + policy.rest(policy.hold, self._given_back)
            self.gather()  # A hold of nothing has no rest.

    def pass_time(self) -> None:
        at, pool = self.at, self._pool
        events = [pool.next_change(), self._trains_from, self._held_until, self._rests_until]
        if self._trains_from == math.inf:
            events += [pool.answers_at, *(node.ready_at for node in pool.taken)]
        until = min(each for each in events if each > at)
        if at >= self._trains_from:
            worked = min(until - at, self.left)
            until = until if worked < self.left else at + worked
            self.left -= worked
        self.paid += (until - at) * (len(pool.taken) + len(pool.idle))
        self.at = until
