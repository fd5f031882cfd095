"""A periodic task is repeated outside the reconcile passes, since it can be slow or can block."""

import logging
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NoReturn

from spotwake_controller.faults import MOST_FAULTS, fault_of

log = logging.getLogger(__name__)

_AFTER_A_FAILURE_SECONDS = 30


@dataclass
class PeriodicTask:
    """A periodic task has a thread of its own, and its failures go into the controller's report."""

    action: str
    work: Callable[[], list[str]]
    """This does the work, and returns the faults to show in the controller's report."""
    pause_seconds: float
    faults: list[str] = field(default_factory=list)
    """These are the faults of the task's latest execution."""
    _failures: int = 0

    def start(self) -> None:
        threading.Thread(target=self._run_forever, daemon=True).start()

    def run_once(self) -> float:
        """Do the work once, and return the seconds to wait before the next time."""
        try:
            faults, pause, self._failures = self.work(), self.pause_seconds, 0
        except Exception as error:  # the SDKs also let their transports' own errors through
            faults = [fault_of(self.action, error)]
            self._failures += 1
            longest = max(self.pause_seconds, _AFTER_A_FAILURE_SECONDS)
            pause = min(self._failures * _AFTER_A_FAILURE_SECONDS, longest)
        for fault in faults:
            if fault not in self.faults:
                log.warning("%s", fault)
        self.faults = faults[:MOST_FAULTS]
        return pause

    def _run_forever(self) -> NoReturn:
        while True:
            time.sleep(self.run_once())
