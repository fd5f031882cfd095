"""A member's right to write the record, which it shares with the rest of its group."""

from collections.abc import Callable

from spotwake.model.group import members, seats
from spotwake.model.run import Run, Turn, Verdict, now
from spotwake.storage.records.runs import Runs
from spotwake_trainer.worker.claim import Change, Claim, ReplacedError
from spotwake_trainer.worker.group.silence import Silence
from spotwake_trainer.worker.saves import agreement


class MemberClaim(Claim):
    """It ends when the member is done, or when another has given it up for dead.

    No member leads. Whichever write completes a checkpoint or the attempt also commits it.
    """

    def __init__(self, runs: Runs, run: Run, worker: str) -> None:
        super().__init__(runs, run)
        node = members.node_of(run, worker)
        assert node is not None
        self.node, self._worker = node, worker
        self._silence = Silence()
        self.reports: list[Change] = []
        """These are applied with every write, after its change."""

    def own_turn(self, run: Run) -> Turn:
        return members.turns_of(run)[self.node]

    def look(self) -> Run:
        """Read the record, for what the others have written."""
        while True:
            known = self.run
            # Outside the lock, so that a read that hangs cannot hold up the heartbeat.
            run = self._runs.read(known.id)
            with self._writing:
                if self.run is known:  # or else another thread may have brought a newer record
                    self._require_membership(run)
                    self._silence.note(run)
                    self.run = run
                    return run

    def write(self, change: Change = lambda _: None, then: Change = lambda _: None) -> Run:
        def fenced(run: Run) -> None:
            self._require_membership(run)
            run.attempts[-1].heartbeat = now()
            if seat := seats.seat_of(run, self._worker):
                seat.heartbeat = now()
            self._silence.give_up_on_the_silent(run)
            for each in (change, *self.reports, agreement.settle, then):
                each(run)

        with self._writing:
            self.run = self._runs.update(self.run.id, fenced)
            return self.run

    def announce(self, verdict: Verdict) -> None:
        """Tell the others why this node is stopping, so that they stop too."""
        self.write(lambda run: setattr(self.own_turn(run), "verdict", verdict))

    def finish(self, verdict: Verdict, change: Change, leaves: Callable[[], bool]) -> None:
        """Be done with the attempt. Unless the node `leaves`, it stays seated for the next."""

        def give_the_verdict(run: Run) -> None:
            change(run)
            self.own_turn(run).verdict = verdict

        def be_done(run: Run) -> None:
            self.own_turn(run).is_done = True
            members.close_if_done(run, now())
            if leaves():
                seats.leave(run, self._worker, now())

        self.write(give_the_verdict, be_done)

    def _require_membership(self, run: Run) -> None:
        self._require_the_same_run(run)
        if run.attempts[-1].number != self.number or members.node_of(run, self._worker) is None:
            self.replaced, self.run = True, run
            raise ReplacedError
