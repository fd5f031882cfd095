"""Work that is repeated apart from the rounds, since it can take long or wait for others."""

import logging
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NoReturn

from spotwake.azure.errors import first_line, without_queries

log = logging.getLogger(__name__)

_AFTER_A_FAILURE_SECONDS = 30
_MOST_FAULTS = 5


@dataclass
class PeriodicTask:
    """A task with a thread of its own, whose failures go into the controller's report."""

    action: str
    task: Callable[[], list[str]]
    """It returns what hinders it, in words."""
    pause_seconds: float
    faults: list[str] = field(default_factory=list)
    """Those of its latest turn."""
    _failures: int = 0

    def start(self) -> None:
        threading.Thread(target=self._keep_up, daemon=True).start()

    def run_once(self) -> float:
        """Return the seconds until the next."""
        try:
            faults, pause, self._failures = self.task(), self.pause_seconds, 0
        except Exception as error:  # the SDKs also let their transports' own errors through
            faults = [fault_of(self.action, error)]
            self._failures += 1
            longest = max(self.pause_seconds, _AFTER_A_FAILURE_SECONDS)
            pause = min(self._failures * _AFTER_A_FAILURE_SECONDS, longest)
        for fault in faults:
            if fault not in self.faults:
                log.warning("%s", fault)
        self.faults = faults[:_MOST_FAULTS]
        return pause

    def _keep_up(self) -> NoReturn:
        while True:
            time.sleep(self.run_once())


def fault_of(action: str, error: Exception) -> str:
    return f"it cannot {action}: {without_queries(first_line(error))[:300]}"
