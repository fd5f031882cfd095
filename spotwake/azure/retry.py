"""`Retry` repeats one call to Azure through an outage, or until a new role has taken effect."""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

import tenacity

from spotwake.azure.errors import first_line, is_outage, is_transient, without_queries
from spotwake.azure.timeouts import NoAnswerError

log = logging.getLogger(__name__)

Result = TypeVar("Result")

# Pauses are short, since a longer one could use up an eviction notice.
_LONGEST_PAUSE_SECONDS = 5


@dataclass(frozen=True)
class Retry:
    """A retry says for how long and for which errors a call is repeated. Others are raised at once.

    Wrap single requests, and never a whole transfer, since `seconds` counts from a call's first
    try.
    """

    seconds: float = 600
    """The default is the ten minutes that Azure can take to apply a new role."""
    when: Callable[[BaseException], bool] = is_transient
    check: Callable[[], None] = lambda: None
    """This function is called during each pause, and ends the retrying by raising."""

    def __call__(self, action: str, call: Callable[[], Result]) -> Result:
        logged = set()

        def log_a_new_cause(state: tenacity.RetryCallState) -> None:
            error = state.outcome.exception() if state.outcome else None
            if error and first_line(error) not in logged:
                logged.add(first_line(error))
                cause = without_queries(" ".join(str(error).split()))
                log.warning("Cannot %s, and will try again: %s", action, cause)

        retrying = tenacity.Retrying(
            # A call that hangs still holds its connection, so it cannot be repeated.
            retry=tenacity.retry_if_exception(self.when)
            & tenacity.retry_if_not_exception_type(NoAnswerError),
            stop=tenacity.stop_after_delay(self.seconds),
            wait=tenacity.wait_exponential(max=_LONGEST_PAUSE_SECONDS),
            sleep=self._pause,
            before_sleep=log_a_new_cause,
            reraise=True,
        )
        return retrying(call)

    def _pause(self, seconds: float) -> None:
        end = time.monotonic() + seconds
        self.check()
        while (left := end - time.monotonic()) > 0:
            time.sleep(min(left, 0.2))
            self.check()


NO_RETRY = Retry(seconds=0)
TRANSFER_RETRY = Retry(seconds=120, when=is_outage)
"""Each request of a transfer that a user waits for is retried in this way."""
