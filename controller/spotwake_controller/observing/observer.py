"""Reading the cluster and the runs into a view of each lane, and one of each queue's runs."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from spotwake.cluster.objects import is_paused, started
from spotwake.errors import SpotwakeError
from spotwake.labels import POOL_LABEL
from spotwake.model.connection import LaneOffer, lane_name
from spotwake.model.group import seats
from spotwake.model.run import Run, now
from spotwake.model.timers import Timers
from spotwake.parallel import in_parallel
from spotwake.scheduling import deadlines
from spotwake.scheduling.order import Entry, entry_of
from spotwake.storage.records import indexes, unfinished
from spotwake.storage.records.runs import Runs, UnknownRunError
from spotwake_controller.kubernetes import Kubernetes
from spotwake_controller.policies.silent_workers import IDLE
from spotwake_controller.views import holders
from spotwake_controller.views.lane import Job, LaneView
from spotwake_controller.views.queue import QueueView

# After a longer gap between two rounds, a service has been out of reach in between.
_LONGEST_GAP = timedelta(seconds=15)
# A younger pod without a run is only starting.
_STARTING = timedelta(minutes=2)
# A worker reports at least every 6 s. Its attempt stays open until another worker comes.
_SILENT = timedelta(seconds=30)

Index = dict[str, dict[str, Entry]]


@dataclass(frozen=True)
class Observation:
    """All that one round has seen."""

    lanes: dict[str, LaneView]
    """By the name of their ScaledJob."""
    queues: dict[str, QueueView]
    """By queue."""
    index: Index
    """It can have queues that are gone."""


class Observer:
    """Also knows for how long it has been able to look without a break."""

    def __init__(
        self,
        kubernetes: Kubernetes,
        runs: Runs,
        lanes: Mapping[str, LaneOffer],
        timers: Timers = Timers(),
    ) -> None:
        self._timers = timers
        self._kubernetes, self._runs, self._lanes = kubernetes, runs, lanes
        self._watching_since = now()
        self._looked_at: datetime | None = None
        self._had_runs = False

    def note_the_end_of_a_round(self) -> None:
        """The time spent on actions is no gap."""
        self._looked_at = now()

    def offer(self, name: str) -> LaneOffer:
        """During an `up`, a ScaledJob can be there before this pod has been told of it."""
        return self._lanes.get(name) or LaneOffer(name, "main", [])

    def look(self, is_thorough: bool) -> Observation:
        # The time comes first, so that a slow answer cannot make a worker seem silent.
        at, looked_before = now(), self._looked_at
        self._looked_at = None  # as it stays if this fails
        scaled_jobs, jobs = self._kubernetes.scaled_jobs(), self._kubernetes.jobs()
        every_job = [job for each in jobs.values() for job in each]
        is_busy = self._had_runs or any(job.is_open for job in every_job)
        is_busy = is_busy or any(map(is_paused, scaled_jobs.values()))
        # An idle stack asks Azure for nothing between two thorough rounds.
        index = unfinished.by_queue(self._runs.blobs) if is_busy or is_thorough else {}
        self._had_runs = bool(index)
        records, is_whole, ended = self._records(index, every_job, is_thorough)
        leases = self._kubernetes.leases() if is_busy else {}
        is_in_trouble = any(job.has_failed or job.pods_in("Pending") for job in every_job)
        warnings = self._kubernetes.warnings() if is_in_trouble else []
        nodes = self._kubernetes.gpu_nodes() if is_in_trouble and is_thorough else []
        if not looked_before or now() - looked_before > _LONGEST_GAP:
            self._watching_since = now()
        lanes, lines = {}, {}
        by_pod = holders.by_pod(records)
        everyone = {run for entries in index.values() for run in entries}
        for name, scaled_job in scaled_jobs.items():
            offer = self.offer(name)
            here = [e for e in index.get(offer.queue, {}).values() if offer.lane in e.lanes]
            pods = {pod["metadata"]["name"] for job in jobs.get(name, []) for pod in job.pods}
            lanes[name] = LaneView(
                at=at,
                watching_since=self._watching_since,
                scaled_job=scaled_job,
                lane=offer.lane,
                jobs=jobs.get(name, []),
                unfinished=sum(entry.nodes for entry in here),
                newest_change=max((max(e.since, e.sent or e.since) for e in here), default=None),
                holders={pod: by_pod[pod] for pod in pods & by_pod.keys()},
                ended={pod: ended[pod] for pod in pods & ended.keys()},
                leases=leases,
                warnings=warnings,
                nodes=[n for n in nodes if n["metadata"]["labels"][POOL_LABEL] in offer.pools],
                is_thorough=is_thorough and is_whole,
                timers=self._timers,
            )
        for name, view in lanes.items():
            if view.lane == "main":
                second = lanes.get(lane_name(name, "on-demand"))
                entries = index.get(name, {})
                lines[name] = replace(
                    _line(view, entries, records),
                    workers=self.offer(name).workers,
                    on_demand_slots=second.slots if second and second.lane != "main" else 0,
                    last_starts=unfinished.last_starts(self._runs.blobs, name, entries),
                    unfinished=everyone,
                )
        return Observation(lanes, lines, index)

    def _records(
        self, index: Index, jobs: list[Job], is_thorough: bool
    ) -> tuple[list[Run], bool, dict[str, datetime]]:
        """Return the runs that may have workers, whether all could be read, and `ended`."""
        entries = {run: entry for runs in index.values() for run, entry in runs.items()}
        groups = [run for run, entry in entries.items() if entry.nodes > 1]
        found = self.read([run for run, e in entries.items() if e.pod or (e.nodes > 1 and e.lanes)])
        by_pod = holders.by_pod(filter(None, found))
        pods = (pod for job in jobs for pod in job.pods_in("Running"))
        idle_since = [started(pod) for pod in pods if pod["metadata"]["name"] not in by_pod]
        ended: dict[str, datetime] = {}
        if is_thorough and idle_since and now() - min(idle_since) > _STARTING:
            # Before a pod is called idle, the records themselves are asked.
            every_run = indexes.all_runs(self._runs.blobs)
            running = [each.id for each in every_run if each.state == "running"]
            # A held group has seats too, if a controller died while it was sending the messages.
            found = self.read(list(dict.fromkeys(running + groups)))
            # An older pod is removed whether or not it has had an attempt.
            since = max(min(idle_since), now() - IDLE)
            others = [s for s in every_run if s.attempts and s.state != "running"]
            lately = self.read([each.id for each in others if each.changed >= since])
            for run in filter(None, found + lately):
                ended |= holders.latest_work(run)
        return list(filter(None, found)), None not in found, ended

    def read(self, run_ids: list[str]) -> list[Run | None]:
        """Give None for a record that cannot be read, and leave out a run that is deleted."""

        def read(run_id: str) -> list[Run | None]:
            try:
                return [self._runs.read(run_id)]
            except UnknownRunError:
                return []
            except SpotwakeError:
                return [None]

        return [run for found in in_parallel(read, run_ids) for run in found]


def _line(main: LaneView, indexed: dict[str, Entry], records: list[Run]) -> QueueView:
    entries = dict(indexed)
    deadline_facts = {
        run: entry.deadline_facts for run, entry in entries.items() if entry.deadline_facts
    }
    for run in records:
        if run.id in entries and not run.finished:
            entries[run.id] = entry_of(run)
            is_silent = run.state == "running" and main.silence(holders.last_sign(run)) > _SILENT
            if facts := deadlines.facts_of(run, is_silent):
                deadline_facts[run.id] = facts
    return QueueView(
        at=main.at,
        slots=main.slots,
        entries=entries,
        seated={run.id: len(seats.live_in(run, "main", main.at)) for run in records if run.seats},
        deadline_facts=deadline_facts,
    )
