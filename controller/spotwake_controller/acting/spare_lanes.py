"""This module binds spare lanes, updates their ScaledJobs from their queues', and frees them.

Kubernetes lets only one ScaledJob have a spare's name, so two controllers never bind it at once.
One may still free a lane that the other has just sent to. That run then gets new messages.
"""

import logging
import secrets
from collections.abc import Callable, Collection
from functools import partial

from spotwake.azure.service_bus import Counts
from spotwake.azure.timeouts import call_with_timeout
from spotwake.cluster import objects
from spotwake.cluster.objects import Json
from spotwake.labels import AUTO_PAUSE, MADE_FROM, PAUSED
from spotwake.model.group import seats
from spotwake.model.lanes import tickets
from spotwake.model.lanes.binding import Binding
from spotwake.model.run import now
from spotwake.storage.records import unfinished
from spotwake.storage.records.runs import Runs
from spotwake_controller.acting import messages
from spotwake_controller.acting.scaled_jobs import scaled_job_for
from spotwake_controller.kubernetes import Kubernetes
from spotwake_controller.observing.records import RecordReader
from spotwake_controller.policies.cannot_start import is_paused_by_a_person
from spotwake_controller.views.lane import LaneView
from spotwake_controller.views.stack import LaneKey, StackView

log = logging.getLogger(__name__)


class SpareLaneActor:
    """A spare lane actor acts for one pass, and remembers the lanes that the pass has used."""

    def __init__(
        self, kubernetes: Kubernetes, count: Callable[[str], Counts], view: StackView
    ) -> None:
        self._kubernetes, self._count, self._view = kubernetes, count, view
        self._free = list(view.free_spares)
        self._used: dict[LaneKey, Binding] = {}
        self.bindings = {key: lane.binding for key, lane in view.lanes.items() if lane.binding}

    def bind(self, key: LaneKey) -> Binding | None:
        """Return the key's lane, binding a spare if it has none. Return None if that fails."""
        if binding := self.bindings.get(key) or self._bind_a_spare(key):
            self.bindings[key] = self._used[key] = binding
        return binding

    def tend(self, lane: LaneView, wanted: Collection[LaneKey]) -> None:
        """Free a bound lane that nothing needs, or else update its ScaledJob from its queue's."""
        binding = lane.binding
        assert binding
        key = LaneKey.of(binding)
        # Two controllers can each bind a lane for one shape. Only one of them gets further runs.
        is_wanted = (key in wanted or key in self._used) and self.bindings.get(key) == binding
        is_removed = binding.spare > self._view.supply.spare_lanes.count
        if is_removed or not (is_wanted or self._is_in_use(binding, lane)):
            log.info("Freeing the lane %s", binding.name)
            self._kubernetes.remove_scaled_job(binding.name)
        elif template := self._template(binding.queue):
            self._keep_in_step(binding, lane.scaled_job, template)

    def call_back_stranded_runs(
        self, runs: Runs, records: RecordReader, bound: Collection[Binding]
    ) -> None:
        """Void the messages that are in lanes which have been freed, so that they are sent anew."""
        ids = {binding.id for binding in bound}
        entries = (item for queue in self._view.queues.values() for item in queue.entries.items())
        suspects = [run for run, entry in entries if not ids.issuperset(entry.bindings.values())]
        if not (found := records.read(suspects)):
            return
        # The lanes are listed after the records, since a lane is bound before a record names it.
        scaled_jobs = filter(objects.is_staying, self._kubernetes.scaled_jobs().values())
        existing = set(map(objects.binding_of, scaled_jobs))
        for run in found:
            unfinished.update(runs.blobs, run)
            for lane in tickets.OTHER:
                if (binding := tickets.binding_of(run, lane)) and binding not in existing:
                    runs.update(run.id, partial(seats.call_back, binding=binding, at=now()))

    def _bind_a_spare(self, key: LaneKey) -> Binding | None:
        if not (key.shape and self._free and (template := self._template(key.queue))):
            return None
        binding = Binding(spare=self._free[0], id=secrets.token_hex(8), **key._asdict())
        if not (scaled_job := scaled_job_for(binding, template, self._view.supply)):
            return None
        if is_paused_by_a_person(template):
            scaled_job["metadata"]["annotations"][PAUSED] = "true"
        if not self._kubernetes.create_scaled_job(scaled_job):
            self._free.clear()  # another controller is binding, so this one's view is out of date
            return None
        log.info("Bound the lane %s to %s of %s", binding.name, key.shape, key.queue)
        del self._free[0]
        return binding

    def _template(self, queue: str) -> Json | None:
        own = self._view.lanes.get(LaneKey(queue, "main", None))
        return own.scaled_job if own and objects.is_staying(own.scaled_job) else None

    def _is_in_use(self, binding: Binding, lane: LaneView) -> bool:
        """Return whether the lane has a message or a Job. Deleting its ScaledJob ends its Jobs."""
        if lane.runs or any(job.is_open for job in lane.jobs):
            return True
        count = partial(self._count, binding.name)
        return call_with_timeout(messages.TIMEOUT_SECONDS, count).active > 0

    def _keep_in_step(self, binding: Binding, seen: Json, template: Json) -> None:
        if wanted := scaled_job_for(binding, template, self._view.supply):
            made_from = wanted["metadata"]["annotations"][MADE_FROM]
            if made_from != seen["metadata"]["annotations"].get(MADE_FROM):
                patch = {"metadata": {"annotations": {MADE_FROM: made_from}}}
                self._kubernetes.change_scaled_job(seen, {**patch, "spec": wanted["spec"]})
        if (is_paused := is_paused_by_a_person(template)) != is_paused_by_a_person(seen):
            annotations = {PAUSED: "true" if is_paused else None, AUTO_PAUSE: None}
            self._kubernetes.change_scaled_job(seen, {"metadata": {"annotations": annotations}})
