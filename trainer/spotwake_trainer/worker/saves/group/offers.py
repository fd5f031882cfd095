"""A node offers each uploaded part by noting it in the run's record.

The parts of one save then become a checkpoint.
"""

from datetime import UTC, datetime
from typing import Literal

from spotwake.azure.retry import Retry
from spotwake.model.group import members
from spotwake.model.run import Offer, Run, Snapshot
from spotwake_trainer.protocol import is_a_checkpoint, is_a_node_mark
from spotwake_trainer.worker.claim import Claim
from spotwake_trainer.worker.saves.group import agreement, writers
from spotwake_trainer.worker.saves.instants.instant import Instant, Rest
from spotwake_trainer.worker.saves.instants.watcher import SaveWatcher


class Offers:
    """This records one node's uploaded parts, one at a time, and what it has written since.

    `agreement` judges from those reports which parts belong together. The save of a node without
    peers is committed by the very write that records it.
    """

    def __init__(self, claim: Claim, saves: SaveWatcher) -> None:
        self._claim, self._saves = claim, saves
        self._at_the_start = saves.rest
        self._rests: dict[str, Rest] = {}
        self._answering = self._answered = _moment(0)
        self.alive_at = 0.0
        """This is the Unix time at which the command last printed or wrote something."""
        self.command_ended: Literal["in order", "otherwise"] | None = None
        claim.reports.append(self._report)

    @property
    def _has_one_open(self) -> bool:
        """Return whether this node's last save still waits for the other nodes' parts."""
        offer = self._offer_in(self._claim.run)
        return bool(offer and offer.written and not offer.is_spent)

    @property
    def has_moved_on(self) -> bool:
        """Return whether the command has written more than this node's newest part has."""
        return self._rest_in(self._claim.run).has_ended

    def next_save(self) -> Instant | None:
        """Return the files to upload next: a save, or else the logs that go with a peer's save."""
        if theirs := self._peers_saved_at(self._claim.run, self._answering):
            own, turns = self._saves.rest.follows, members.turns_of(self._claim.run)
            largest = max((turn.offer.size for turn in turns if turn.offer), default=0)
            takes_part = own and not writers.is_small(own.size, largest)
            if not (takes_part or (self._has_one_open and self.has_moved_on)):
                self._saves.keep_up_with(theirs.timestamp(), largest)
            self._answering = theirs
        save = self._saves.whole_save()
        if not save or (self._has_one_open and save.rest is not self._rest_in(self._claim.run)):
            self._answered = self._answering
            return None
        return save

    def make(self, part: Snapshot, save: Instant, retry: Retry) -> Snapshot | None:
        """Note an uploaded part in the record. Return the checkpoint, if that completes one."""
        claim, entries = self._claim, save.capture.entries
        if any(map(is_a_node_mark, entries)):
            dated = (entry.modified_ns for name, entry in entries.items() if is_a_checkpoint(name))
            part.helper_save = max(dated, default=None)
        earlier = self._offer_in(claim.run)
        in_use = {each.prefix for each in claim.own_parts(claim.run.checkpoints[-1:])}
        in_use |= {earlier.part.prefix} if earlier else set()
        kept = {prefix: self._rests[prefix] for prefix in in_use & self._rests.keys()}
        self._rests = kept | {part.prefix: save.rest}

        def offer_it(run: Run) -> None:
            if part in claim.own_parts(run.checkpoints):
                return  # the reply to an earlier try was lost
            turn = claim.own_turn(run)
            if turn.offer and turn.offer.part.helper_save not in (None, part.helper_save):
                turn.earlier_offer = turn.offer
            offer = turn.offer = Offer(part=part)
            if (burst := save.rest.follows) and save.rest is not self._rest_of_the_base(run):
                offer.began, offer.written = _moment(burst.began), _moment(burst.ended)
                offer.size = burst.size
                for other in members.turns_of(run):  # each must report it anew
                    if not other.command_ended and not _shares_the_save(other.offer, offer):
                        other.quiet_until = None

        self._answered = self._answering
        newest = retry("commit a checkpoint", lambda: claim.write(offer_it)).checkpoints[-1:]
        return newest[0] if part in claim.own_parts(newest) else None

    def _report(self, run: Run) -> None:
        turn, rest = self._claim.own_turn(run), self._rest_in(run)
        quiet_seconds = self._claim.timers.worker.quiet_seconds
        if self._claim.has_peers:
            turn.has_moved_on = rest.has_ended or bool(self._saves.changes.half_written)
            if (offer := turn.offer) and offer.written:
                offer.has_trained_on = self.alive_at - offer.written.timestamp() > quiet_seconds
        turn.command_ended = self.command_ended
        # `quiet_until` is capped at the moment that a decision needs, to avoid constant writes.
        needed = agreement.quiet_needed_until(run, quiet_seconds)
        if needed and (self.command_ended or not self._peers_saved_at(run, self._answered)):
            turn.quiet_until = min(_moment(rest.until), needed)
        agreement.settle(run, quiet_seconds)

    def _peers_saved_at(self, run: Run, after: datetime) -> datetime | None:
        """Return when the newest of the peers' uncommitted saves ended, if later than `after`."""
        turns = enumerate(members.turns_of(run))
        offers = (turn.offer for node, turn in turns if turn.offer and node != self._claim.node)
        return max((o.written for o in offers if o.written and o.written > after), default=None)

    def _offer_in(self, run: Run) -> Offer | None:
        turns = members.turns_of(run)
        return turns[self._claim.node].offer if turns else None

    def _rest_in(self, run: Run) -> Rest:
        offer = self._offer_in(run)
        return (offer and self._rests.get(offer.part.prefix)) or self._rest_of_the_base(run)

    def _rest_of_the_base(self, run: Run) -> Rest:
        part = (base := agreement.base_of(run)) and base.parts.get(self._claim.node)
        return (part and self._rests.get(part.prefix)) or self._at_the_start


def _shares_the_save(other: Offer | None, offer: Offer) -> bool:
    """Return whether another node has uploaded a save of at least a tenth of this one's size."""
    return bool(other and other.written and not writers.is_small(other.size, offer.size))


def _moment(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)
