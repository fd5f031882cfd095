"""What one node of a group restores and stores."""

import time
from pathlib import Path
from typing import Literal

from spotwake.azure.retry import Retry
from spotwake.model.group import members
from spotwake.model.run import Run
from spotwake.model.transitions import Ending
from spotwake.storage.snapshots import snapshots
from spotwake.validation import some_of
from spotwake_trainer.worker.attempt import storing
from spotwake_trainer.worker.attempt.ending import Exit
from spotwake_trainer.worker.attempt.folders import Folders
from spotwake_trainer.worker.attempt.reporting.heartbeat import Heartbeat
from spotwake_trainer.worker.attempt.stop import StopSignal
from spotwake_trainer.worker.group.member_claim import MemberClaim
from spotwake_trainer.worker.group.parts import PartOutputStore, PartPublisher
from spotwake_trainer.worker.saves.detection.completeness import Save
from spotwake_trainer.worker.saves.listing import Listing, Tree
from spotwake_trainer.worker.saves.outputs import OutputStore
from spotwake_trainer.worker.saves.publish import Publisher


class MemberStoring(storing.Storing):
    """Every node is given all nodes' files, and stores only those that it has written itself."""

    def __init__(
        self, claim: MemberClaim, folders: Folders, stop: StopSignal, heartbeat: Heartbeat
    ) -> None:
        self._member = claim
        super().__init__(claim, folders, stop, heartbeat)
        self._own: set[str] = set()
        self._restored: set[str] = set()
        self._newest = claim.run.checkpoints[-1:]
        self._committed_at = self._offered_since = time.time()
        self._ended: Literal["in order", "otherwise"] | None = None
        claim.reports.append(self._report)

    def _new_stores(self, output_tree: Tree, staging: Path) -> tuple[Publisher, OutputStore]:
        self._parts = PartPublisher(self._member, self.saves, staging)
        outputs = PartOutputStore(self._member, output_tree, staging, self._heartbeat.warn)
        return self._parts, outputs

    def restore(self) -> None:
        super().restore()
        self._restored = set(self._tree.listing())
        blobs = self._member.blobs.with_retry(Retry(check=self._stop.raise_if_given))
        for part in self._member.own_parts(filter(None, [self._heartbeat.restored])):
            self._own = {entry.name for entry in snapshots.read_manifest(blobs, part).entries}

    def start(self) -> None:
        super().start()
        self._parts.start()
        self._committed_at = time.time()

    def _put_the_work_in_place(self) -> None:
        super()._put_the_work_in_place()
        entries = self._tree.listing()
        # Node 0 alone stores what came with the code, or a stale copy could hide its newer one.
        foreign = (entries.keys() if self._member.node else self._restored) - self._own
        self._tree.foreign.update({name: entries[name] for name in foreign & entries.keys()})

    def watch(self) -> None:
        if (newest := self._member.run.checkpoints[-1:]) != self._newest:
            self._newest, self._publisher.prune_due = newest, True
            if newest and not newest[0].logs_only:
                self._committed_at = self._offered_since = time.time()
        super().watch()
        self._parts.note(self.saves.resumable, self.saves.looked_at)

    def store_the_final_checkpoint(self) -> None:
        self._take_a_last_look()
        super().store_the_final_checkpoint()
        self._ended = "in order"

    def store_the_last_save(self, result: Exit, ending: Ending) -> None:
        self._take_a_last_look()
        # The ranks here can save because another node's were asked, before this worker asks.
        verdicts = filter(None, (turn.verdict for turn in members.turns_of(self._member.run)))
        if asked := [each.at for each in verdicts if not each.is_abrupt]:
            self.saves.note_the_request_to_stop(int(min(asked).timestamp() * 1e9))
        super().store_the_last_save(result, ending)
        was_asked = bool(self._stop.stops) and self._stop.stops[0].allows_a_save
        self._ended = "in order" if was_asked and not result.killed else "otherwise"

    def close(self) -> None:
        """The restored weights are held open, and would fill the disk of a node that stays."""
        if self._read_check:
            self._read_check.close()

    def _raise_if_superseded(self, save: Save) -> None:
        """A node that stays has time for both saves, and the evicted one may have for only this."""
        self._stop.raise_if_out_of_time()
        if self._stop.has("notice"):
            super()._raise_if_superseded(save)

    def _take_a_last_look(self) -> None:
        self._parts.note(self.saves.state_of(self._tree.listing()), time.time())

    def _report(self, run: Run) -> None:
        self._parts.report(run)
        self._member.own_turn(run).command_ended = self._ended

    def _why_nothing_is_saved(self) -> str | None:
        self._saved_at = self._committed_at
        offers = (turn.offer for turn in members.turns_of(self._member.run))
        if not any(offer and offer.written for offer in offers):
            self._offered_since = time.time()
            return None if self._member.node else super()._why_nothing_is_saved()
        is_overdue = time.time() - self._offered_since >= storing.UNSAVED_SECONDS
        if not (is_overdue and (unstored := self._parts.unstored())):
            return None
        names = some_of(sorted(map(self._tree.shown, unstored)))
        return (
            "The nodes' saves do not fit together, so an eviction would lose them: node "
            f"{self._member.node} goes on to write {names}. Have all nodes save at the same step"
        )

    def _warn_of_missing_outputs(self, stored: Listing) -> None:
        """What is missing here may be on another node, so node 0 speaks only if none has any."""
        outputs = self._member.run.attempts[-1].outputs
        others = [part for node, part in (outputs.parts if outputs else {}).items() if node]
        if self._member.node == 0 and not any(part.size for part in others):
            super()._warn_of_missing_outputs(stored)
