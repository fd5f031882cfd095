"""A fault is a step that the controller failed to take. Its report shows faults to users."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from spotwake.azure.errors import first_line, without_queries

log = logging.getLogger(__name__)

MOST_FAULTS = 5


class Faults:
    """This collects the faults since the last report, so that one failed step stops no other."""

    def __init__(self) -> None:
        self.recent: list[str] = []

    @contextmanager
    def catching(self, action: str) -> Iterator[None]:
        """Record an error in the block as a failure to do `action`, and log it if it is new."""
        try:
            yield
        except Exception as error:  # the SDKs also let their transports' own errors through
            fault = fault_of(action, error)
            if fault not in self.recent:
                log.warning("%s", fault)
                self.recent = [*self.recent, fault][-MOST_FAULTS:]

    def clear(self) -> None:
        self.recent = []


def fault_of(action: str, error: Exception) -> str:
    """Describe a failure in one short line, without any query string that could hold a secret."""
    return f"it cannot {action}: {without_queries(first_line(error))[:300]}"
