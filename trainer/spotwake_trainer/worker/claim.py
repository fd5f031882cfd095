"""A claim is one node's right to write the run's record, which lasts for one attempt."""

import threading
from collections.abc import Callable, Iterable
from contextlib import suppress

from spotwake.model import liveness
from spotwake.model.group import members, seats
from spotwake.model.group.silence import SilenceDetector
from spotwake.model.liveness import Heartbeat
from spotwake.model.run import Ending, Run, Snapshot, Turn, now
from spotwake.model.timers import Timers
from spotwake.storage.records import heartbeats
from spotwake.storage.records.runs import Runs, no_such_run

Change = Callable[[Run], None]


class ReplacedError(Exception):
    """The attempt is over for this node, so nothing that the node writes takes effect."""


def _no_change(run: Run) -> None:
    pass


class Claim:
    """A claim is an attempt's only way to write the record. Several threads may use it.

    It ends when its node is done, or when another worker has marked the node as lost. No node
    leads: whichever write completes a checkpoint or the attempt also commits it.
    """

    def __init__(self, runs: Runs, run: Run, worker: str, timers: Timers | None = None) -> None:
        node = members.node_of(run, worker)
        assert node is not None
        self.blobs, self.number, self.node = runs.blobs, run.attempts[-1].number, node
        self.timers = timers or Timers()
        self.has_peers = len(run.attempts[-1].members) > 1
        self.run = run
        """This is the run as this node last saw it."""
        self.replaced = False
        self.reports: list[Change] = []
        """These changes are made along with every write and every heartbeat."""
        self._runs, self._worker = runs, worker
        self._silence = SilenceDetector(self.timers.silent_seconds)
        self._heartbeats: dict[str, Heartbeat] = {}
        self._writing = threading.RLock()
        self._is_in_doubt = False

    @property
    def is_alone(self) -> bool:
        """Return whether the run has no other worker, either training or waiting."""
        return all(seat.worker == self._worker for seat in self.run.seats)

    def own_turn(self, run: Run) -> Turn:
        return members.turns_of(run)[self.node]

    def own_parts(self, snapshots: Iterable[Snapshot]) -> list[Snapshot]:
        """Return this node's parts of the snapshots. Only their blobs are safe for it to reuse."""
        return [each.parts[self.node] for each in snapshots if self.node in each.parts]

    def beat(self, heartbeat: Heartbeat, change: Change = _no_change) -> Run:
        """Store the heartbeat, apply `change` and the reports, and return the run.

        This also marks silent peers as lost. The record is written only if it has changed.
        """

        def fenced(run: Run) -> None:
            self._require_membership(run)
            self._silence.give_up_on_the_silent(run, now())
            for each in (change, *self.reports):
                each(run)

        heartbeats.write(self.blobs, self.run.id, self._worker, heartbeat)
        others = {} if self.is_alone else heartbeats.read(self.blobs, self.run.id)
        self._heartbeats = others | {self._worker: heartbeat}
        return self._update(fenced)

    def look(self) -> Run:
        """Read and return the record. Raise ReplacedError if this node is no longer a member."""
        while True:
            seen = self.run
            # Outside the lock, so that a read that hangs cannot hold up the heartbeat.
            run = self._runs.read(seen.id, known=self._heartbeats)
            with self._writing:
                if self.run is seen:  # or else another thread may have brought a newer record
                    self._require_membership(run)
                    self.run = run
                    return run

    def write(self, change: Change = _no_change, then: Change = _no_change) -> Run:
        """Write the record with the change, the reports and `then`, in that order. Return it.

        This writes even if nothing changes, and so voids any earlier write that is still on its
        way. It raises ReplacedError, and stores nothing, unless this node is still a member.
        """

        def fenced(run: Run) -> None:
            self._require_membership(run)
            if seat := seats.seat_of(run, self._worker):
                liveness.note_alive(run, seat, now())
            if own := self._heartbeats.get(self._worker):
                self.note_progress(run, own)
            for each in (change, *self.reports, then):
                each(run)

        with self._writing:
            self._is_in_doubt = True
            run = self._update(fenced)
            self._is_in_doubt = False
            return run

    def settled_run(self) -> Run:
        """Return a record that no earlier write of this node's can still change.

        That takes a write only if the last one failed, since it may have arrived all the same.
        """
        with self._writing:
            return self.write() if self._is_in_doubt or self.replaced else self.run

    def note_progress(self, run: Run, heartbeat: Heartbeat) -> None:
        liveness.note_progress(run, self._worker, heartbeat)

    def announce(self, verdict: Ending) -> None:
        """Tell the other nodes why this one is stopping, so that they stop too."""
        self.write(lambda run: setattr(self.own_turn(run), "verdict", verdict))

    def end(
        self,
        verdict: Ending,
        change: Change = _no_change,
        must_leave: Callable[[], bool] = lambda: False,
    ) -> None:
        """Record this node's verdict and mark it as done. The last node also ends the attempt.

        `change` is applied in the same write. A node with peers stays in the run for the next
        attempt, unless it `must_leave`. A lone node leaves, so the next attempt gets a fresh pod.
        """

        def give_the_verdict(run: Run) -> None:
            change(run)
            self.own_turn(run).verdict = verdict

        def be_done(run: Run) -> None:
            self.own_turn(run).is_done = True
            members.close_if_done(run, now())
            if must_leave() or not self.has_peers:
                seats.leave(run, self._worker, now())

        # If the newest attempt is still this one, this node is done with it already: an earlier
        # call succeeded and only its reply was lost, or another worker has marked it as lost.
        with suppress(ReplacedError):
            self.write(give_the_verdict, be_done)
        if self.run.attempts[-1].number != self.number:
            raise ReplacedError

    def _update(self, fenced: Change) -> Run:
        with self._writing:
            self.run = self._runs.update(self.run.id, fenced, known=self._heartbeats)
            return self.run

    def _require_membership(self, run: Run) -> None:
        # The run can have been deleted while this node was cut off, and its id reused.
        if run.submitted != self.run.submitted:
            self.replaced = True
            raise no_such_run(run.id)
        if run.attempts[-1].number != self.number or members.node_of(run, self._worker) is None:
            self.replaced, self.run = True, run
            raise ReplacedError
