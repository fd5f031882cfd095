"""A worker holds its message under a peek-lock, which it renews until it settles the message."""

import logging
import threading
import time
from collections.abc import Callable

from azure.servicebus import ServiceBusReceivedMessage, ServiceBusReceiver
from azure.servicebus.exceptions import MessageLockLostError

from spotwake.azure.service_bus import body_of
from spotwake.model.lanes.message import UNREADABLE
from spotwake.model.run import now

log = logging.getLogger(__name__)

_SETTLE_SECONDS = 20
# The SDK refreshes a link's token only if a call falls into the last tenth of the token's life,
# and a cached token may come with just five minutes left. A link that expires loses the lock.
_LONGEST_PAUSE_SECONDS = 15


class Delivery:
    """A delivery is a received message, with the lock that keeps it from other workers.

    Receivers are not thread-safe, so one thread does all the renewing and the settling. The SDK's
    AutoLockRenewer would stop after five minutes, and can hang without telling.
    """

    def __init__(
        self,
        receiver: ServiceBusReceiver,
        message: ServiceBusReceivedMessage,
        queue: str,
        lock_seconds: float,
    ) -> None:
        self.sequence_number = message.sequence_number or 0
        self.enqueued = message.enqueued_time_utc or now()
        self.queue = queue
        self.body, self.properties = body_of(message), message.application_properties or {}
        self._receiver = receiver
        self._message = message
        self.lock_seconds = lock_seconds
        self._locked_until = time.monotonic() + lock_seconds
        self._settlement: Callable[[], None] | None = None
        self._asked_to_settle = threading.Event()
        self._settled = False
        self._thread = threading.Thread(target=self._hold, daemon=True)
        self._thread.start()

    @property
    def lock_lost(self) -> bool:
        """Return whether the lock is gone, by our own clock, which works while a renewal hangs."""
        return time.monotonic() >= self._locked_until

    def complete(self) -> bool:
        return self._settle(lambda: self._receiver.complete_message(self._message))

    def release(self) -> bool:
        return self._settle(lambda: self._receiver.abandon_message(self._message))

    def dead_letter(self, cause: str) -> bool:
        return self._settle(
            lambda: self._receiver.dead_letter_message(self._message, UNREADABLE, cause[:1000])
        )

    def _settle(self, settlement: Callable[[], None]) -> bool:
        """Return whether Service Bus confirmed the settlement. If not, the lock expires."""
        self._settlement = self._settlement or settlement
        self._asked_to_settle.set()
        self._thread.join(_SETTLE_SECONDS)
        return self._settled

    def _hold(self) -> None:
        pause = usual = min(self.lock_seconds / 3, _LONGEST_PAUSE_SECONDS)
        while not self._asked_to_settle.wait(pause):
            if self.lock_lost:
                return
            pause = usual if self._renew() else 1
        try:
            if self._settlement and not self.lock_lost:
                self._reconnect()
                self._settlement()
                self._settled = True
        except Exception as error:  # the SDK also lets its transport's own errors through
            log.warning("Cannot settle the message: %s", error)

    def _renew(self) -> bool:
        asked = time.monotonic()
        try:
            self._reconnect()
            self._receiver.renew_message_lock(self._message, timeout=self.lock_seconds / 4)
        except MessageLockLostError:
            self._locked_until = asked
            return False
        except Exception as error:  # the SDK also lets its transport's own errors through
            log.warning("Cannot renew the message's lock: %s", error)
            return False
        self._locked_until = asked + self.lock_seconds
        return True

    def _reconnect(self) -> None:
        """Open the link again. After an outage, the SDK makes no call at all until then."""
        self._receiver.__enter__()
