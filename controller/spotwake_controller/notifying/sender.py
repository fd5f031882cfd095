"""This module empties the ledger's outbox, one message at a time."""

import logging
from datetime import timedelta
from functools import partial

from spotwake.model.run import now
from spotwake.storage.blobs import Blobs
from spotwake_controller.notifying import ledger
from spotwake_controller.notifying.ledger import Ledger
from spotwake_controller.notifying.receiver import DeliveryFailure, Receiver

log = logging.getLogger(__name__)

# This is well beyond the receiver's timeout, so that only a dead controller's send is taken over.
_SENDING = timedelta(seconds=45)
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 5, 300
_REJECTED_FOR_GOOD = timedelta(days=7)


class Sender:
    """The sender posts the outbox's messages. A restart, as for a new URL, resets its back-off."""

    def __init__(self, blobs: Blobs, receiver: Receiver) -> None:
        self._blobs, self._receiver = blobs, receiver
        self.has_work = False
        """Whoever sees a message in the outbox sets this. Until then, the sender reads nothing."""
        self.fault: str | None = None
        self._next_try, self._pause = now(), _FIRST_PAUSE_SECONDS
        self._only_the_rejected_wait = False

    def note_new_messages(self) -> None:
        self.has_work = True
        if self._only_the_rejected_wait:
            self._next_try, self._pause = now(), _FIRST_PAUSE_SECONDS

    def send_one(self) -> None:
        if not self.has_work or now() < self._next_try:
            return
        found = ledger.read(self._blobs)
        if not found or not found[0].outbox:
            self.has_work, self.fault = False, None
            return
        stored, etag = found
        if stored.sending_until and stored.sending_until > now():
            return
        stored.sending_until = now() + _SENDING
        if not ledger.replace(self._blobs, stored, etag):
            return
        message = min(stored.outbox, key=lambda item: item.rejected_since is not None).message
        failure = self._receiver.send(message)
        self._only_the_rejected_wait = bool(failure and failure.is_about_the_body)
        if failure:
            self.fault = (
                f"it cannot tell the webhook: {failure.cause}. It goes on trying; check the "
                "receiver and the stack's `webhook`"
            )
            self._next_try = now() + timedelta(seconds=max(self._pause, failure.wait_seconds))
            self._pause = min(2 * self._pause, _LONGEST_PAUSE_SECONDS)
        else:
            log.info("Sent the webhook the message %s (%s)", message.id, message.event)
            self.fault, self._pause = None, _FIRST_PAUSE_SECONDS
        ledger.update(self._blobs, partial(_settle, message.id, failure))


def _settle(message_id: str, failure: DeliveryFailure | None, stored: Ledger) -> None:
    stored.sending_until = None
    for item in [each for each in stored.outbox if each.message.id == message_id]:
        if not failure:
            stored.outbox.remove(item)
        elif failure.is_about_the_body:
            item.rejected_since = item.rejected_since or now()
            if now() - item.rejected_since > _REJECTED_FOR_GOOD:
                log.warning("Giving up on telling the webhook of %s", item.message.ids)
                stored.outbox.remove(item)
