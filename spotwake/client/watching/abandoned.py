"""This module ends the runs of a stack that has been destroyed, or whose cluster has gone.

The stored runs outlive the stack, and neither a worker nor the controller is left to record their
end. So whoever next looks at such a run does it.
"""

import math
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime, timedelta
from urllib.parse import urlsplit

from azure.core.credentials import TokenCredential
from azure.core.exceptions import AzureError, HttpResponseError

from spotwake.azure.resource_manager import ResourceManager
from spotwake.errors import SpotwakeError
from spotwake.model import liveness, transitions
from spotwake.model.connection import Connection, ServiceBusAddress
from spotwake.model.run import Run
from spotwake.model.summary import Summary
from spotwake.parallel import in_parallel
from spotwake.storage.controller_report import last_report
from spotwake.storage.records import unfinished
from spotwake.storage.records.runs import Runs

_SECONDS_BETWEEN_CHECKS = 30
_BUS_API, _CLUSTER_API = "2024-01-01", "2025-09-01"
_REFUSED, _NOT_FOUND = 403, 404
_GO_ON = "What it saved is kept. To go on, deploy a stack with these results and `spotwake retry`"


class AbandonedRuns:
    """`AbandonedRuns` fails every unfinished run once Azure says that their platform is gone."""

    def __init__(
        self, connection: Callable[[], Connection], credential: TokenCredential, runs: Runs
    ) -> None:
        self._connection, self._credential, self._runs = connection, credential, runs
        self._next_check = 0.0

    def stop_looking(self) -> None:
        self._next_check = math.inf

    def end_if_among(self, *seen: Run | Summary) -> bool:
        """Fail all unfinished runs if the platform is gone, and return whether that was done.

        Azure is asked only if one of `seen` shows no recent sign of life, and at most every 30 s.
        """
        at = self._runs.blobs.clock.now()
        if time.monotonic() < self._next_check or not any(_is_stuck(each, at) for each in seen):
            return False
        self._next_check = time.monotonic() + _SECONDS_BETWEEN_CHECKS
        with suppress(AzureError):  # the runs are then shown as their records have them
            if self._has_lost_its_controller(at) and (cause := self._what_is_gone()):
                self._fail_all(f"{cause} before the run had finished. {_GO_ON}", at)
                return True
        return False

    def _has_lost_its_controller(self, at: datetime) -> bool:
        """Return whether the controller has stopped reporting. If not, the platform exists."""
        report = last_report(self._runs.blobs)
        missed = timedelta(seconds=3 * self._connection().timers.controller.thorough_seconds)
        return report is not None and at - report.at >= max(missed, liveness.DEAD)

    def _what_is_gone(self) -> str | None:
        connection = self._connection()
        bus = self._status_of(connection.service_bus_id, _BUS_API)
        # People's roles are deleted with the namespace, and Azure then refuses to say more.
        if bus == _NOT_FOUND or (bus == _REFUSED and _has_no_address(connection.service_bus)):
            return "its stack was destroyed"
        if self._status_of(connection.cluster.id, _CLUSTER_API) == _NOT_FOUND:
            return f"its cluster {connection.cluster.id.rpartition('/')[2]} was deleted"
        return None

    def _status_of(self, resource_id: str, api_version: str) -> int | None:
        manager = ResourceManager(self._connection().cluster.resource_manager, self._credential)
        try:
            manager.call("GET", resource_id, api_version)
        except HttpResponseError as error:
            # This is the answer to someone who is signed in to another tenant.
            is_elsewhere = "SubscriptionNotFound" in str(error)
            return None if is_elsewhere else error.status_code
        return None

    def _fail_all(self, reason: str, at: datetime) -> None:
        def fail(run_id: str) -> None:
            with suppress(SpotwakeError):  # its record is gone or damaged
                self._runs.update(
                    run_id, lambda run: transitions.fail_without_a_platform(run, reason, at)
                )

        queues = unfinished.by_queue(self._runs.blobs).values()
        in_parallel(fail, [run_id for entries in queues for run_id in entries])


def _is_stuck(run: Run | Summary, at: datetime) -> bool:
    """Return whether the run is unfinished, and shows no recent sign of life."""
    if isinstance(run, Run) and run.state == "running":
        return liveness.is_dead(run.attempts[-1].heartbeat, at)
    return run.state in ("queued", "running") and liveness.is_dead(run.changed, at)


def _has_no_address(bus: ServiceBusAddress) -> bool:
    try:
        socket.getaddrinfo(urlsplit(bus.custom_endpoint or "").hostname or bus.host, None)
    except socket.gaierror as error:
        return error.errno == socket.EAI_NONAME
    return False
