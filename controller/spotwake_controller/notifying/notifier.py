"""This module polls for the webhook's events, and does so sooner if a pass has seen one."""

import time
from collections.abc import Collection, Mapping
from datetime import datetime, timedelta

from spotwake.model.run import now
from spotwake.scheduling.deadlines import DeadlineFacts
from spotwake.storage.records.runs import Runs
from spotwake_controller.notifying import composing, events, ledger
from spotwake_controller.notifying.ledger import Ledger
from spotwake_controller.notifying.receiver import Receiver
from spotwake_controller.notifying.sender import Sender

PAUSE_SECONDS = 2
"""The notifier waits this long between two messages. Slack accepts one a second."""

_AFTER_A_HINT, _WITHOUT_A_HINT = timedelta(seconds=10), timedelta(minutes=1)
# Listing takes longer as more runs are stored, and shares one core with the reconcile passes.
_IDLE_PER_SECOND_OF_WORK = 10
# A slow save makes an estimate jump, and a run's one warning must not be spent on that.
_LATE_FOR = timedelta(minutes=1)
# With this many messages unsent, further events stay in the records, to be sent together later.
_MOST_UNSENT, _MOST_WITH_THE_REJECTED = 10, 100


class Notifier:
    """The notifier finds events and sends them. `note_pass` and `poll` run in different threads."""

    def __init__(self, runs: Runs, receiver: Receiver) -> None:
        self._runs, self._sender = runs, Sender(runs.blobs, receiver)
        # This is dated now, since a new controller can wait ten minutes for its roles.
        self._first_ledger = Ledger()
        self._looked_at, self._least_pause = now() - _WITHOUT_A_HINT, timedelta()
        self._has_a_hint = False
        self._unfinished: set[str] = set()
        self._late_since: dict[str, datetime] = {}
        self._late: dict[str, DeadlineFacts] = {}
        self._handled: set[tuple[str, datetime]] = set()

    def note_pass(
        self, unfinished: Collection[str], deadline_facts: Mapping[str, DeadlineFacts]
    ) -> None:
        """Record the unfinished and late runs, so that `poll` looks sooner after a change."""
        at, current = now(), set(unfinished)
        self._late_since = {
            run: self._late_since.get(run, at)
            for run, facts in deadline_facts.items()
            if events.seconds_late(facts, at) > 0
        }
        late = {
            r: deadline_facts[r] for r, since in self._late_since.items() if at - since >= _LATE_FOR
        }
        has_events = bool(self._unfinished - current or late.keys() - self._late.keys())
        self._unfinished, self._late = current, late
        if has_events:
            self._has_a_hint = True

    def poll(self) -> list[str]:
        """Look for events unless the last look was too recent, and send at most one message.

        Return any fault.
        """
        pause = _AFTER_A_HINT if self._has_a_hint else _WITHOUT_A_HINT
        if now() - self._looked_at >= max(pause, self._least_pause):
            self._has_a_hint, began = False, time.thread_time()
            self._find_events()
            worked = timedelta(seconds=time.thread_time() - began)
            self._looked_at, self._least_pause = now(), _IDLE_PER_SECOND_OF_WORK * worked
        self._sender.send_one()
        return [self._sender.fault] if self._sender.fault else []

    def _find_events(self) -> None:
        blobs, at, late = self._runs.blobs, now(), self._late
        while not (found := ledger.read(blobs)):
            ledger.begin(blobs, self._first_ledger)
        self._first_ledger = Ledger()  # this one is used if someone deletes the stored one
        stored, etag = found
        if unsent := len(stored.outbox):
            self._sender.has_work = True
        untried = sum(item.rejected_since is None for item in stored.outbox)
        if untried >= _MOST_UNSENT or unsent >= _MOST_WITH_THE_REJECTED:
            return
        listing = events.list_records(self._runs, stored.since)
        # A late run's record is read only when it has changed its state, as by a retry.
        fresh = {run: p for run, p in late.items() if (run, p.since) not in self._handled}
        lateness = events.of_late_runs(self._runs, fresh, at)
        waiting = {
            each.run.id for each in composing.compose(stored, self._runs, listing, lateness, at)
        }
        if len(stored.outbox) > unsent:
            self._sender.note_new_messages()
            if not ledger.replace(blobs, stored, etag):
                self._has_a_hint = True
                return
        self._handled = {(run, p.since) for run, p in late.items() if run not in waiting}


def oldest_untold(runs: Runs) -> datetime | None:
    """Return the moment of the oldest ending that has not been put into a message yet."""
    found = ledger.read(runs.blobs)
    stored = found[0] if found else Ledger()
    endings = events.list_records(runs, stored.since).endings
    return next((each.run.changed for each in endings if each.key not in stored.ended), None)
