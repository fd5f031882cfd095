"""This module reads the cluster and the runs into a view of each lane and of each queue."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from fractions import Fraction
from itertools import islice

from spotwake.cluster.objects import Json, binding_of, created, is_paused, is_staying, started
from spotwake.labels import POOL_LABEL
from spotwake.model import liveness
from spotwake.model.connection import LaneOffer, Offer, lane_name
from spotwake.model.lanes import tickets
from spotwake.model.lanes.binding import Binding, spare_name
from spotwake.model.run import Run, now
from spotwake.model.timers import Timers
from spotwake.scheduling import deadlines
from spotwake.scheduling.order import Entry, entry_of
from spotwake.storage import controller_call
from spotwake.storage.records import indexes, unfinished
from spotwake.storage.records.runs import Runs
from spotwake_controller.kubernetes import PLACEHOLDERS, Kubernetes
from spotwake_controller.observing.outages import OutageTracker
from spotwake_controller.observing.pods import release_times, seats_by_pod
from spotwake_controller.observing.records import RecordReader
from spotwake_controller.policies.cannot_start import ran_out_of_resources
from spotwake_controller.policies.silent_workers import LONGEST_IDLE
from spotwake_controller.views.lane import Job, LaneView
from spotwake_controller.views.nodes import NodesView
from spotwake_controller.views.queue import QueueView
from spotwake_controller.views.stack import LaneKey, StackView, Supply

# A younger pod without a run is taken to be still starting.
_STARTING = timedelta(minutes=2)
_CHECKED_RUNS = 50

Index = dict[str, dict[str, Entry]]


@dataclass(frozen=True)
class Observation:
    """An observation is all that the controller has read in one pass."""

    lanes: dict[str, LaneView]
    """The lanes are keyed by the name of their ScaledJob."""
    queues: dict[str, QueueView]
    index: Index
    """This has the unfinished runs by queue, including those of queues that have been removed."""
    stack: StackView
    nodes: NodesView


@dataclass(frozen=True)
class _Records:
    """These are the records of the runs that may have workers."""

    runs: list[Run]
    is_complete: bool
    """These records name every run's workers, so a pod that they do not name has no run."""
    released: dict[str, datetime] = field(default_factory=dict)
    listed_since: datetime | None = None
    """If all records were listed, `released` covers the attempts that ended since this time."""


