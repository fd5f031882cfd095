"""An outage of Blob Storage or of the API server silences all workers, and must end no attempt."""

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
        """Wrap a pass's reads. If they fail or end late, silence is counted anew after them."""
        previous, self._last_pass_ended = self._last_pass_ended, None
        yield
        if not previous or now() - previous > _LONGEST_GAP:
            self.watching_since = now()

    def note_end_of_pass(self) -> None:
        """Begin the gap to the next pass now, so that time spent on actions is no outage."""
        self._last_pass_ended = now()
