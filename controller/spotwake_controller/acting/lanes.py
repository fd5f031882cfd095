"""This module carries out the policies' decisions on one lane's Jobs, pods and messages."""

import logging
from collections import defaultdict
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from functools import partial

from azure.core.exceptions import HttpResponseError
from azure.servicebus import ServiceBusClient, ServiceBusSubQueue

from spotwake.azure.service_bus import Counts
from spotwake.azure.timeouts import call_with_timeout
from spotwake.cluster.objects import is_paused
from spotwake.model.run import now
from spotwake.model.timers import Timers
from spotwake.storage.records import unfinished
from spotwake.storage.records.runs import Runs, UnknownRunError
from spotwake_controller import policies
from spotwake_controller.acting import lost_messages, messages
from spotwake_controller.acting.scan_backoff import ScanBackoff
from spotwake_controller.faults import Faults
from spotwake_controller.kubernetes import Kubernetes
from spotwake_controller.observing.records import RecordReader
from spotwake_controller.policies import silent_workers
from spotwake_controller.policies.actions import (
    EndPod,
    LaneAction,
    RemoveJob,
    ScanMessages,
    SendAgain,
    SetAutoPause,
)
from spotwake_controller.views.lane import LaneView

log = logging.getLogger(__name__)

_CHECKED_ENTRIES = 50


class LaneActor:
    """A lane actor acts on each lane in turn. `name` is that of the lane's queue and ScaledJob."""

    def __init__(
        self,
        kubernetes: Kubernetes,
        runs: Runs,
        records: RecordReader,
        open_bus: Callable[[], ServiceBusClient],
        count: Callable[[str], Counts],
        faults: Faults,
        timers: Timers,
    ) -> None:
        self._kubernetes, self._runs, self._faults = kubernetes, runs, faults
        self._records, self._open_bus, self._count = records, open_bus, count
        new_backoff = partial(ScanBackoff, timers.controller)
        self._backoffs = defaultdict[tuple[str, str], ScanBackoff](new_backoff)
        self._sent_again: dict[str, datetime] = {}

    def act(self, name: str, view: LaneView, is_thorough: bool) -> None:
        """Count the lane's messages if a policy may need that, and do what the policies decide."""
        has_more_jobs = sum(job.is_open for job in view.jobs) > view.expected_messages
        if is_thorough or has_more_jobs or is_paused(view.scaled_job):
            with self._faults.catching(f"count the messages of {name}"):
                counts = call_with_timeout(messages.TIMEOUT_SECONDS, partial(self._count, name))
                view = replace(view, counts=counts)
        # Dead letters come first, so that a run which fails for one is not sent another message.
        if is_thorough and view.counts and view.counts.dead and view.runs:
            with self._faults.catching(f"read the dead letters of {name}"):
                handle = partial(self._handle_dead_letters, name, view)
                call_with_timeout(messages.TIMEOUT_SECONDS, handle)
        actions = list(dict.fromkeys(policies.decide_for_lane(view)))
        for action in actions:
            with self._faults.catching(f"act on {name}"):
                self._perform(name, action, view)
        judged = {"silent", "obsolete"} if view.counts else {"silent"}
        for purpose in judged - {a.purpose for a in actions if isinstance(a, ScanMessages)}:
            self._backoffs[name, purpose].note_no_need()
        if is_thorough and view.counts and view.expected_messages > view.counts.active:
            with self._faults.catching(f"look for runs of {name} that have no message"):
                self._delete_stale_entries(view)

    def fail_runs_if_queue_is_gone(self, queue: str, run_ids: Collection[str]) -> None:
        """Fail the runs of a queue that has no ScaledJob, if Azure has no such queue either."""
        try:
            self._count(queue)
        except HttpResponseError as error:
            if error.status_code != 404:
                raise
            for run_id in run_ids:
                lost_messages.fail_without_a_queue(self._runs, run_id, queue)

    def _perform(self, name: str, action: LaneAction, view: LaneView) -> None:
        match action:
            case RemoveJob(job, why):
                log.info("Removing the Job %s, since %s", job, why)
                self._kubernetes.remove_job(job)
            case EndPod(pod, why):
                log.info("Ending %s, since %s", pod, why)
                self._kubernetes.end_pod(pod)
            case SetAutoPause(pause):
                state = pause.text if pause and not pause.lifted else "no longer paused"
                log.info("The queue %s is %s", name, state)
                self._kubernetes.set_auto_pause(view.scaled_job, pause)
            case SendAgain() if self._has_changed_since_sending(name, view):
                call_with_timeout(messages.TIMEOUT_SECONDS, partial(self._send_again, name, view))
                self._sent_again[name] = now()
            case ScanMessages() if self._backoffs[name, action.purpose].begin(action, view.at):
                scan = partial(self._scan, name, view, action.window)
                found = call_with_timeout(messages.TIMEOUT_SECONDS, scan)
                self._backoffs[name, action.purpose].deliveries = found.deliveries
                for seat in found.unlocked:
                    if seat.pod in view.seats and silent_workers.seems_frozen(seat, view):
                        log.info("Ending %s, which is silent and has lost its lock", seat.pod)
                        self._kubernetes.end_pod(seat.pod)

    def _has_changed_since_sending(self, name: str, view: LaneView) -> bool:
        """Return whether a run has changed since the last resend, as counts can be wrong."""
        sent = self._sent_again.get(name)
        return not sent or bool(view.newest_change and view.newest_change > sent)

    def _send_again(self, name: str, view: LaneView) -> None:
        with messages.sending(self._open_bus, lambda _: name) as send:
            for run in self._records.read(view.runs):
                with suppress(UnknownRunError):
                    lost_messages.send_again(run, view.lane, self._runs, send)

    def _scan(self, name: str, view: LaneView, window: int) -> messages.ScanResult:
        # The receiver is opened only for the scan, since an open one takes messages unasked.
        with self._open_bus() as bus, bus.get_queue_receiver(name) as receiver:
            return messages.scan(receiver, self._runs, window, view.lane)

    def _handle_dead_letters(self, name: str, view: LaneView) -> None:
        dead = ServiceBusSubQueue.DEAD_LETTER
        with self._open_bus() as bus, bus.get_queue_receiver(name, sub_queue=dead) as receiver:
            letters = list(lost_messages.peek_at_dead_letters(receiver, view.lane))
        with messages.sending(self._open_bus, lambda _: name) as send:
            lost_messages.handle_dead_letters(letters, view.runs, view.lane, self._runs, send)

    def _delete_stale_entries(self, view: LaneView) -> None:
        """Delete the index entries of finished runs, looking only at the lane's oldest runs."""
        for run in self._records.read(view.runs[:_CHECKED_ENTRIES]):
            if run.finished:
                unfinished.update(self._runs.blobs, run)