class Observer:
    """The observer reads the Jobs, nodes and records for one reconcile pass."""

    def __init__(
        self,
        kubernetes: Kubernetes,
        runs: Runs,
        reader: RecordReader,
        lanes: Mapping[str, LaneOffer],
        timers: Timers = Timers(),
        supply: Supply | None = None,
    ) -> None:
        self._kubernetes, self._runs, self._lanes, self._timers = kubernetes, runs, lanes, timers
        self._reader, self._supply = reader, supply or Supply()
        self._last_call: str | None = None
        self._outages = OutageTracker()
        self._had_runs = False
        self._outdated_pods: set[str] = set()
        self._exhausted_pods: set[str] = set()

    def note_end_of_pass(self) -> None:
        self._outages.note_end_of_pass()

    def offer(self, name: str, binding: Binding | None) -> LaneOffer:
        """Return a lane's settings. During an `up`, a ScaledJob can be newer than this pod's."""
        if not binding:
            return self._lanes.get(name) or LaneOffer(name, "main", [])
        queue = self._supply.queues.get(binding.queue)
        size = (queue.size(binding.shape.size) if queue else None) or Offer(pools=[], gpus=1)
        return LaneOffer.of(binding.queue, binding.lane, size)

    def observe(self, is_thorough: bool) -> Observation:
        # The time is taken first, so that a slow answer cannot make a worker seem silent.
        at = now()
        with self._outages.observing():
            scaled_jobs, jobs = self._kubernetes.scaled_jobs(), self._kubernetes.jobs()
            placeholders = jobs.pop(PLACEHOLDERS, [])
            every_job = [job for each in jobs.values() for job in each]
            is_busy = self._had_runs or any(job.is_open for job in every_job)
            is_busy = is_busy or any(map(is_paused, scaled_jobs.values()))
            bindings = {name: binding_of(each) for name, each in scaled_jobs.items()}
            is_busy = is_busy or any(bindings.values())
            # Between two thorough passes, an idle stack only checks the blob that clients write.
            is_due = is_busy or is_thorough or self._has_been_called()
            index = unfinished.by_queue(self._runs.blobs) if is_due else {}
            if is_thorough:
                self._reader.forget_all_but({run for runs in index.values() for run in runs})
            outdated = _outdated_pods(scaled_jobs, jobs)
            records = self._records(index, every_job, outdated, is_thorough)
            index = _without(self._reader.set_aside, index)
            self._had_runs = bool(index)
            leases = self._kubernetes.leases() if is_busy else {}
            is_in_trouble = any(job.has_failed or job.pods_in("Pending") for job in every_job)
            warnings = self._kubernetes.warnings() if is_in_trouble else []
            nodes = self._kubernetes.gpu_nodes() if index or is_in_trouble else []
            is_asking = any(job.is_open and not job.has_a_node for job in placeholders)
            declined = self._kubernetes.declined_scale_ups() if is_asking else []
        lanes, by_pod = {}, seats_by_pod(records.runs)
        for name, scaled_job in scaled_jobs.items():
            if (binding := bindings[name]) and not is_staying(scaled_job):
                continue
            offer = self.offer(name, binding)
            here = {
                run: entry
                for run, entry in index.get(offer.queue, {}).items()
                if offer.lane in entry.lanes
                and entry.bindings.get(offer.lane) == (binding.id if binding else None)
            }
            changes = (max(entry.since, entry.sent or entry.since) for entry in here.values())
            pods = {pod["metadata"]["name"] for job in jobs.get(name, []) for pod in job.pods}
            lanes[name] = LaneView(
                at=at,
                watching_since=self._outages.watching_since,
                scaled_job=scaled_job,
                lane=offer.lane,
                binding=binding,
                needs_a_gpu=offer.gpus > 0,
                pools=offer.pools,
                gpus_taken=self._gpus_taken(offer.queue, binding),
                jobs=jobs.get(name, []),
                runs=list(here),
                expected_messages=sum(entry.nodes for entry in here.values()),
                newest_change=max(changes, default=None),
                seats={pod: by_pod[pod] for pod in pods & by_pod.keys()},
                released={pod: records.released[pod] for pod in pods & records.released.keys()},
                leases=leases,
                warnings=warnings,
                nodes=[n for n in nodes if n["metadata"]["labels"][POOL_LABEL] in offer.pools],
                knows_all_seats=records.is_complete,
                knows_attempts_since=records.listed_since if records.is_complete else None,
                timers=self._timers,
            )
        queues = self._queues(lanes, index, records.runs)
        spares = range(1, self._supply.spare_lanes.count + 1)
        stack = StackView(
            at=at,
            supply=self._supply,
            queues=queues,
            lanes=self._by_key(lanes),
            free_spares=[number for number in spares if spare_name(number) not in scaled_jobs],
            seats={
                run.id: [s for lane in tickets.OTHER for s in liveness.live_seats(run, lane, at)]
                for run in records.runs
            },
        )
        pools = self._supply.pools
        of_the_stack = NodesView(
            at=at,
            pools=pools,
            nodes={
                node["metadata"]["name"]: node
                for node in nodes
                if node["metadata"]["labels"][POOL_LABEL] in pools
            },
            lanes=lanes,
            leases=leases,
            placeholders=placeholders,
            declined_scale_ups=declined,
            timers=self._timers,
        )
        return Observation(lanes, queues, index, stack, of_the_stack)

    def _gpus_taken(self, queue: str, binding: Binding | None) -> dict[str, Fraction]:
        offers = self._supply.queues.get(queue)
        size = offers.size(binding.shape.size if binding else None) if offers else None
        return size.gpus_taken if size else {}

    def _has_been_called(self) -> bool:
        before, self._last_call = self._last_call, controller_call.last_call(self._runs.blobs)
        return self._last_call != before

    def _by_key(self, lanes: Mapping[str, LaneView]) -> dict[LaneKey, LaneView]:
        found = {}
        for name, view in lanes.items():
            offer, binding = self.offer(name, view.binding), view.binding
            if not binding or binding.spare <= self._supply.spare_lanes.count:
                found[LaneKey(offer.queue, offer.lane, binding.shape if binding else None)] = view
        return found

    def _queues(
        self, lanes: Mapping[str, LaneView], index: Index, records: list[Run]
    ) -> dict[str, QueueView]:
        queues, every_run = {}, {run for entries in index.values() for run in entries}
        for name, view in lanes.items():
            if view.lane == "main" and not view.binding:
                second = lanes.get(lane_name(name, "on-demand"))
                entries = index.get(name, {})
                queues[name] = replace(
                    _queue_view(view, entries, records),
                    workers=self.offer(name, None).workers,
                    on_demand_slots=second.slots if second and second.lane != "main" else 0,
                    last_starts=unfinished.last_starts(self._runs.blobs, name, entries),
                    unfinished=every_run,
                )
        return queues

    def _records(
        self, index: Index, jobs: list[Job], outdated: set[str], is_thorough: bool
    ) -> _Records:
        """Read the records of the runs that the index says may have workers.

        The index can lag, so all records are listed before a pod is removed or blamed for having
        no run. `outdated` names the pods of Jobs that are older than their ScaledJob.
        """
        entries = {run: entry for runs in index.values() for run, entry in runs.items()}
        active = [run for run, e in entries.items() if e.may_have_workers]
        checked = [*self._reader.set_aside, *_oldest_with_messages(index)] if is_thorough else []
        found = self._reader.read(active + checked)
        by_pod = seats_by_pod(found)
        running = {pod["metadata"]["name"]: pod for job in jobs for pod in job.pods_in("Running")}
        idle = {name: started(pod) for name, pod in running.items() if name not in by_pod}
        # A worker of an outdated Job could take a message at any moment, so it gets a listing as
        # soon as it is seen. If that settles nothing, the next one waits for a thorough pass.
        outdated = outdated & idle.keys()
        is_urgent = bool(outdated if is_thorough else outdated - self._outdated_pods)
        self._outdated_pods = outdated
        # Pods that ran out of memory or disk pause their queue, unless a run was the cause.
        exhausted = {
            pod["metadata"]["name"]: created(pod)
            for job in jobs
            for pod in job.pods_in("Failed")
            if job.has_failed and ran_out_of_resources(pod)
        }
        is_urgent = is_urgent or bool(exhausted.keys() - self._exhausted_pods)
        self._exhausted_pods = set(exhausted)
        if is_urgent or (is_thorough and idle and now() - min(idle.values()) > _STARTING):
            return self._listed_records(entries, found, min((idle | exhausted).values()))
        return _Records(found, is_thorough and not self._reader.may_hide_a_worker())

    def _listed_records(
        self, entries: Mapping[str, Entry], read: list[Run], idle_since: datetime
    ) -> _Records:
        every_run = indexes.all_runs(self._runs.blobs)
        running = [each.id for each in every_run if each.state == "running"]
        # A held gang has workers too, if a controller died while it was sending the messages.
        gangs = [run for run, entry in entries.items() if entry.is_gang]
        found = list({run.id: run for run in read + self._reader.read(running + gangs)}.values())
        # An older pod is removed whether or not it has had an attempt.
        since = max(idle_since, now() - LONGEST_IDLE)
        others = [each for each in every_run if each.attempts and each.state != "running"]
        recent = self._reader.read([each.id for each in others if each.changed >= since])
        released: dict[str, datetime] = {}
        for run in found + recent:
            released |= release_times(run)
        return _Records(found, not self._reader.may_hide_a_worker(), released, since)


