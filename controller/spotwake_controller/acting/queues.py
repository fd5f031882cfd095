"""This module carries out the policies' decisions on one queue's runs, within a time limit."""

from collections import defaultdict
from collections.abc import Callable
from datetime import timedelta
from functools import partial

from azure.servicebus import ServiceBusClient

from spotwake.azure.timeouts import call_with_timeout
from spotwake.model.connection import lane_name
from spotwake.model.lanes.binding import Binding, Lane
from spotwake.model.run import now
from spotwake.storage.records.runs import Runs
from spotwake_controller import policies
from spotwake_controller.acting import messages, run_actions
from spotwake_controller.acting.dependencies import Dependencies
from spotwake_controller.acting.spare_lanes import SpareLaneActor
from spotwake_controller.observing.records import RUN_ERRORS, RecordReader
from spotwake_controller.views.queue import QueueView
from spotwake_controller.views.stack import LaneKey

# The next pass finds again whatever is left undone, and a dead node must not wait for that work.
_TIME_LIMIT = timedelta(seconds=2)


class QueueActor:
    """A queue actor admits, withdraws and moves runs.

    It skips a run whose record it cannot read, or that run would block all those behind it.
    """

    def __init__(
        self, runs: Runs, open_bus: Callable[[], ServiceBusClient], records: RecordReader
    ) -> None:
        self._runs, self._open_bus, self._records = runs, open_bus, records
        self._dependencies = defaultdict[str, Dependencies](partial(Dependencies, runs))

    def act(self, queue: str, view: QueueView, spares: SpareLaneActor) -> None:
        call_with_timeout(messages.TIMEOUT_SECONDS, partial(self._act, queue, view, spares))

    def _act(self, queue: str, view: QueueView, spares: SpareLaneActor) -> None:
        def bind(lane: Lane) -> Binding | None:
            return spares.bind(LaneKey(queue, lane, view.shape))

        dependencies = self._dependencies[queue]
        if not view.shape:  # the runs that await others are all in this view
            dependencies.begin_a_pass(view)
        with messages.sending(self._open_bus, partial(lane_name, queue)) as send:
            end = now() + _TIME_LIMIT
            for action in policies.decide_for_runs(view):
                try:
                    run_actions.perform(action, view, self._runs, send, dependencies, bind)
                except RUN_ERRORS:
                    if self._records.read([action.run]):  # the fault is not this run's record's
                        raise
                if now() > end:
                    break
