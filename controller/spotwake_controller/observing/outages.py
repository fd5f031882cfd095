"""This module detects outages of storage or the API server, when all workers only seem silent."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta

from spotwake.model.run import now

# A longer gap between two passes means that a service was out of reach in between.
_LONGEST_GAP = timedelta(seconds=15)


class OutageTracker:
    """An outage tracker knows since when the controller has observed without a failure or a gap."""

    def __init__(self) -> None:
        self.watching_since = now()
        self._last_pass_ended: datetime | None = None

    @contextmanager
    def observing(self) -> Iterator[None]:
        """Wrap a pass's reads, and reset `watching_since` after a failed pass or a long gap."""
        previous, self._last_pass_ended = self._last_pass_ended, None
        yield
        if not previous or now() - previous > _LONGEST_GAP:
            self.watching_since = now()

    def note_end_of_pass(self) -> None:
        """Record that a pass has ended, so that its time spent on actions counts as no outage."""
        self._last_pass_ended = now()
