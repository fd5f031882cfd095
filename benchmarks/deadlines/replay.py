"""This replays a job under the controller's policy, which learns of Spot only by getting a node."""

import random
from collections.abc import Sequence
from dataclasses import dataclass

from benchmarks.deadlines.autoscaler import Autoscaler
from benchmarks.deadlines.jobs import ON_DEMAND_POOL, ON_DEMAND_PRICE, Job
from spotwake.model.lanes.binding import Lane
from spotwake.model.run import Capacity
from spotwake.scheduling.controller_report import Start
from spotwake.scheduling.deadlines import TimeBudget, changeover_seconds, choose, lanes_for

_PRICES: dict[Lane, float] = {"main": 1, "on-demand": ON_DEMAND_PRICE}
_HANDOVER_SECONDS = 60
_EARLIER_STARTS = 3
# The controller keeps this many starts, and takes a longer one for a shortage.
_STARTS_KEPT, _LONGEST_START_SECONDS = 20, 1800
# This is the default of idleMinutes.
_IDLE_SECONDS = 300
# These are assumed: the time between saves, and the share of evictions that come without notice.
_SAVE_SECONDS, _SILENT_SHARE = 600, 0.5


@dataclass
class _Node:
    pool: int
    ready_at: float


class Replay:
    """A replay simulates one job. After `run`, `cost` is a share of the work's on-demand price.

    With `is_aks`, Spot nodes come through the autoscaler, unwanted nodes idle, and work is lost.
    """

    def __init__(self, job: Job, *, is_aks: bool, seed: int) -> None:
        self._job, self._is_aks, self._chance = job, is_aks, random.Random(seed)
        self._nodes: dict[Lane, _Node] = {}
        self._asked_at: dict[Lane, float] = {}
        self._autoscaler = Autoscaler()
        self._starts: list[Start] = []
        self._changeover = changeover_seconds([])
        for _ in range(_EARLIER_STARTS):
            self._note_a_start("main", job.delay_in(0, self._chance.randrange(job.deadline)))
        self._capacity: Capacity = "spot"
        self._lane: Lane | None = None
        self._trains_from = self._waits_from = self._unsaved = self._paid = 0.0
        self._left = float(job.work)
        self.lanes_used: list[Lane] = []

    @property
    def cost(self) -> float:
        return self._job.share(self._paid)

    @property
    def is_late(self) -> bool:
        return self._left > 0

    def run(self) -> "Replay":
        job, at = self._job, 0.0
        for up in zip(*job.zones, strict=True):
            if (spot := self._nodes.get("main")) and not up[spot.pool]:
                self._evict(at)
            self._set_capacity(at, up)
            at = self._train(at, at + job.tick)
            if self._left <= 0:
                break
        for lane in list(self._nodes):
            self._release(lane, at)
        return self

    def _evict(self, at: float) -> None:
        del self._nodes["main"]
        if self._lane == "main":
            self._left += self._unsaved if self._chance.random() < _SILENT_SHARE else 0
            self._lane, self._unsaved, self._waits_from = None, 0, at

    def _set_capacity(self, at: float, up: Sequence[bool]) -> None:
        budget = TimeBudget(
            until_the_deadline=self._job.deadline - at,
            left=self._left,
            changeover=self._changeover,
            capacity=self._capacity,
            lane=self._lane,
            unsaved=self._unsaved,
            waited=at - self._waits_from,
        )
        self._capacity = choose(budget)
        lanes = lanes_for(self._capacity, self._lane)
        for lane in _PRICES:
            if lane not in lanes:
                self._asked_at.pop(lane, None)
                if lane in self._nodes:
                    self._release(lane, at)
            elif lane not in self._nodes:
                self._asked_at.setdefault(lane, at)
                if (pool := self._ask(lane, at, up)) is not None:
                    self._nodes[lane] = _Node(pool, at + self._job.delay_in(pool, at))

    def _ask(self, lane: Lane, at: float, up: Sequence[bool]) -> int | None:
        if lane == "on-demand":
            return ON_DEMAND_POOL
        if self._is_aks:
            return self._autoscaler.ask(at, up, self._asked_at[lane])
        return up.index(True) if any(up) else None

    def _train(self, at: float, end: float) -> float:
        """Go on until `end`, or until the work is done, and return that time."""
        while at < end and self._left > 0:
            until = end
            for lane, node in list(self._nodes.items()):
                if node.ready_at > at:
                    until = min(until, node.ready_at)
                elif lane in self._asked_at:
                    self._arrive(lane, at)
            if at < self._trains_from:
                until = min(until, self._trains_from)
            elif self._lane:
                seconds = min(until - at, self._left)
                self._left -= seconds
                self._unsaved = (self._unsaved + seconds) % _SAVE_SECONDS * self._is_aks
                until = at + seconds
            for lane in self._nodes:
                self._paid += (until - at) * _PRICES[lane]
            at = until
        return at

    def _arrive(self, lane: Lane, at: float) -> None:
        # The controller counts a start from the pod's creation, so refusals are part of it.
        self._note_a_start(lane, at - self._asked_at.pop(lane))
        if self._lane and (lane == "on-demand") != (self._capacity == "on-demand"):
            self._release(lane, at)
            return
        if self._lane:
            self._paid += _HANDOVER_SECONDS * _PRICES[self._lane]
            self._release(self._lane, at)
            self._trains_from = at + _HANDOVER_SECONDS
        self._lane = lane
        self.lanes_used.append(lane)

    def _release(self, lane: Lane, at: float) -> None:
        node = self._nodes.pop(lane)
        if self._is_aks:  # the autoscaler cancels no scale-up, so the node boots and then idles
            self._paid += (max(0, node.ready_at - at) + _IDLE_SECONDS) * _PRICES[lane]
        if lane == self._lane:
            self._lane, self._unsaved, self._waits_from = None, 0, at

    def _note_a_start(self, lane: Lane, seconds: float) -> None:
        if seconds <= _LONGEST_START_SECONDS:
            start = Start(pod="", lane=lane, seconds=seconds)
            self._starts = [*self._starts, start][-_STARTS_KEPT:]
            self._changeover = changeover_seconds(self._starts)
