"""One round: look, decide and act. Nothing that it remembers is needed after a restart."""

import logging
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import partial

from azure.core.exceptions import HttpResponseError
from azure.servicebus import ServiceBusClient, ServiceBusSubQueue

from spotwake.azure.service_bus import Counts, send_one
from spotwake.azure.timeouts import call_with_timeout
from spotwake.cluster.objects import is_paused
from spotwake.model.connection import LaneOffer
from spotwake.model.run import Lane, now
from spotwake.model.timers import Timers
from spotwake.scheduling.controller_report import ControllerReport
from spotwake.storage.controller_report import write_report
from spotwake.storage.records import unfinished
from spotwake.storage.records.runs import Runs, UnknownRunError
from spotwake_controller import policies
from spotwake_controller.acting import messages, run_actions
from spotwake_controller.acting.queues import QueueActor
from spotwake_controller.acting.scan_backoff import ScanBackoff
from spotwake_controller.background.periodic import PeriodicTask, fault_of
from spotwake_controller.kubernetes import Kubernetes
from spotwake_controller.notifying.announcer import Announcer
from spotwake_controller.observing.observer import Observer
from spotwake_controller.observing.starts import Starts
from spotwake_controller.policies import cannot_start, silent_workers
from spotwake_controller.policies.actions import (
    Action,
    EndPod,
    RemoveJob,
    ScanMessages,
    SendAgain,
    SetAutoPause,
)
from spotwake_controller.views.lane import LaneView

log = logging.getLogger(__name__)

_CHECKED_ENTRIES = 50
# So that two reports are equal if they say the same.
_UNDATED = datetime.fromtimestamp(0, UTC)
_SERVICE_BUS_SECONDS = 10


