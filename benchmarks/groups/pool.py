"""This module simulates a zone's autoscaled nodes, and alone sees the trace. Times are seconds."""

import math
import random
from dataclasses import dataclass

from benchmarks.deadlines.jobs import HOUR
from benchmarks.groups.jobs import Job

_BACK_OFF_RESET = 3 * HOUR


@dataclass(frozen=True)
class World:
    start: tuple[float, float] = (480, 780)
    """A new node takes 5 to 10 minutes to boot, and 3 for its image and inputs, all of it paid."""
    warm_start: float = 60
    """A node that was given back and is still there starts in this time."""
    restore: float = 60
    redone: float = 150
    """Each break undoes this much on average, if half have no notice and saves are 10 min apart."""
    idle: float = 300
    """An idle node stays for this long, which is the default of `idleMinutes`."""
    refusal: float = 300
    back_off: tuple[float, float] = (300, 1800)
    """After a refusal the pool is left alone, for twice as long each time."""
    evicts_at_random: bool = False
    """With this, a fall in the trace can hit a group that would still fit."""


@dataclass
class Node:
    ready_at: float
    removed_at: float = math.inf


class Pool:
    """A pool has the run's `taken` nodes, ready or not, and `idle` ones that are still paid for."""

    def __init__(self, job: Job, world: World, seed: int) -> None:
        self._world, self._chance, self._supply = world, random.Random(seed), job.supply()
        self._count, self._changes_at = next(self._supply)
        self._back_off = 0.0
        self.answers_at = 0.0
        self.taken: list[Node] = []
        self.idle: list[Node] = []

    def next_change(self) -> float:
        return min([self._changes_at, *(node.removed_at for node in self.idle)])

    def move_to(self, at: float) -> None:
        self.idle = [node for node in self.idle if node.removed_at > at]
        if at < self._changes_at:
            return
        before, (self._count, self._changes_at) = self._count, next(self._supply)
        if self._count >= before:
            return
        if self._world.evicts_at_random:
            spared = self._chance.sample(range(before), self._count)
            kept = sum(place < len(self.taken) for place in spared)
        else:
            kept = min(self._count, len(self.taken))
        self.taken = self._chance.sample(self.taken, kept)
        self.idle = self.idle[: self._count - kept]

    def retake(self, at: float) -> None:
        self.taken += [Node(max(node.ready_at, at + self._world.warm_start)) for node in self.idle]
        self.idle = []

    def ask(self, at: float, nodes: int, all_or_nothing: bool) -> None:
        """Grow `taken` towards `nodes`. Getting fewer counts as a refusal."""
        if at < self.answers_at or len(self.taken) == nodes:
            return
        world, fits = self._world, self._count >= nodes
        if fits or not all_or_nothing:
            more = min(nodes, self._count) - len(self.taken)
            self.taken += [Node(at + self._chance.uniform(*world.start)) for _ in range(more)]
        if not fits:
            doubled = 2 * self._back_off if at - self.answers_at < _BACK_OFF_RESET else 0
            self._back_off = min(max(doubled, world.back_off[0]), world.back_off[1])
            self.answers_at = at + world.refusal + self._back_off

    def give_back(self, at: float, is_deleted: bool = False) -> None:
        if not is_deleted:
            # A node that is still starting can be found idle only once it has started.
            idle = self._world.idle
            self.idle += [Node(each.ready_at, max(at, each.ready_at) + idle) for each in self.taken]
        self.taken = []
