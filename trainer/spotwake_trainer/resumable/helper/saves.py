"""This module restores a `Resumable`'s save, and makes its new ones."""

import os
import sys
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NoReturn

import torch

from spotwake_trainer import protocol
from spotwake_trainer.resumable import checkpoint, in_place, restoring
from spotwake_trainer.resumable.accumulation import Optimizers
from spotwake_trainer.resumable.checking import beginning, settings
from spotwake_trainer.resumable.checking.probe import Probe
from spotwake_trainer.resumable.checkpoint import Checkpoint, RankState, Stateful
from spotwake_trainer.resumable.data.data_position import Place
from spotwake_trainer.resumable.helper import folders
from spotwake_trainer.resumable.helper.script_state import ScriptState
from spotwake_trainer.resumable.nodes import Node
from spotwake_trainer.resumable.plain_values import packed
from spotwake_trainer.resumable.progress import Reporter
from spotwake_trainer.resumable.random_state import random_state
from spotwake_trainer.resumable.ranks import Ranks
from spotwake_trainer.resumable.saving.pacing import Pacer
from spotwake_trainer.resumable.saving.saver import Saver, State
from spotwake_trainer.resumable.sharded.detection import is_sharded, weights_of
from spotwake_trainer.resumable.sharded.parts import PartsSaver

_LARGEST_KEPT_BUFFER = 2**20


class Saves:
    """Saves loads the objects when it is made. The loop then counts its progress in `now`."""

    def __init__(
        self,
        folder: Path,
        objects: Mapping[str, Stateful],
        ranks: Ranks,
        every_seconds: float | None,
        *,
        run_state: Callable[[], dict[str, Any]],
        place: Callable[[], Place | None],
    ) -> None:
        self._objects, self._ranks, self._run_state, self._place = objects, ranks, run_state, place
        node = Node(ranks)
        self.training = folders.training_for(folder, objects, ranks)
        folder, origin = self.training.folder, self.training.origin
        self._is_sharded = any(map(is_sharded, objects.values()))
        self._saver = (
            PartsSaver(folder, ranks, node) if self._is_sharded else Saver(folder, node.number)
        )
        own_settings = settings.of(objects)
        self._layouts = {name: restoring.layout_of(each) for name, each in objects.items()}
        # The ids in the layouts must not become other weights'.
        self._first_weights = list(map(weights_of, objects.values()))
        self._first_tensors = {
            name: in_place.FirstTensors(each)
            for name, each in objects.items()
            if isinstance(each, torch.optim.Optimizer)
        }
        self._restored = restored = restoring.restore(folder, objects, ranks, own_settings)
        self._marks = restoring.marks_of(objects) if restored else None
        self.saved = restored.saved if restored else None
        saved = self.saved or Checkpoint()
        self.now = replace(
            saved,
            loop=-1,
            epoch_trained=False,
            run=beginning.run_id(),
            settings=own_settings,
            own=RankState(loop_variables=saved.own.loop_variables),
            **vars(origin),
        )
        on_purpose = bool(restored and restored.changed_on_purpose)
        if saved.command and not on_purpose:
            # A variable that differs between attempts, such as a loaded history, is not the data.
            self.now.data = dict(origin.data.items() & saved.data.items())
        self.script = ScriptState(objects, run_state, saved.own.changes, on_purpose=on_purpose)
        self.optimizers = Optimizers(objects.values())
        self.probe = Probe(ranks, writes=node.is_first_rank, leave=sys.exit)
        follows = folder.parent.name == protocol.TRAININGS
        self.reporter = Reporter(
            folder, saved.step, saved.seconds, writes=node.is_first_rank, follows=follows
        )
        self.pacer = Pacer(
            self._saver,
            ranks,
            node,
            self.reporter,
            collect=self._collect,
            leave=self.exit,
            every_seconds=every_seconds,
            probe=self.probe,
            look_closely=self.script.look_closely,
        )
        self._buffers: list[tuple[torch.Tensor, torch.Tensor]] = []
        self._state_at_the_save: dict[str, Any] = {}
        if restored:
            self._print_on_rank_0(f"Resumed from step {saved.step}")

    def note_the_restored_state(self) -> None:
        """Copy `run.state`, before the code at the top of an epoch changes it a second time."""
        self._state_at_the_save = dict(self._run_state())

    def return_to_the_save(self, excuse: str | None = None) -> None:
        """Put back what the loop had changed, and have the next step checked.

        This happens once, after all code that a resumed script runs for the second time.
        """
        restored, self._restored = self._restored, None
        if not restored:
            return
        if restoring.marks_of(self._objects) != self._marks:
            restoring.load_again(restored, self._objects, self._ranks)
        self._run_state().update(self._state_at_the_save)
        self._state_at_the_save = {}
        self.script.put_back()
        restoring.load_the_rebuilt(restored, self._objects, self._ranks, self.now.settings)
        self.optimizers.put_back(restored.saved.own.gradients)
        excuse = excuse or restored.changed_on_purpose
        self.probe.expect(restored.file, excuse=excuse, suspects=self.script.unstored())

    def exit(self) -> NoReturn:
        # The probe's forward pass has moved such buffers as batch norm's, and the script may still
        # use its model on the way out.
        for buffer, saved in self._buffers:
            in_place.fill(buffer, saved)
        self.training.has_ended = False
        self._print_on_rank_0(
            f"Saved step {self.reporter.step} on SIGTERM; the next start resumes there"
        )
        sys.exit(os.EX_TEMPFAIL)

    def _collect(self) -> State:
        objects = self._objects
        if self._saver.is_the_last:
            models = (each for each in objects.values() if isinstance(each, torch.nn.Module))
            buffers = (each for model in models for each in model.buffers())
            self._buffers = [(b, b.clone()) for b in buffers if b.numel() < _LARGEST_KEPT_BUFFER]
        own = replace(
            self.now.own,
            random=random_state(),
            place=self._place(),
            state=packed(self._run_state()),
            changes=self.script.changes(),
            epoch_start=self.script.epoch_start,
            gradients=self.optimizers.kept_gradients(),
        )
        now = replace(self.now, loop_has_ended=self.training.has_ended, own=own, rebuilt=[])
        now.replaced = {name: each.replaced() for name, each in self._first_tensors.items()}
        if self._is_sharded:
            return checkpoint.sharded_document(now, objects, self._ranks)
        now.rebuilt = [n for n, v in objects.items() if restoring.layout_of(v) != self._layouts[n]]
        return checkpoint.document(now, objects, self._ranks)

    def _print_on_rank_0(self, message: str) -> None:
        if self._ranks.own == 0:
            print(message, file=sys.stderr)
