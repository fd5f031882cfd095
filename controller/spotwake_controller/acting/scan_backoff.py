"""Scans of a lane back off, since each spends a delivery of every message that it receives."""

from datetime import datetime, timedelta

from spotwake.model.timers import ControllerTimers
from spotwake_controller.policies.actions import ScanMessages

_LONGEST_PAUSE = timedelta(hours=1)
# Even with a new trigger in every pass, a message's 2,000 deliveries then last for two months.
_PAUSE_PER_DELIVERY = timedelta(seconds=3)


class ScanBackoff:
    """A back-off says when one lane may next be scanned for one purpose."""

    def __init__(self, timers: ControllerTimers = ControllerTimers()) -> None:
        self._first_pause = timedelta(seconds=timers.scan_pause_seconds)
        self.deliveries = 0
        """No message is known to have had more deliveries than this."""
        self._last: tuple[ScanMessages, datetime, timedelta] | None = None
        self._has_been_quiet = False

    def note_no_need(self) -> None:
        self._has_been_quiet = True

    def begin(self, scan: ScanMessages, at: datetime) -> bool:
        """Return whether the scan may be made now, and if so count it as made."""
        pause = self._first_pause
        if self._last:
            earlier, made, pause_after_it = self._last
            is_a_repeat = earlier == scan and not self._has_been_quiet
            least = self.deliveries * _PAUSE_PER_DELIVERY
            if at - made < (max(least, pause_after_it) if is_a_repeat else least):
                return False
            pause = min(2 * pause_after_it, _LONGEST_PAUSE) if is_a_repeat else pause
        self._last, self._has_been_quiet = (scan, at, pause), False
        self.deliveries += 1
        return True
