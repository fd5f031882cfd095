"""How often a queue may be swept. Each sweep spends a delivery of every message that it holds."""

from datetime import datetime, timedelta

from spotwake.model.timers import ControllerTimers
from spotwake_controller.policies.actions import ScanMessages

_LONGEST_PAUSE = timedelta(hours=1)
# Even with a new occasion in every round, 2,000 deliveries then last for two months.
_PAUSE_PER_DELIVERY = timedelta(seconds=3)


class ScanBackoff:
    """For one queue and one purpose."""

    def __init__(self, timers: ControllerTimers = ControllerTimers()) -> None:
        self._first_pause = timedelta(seconds=timers.sweep_pause_seconds)
        self.deliveries = 0
        """The most that a message has had, as far as is known."""
        self._last: tuple[ScanMessages, datetime, timedelta] | None = None
        self._has_been_quiet = False

    def note_no_need(self) -> None:
        self._has_been_quiet = True

    def begin(self, sweep: ScanMessages, at: datetime) -> bool:
        """Return whether the sweep may be made now, and if so count it as made."""
        pause = self._first_pause
        if self._last:
            earlier, made, pause_after_it = self._last
            is_a_repeat = earlier == sweep and not self._has_been_quiet
            least = self.deliveries * _PAUSE_PER_DELIVERY
            if at - made < (max(least, pause_after_it) if is_a_repeat else least):
                return False
            pause = min(2 * pause_after_it, _LONGEST_PAUSE) if is_a_repeat else pause
        self._last, self._has_been_quiet = (sweep, at, pause), False
        self.deliveries += 1
        return True
