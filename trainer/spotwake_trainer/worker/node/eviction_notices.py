"""This module watches Azure's Scheduled Events and SIGTERM for notice that the pod will end."""

import json
import logging
import math
import threading
import time
import urllib.error
import urllib.request
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from functools import cache
from http import HTTPStatus
from typing import Any

from spotwake.labels import WARNING_SECONDS
from spotwake_trainer.worker.process import sigterm

log = logging.getLogger(__name__)

FROM_THE_COMMAND = "SIGTERM from the command"
"""This is a notice's cause if the run's own command has sent the SIGTERM."""

# A Freeze only pauses the VM for a few seconds.
_FATAL_EVENTS = ("Preempt", "Terminate", "Redeploy", "Reboot")
_EARLY_WARNING = "SpotRebalanceRecommendation"
# Only the newest version has the early warning, and Azure does not serve it everywhere.
_NEWEST_VERSION, _GENERAL_VERSION = "2024-07-09", "2020-07-01"
# Maintenance is announced up to 15 minutes ahead, and that time is better spent training.
_ACT_WITHIN_SECONDS = 120
# The first request switches the service on, which can take two minutes.
_FIRST_TIMEOUT_SECONDS = 150
_TIMEOUT_SECONDS = 5
_FIRST_ANSWER_SECONDS = 2
# Every event is given at least this long. An event that has already begun often leaves some
# seconds, and trying to save costs nothing.
_LEAST_SECONDS = 12


@dataclass(frozen=True)
class Notice:
    """A `Notice` says that this pod will end, and by when."""

    cause: str
    deadline: float
    """The deadline is a value of `time.monotonic()`."""


class Notices:
    """`Notices` collects this pod's notices, and reports the one with the earliest deadline."""

    def __init__(self, grace_seconds: float) -> None:
        self._grace_seconds = grace_seconds
        self._received: dict[str, Notice] = {}
        self._polled = threading.Event()
        self._version = _NEWEST_VERSION
        self._warnings: dict[str | None, float] = {}

    @property
    def is_preempted(self) -> bool:
        return "Preempt event" in self._received

    @property
    def is_warned(self) -> bool:
        """Return whether Azure has lately said that this VM is likely to be evicted."""
        return any(time.monotonic() - at < WARNING_SECONDS for at in list(self._warnings.values()))

    @property
    def notice(self) -> Notice | None:
        return min(list(self._received.values()), key=lambda n: n.deadline, default=None)

    @property
    def seconds_left(self) -> float:
        return notice.deadline - time.monotonic() if (notice := self.notice) else math.inf

    def listen(self, metadata_url: str | None) -> None:
        sigterm.listen(
            lambda own: self.give(FROM_THE_COMMAND if own else "SIGTERM", self._grace_seconds)
        )
        if metadata_url:
            threading.Thread(target=self._poll, args=[metadata_url], daemon=True).start()
        else:
            self._polled.set()

    def wait_for_the_first_answer(self) -> None:
        """Give Scheduled Events a moment to tell of a notice that came before this pod did."""
        self._polled.wait(_FIRST_ANSWER_SECONDS)

    def give(self, cause: str, seconds_left: float) -> None:
        """Record a notice, unless one with the same cause has been recorded already."""
        # No lock and no logging here: this also runs as a signal handler.
        self._received.setdefault(cause, Notice(cause, time.monotonic() + seconds_left))

    def _poll(self, url: str) -> None:
        vm_name, timeout, failing = None, _FIRST_TIMEOUT_SECONDS, False
        while True:
            try:
                # Events name the VM, whose name is not the node's.
                vm_name = vm_name or _get(f"{url}/metadata/instance/compute", "2021-02-01")["name"]
                for event in self._events(url, timeout):
                    if event["EventType"] == _EARLY_WARNING and _names(event, vm_name):
                        self._warnings.setdefault(event.get("EventId"), time.monotonic())
                    seconds_left = seconds_until(event, vm_name)
                    if seconds_left is not None:
                        # The event is never acknowledged, since Azure would then start it early.
                        self.give(f"{event['EventType']} event", max(seconds_left, _LEAST_SECONDS))
                timeout, failing = _TIMEOUT_SECONDS, False
            except Exception as error:  # whatever the reply was, the next may be a notice
                if not failing:
                    log.warning("Scheduled Events does not answer (%r); still trying", error)
                failing = True
            self._polled.set()
            time.sleep(1)

    def _events(self, url: str, timeout: float) -> Any:
        try:
            return _get(f"{url}/metadata/scheduledevents", self._version, timeout)["Events"]
        except urllib.error.HTTPError as error:
            # An unknown version gets 400 or 404. No other lasting error may hide a notice either.
            if self._version == _GENERAL_VERSION or error.code == HTTPStatus.TOO_MANY_REQUESTS:
                raise
        self._version = _GENERAL_VERSION
        return self._events(url, timeout)


def seconds_until(event: dict[str, Any], vm_name: str) -> float | None:
    """Return how long until the event ends this VM, or None if it is no reason to stop yet."""
    if event["EventType"] not in _FATAL_EVENTS or not _names(event, vm_name):
        return None
    if not event.get("NotBefore"):
        return 0
    seconds = parsedate_to_datetime(event["NotBefore"]).timestamp() - time.time()
    return seconds if seconds <= _ACT_WITHIN_SECONDS else None


def _names(event: dict[str, Any], vm_name: str) -> bool:
    return vm_name.casefold() in (name.casefold() for name in event.get("Resources") or [])


def _get(url: str, api_version: str, timeout: float = _TIMEOUT_SECONDS) -> Any:
    request = urllib.request.Request(f"{url}?api-version={api_version}", None, {"Metadata": "true"})
    with _opener().open(request, timeout=timeout) as response:
        return json.load(response)


@cache  # since Python 3.12, each new opener loads the certificate authorities
def _opener() -> urllib.request.OpenerDirector:
    """Return an opener that bypasses the pod's proxy, as the metadata service requires."""
    return urllib.request.build_opener(urllib.request.ProxyHandler({}))
