"""These queues have Service Bus's peek-locks, delivery counts and dead letters."""

import bisect
import itertools
import threading
import time
import uuid
from dataclasses import dataclass, field

from spotwake_sandbox.kube import Json
from spotwake_sandbox.simulated.azure.management import rules
from spotwake_sandbox.simulated.azure.management.resources import Resources
from spotwake_sandbox.simulated.azure.refusal import RefusalError


@dataclass
class Entry:
    """An entry is a message in a queue, with its lock."""

    encoded: bytes
    sequence_number: int
    enqueued: float = field(default_factory=time.time)
    deliveries: int = 0
    lock: uuid.UUID | None = None
    locked_until: float = 0
    dead_letter_reason: str | None = None


class Queue:
    """A queue holds its active messages and its dead letters."""

    def __init__(self, declared: Json) -> None:
        self.declared = declared
        self._active: list[Entry] = []
        self._scheduled: list[tuple[float, bytes]] = []
        self.dead: list[Entry] = []
        self._numbers = itertools.count(1)
        self._guard = threading.RLock()

    @property
    def active(self) -> list[Entry]:
        """Return the active messages, which include locked ones but none scheduled for later."""
        with self._guard:
            while self._scheduled and self._scheduled[0][0] <= time.time():
                self._active.append(Entry(self._scheduled.pop(0)[1], next(self._numbers)))
            return self._active

    def send(self, encoded: bytes, due: float | None = None) -> None:
        with self._guard:
            if due:
                bisect.insort(self._scheduled, (due, encoded))
            else:
                self.active.append(Entry(encoded, next(self._numbers)))

    def take(self) -> Entry | None:
        with self._guard:
            for entry in list(self.active):
                if entry.lock and entry.locked_until <= time.time():
                    self._unlock(entry)
            free = next((entry for entry in self.active if not entry.lock), None)
            if free:
                free.lock, free.locked_until = uuid.uuid4(), self._lock_end()
            return free

    def renew(self, lock: uuid.UUID) -> float:
        with self._guard:
            entry = self._locked(lock)
            entry.locked_until = self._lock_end()
            return entry.locked_until

    def settle(self, lock: uuid.UUID, outcome: str) -> None:
        with self._guard:
            entry = self._locked(lock)
            if outcome == "abandoned":
                self._unlock(entry)
            elif outcome == "released":
                entry.lock = None
            else:
                self.active.remove(entry)
                if outcome == "suspended":
                    self.dead.append(entry)

    def drop_link(self, lock: uuid.UUID) -> None:
        """Take a lock from a receiver whose link has ended.

        Microsoft's "Message transfers, locks, and settlement" says that a broken connection drops
        the lock, since no link can be taken up on another connection. It does not promise that
        the message returns early, so that stays hidden until the lock would have lapsed.
        """
        with self._guard:
            for entry in self.active:
                if entry.lock == lock:
                    entry.lock = uuid.uuid4()

    def redeclare(self, declared: Json) -> None:
        """A change to a queue's properties loses its locks."""
        with self._guard:
            self.declared = declared
            for entry in self.active:
                entry.locked_until = 0

    @property
    def count_details(self) -> Json:
        """Return the counts of messages as Resource Manager reports them."""
        return {"activeMessageCount": len(self.active), "deadLetterMessageCount": len(self.dead)}

    def _lock_end(self) -> float:
        return time.time() + rules.seconds(self.declared.get("lockDuration", "PT1M"))

    def _locked(self, lock: uuid.UUID) -> Entry:
        for entry in self.active:
            if entry.lock == lock and entry.locked_until > time.time():
                return entry
        raise RefusalError(410, "com.microsoft:message-lock-lost", "The lock supplied is invalid")

    def _unlock(self, entry: Entry) -> None:
        entry.lock = None
        entry.deliveries += 1
        if entry.deliveries >= self.declared.get("maxDeliveryCount", 10):
            self.active.remove(entry)
            entry.dead_letter_reason = "MaxDeliveryCountExceeded"
            self.dead.append(entry)


class Queues:
    """`Queues` holds all the queues that stacks have declared."""

    def __init__(self, resources: Resources) -> None:
        self.by_address: dict[tuple[str, str], Queue] = {}
        resources.listeners.append(self._follow)

    def find(self, host: str, name: str) -> Queue:
        namespace = host.removesuffix(".servicebus.localhost")
        if (namespace, name) not in self.by_address:
            raise RefusalError(404, "amqp:not-found", f"There is no queue {name} at {host}")
        return self.by_address[namespace, name]

    def _follow(self, old: Json | None, new: Json | None) -> None:
        declared = new or old
        if not declared or declared["resourceType"] != "queues":
            return
        address = (declared["id"].split("/")[-3], declared["name"])
        if not new:
            del self.by_address[address]
        elif old:
            self.by_address[address].redeclare(new)
        else:
            self.by_address[address] = Queue(new)
