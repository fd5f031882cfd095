"""This module carries out the policies' decisions on one queue's runs, within a time limit."""

from collections.abc import Callable
from dataclasses import replace
from datetime import timedelta
from functools import partial

from azure.servicebus import ServiceBusClient

from spotwake.azure.timeouts import call_with_timeout
from spotwake.errors import SpotwakeError
from spotwake.model.connection import lane_name
from spotwake.model.run import now
from spotwake.storage.records.runs import Runs, UnknownRunError
from spotwake_controller import policies
from spotwake_controller.acting import messages, run_actions
from spotwake_controller.views.queue import QueueView

# The next pass finds again whatever is left undone, and a dead node must not wait for that work.
_TIME_LIMIT = timedelta(seconds=2)


class QueueActor:
    """A queue actor admits, withdraws and moves runs.

    It skips a run whose record it cannot read until the next thorough pass, since that run would
    otherwise block all those behind it.
    """

    def __init__(self, runs: Runs, open_bus: Callable[[], ServiceBusClient]) -> None:
        self._runs, self._open_bus = runs, open_bus
        self._unreadable: set[str] = set()

    def act(self, queue: str, view: QueueView, is_thorough: bool) -> None:
        call_with_timeout(messages.TIMEOUT_SECONDS, partial(self._act, queue, view, is_thorough))

    def _act(self, queue: str, view: QueueView, is_thorough: bool) -> None:
        if is_thorough:
            self._unreadable -= view.entries.keys()
        entries = {run: each for run, each in view.entries.items() if run not in self._unreadable}
        deadline_facts = {run: each for run, each in view.deadline_facts.items() if run in entries}
        view = replace(view, entries=entries, deadline_facts=deadline_facts)
        with messages.sending(self._open_bus, partial(lane_name, queue)) as send:
            end = now() + _TIME_LIMIT
            for action in policies.decide_for_runs(view):
                try:
                    run_actions.perform(action, view, self._runs, send)
                except UnknownRunError:  # it has been deleted since the index was listed
                    self._unreadable.add(action.run)
                except SpotwakeError:
                    self._unreadable.add(action.run)
                    raise
                if now() > end:
                    break
