"""A small cluster for the controller's node policies, whose autoscaler chooses pools at random."""

import itertools
from dataclasses import dataclass
from datetime import timedelta

from spotwake.cluster import objects, scale_up_delay
from spotwake.labels import EVICTION_TAINT, POOL_LABEL, SURPLUS_TAINT
from spotwake.model.run import now
from spotwake_controller.policies import actions, decide_for_nodes
from spotwake_controller.views.lane import Job, LaneView
from spotwake_controller.views.nodes import NodesView
from support.shapes import connection_of

_PASS = timedelta(seconds=10)


@dataclass(eq=False)
class Worker:
    name: str
    lane: str
    made: object
    delay: int
    node: str | None = None


class NodeWorld:
    def __init__(self, pools, queues, choose=min):
        self.stack, self.choose, self.at = connection_of(pools, queues), choose, now()
        self.nodes, self.coming, self.workers, self.placeholders = {}, [], [], {}
        self.pulled = set()
        """The placeholders that have had a node, and ended."""
        self.runs = dict.fromkeys(queues, 0)
        self.short, self.tells_of_backoffs = set(), True
        self.backed_off, self.last_backed_off = set(), {}
        self._numbers = itertools.count()

    def submit(self, queue, count=1):
        self.runs[queue] += count

    def end(self, worker):
        self.workers.remove(worker)
        self.runs[worker.lane] -= 1

    def evict(self, node):
        """The node stays listed for good, and its workers go."""
        taint = {"effect": "NoSchedule", "timeAdded": self.at.isoformat()}
        self.nodes[node]["spec"]["taints"].append({"key": EVICTION_TAINT, **taint})
        self.workers = [each for each in self.workers if each.node != node]

    def time_out(self):
        """The oldest scale-up fails, and its pool's backoff ends before the next one does."""
        self.backed_off = {pool := self.coming.pop(0)}
        for _ in range(12):
            self.last_backed_off[pool] = self.at + _PASS
            self.step()
        self.backed_off = set()
        self.wait()
        return pool

    def training(self):
        """The pool of each node that has a worker."""
        return sorted(map(self.pool_of, {each.node for each in self.workers if each.node}))

    def paid(self):
        """The pool of each node that boots, or is up and not evicted."""
        staying = (name for name in self.nodes if not self.has(name, EVICTION_TAINT))
        return sorted([*self.coming, *map(self.pool_of, staying)])

    def pool_of(self, node):
        return self.nodes[node]["metadata"]["labels"][POOL_LABEL]

    def has(self, node, key):
        return any(taint["key"] == key for taint in self.nodes[node]["spec"]["taints"])

    def boot(self, pool):
        name = f"{pool}-{next(self._numbers)}"
        self.nodes[name] = {
            "metadata": {"name": name, "labels": {POOL_LABEL: pool}},
            "spec": {"taints": []},
            "status": {"conditions": [{"type": "Ready", "status": "True"}]},
        }
        self.nodes[name]["status"]["allocatable"] = {"nvidia.com/gpu": self.stack.pools[pool].gpus}
        self.nodes[name]["metadata"]["creationTimestamp"] = self.at.isoformat()
        return name

    def settle(self, passes=12):
        for _ in range(passes):
            self.step(boots=len(self.coming))

    def wait(self):
        """Two minutes pass, in which no node boots."""
        for _ in range(12):
            self.step()

    def step(self, boots=0, controller=True):
        self.at += _PASS
        for _ in self.coming[:boots]:
            self.boot(self.coming.pop(0))
        self._start_workers()
        for action in decide_for_nodes(self.view()) if controller else []:
            self._perform(action)
        self._schedule()
        self._scale_up()

    def view(self):
        done = {"conditions": [{"type": "Complete", "status": "True"}]}
        jobs = [
            Job({"metadata": {"name": name, "labels": {}}, "status": done}, [])
            if name in self.pulled
            else Job({"metadata": {"name": name, "labels": {}}}, [self._pod(name, self.at, 0)])
            for name in self.placeholders
        ]
        return NodesView(
            at=self.at,
            pools=self.stack.pools,
            nodes=self.nodes,
            lanes={name: self._lane(name) for name in self.runs},
            placeholders=jobs,
            backed_off=self.backed_off | self.short if self.tells_of_backoffs else (),
            last_backed_off=self.last_backed_off,
            growing=self.coming,
        )

    def _lane(self, name):
        size = self.stack.queues[name].size(None)
        container = {"image": "trainer", "resources": {"limits": {"nvidia.com/gpu": size.gpus}}}
        template = {"template": {"spec": {"containers": [container]}}}
        spec = {"maxReplicaCount": size.slots["main"], "jobTargetRef": template}
        own = (each for each in self.workers if each.lane == name)
        return LaneView(
            at=self.at,
            watching_since=self.at,
            scaled_job={"metadata": {}, "spec": spec},
            pools=size.pools,
            gpus_taken=size.gpus_taken,
            jobs=[Job({}, [self._pod(e.name, e.made, e.delay, e.node)]) for e in own],
            expected_messages=self.runs[name],
        )

    def _pod(self, name, made, delay, node=None):
        metadata = {"name": name, "uid": name, "creationTimestamp": made.isoformat()}
        return {
            "metadata": {**metadata, "annotations": scale_up_delay.annotation(delay)},
            "spec": {"nodeName": node} if node else {},
            "status": {"phase": "Running" if node else "Pending"},
        }

    def _perform(self, action):
        match action:
            case actions.StartPlaceholder():
                self.placeholders[action.job] = action
            case actions.RemoveJob(job):
                del self.placeholders[job]
                self.pulled.discard(job)
            case actions.SetScaleUpDelay(pod, seconds):
                next(each for each in self.workers if each.name == pod).delay = seconds
            case actions.MarkSurplus(node):
                self.nodes[node]["spec"]["taints"].append({"key": SURPLUS_TAINT})
            case actions.LiftTaint(node, key):
                spec = self.nodes[node]["spec"]
                spec["taints"] = [taint for taint in spec["taints"] if taint["key"] != key]

    def _start_workers(self):
        for name, count in self.runs.items():
            lane = self._lane(name)
            is_limited = any(self.stack.pools[pool].node_limit for pool in lane.pools)
            delay = scale_up_delay.at_first(True, is_limited)
            for _ in range(min(count, lane.slots) - len(lane.jobs)):
                self.workers.append(Worker(f"worker-{next(self._numbers)}", name, self.at, delay))

    def fits(self, worker, pool, others):
        sizes = [self.stack.queues[each.lane].size(None) for each in (worker, *others)]
        taken = sum(size.gpus_taken.get(pool, size.gpus) for size in sizes)
        return pool in sizes[0].pools and taken <= self.stack.pools[pool].gpus

    def _asking(self):
        return [each for name, each in self.placeholders.items() if name not in self.pulled]

    def _schedule(self):
        for node in (name for name in self.nodes if not self.has(name, EVICTION_TAINT)):
            for wanted in self._asking():
                if self.pool_of(node) in wanted.pools and node not in wanted.avoid:
                    self.pulled.add(wanted.job)
                    break
        free = [name for name, node in self.nodes.items() if not node["spec"]["taints"]]
        offered = {name: objects.gpus_offered(self.nodes[name]) for name in free}
        for worker in (each for each in self.workers if not each.node):
            fitting = [
                node
                for node in free
                if offered[node] >= self.stack.queues[worker.lane].size(None).gpus
                and self.fits(
                    worker, self.pool_of(node), [e for e in self.workers if e.node == node]
                )
            ]
            worker.node = self.choose(fitting) if fitting else None

    def _scale_up(self):
        booting = [(pool, []) for pool in self.coming]
        for wanted in self._asking():
            place = next((e for e in booting if e[0] in wanted.pools), None)
            if place or (place := self._grow(wanted.pools, booting)):
                booting.remove(place)
        booting = [(pool, []) for pool in self.coming]
        for worker in (each for each in self.workers if not each.node):
            place = next((e for e in booting if self.fits(worker, *e)), None)
            if not place and (self.at - worker.made).total_seconds() > worker.delay:
                place = self._grow(self.stack.queues[worker.lane].pools, booting)
            if place:
                place[1].append(worker)

    def _grow(self, pools, booting):
        counted = [*self.coming, *map(self.pool_of, self.nodes)]
        options = [
            pool
            for pool in pools
            if pool not in self.short | self.backed_off
            and counted.count(pool) < self.stack.pools[pool].max_count
        ]
        if not options:
            return None
        self.coming.append(self.choose(options))
        booting.append((self.coming[-1], []))
        return booting[-1]
