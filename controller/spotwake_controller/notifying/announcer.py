"""When to look for news. The rounds give hints, and all the work is done apart from them."""

import time
from collections.abc import Collection, Mapping
from datetime import datetime, timedelta

from spotwake.model.run import now
from spotwake.scheduling.deadlines import DeadlineFacts
from spotwake.storage.records.runs import Runs
from spotwake_controller.notifying import composing, ledger, news
from spotwake_controller.notifying.ledger import Ledger
from spotwake_controller.notifying.receiver import Receiver
from spotwake_controller.notifying.sender import Sender

PAUSE_SECONDS = 2
"""Between two messages. Slack takes one a second."""

_AFTER_A_HINT, _WITHOUT_A_HINT = timedelta(seconds=10), timedelta(minutes=1)
# A look takes the longer the more runs are stored, and shares one core with the rounds.
_REST_PER_SECOND_OF_WORK = 10
# A slow save makes an estimate jump, and a round's one warning must not be spent on that.
_LATE_FOR = timedelta(minutes=1)
# Further news stays in the records, and is told together once the receiver is back.
_MOST_LETTERS, _MOST_WITH_THE_REJECTED = 10, 100


class Announcer:
    """`note` is called by the rounds' thread, and `tend` by another."""

    def __init__(self, runs: Runs, receiver: Receiver) -> None:
        self._runs, self._sender = runs, Sender(runs.blobs, receiver)
        # Made now, since a new controller can wait ten minutes for its roles.
        self._first_ledger = Ledger()
        self._looked_at, self._rest = now() - _WITHOUT_A_HINT, timedelta()
        self._has_a_hint = False
        self._unfinished: set[str] = set()
        self._late_since: dict[str, datetime] = {}
        self._late: dict[str, DeadlineFacts] = {}
        self._dealt_with: set[tuple[str, datetime]] = set()

    def note(
        self, unfinished: Collection[str], deadline_facts: Mapping[str, DeadlineFacts]
    ) -> None:
        """Take in what a round has seen. This makes no request."""
        at, current = now(), set(unfinished)
        self._late_since = {
            run: self._late_since.get(run, at)
            for run, facts in deadline_facts.items()
            if news.seconds_late(facts, at) > 0
        }
        late = {
            r: deadline_facts[r] for r, since in self._late_since.items() if at - since >= _LATE_FOR
        }
        has_news = bool(self._unfinished - current or late.keys() - self._late.keys())
        self._unfinished, self._late = current, late
        if has_news:
            self._has_a_hint = True

    def poll(self) -> list[str]:
        """Look for news if that is due, send at most one message, and return what hinders it."""
        pause = _AFTER_A_HINT if self._has_a_hint else _WITHOUT_A_HINT
        if now() - self._looked_at >= max(pause, self._rest):
            self._has_a_hint, began = False, time.thread_time()
            self._look()
            worked = timedelta(seconds=time.thread_time() - began)
            self._looked_at, self._rest = now(), _REST_PER_SECOND_OF_WORK * worked
        self._sender.send_one()
        return [self._sender.fault] if self._sender.fault else []

    def _look(self) -> None:
        blobs, at, late = self._runs.blobs, now(), self._late
        while not (found := ledger.read(blobs)):
            ledger.begin(blobs, self._first_ledger)
        self._first_ledger = Ledger()  # for when someone deletes it
        book, etag = found
        if letters := len(book.outbox):
            self._sender.has_work = True
        untried = sum(letter.rejected_since is None for letter in book.outbox)
        if untried >= _MOST_LETTERS or letters >= _MOST_WITH_THE_REJECTED:
            return
        survey = news.survey(self._runs, book.since)
        # A late run's record is read only when it has changed its state, as by a retry.
        fresh = {run: p for run, p in late.items() if (run, p.since) not in self._dealt_with}
        lateness = news.of_late_runs(self._runs, fresh, at)
        waiting = {
            each.run.id for each in composing.take_up(book, self._runs, survey, lateness, at)
        }
        if len(book.outbox) > letters:
            self._sender.note_new_messages()
            if not ledger.replace(blobs, book, etag):
                self._has_a_hint = True
                return
        self._dealt_with = {(run, p.since) for run, p in late.items() if run not in waiting}


def oldest_untold(runs: Runs) -> datetime | None:
    """Return when the first of the runs ended that are in no message yet."""
    found = ledger.read(runs.blobs)
    book = found[0] if found else Ledger()
    endings = news.survey(runs, book.since).endings
    return next((each.run.changed for each in endings if each.key not in book.ended), None)
