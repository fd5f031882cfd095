"""Acting on a queue's runs, within a round's time."""

import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import cache

from azure.servicebus import ServiceBusClient, ServiceBusSender

from spotwake.azure import service_bus
from spotwake.errors import SpotwakeError
from spotwake.model.connection import lane_name
from spotwake.model.run import Lane
from spotwake.storage.records.runs import Runs, UnknownRunError
from spotwake_controller import policies
from spotwake_controller.acting import run_actions
from spotwake_controller.views.queue import QueueView

# What is left is found again in the next round, and a dead node must not wait for it.
_SECONDS = 2


class QueueActor:
    """Leaves out runs whose records it cannot read, which would otherwise block all behind them."""

    def __init__(self, runs: Runs, open_bus: Callable[[], ServiceBusClient]) -> None:
        self._runs, self._open_bus = runs, open_bus
        self._unreadable: set[str] = set()

    def tend(self, queue: str, view: QueueView, is_thorough: bool) -> None:
        if is_thorough:
            self._unreadable -= view.entries.keys()
        entries = {run: each for run, each in view.entries.items() if run not in self._unreadable}
        deadline_facts = {run: each for run, each in view.deadline_facts.items() if run in entries}
        view = replace(view, entries=entries, deadline_facts=deadline_facts)
        with ExitStack() as opened:

            @cache
            def sender(lane: Lane) -> ServiceBusSender:
                bus = opened.enter_context(self._open_bus())
                return opened.enter_context(bus.get_queue_sender(lane_name(queue, lane)))

            end = time.monotonic() + _SECONDS
            for action in policies.decide_for_runs(view):
                try:
                    run_actions.perform(
                        action,
                        view,
                        self._runs,
                        lambda lane, message: service_bus.send_one(sender(lane), message),
                    )
                except UnknownRunError:  # it has been deleted since the index was listed
                    self._unreadable.add(action.run)
                except SpotwakeError:
                    self._unreadable.add(action.run)
                    raise
                if time.monotonic() > end:
                    break
