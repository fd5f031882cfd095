"""A node offers each part that it has uploaded, and the parts of one save become a checkpoint."""

import time
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Literal

from spotwake.azure.retry import Retry
from spotwake.model.group import members
from spotwake.model.group.ranks import names_a_rank
from spotwake.model.run import Offer, Run, Snapshot
from spotwake_trainer.protocol import is_a_checkpoint, is_a_node_mark
from spotwake_trainer.worker.claim import Claim
from spotwake_trainer.worker.saves import agreement
from spotwake_trainer.worker.saves.detection.completeness import Save, SaveDetector
from spotwake_trainer.worker.saves.listing import Listing
from spotwake_trainer.worker.saves.writers import kinds_of


@dataclass
class _Rest:
    """A rest has the files of one part, and says until when the command wrote nothing more."""

    entries: Listing
    until: float
    has_moved_on: bool = False

    def beyond(self, state: Listing) -> list[str]:
        return [name for name, entry in state.items() if self.entries.get(name) != entry]


class Offers:
    """This makes one node's offers, one at a time, and reports what the node has written since.

    `agreement` judges from those reports which parts belong together. The save of a node without
    peers is committed by the very write that offers it.
    """

    def __init__(self, claim: Claim, saves: SaveDetector) -> None:
        self._claim, self._saves = claim, saves
        self._at_the_start = _Rest({}, time.time())
        self._rests: dict[str, _Rest] = {}
        self._state: Listing = {}
        self._looked_at = self._began = self._offer_began = time.time()
        self._is_writing = False
        self.command_ended: Literal["in order", "otherwise"] | None = None
        claim.reports.append(self._report)

    @property
    def has_one_open(self) -> bool:
        """Return whether this node's last save still waits for the other nodes' parts."""
        offer = self._offer_in(self._claim.run)
        return bool(offer and offer.written and not offer.is_spent)

    def start(self) -> None:
        """Take the files that the command starts with as this node's last part."""
        self._state = self._saves.resumable
        self._at_the_start = _Rest(self._state, time.time())

    def note(self, state: Listing, at: float) -> None:
        """Take in a listing of the files that training would resume from."""
        if at <= self._looked_at:
            return
        is_writing = any(self._state.get(name) != entry for name, entry in state.items())
        if is_writing and not self._is_writing:
            self._began = self._looked_at
        self._state, self._looked_at, self._is_writing = state, at, is_writing
        for rest in [self._at_the_start, *list(self._rests.values())]:
            self._update(rest)

    def unstored(self) -> list[str]:
        """Return the files that the command has written beyond this node's newest part."""
        return self._rest_in(self._claim.run).beyond(self._state)

    def begin(self, save: Save, prefix: str) -> None:
        """Start to watch for writes beyond a save that is about to be uploaded to this prefix."""
        claim, offer = self._claim, self._offer_in(self._claim.run)
        in_use = {part.prefix for part in claim.own_parts(claim.run.checkpoints[-1:])}
        in_use |= {offer.part.prefix} if offer else set()
        self._update(rest := _Rest(save.entries, save.moment_ns / 1e9))
        self._rests = {name: self._rests[name] for name in in_use & self._rests.keys()}
        self._rests[prefix], self._offer_began = rest, self._began

    def make(self, part: Snapshot, save: Save, retry: Retry) -> Snapshot | None:
        """Offer an uploaded part. Return the checkpoint, if that write has completed one."""
        claim, state = self._claim, self._saves.state_of(save.entries)
        if any(map(is_a_node_mark, state)):
            dated = (entry.modified_ns for name, entry in state.items() if is_a_checkpoint(name))
            part.helper_save = max(dated, default=None)

        def offer_it(run: Run) -> None:
            if part in claim.own_parts(run.checkpoints):
                return  # the reply to an earlier try was lost
            turn = claim.own_turn(run)
            if turn.offer and turn.offer.part.helper_save not in (None, part.helper_save):
                turn.earlier_offer = turn.offer
            offer = turn.offer = Offer(part=part)
            base = self._rest_of_the_base(run)
            # A file that was once taken for a save, and has since shown itself a log, is no loss.
            offer.lacks_the_save = save.logs_only and bool(self._saves.state_of(base.entries))
            if new := base.beyond(state):
                written = max(state[name].modified_ns for name in new) / 1e9
                offer.written, offer.kinds = _moment(written), kinds_of(new)
                offer.names_a_rank = any(map(names_a_rank, new))
                offer.began = _moment(min(self._offer_began, written))

        newest = retry("commit a checkpoint", lambda: claim.write(offer_it)).checkpoints[-1:]
        return newest[0] if part in claim.own_parts(newest) else None

    def _report(self, run: Run) -> None:
        turn, rest = self._claim.own_turn(run), self._rest_in(run)
        quiet_seconds = self._claim.timers.worker.quiet_seconds
        turn.has_moved_on, turn.command_ended = rest.has_moved_on, self.command_ended
        # This time moves on all the while, so it is written only as far as a decision needs it.
        if needed := agreement.quiet_needed_until(run, quiet_seconds):
            turn.quiet_until = min(_moment(rest.until), needed)
        agreement.settle(run, quiet_seconds)

    def _update(self, rest: _Rest) -> None:
        rest.has_moved_on = bool(rest.beyond(self._state))
        if not rest.has_moved_on:
            rest.until = max(rest.until, self._looked_at)

    def _offer_in(self, run: Run) -> Offer | None:
        turns = members.turns_of(run)
        return turns[self._claim.node].offer if turns else None

    def _rest_in(self, run: Run) -> _Rest:
        offer = self._offer_in(run)
        return (offer and self._rests.get(offer.part.prefix)) or self._rest_of_the_base(run)

    def _rest_of_the_base(self, run: Run) -> _Rest:
        part = (base := agreement.base_of(run)) and base.parts.get(self._claim.node)
        return (part and self._rests.get(part.prefix)) or self._at_the_start


def _moment(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)
