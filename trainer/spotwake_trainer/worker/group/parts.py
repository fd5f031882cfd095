"""Uploading what one node has saved, and telling the others for how long it has rested since."""

import logging
import time
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from spotwake.azure.retry import Retry
from spotwake.model.group import members
from spotwake.model.group.ranks import names_a_rank
from spotwake.model.run import Offer, Run, Snapshot
from spotwake.storage import paths
from spotwake.storage.snapshots import outputs
from spotwake.storage.snapshots.pruning import prune_parts
from spotwake_trainer.protocol import is_a_checkpoint, is_a_node_mark
from spotwake_trainer.worker.group.member_claim import MemberClaim
from spotwake_trainer.worker.saves.agreement import base_of
from spotwake_trainer.worker.saves.detection.completeness import Save, SaveDetector
from spotwake_trainer.worker.saves.listing import Listing
from spotwake_trainer.worker.saves.outputs import OutputStore
from spotwake_trainer.worker.saves.publish import Publisher
from spotwake_trainer.worker.saves.writers import kinds_of

log = logging.getLogger(__name__)


@dataclass
class _Rest:
    """The files of one part, and how long the command has written nothing beyond them."""

    entries: Listing
    until: float
    has_moved_on: bool = False

    def beyond(self, state: Listing) -> list[str]:
        return [name for name, entry in state.items() if self.entries.get(name) != entry]


class PartPublisher(Publisher):
    """Offers each save to the group, and has one offer open at a time."""

    def __init__(self, claim: MemberClaim, saves: SaveDetector, staging: Path) -> None:
        super().__init__(claim, saves, staging)
        self._member = claim
        self._at_the_start = _Rest({}, time.time())
        self._rests: dict[str, _Rest] = {}
        self._state: Listing = {}
        self._looked_at = self._began = self._offer_began = time.time()
        self._is_writing = False

    def start(self) -> None:
        self._state = self._saves.resumable
        self._at_the_start = _Rest(self._state, time.time())

    def note(self, state: Listing, at: float) -> None:
        """Take in a look at the folders."""
        if at <= self._looked_at:
            return
        is_writing = any(self._state.get(name) != entry for name, entry in state.items())
        if is_writing and not self._is_writing:
            self._began = self._looked_at
        self._state, self._looked_at, self._is_writing = state, at, is_writing
        for rest in [self._at_the_start, *list(self._rests.values())]:
            self._update(rest)

    def unstored(self) -> list[str]:
        return self._rest_in(self._member.run).beyond(self._state)

    def report(self, run: Run) -> None:
        turn, rest = self._member.own_turn(run), self._rest_in(run)
        turn.quiet_until, turn.has_moved_on = _moment(rest.until), rest.has_moved_on

    def next_save(self) -> Save | None:
        offer = self._offer_in(self._member.run)
        is_open = offer and offer.written and not offer.is_spent
        return None if is_open else super().next_save()

    def _begin(self, save: Save, number: int) -> str:
        claim, run = self._member, self._member.run
        prefix = paths.part(run.id, claim.node, claim.number, "checkpoint", number)
        offer = self._offer_in(run)
        in_use = {part.prefix for part in claim.own_parts(run.checkpoints[-1:])}
        in_use |= {offer.part.prefix} if offer else set()
        self._update(rest := _Rest(save.entries, save.moment_ns / 1e9))
        self._rests = {name: self._rests[name] for name in in_use & self._rests.keys()}
        self._rests[prefix], self._offer_began = rest, self._began
        return prefix

    def _commit(self, checkpoint: Snapshot, save: Save, retry: Retry) -> None:
        claim, state = self._member, self._saves.state_of(save.entries)
        if any(map(is_a_node_mark, state)):
            dated = (entry.modified_ns for name, entry in state.items() if is_a_checkpoint(name))
            checkpoint.helper_save = max(dated, default=None)

        def offer_it(run: Run) -> None:
            if checkpoint in claim.own_parts(run.checkpoints):
                return  # the reply to an earlier try was lost
            turn = claim.own_turn(run)
            if turn.offer and turn.offer.part.helper_save not in (None, checkpoint.helper_save):
                turn.earlier_offer = turn.offer
            offer = turn.offer = Offer(part=checkpoint)
            if new := self._rest_of_the_base(run).beyond(state):
                written = max(state[name].modified_ns for name in new) / 1e9
                offer.written, offer.kinds = _moment(written), kinds_of(new)
                offer.names_a_rank = any(map(names_a_rank, new))
                offer.began = _moment(min(self._offer_began, written))

        retry("offer a part of a checkpoint", lambda: claim.write(offer_it))
        what = "logs" if save.logs_only else "part of a checkpoint"
        log.info("Stored this node's %s (%s bytes)", what, checkpoint.size)

    def _prune(self, run: Run) -> None:
        prune_parts(self._member.blobs, run, self._member.number, self._member.node)

    def _update(self, rest: _Rest) -> None:
        rest.has_moved_on = bool(rest.beyond(self._state))
        if not rest.has_moved_on:
            rest.until = max(rest.until, self._looked_at)

    def _offer_in(self, run: Run) -> Offer | None:
        turns = members.turns_of(run)
        return turns[self._member.node].offer if turns else None

    def _rest_in(self, run: Run) -> _Rest:
        offer = self._offer_in(run)
        return (offer and self._rests.get(offer.part.prefix)) or self._rest_of_the_base(run)

    def _rest_of_the_base(self, run: Run) -> _Rest:
        part = (base := base_of(run)) and base.parts.get(self._member.node)
        return (part and self._rests.get(part.prefix)) or self._at_the_start


class PartOutputStore(OutputStore):
    """Each node's outputs are a part of the attempt's. `fetch` puts them side by side."""

    def _prefix(self, number: int) -> str:
        claim = self._claim
        return paths.part(claim.run.id, claim.node, claim.number, "outputs", number)

    def _commit(self, own: Snapshot, retry: Retry) -> outputs.Merged:
        claim = self._claim

        def add(run: Run) -> None:
            attempt = run.attempts[-1]
            parts = (attempt.outputs.parts if attempt.outputs else {}) | {claim.node: own}
            size = sum(part.size for part in parts.values())
            attempt.outputs = own.model_copy(update={"parts": parts, "size": size})

        run = retry("commit the outputs", lambda: claim.write(add))
        blobs = claim.blobs.with_retry(retry)
        return outputs.of_one_node(blobs, run, outputs.by_attempt(run), claim.node)


def _moment(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)
