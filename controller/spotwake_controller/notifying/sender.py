"""Emptying the ledger's outbox, one message at a time."""

import logging
from datetime import timedelta
from functools import partial

from spotwake.model.run import now
from spotwake.storage.blobs import Blobs
from spotwake_controller.notifying import ledger
from spotwake_controller.notifying.ledger import Ledger
from spotwake_controller.notifying.receiver import Receiver, Refusal

log = logging.getLogger(__name__)

# Well beyond the receiver's timeout, so that only a controller which has died is taken over from.
_SENDING = timedelta(seconds=45)
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 5, 300
_REJECTED_FOR_GOOD = timedelta(days=7)


class Sender:
    """Its pauses end with its process, so a mended address is tried at once."""

    def __init__(self, blobs: Blobs, receiver: Receiver) -> None:
        self._blobs, self._receiver = blobs, receiver
        self.has_work = False
        """Set by whoever sees a message in the outbox. Until then, nothing is read."""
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
        book, etag = found
        if book.sending_until and book.sending_until > now():
            return
        book.sending_until = now() + _SENDING
        if not ledger.replace(self._blobs, book, etag):
            return
        message = min(book.outbox, key=lambda letter: letter.rejected_since is not None).message
        refusal = self._receiver.send(message)
        self._only_the_rejected_wait = bool(refusal and refusal.is_about_the_body)
        if refusal:
            self.fault = (
                f"it cannot tell the webhook: {refusal.cause}. It goes on trying; check the "
                "receiver and the stack's `webhook`"
            )
            self._next_try = now() + timedelta(seconds=max(self._pause, refusal.wait_seconds))
            self._pause = min(2 * self._pause, _LONGEST_PAUSE_SECONDS)
        else:
            log.info("Sent the webhook the message %s (%s)", message.id, message.event)
            self.fault, self._pause = None, _FIRST_PAUSE_SECONDS
        ledger.update(self._blobs, partial(_settle, message.id, refusal))


def _settle(message_id: str, refusal: Refusal | None, book: Ledger) -> None:
    book.sending_until = None
    for letter in [each for each in book.outbox if each.message.id == message_id]:
        if not refusal:
            book.outbox.remove(letter)
        elif refusal.is_about_the_body:
            letter.rejected_since = letter.rejected_since or now()
            if now() - letter.rejected_since > _REJECTED_FOR_GOOD:
                log.warning("Giving up on telling the webhook of %s", letter.message.ids)
                book.outbox.remove(letter)
