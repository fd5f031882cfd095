"""The controller works in passes, each of which observes, decides and acts.

Nothing that it remembers from one pass to the next is needed after a restart.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from azure.servicebus import ServiceBusClient

from spotwake.azure.service_bus import Counts
from spotwake.cluster.autoscaler_status import ScaleUps
from spotwake.model.connection import LaneOffer
from spotwake.model.run import now
from spotwake.model.timers import Timers
from spotwake.scheduling.controller_report import ControllerReport
from spotwake.storage.controller_report import write_report
from spotwake.storage.records.runs import Runs
from spotwake_controller import policies
from spotwake_controller.acting import nodes
from spotwake_controller.acting.lanes import LaneActor
from spotwake_controller.acting.queues import QueueActor
from spotwake_controller.acting.spare_lanes import SpareLaneActor
from spotwake_controller.background.periodic import PeriodicTask
from spotwake_controller.faults import Faults
from spotwake_controller.kubernetes import Kubernetes
from spotwake_controller.notifying.notifier import Notifier
from spotwake_controller.observing.observer import Observer
from spotwake_controller.observing.quotas import QuotaTracker
from spotwake_controller.observing.records import RecordReader
from spotwake_controller.observing.start_times import StartTimes
from spotwake_controller.policies.cannot_start import auto_pause_of, is_paused_by_a_person
from spotwake_controller.policies.sharing import plan as sharing
from spotwake_controller.policies.sharing.views import by_shape
from spotwake_controller.views.last_pass import LastPass
from spotwake_controller.views.nodes import NodesView
from spotwake_controller.views.stack import Supply

# A report has this date until it is stored, so that two reports are equal if they say the same.
_UNDATED = datetime.fromtimestamp(0, UTC)


class Controller:
    """The controller manages the queues whose ScaledJobs are in its namespace."""

    def __init__(
        self,
        kubernetes: Kubernetes,
        runs: Runs,
        open_bus: Callable[[], ServiceBusClient],
        count: Callable[[str], Counts],
        lanes: Mapping[str, LaneOffer],
        tasks: Sequence[PeriodicTask] = (),
        notifier: Notifier | None = None,
        timers: Timers = Timers(),
        supply: Supply | None = None,
    ) -> None:
        self._runs, self._tasks, self._notifier = runs, tasks, notifier
        self._kubernetes, self._count = kubernetes, count
        self._faults = Faults()
        self._records = records = RecordReader(runs)
        self._observer = Observer(kubernetes, runs, records, lanes, timers, supply)
        self._quotas = QuotaTracker(supply.pools if supply else {})
        self._last_backed_off: dict[str, datetime] = {}
        self._start_times = StartTimes(kubernetes, runs.blobs)
        self._lane_actor = LaneActor(
            kubernetes, runs, records, open_bus, count, self._faults, timers
        )
        self._queue_actor = QueueActor(runs, open_bus, records)
        self._thorough_every = timedelta(seconds=timers.controller.thorough_seconds)
        self._thorough_at = now() - self._thorough_every
        self._reported: ControllerReport | None = None
        self.last_pass: LastPass | None = None
        self.reported_faults: list[str] = []

    def reconcile(self) -> None:
        """Make one pass, and store the report if it has changed or the pass was thorough."""
        is_thorough = now() - self._thorough_at >= self._thorough_every
        report = self._reported
        if is_thorough:
            self._thorough_at = now()
        with self._faults.catching("look at the cluster and the runs"):
            report = self._observe_and_act(is_thorough)
        if is_thorough or report != self._reported:
            with self._faults.catching("store its report"):
                self._store(report)

    def _observe_and_act(self, is_thorough: bool) -> ControllerReport:
        seen, start_times = self._observer.observe(is_thorough), self._start_times
        if self._notifier:
            queues = seen.queues.values()
            self._notifier.note_pass(
                [run for entries in seen.index.values() for run in entries],
                {run: facts for view in queues for run, facts in view.deadline_facts.items()},
            )
        # This comes first, since a notice leaves 30 s and a scan of a queue can take as long.
        self._get_nodes_ready(seen.nodes)
        for name, lane in seen.lanes.items():
            self._lane_actor.act(name, lane, is_thorough)
            with self._faults.catching(f"measure the starts of {name}"):
                start_times.measure(name, self._observer.offer(name, lane.binding).queue, lane)
        stack = replace(seen.stack, starts=start_times.by_queue())
        plan, spares = sharing.plan(stack), SpareLaneActor(self._kubernetes, self._count, stack)
        for queue, view in by_shape(stack, plan):
            with self._faults.catching(f"place the runs of {queue}"):
                self._queue_actor.act(queue, view, spares)
        bound = {name: lane for name, lane in seen.lanes.items() if lane.binding}
        for name, lane in bound.items():
            with self._faults.catching(f"update or free the lane {name}"):
                spares.tend(lane, plan.lanes)
        with self._faults.catching("look for runs whose lane has gone"):
            bindings = [lane.binding for lane in bound.values() if lane.binding]
            spares.call_back_stranded_runs(self._runs, self._records, bindings)
        for queue in seen.index.keys() - seen.lanes.keys() if is_thorough else []:
            with self._faults.catching(f"look for the queue {queue}"):
                self._lane_actor.fail_runs_if_queue_is_gone(queue, seen.index[queue])
        self._observer.note_end_of_pass()
        pauses = {name: auto_pause_of(lane.scaled_job) for name, lane in seen.lanes.items()}
        report = ControllerReport(
            at=_UNDATED,
            paused=[name for name, e in seen.lanes.items() if is_paused_by_a_person(e.scaled_job)],
            auto_pauses={name: each for name, each in pauses.items() if each and not each.lifted},
            slots={name: lane.slots for name, lane in seen.lanes.items()},
            group_slots={queue: view.group_slots for queue, view in seen.queues.items()},
            starts=dict(start_times.by_queue()),
            bindings=list(spares.bindings.values()),
            without_a_lane=plan.without_a_lane,
            kept_for=plan.kept_for,
            over_the_limit=sorted(plan.over_the_limit),
        )
        runs = {name: queue.entries for name, queue in seen.queues.items()}
        self.last_pass = LastPass(now(), runs, report)
        return report

    def _get_nodes_ready(self, view: NodesView) -> None:
        scale_ups = ScaleUps()
        with self._faults.catching("read the autoscaler's status"):
            scale_ups = self._kubernetes.scale_ups() if view.asks_for_a_node else scale_ups
        with self._faults.catching("get nodes ready"):
            backoffs = scale_ups.backoffs
            full = self._quotas.full_pools(view.nodes.values(), backoffs, view.at)
            self._last_backed_off |= dict.fromkeys(backoffs, view.at)
            view = replace(
                view,
                backed_off=backoffs.keys(),
                last_backed_off=self._last_backed_off,
                growing=scale_ups.growing,
                at_their_quota=full,
            )
            for action in policies.decide_for_nodes(view):
                with self._faults.catching("get a node ready"):
                    nodes.perform(action, view, self._kubernetes)

    def _store(self, report: ControllerReport | None) -> None:
        # Until a pass has succeeded there is no report, but the measured starts must stay stored.
        known = report or ControllerReport(at=_UNDATED, starts=self._start_times.by_queue())
        faults = self._faults.recent + self._records.faults
        faults += [fault for task in self._tasks for fault in task.faults]
        self.reported_faults = faults
        current = {"at": now(), "faults": faults}
        write_report(self._runs.blobs, known.model_copy(update=current))
        self._reported = report
        self._faults.clear()