def _oldest_with_messages(index: Index) -> Iterator[str]:
    """Yield each queue's oldest runs with messages, since a damaged one would keep its slot."""
    for entries in index.values():
        yield from islice((run for run, entry in entries.items() if entry.lanes), _CHECKED_RUNS)


def _without(runs: set[str], index: Index) -> Index:
    left = {
        queue: {run: entry for run, entry in entries.items() if run not in runs}
        for queue, entries in index.items()
    }
    return {queue: entries for queue, entries in left.items() if entries}


def _outdated_pods(scaled_jobs: Mapping[str, Json], jobs: Mapping[str, list[Job]]) -> set[str]:
    return {
        pod["metadata"]["name"]
        for name, scaled_job in scaled_jobs.items()
        for job in jobs.get(name, [])
        if job.is_older_than(scaled_job)
        for pod in job.pods
    }


def _has_a_silent_member(run: Run, view: LaneView) -> bool:
    """Return whether the open attempt has probably died. It stays open until a worker closes it."""
    if run.state != "running":
        return False
    attempt = run.attempts[-1]
    members = {member.worker for member in attempt.members}
    heartbeats = [seat.heartbeat for seat in run.seats if seat.worker in members]
    return view.is_silent(min([attempt.heartbeat, *heartbeats]))


def _queue_view(main: LaneView, indexed: dict[str, Entry], records: list[Run]) -> QueueView:
    """Return a view of a queue's runs, in which the records that were read override the index."""
    entries = dict(indexed)
    deadline_facts = {run: e.deadline_facts for run, e in entries.items() if e.deadline_facts}
    for run in records:
        if run.id in entries and not run.finished:
            entries[run.id] = entry_of(run)
            if facts := deadlines.facts_of(run, _has_a_silent_member(run, main)):
                deadline_facts[run.id] = facts
    return QueueView(
        at=main.at,
        slots=main.slots,
        entries=entries,
        seated={run.id: len(liveness.live_seats(run, "main", main.at)) for run in records},
        deadline_facts=deadline_facts,
    )
