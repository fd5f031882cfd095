"""This policy decides which shape each run gets, and which runs must wait for GPUs or a lane.

It goes through the runs of all queues in the order in which they should start. A run that does not
fit reserves its pools against later runs, so that small runs cannot starve a large one. It leaves
alone a queue that shares no pool and whose runs name no shape, since KEDA's limit is then enough.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import timedelta

from spotwake.cluster.objects import is_paused
from spotwake.model.connection import SizeOffer, queues_beside
from spotwake.model.lanes.binding import Shape
from spotwake.scheduling.controller_report import starts_key
from spotwake.scheduling.deadlines import changeover_seconds, lanes_for
from spotwake.scheduling.order import Entry, in_order
from spotwake_controller.policies.cannot_start import is_paused_by_a_person
from spotwake_controller.policies.sharing.lanes import LaneClaims
from spotwake_controller.policies.sharing.owners import held_back
from spotwake_controller.policies.sharing.room import Needs, Room
from spotwake_controller.views.stack import LaneKey, StackView


@dataclass
class Plan:
    """A plan says how the pools and the spare lanes are shared in one pass."""

    shapes: dict[str, Shape] = field(default_factory=dict)
    barred: set[str] = field(default_factory=set)
    uncounted: set[str] = field(default_factory=set)
    """These runs do not count towards their owners' limit, and so may not begin in any lane."""
    over_the_limit: set[str] = field(default_factory=set)
    overdue: set[str] = field(default_factory=set)
    lanes: set[LaneKey] = field(default_factory=set)
    """These lanes are wanted, and so are not freed."""
    kept_for: dict[str, str] = field(default_factory=dict)
    without_a_lane: str | None = None


@dataclass(frozen=True)
class _Choice:
    """A choice is one shape that a run may have, with the pools that are counted for it."""

    key: LaneKey
    size: SizeOffer
    needs: Needs


def plan(view: StackView) -> Plan:
    entries = (entry for queue in view.queues.values() for entry in queue.entries.values())
    over, aside = held_back(view)
    limited = Plan(barred=over | aside, uncounted=over | aside, over_the_limit=over)
    is_rationed = any(pool.is_rationed for pool in view.supply.pools.values())
    may_be_contested = is_rationed or any(entry.sizes for entry in entries)
    return _Planner(view, limited).plan() if may_be_contested else limited