class Controller:
    """Looks after the queues whose ScaledJobs are in its namespace."""

    def __init__(
        self,
        kubernetes: Kubernetes,
        runs: Runs,
        open_bus: Callable[[], ServiceBusClient],
        count: Callable[[str], Counts],
        lanes: Mapping[str, LaneOffer],
        tasks: Sequence[PeriodicTask] = (),
        announcer: Announcer | None = None,
        timers: Timers = Timers(),
    ) -> None:
        self._tasks, self._announcer = tasks, announcer
        self._kubernetes, self._runs = kubernetes, runs
        self._open_bus, self._count = open_bus, count
        self._observer = Observer(kubernetes, runs, lanes, timers)
        self._lines = QueueActor(runs, open_bus)
        self._thorough_every = timedelta(seconds=timers.controller.thorough_seconds)
        self._thorough_at = now() - self._thorough_every
        self._paces = defaultdict[tuple[str, str], ScanBackoff](
            partial(ScanBackoff, timers.controller)
        )
        self._reported: ControllerReport | None = None
        self._faults: list[str] = []
        self._sent_again: dict[str, datetime | None] = {}
        self._starts = Starts(kubernetes, runs.blobs)

    def reconcile(self) -> None:
        is_thorough = now() - self._thorough_at >= self._thorough_every
        report = self._reported
        if is_thorough:
            self._thorough_at = now()
        with self._noting("look at the cluster and the runs"):
            report = self._look_and_act(is_thorough)
        if is_thorough or report != self._reported:
            with self._noting("store its report"):
                # Where it has seen nothing yet, the starts that it has measured must stay stored.
                known = report or ControllerReport(at=_UNDATED, starts=self._starts.by_queue())
                lasting = [fault for task in self._tasks for fault in task.faults]
                news = {
                    "at": now(),
                    "faults": self._faults + lasting,
                    "records_cancellations": True,
                }
                write_report(self._runs.blobs, known.model_copy(update=news))
                self._reported, self._faults = report, []

    def _look_and_act(self, is_thorough: bool) -> ControllerReport:
        seen, starts = self._observer.look(is_thorough), self._starts
        if self._announcer:
            self._announcer.note(
                [run for entries in seen.index.values() for run in entries],
                {run: p for line in seen.queues.values() for run, p in line.deadline_facts.items()},
            )
        for name, view in seen.lanes.items():
            queue = self._observer.offer(name).queue
            entries = seen.index.get(queue, {})
            here = [run for run, entry in entries.items() if view.lane in entry.lanes]
            self._tend(name, view, here, is_thorough)
            with self._noting(f"measure the starts of {name}"):
                starts.note(queue, view)
        for queue, line in seen.queues.items():
            line = replace(line, starts=starts.by_queue().get(queue, []))
            with self._noting(f"place the runs of {queue}"):
                tend = partial(self._lines.tend, queue, line, is_thorough)
                call_with_timeout(_SERVICE_BUS_SECONDS, tend)
        for queue in seen.index.keys() - seen.lanes.keys() if is_thorough else []:
            with self._noting(f"look for the queue {queue}"):
                self._fail_if_it_is_gone(queue, seen.index[queue])
        self._observer.note_the_end_of_a_round()
        holds = {
            name: cannot_start.auto_pause_of(view.scaled_job) for name, view in seen.lanes.items()
        }
        return ControllerReport(
            at=_UNDATED,
            auto_pauses={name: hold for name, hold in holds.items() if hold and not hold.lifted},
            slots={name: view.slots for name, view in seen.lanes.items()},
            group_slots={queue: line.group_slots for queue, line in seen.queues.items()},
            starts=dict(starts.by_queue()),
        )

    def _tend(self, queue: str, view: LaneView, runs: list[str], is_thorough: bool) -> None:
        has_more_jobs = sum(job.is_open for job in view.jobs) > view.unfinished
        if is_thorough or has_more_jobs or is_paused(view.scaled_job):
            with self._noting(f"count the messages of {queue}"):
                counts = call_with_timeout(_SERVICE_BUS_SECONDS, partial(self._count, queue))
                view = replace(view, counts=counts)
        # First, so that a run whose message was dead-lettered is not sent another.
        if is_thorough and view.counts and view.counts.dead and runs:
            with self._noting(f"read the dead letters of {queue}"):
                call_with_timeout(_SERVICE_BUS_SECONDS, partial(self._bury, queue, view.lane, runs))
        actions = list(dict.fromkeys(policies.decide(view)))
        for action in actions:
            with self._noting(f"act on {queue}"):
                self._act(queue, action, view, runs)
        judged = {"silent", "obsolete"} if view.counts else {"silent"}
        for purpose in judged - {
            each.purpose for each in actions if isinstance(each, ScanMessages)
        }:
            self._paces[queue, purpose].note_no_need()
        if is_thorough and view.counts and view.unfinished > view.counts.active:
            with self._noting(f"look for runs of {queue} that have no message"):
                for run in self._observer.read(runs[:_CHECKED_ENTRIES]):
                    if run and run.finished:  # its entry has outlived it
                        unfinished.update(self._runs.blobs, run)

    def _act(self, queue: str, action: Action, view: LaneView, runs: list[str]) -> None:
        match action:
            case RemoveJob(job, why):
                log.info("Removing the Job %s, since %s", job, why)
                self._kubernetes.remove_job(job)
            case EndPod(pod, why):
                log.info("Ending %s, since %s", pod, why)
                self._kubernetes.end_pod(pod)
            case SetAutoPause(hold):
                state = hold.text if hold and not hold.lifted else "not held"
                log.info("The queue %s is %s", queue, state)
                self._kubernetes.set_auto_pause(view.scaled_job, hold)
            case SendAgain() if self._sent_again.get(queue) != view.newest_change:
                self._sent_again[queue] = view.newest_change  # once, in case the count is wrong
                call_with_timeout(_SERVICE_BUS_SECONDS, partial(self._send, queue, view.lane, runs))
            case ScanMessages(window, purpose) if self._paces[queue, purpose].begin(
                action, view.at
            ):
                sweep = partial(self._sweep, queue, view.lane, window)
                swept = call_with_timeout(_SERVICE_BUS_SECONDS, sweep)
                self._paces[queue, purpose].deliveries = swept.deliveries
                for holder in swept.unlocked:
                    if holder.pod in view.holders and silent_workers.seems_frozen(holder, view):
                        log.info("Ending %s, which is silent and has lost its lock", holder.pod)
                        self._kubernetes.end_pod(holder.pod)

    def _send(self, queue: str, lane: Lane, run_ids: list[str]) -> None:
        with self._open_bus() as bus, bus.get_queue_sender(queue) as sender:
            for run in filter(None, self._observer.read(run_ids)):
                with suppress(UnknownRunError):
                    run_actions.send_again(run, lane, self._runs, lambda _, m: send_one(sender, m))

    def _sweep(self, queue: str, lane: Lane, window: int) -> messages.ScanResult:
        # Opened only for this, since an open receiver takes messages that it was not asked for.
        with self._open_bus() as bus, bus.get_queue_receiver(queue) as receiver:
            return messages.scan(receiver, self._runs, window, lane)

    def _bury(self, queue: str, lane: Lane, runs: Collection[str]) -> None:
        dead = ServiceBusSubQueue.DEAD_LETTER
        with self._open_bus() as bus, bus.get_queue_receiver(queue, sub_queue=dead) as receiver:
            messages.fail_dead_lettered(receiver, self._runs, runs, lane)

    def _fail_if_it_is_gone(self, queue: str, runs: Collection[str]) -> None:
        try:
            self._count(queue)
        except HttpResponseError as error:
            if error.status_code != 404:
                raise
            for run_id in runs:
                messages.fail_without_a_queue(self._runs, run_id, queue)

    @contextmanager
    def _noting(self, action: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # the SDKs also let their transports' own errors through
            fault = fault_of(action, error)
            if fault not in self._faults:
                log.warning("%s", fault)
                self._faults = [*self._faults[-4:], fault]