class _Planner:
    """A planner gives out the free GPUs and the lanes to one run after another."""

    def __init__(self, view: StackView, plan: Plan) -> None:
        self._view, self._plan = view, plan
        self._room, self._claims = Room(view.supply.pools), LaneClaims(view)
        self._empty, self._workers = Room(view.supply.pools), Counter[str]()
        self._queue_of = {
            run: name
            for name, queue in view.queues.items()
            if name in view.supply.queues
            for run, entry in queue.entries.items()
            if not entry.awaits
        }
        self._entries = {run: view.queues[q].entries[run] for run, q in self._queue_of.items()}

    def plan(self) -> Plan:
        view, entries = self._view, self._contested()
        for run in self._entries:
            self._count_the_seats(run)
        begun = (run for run, entry in entries.items() if entry.has_begun)
        for run in sorted(begun, key=self._claim_to_room):
            self._place_a_begun_run(run, entries[run])
        times = [each for queue in view.queues.values() for each in queue.last_starts.items()]
        for run in in_order(entries, dict(sorted(times, key=lambda each: each[1]))):
            if not self._admits(run, entries[run]):
                self._plan.barred.add(run)
        self._plan.lanes = self._claims.claimed
        return self._plan

    def _contested(self) -> dict[str, Entry]:
        """Return the runs with shapes of their own, and those that compete with another lane's."""
        view, shaped = self._view, {run for run, entry in self._entries.items() if entry.sizes}
        groups = {group for run in shaped for each in self._choices(run) for group in each.needs}
        queues = {self._queue_of[run] for run in shaped}
        queues = {name for name in queues if view.supply.queues[name].max_parallel}
        in_use = {self._queue_of[run] for run in self._entries.keys() - shaped}
        offers, pools = view.supply.queues, view.supply.pools
        queues |= {name for name in in_use if in_use & queues_beside(name, offers, pools)}
        for _ in in_use:  # each round reaches the queues that share a pool with one that was found
            for name in in_use:
                own = {pools[pool].group or pool for pool in offers[name].pools}
                if name in queues or groups.intersection(own):
                    queues.add(name)
                    groups.update(own)
        return {r: e for r, e in self._entries.items() if e.sizes or self._queue_of[r] in queues}

    def _choices(self, run: str, *, also_the_others: bool = False) -> Iterator[_Choice]:
        """Yield the shapes that the run may have now, and that the stack can still give it."""
        entry, name = self._entries[run], self._queue_of[run]
        queue, pools = self._view.supply.queues[name], self._view.supply.pools
        sizes = [entry.size] if entry.size and not also_the_others else entry.sizes
        shapes: list[Shape | None] = [Shape(size=size, image=entry.image) for size in sizes]
        for shape in shapes or [None]:
            if size := queue.size(shape.size if shape else None):
                # As for KEDA's limit, a Regular pool beside Spot ones is only a fallback.
                counted = [pool for pool in size.pools if pools[pool].spot or queue.max_parallel]
                needs = self._room.needs_of(size, counted or size.pools)
                yield _Choice(LaneKey(name, "main", shape), size, needs)

    def _count_the_seats(self, run: str) -> None:
        queue = self._view.supply.queues[self._queue_of[run]]
        for seat in self._view.seats.get(run, []):
            size = queue.size(seat.binding.shape.size if seat.binding else None)
            self._workers[self._queue_of[run]] += seat.lane == "main"
            if size and seat.machine and seat.machine.pool in self._view.supply.pools:
                self._room.occupy(size, seat.machine.pool, seat.node)

    def _claim_to_room(self, run: str) -> tuple[bool, float]:
        """Return a sort key that puts the runs in a main lane first, and the rest by deadline."""
        facts = self._view.queues[self._queue_of[run]].deadline_facts.get(run)
        return "main" not in self._entries[run].lanes, facts.deadline.timestamp() if facts else 0

    def _place_a_begun_run(self, run: str, entry: Entry) -> None:
        """Count the nodes that a run still waits for, as after an eviction."""
        if not (choice := next(self._choices(run), None)):
            return
        self._claim_the_lanes(run, choice)
        seated = sum(seat.lane == "main" for seat in self._view.seats.get(run, []))
        if (missing := entry.nodes - seated) <= 0:
            return
        is_inside, fits = "main" in entry.lanes, self._room.holds(choice.needs) >= missing
        is_coming = self._wants_the_main_lane(run, choice)
        if not (is_inside or (is_coming and fits)):
            self._plan.barred.add(run)  # or its deadline would have it take a surge node
        if not (is_inside or is_coming) or self._is_paused(choice.key):
            return
        if entry.is_gang and entry.lanes == ["main"] and not (seated or entry.has_trained):
            self._note_if_overdue(run, entry, choice)
        self._keep_unless_it_fits(run, choice, missing)
        self._take(choice, missing)

    def _wants_the_main_lane(self, run: str, choice: _Choice) -> bool:
        """Return whether the run's deadline would have it ask for Spot nodes, if they had room."""
        facts = self._view.queues[choice.key.queue].deadline_facts.get(run)
        may_ask = self._entries[run].may_ask("main", choice.size.workers or 0, self._view.at)
        return bool(facts and may_ask and "main" in lanes_for(facts.capacity, facts.lane))

    def _admits(self, run: str, entry: Entry) -> bool:
        """Return whether a waiting run may have messages, and if so count it."""
        at, name = self._view.at, self._queue_of[run]
        if not (choices := list(self._choices(run))):
            return False
        self._choose(run, choices[0])
        if run in self._plan.uncounted:
            return False
        choices = [c for c in choices if entry.may_ask("main", c.size.workers or 0, at)]
        if not (going := [each for each in choices if not self._is_paused(each.key)]):
            # The run takes no room. Its lane stays bound, since that remembers the pause.
            paused = next((each for each in choices if each.key in self._view.lanes), None)
            return bool(paused and self._claim_the_lanes(run, paused))
        choice = next((each for each in going if self._fits(each, entry)), None)
        if run in self._view.queues[name].deadline_facts:
            self._claim_the_lanes(run, choice or going[0])  # it may need them before it has room
        if not choice:
            self._keep_unless_it_fits(run, going[0], entry.nodes)
            return False
        most = self._view.supply.queues[name].max_parallel
        if most and self._workers[name] + entry.nodes > most:
            self._workers[name] += entry.nodes  # no later run of the queue may overtake it
            return False
        if not self._claim_the_lanes(run, choice):
            return False
        self._note_if_overdue(run, entry, choice)
        self._take(choice, entry.nodes)
        return True

    def _fits(self, choice: _Choice, entry: Entry) -> bool:
        # A pod can land on any of its lane's pools, and so could take the GPUs of a reserved one.
        kept = {pool: gpus for pool, gpus in choice.needs.items() if pool in self._plan.kept_for}
        return not self._room.holds(kept) and self._room.holds(choice.needs) >= entry.nodes

    def _keep_unless_it_fits(self, run: str, choice: _Choice, workers: int) -> None:
        """Reserve the run's pools if it does not fit now, but would once they are empty."""
        if self._room.holds(choice.needs) < workers <= self._empty.holds(choice.needs):
            for pool in choice.needs:
                self._plan.kept_for.setdefault(pool, run)

    def _take(self, choice: _Choice, workers: int) -> None:
        self._room.take(choice.needs, workers)
        self._workers[choice.key.queue] += workers

    def _choose(self, run: str, choice: _Choice) -> None:
        if choice.key.shape:
            self._plan.shapes[run] = choice.key.shape

    def _claim_the_lanes(self, run: str, choice: _Choice) -> bool:
        """Claim the main lane, and with a deadline the other too. Return whether it got main."""
        self._choose(run, choice)
        if not (main := choice.key).shape:
            return True
        has_a_deadline = run in self._view.queues[main.queue].deadline_facts
        keys = [main, main._replace(lane="on-demand")][: 2 if has_a_deadline else 1]
        for key in keys:
            if not self._claims.claim(key):
                self._plan.without_a_lane = self._plan.without_a_lane or run
                return key != main
        return True

    def _is_paused(self, key: LaneKey) -> bool:
        own, lane = self._view.lanes.get(key._replace(shape=None)), self._view.lanes.get(key)
        by_a_person = own and is_paused_by_a_person(own.scaled_job)
        return bool(by_a_person or (lane and is_paused(lane.scaled_job)))

    def _note_if_overdue(self, run: str, entry: Entry, choice: _Choice) -> None:
        """Have a run try another of its shapes that fits, if no node has come for this one."""
        starts = self._view.starts.get(starts_key(choice.key.queue, entry.size), [])
        due = self._view.at - timedelta(seconds=changeover_seconds(starts))
        if not (entry.sent and entry.sent < due and (lane := self._view.lanes.get(choice.key))):
            return
        pods = (pod for job in lane.jobs if job.is_open for pod in job.pods)
        # Such a pod is pulling or failing, which has bounds of its own.
        if any(p["spec"].get("nodeName") and p["metadata"]["name"] not in lane.seats for p in pods):
            return
        others = (c for c in self._choices(run, also_the_others=True) if c.key != choice.key)
        if any(self._fits(each, entry) and not self._is_paused(each.key) for each in others):
            self._plan.overdue.add(run)
