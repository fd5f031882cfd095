"""This module saves and restores a training: one call of a framework's `train` or `fit`."""

import functools
import os
import sys
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any, NoReturn, Protocol

import torch

from spotwake_trainer import protocol
from spotwake_trainer.integrations.files import kept_files, repeated_rows
from spotwake_trainer.integrations.trainings import finding, optimizers, shards
from spotwake_trainer.integrations.trainings.frameworks import end_the_process, refuse
from spotwake_trainer.integrations.trainings.saved import FORMAT, Saved
from spotwake_trainer.integrations.trainings.script_changes import ScriptChanges
from spotwake_trainer.integrations.trainings.start import Start
from spotwake_trainer.resumable import cudnn_dropout
from spotwake_trainer.resumable.checking import settings
from spotwake_trainer.resumable.checking.probe import Probe
from spotwake_trainer.resumable.data.data_position import DataPass
from spotwake_trainer.resumable.nodes import Node
from spotwake_trainer.resumable.progress import Reporter, warn
from spotwake_trainer.resumable.ranks import Ranks
from spotwake_trainer.resumable.restoring import layout_of, newest_in
from spotwake_trainer.resumable.saving.pacing import Pacer
from spotwake_trainer.resumable.saving.saver import PARTS_PREFIX, Saver, State
from spotwake_trainer.resumable.sharded import detection, splitting
from spotwake_trainer.resumable.sharded.parts import PartsSaver
from spotwake_trainer.resumable.state import watch


class FrameworkState(Protocol):
    """A FrameworkState collects and loads the state of a framework's own objects."""

    def shared(self) -> State:
        """Return the state that is the same on all ranks, or is sharded across them."""

    def own(self) -> State:
        """Return the state that belongs to this rank alone."""

    def load_the_model(self, training: "Training", saved: Saved) -> None:
        """Load the weights, the optimizers and the schedulers. The model has the saved layers."""

    def best_files(self) -> Iterable[str]:
        """Return the checkpoints that the script may load by their paths when training ends."""

    def flush(self) -> None:
        """Have the loggers write their buffered values."""


class Training:
    """A Training finds its save, makes new ones, and puts back whatever the script had changed.

    Each framework's module restores that framework's own objects from `saved`.
    """

    script: ScriptChanges
    """This exists once `note_the_beginning` has been called."""

    def __init__(
        self,
        start: Start,
        state: FrameworkState,
        *,
        released_name: str,
        folder: str | Path,
        every_seconds: float | None,
    ) -> None:
        self._start, self._state, self._every_seconds = start, state, every_seconds
        self.ranks = ranks = Ranks()
        self._node = node = Node(ranks)
        start.ranks, root = ranks.count, finding.root(folder)
        name = finding.claim_a_folder(root, start, released_name) if ranks.own == 0 else None
        # All ranks judge the save by rank 0's description.
        name, self._start = ranks.gather((name, start))[0]
        if node.is_first_rank:  # a later process counts the claims on its own node
            finding.claim(name)
        self._folder = root / name
        file = newest_in(self._folder, ranks)
        self.saved = saved = Saved(file, self._start, ranks) if file else None
        """This is None if the training starts from step 0."""
        finding.reveal_the_skipped(saved.start if saved else None)
        if saved:
            self._take_over(saved)
        step, seconds = (saved.head["step"], saved.head["seconds"]) if saved else (0, 0.0)
        self.reporter = Reporter(
            self._folder, step, seconds, writes=node.is_first_rank, follows=True
        )
        self.probe = Probe(ranks, writes=node.is_first_rank, leave=end_the_process)
        self._kept: dict[str, str] = {}
        self._sharded_model: torch.nn.Module | None = None
        self._has_written_the_start = False
        self._pacer: Pacer | None = None
        self._stepped_at: float | None = None

    def note_the_beginning(
        self,
        model: torch.nn.Module,
        roots: Mapping[str, object],
        saved_elsewhere: Iterable[object],
        tuned: Mapping[str, object],
    ) -> None:
        """Begin to watch the script's state, before any is restored. `Watch` explains `roots`.

        `tuned` has the optimizers and the schedulers, which hold settings beside their state.
        """
        shards.reshard(model)
        for why in filter(None, self.ranks.gather(shards.why_unsaveable(model, self.ranks.count))):
            refuse(why)
        self._sharded_model = model if detection.is_sharded(model) else None
        self._settings = settings.of(tuned)
        self._has_cudnn_dropout = cudnn_dropout.is_used_by([model])
        # FSDP swaps a module's weights as it gathers and frees them.
        is_whole, layout = self._sharded_model is None, layout_of(model)
        self._is_rebuilt: Callable[[], bool] = lambda: is_whole and layout_of(model) != layout
        elsewhere = [*saved_elsewhere, *tuned.values()]
        watching = watch.Watch(roots, elsewhere, lambda: tuned, with_structure=is_whole)
        load = functools.partial(self._state.load_the_model, self)
        self.script = ScriptChanges(watching, self.ranks.own, load)

    def listen(self) -> None:
        """Begin to handle SIGTERM and to save. Call `note_the_beginning` first."""
        if not self._pacer:
            node, ranks = self._node, self.ranks
            saver = (
                PartsSaver(self._folder, ranks, node, self._prune)
                if self._sharded_model is not None
                else Saver(self._folder, node.number, self._prune)
            )
            self._pacer = Pacer(
                saver,
                ranks,
                node,
                self.reporter,
                collect=self._collect,
                leave=self._leave,
                every_seconds=self._every_seconds,
                probe=self.probe,
                look_closely=self.script.look_closely,
            )
            if saved := self.saved:
                suspects = watch.unstored_in(saved.own.get("changes", {}))
                self.probe.expect(saved.file, excuse=saved.why_unchecked(), suspects=suspects)
        self._pacer.listen()
        self.reporter.write()

    def take_the_new_settings(self, saved: Saved, tuned: Mapping[str, object]) -> None:
        """Give the optimizers and schedulers this run's settings, once they have been loaded."""
        if saved.is_on_purpose:
            settings.take_the_new(tuned, saved.own["settings"], self._settings)
        if saved.is_changed:
            optimizers.follow_the_new_schedule(tuned.values())

    def resume_the_data(
        self,
        saved: Saved,
        data: DataPass,
        begin: Callable[[], Iterator[Any]],
        jump: Callable[[int], Iterator[Any]] | None = None,
    ) -> Iterator[Any]:
        """Return an iterator at the saved place, with the script's state as it was there."""
        self.script.put_back_the_epochs_start(saved)
        batches = data.resume(saved.own["place"], begin, self.reporter, jump)
        self.probe.excuse(data.inexact)
        self.script.put_back(saved)
        return batches

    def between_steps(self, step: int, *, can_save: bool, before_validation: bool) -> None:
        """Save, or save and end the process, if it is time to."""
        assert self._pacer
        if self._stepped_at is None:
            # The handler is installed again, since the script's callbacks may have replaced it.
            self._pacer.listen()
            self.reporter.note_the_first_step()
        else:
            self.reporter.seconds += time.monotonic() - self._stepped_at
        self.reporter.step = step
        if self._has_cudnn_dropout:
            cudnn_dropout.seed_anew()
        self._pacer.act(self._pacer.decide(can_save=can_save, before_a_pause=before_validation))
        self._stepped_at = time.monotonic()

    def finish(self, step: int) -> None:
        assert self._pacer
        self.reporter.step = step
        if self.saved and self._stepped_at is None and self.ranks.own == 0:
            self._warn_of_unused_settings(self.saved)
        if not (self.saved and self.saved.has_finished):
            self._pacer.save(and_wait=True, name=protocol.FINISHED_NAME)
        if self._pacer.is_stopping():
            self._leave()
        self.close()

    def close(self) -> None:
        if self._pacer:
            self._pacer.stop_listening()
        self.reporter.write(done=True)

    def _take_over(self, saved: Saved) -> None:
        self._start.is_from_a_release = "random_at_start" in saved.head
        if saved.start:  # the folders that were new in the first attempt hold restored files by now
            self._start.folders = self._start.folders | saved.start.folders
        if self._node.is_first_rank:
            kept_files.put_back(self._folder, saved.head["kept"])
            repeated_rows.drop()
        if self.ranks.own == 0:
            print(f"Resumed from step {saved.head['step']}", file=sys.stderr)
            if saved.has_other_ranks and not saved.has_finished:
                warn(
                    f"The checkpoint was saved by {saved.rank_count} ranks, and there are now "
                    f"{self.ranks.count}. Weights and optimizer are as they were, but batches and "
                    "random numbers will differ"
                )
        self.ranks.largest(0)  # all ranks wait for the kept files

    def _warn_of_unused_settings(self, saved: Saved) -> None:
        was = saved.start if saved.is_on_purpose else None
        if was and (found := self._start.differences_from(was)):
            warn(
                f"The saved training had no step left to take, so the change in {', '.join(found)} "
                "has had no effect. Give it more steps or epochs"
            )

    def _collect(self) -> State:
        leads = self.ranks.own == 0
        self._state.flush()
        if self._sharded_model is not None:
            shards.reshard(self._sharded_model)
        if leads and not self._has_written_the_start:
            finding.write_the_start(self._folder, self._start)
            self._has_written_the_start = True
        kept = kept_files.keep(self._folder, self._state.best_files()) if leads else {}
        # The name is new for each save, so that no part of an abandoned save can complete a later
        # one. Other nodes have the kept files too after a restore, and prune them by the same list.
        parts, self._kept = self.ranks.gather((f"{PARTS_PREFIX}{uuid.uuid4().hex}", kept))[0]
        own = self._state.own() | self.script.to_save()
        own |= {"settings": self._settings, "is_rebuilt": self._is_rebuilt()}
        every, shared = self.ranks.collect(own), self._state.shared()
        head = {
            "format": FORMAT,
            "step": self.reporter.step,
            "seconds": self.reporter.seconds,
            "start": asdict(self._start),
            "ranks": every,
            "kept": kept,
        }
        if self.saved and self._start.is_from_a_release:
            head |= {name: self.saved.head[name] for name in ("process", "random_at_start")}
        if self._sharded_model is None:
            return head | {"shared": shared} if leads else {}
        part = splitting.own_part(shared, self.ranks.count)
        return {"folder": parts, "head": head | {"parts": parts} if leads else {}, "part": part}

    def _prune(self) -> None:
        if self._node.is_first_rank:
            kept_files.prune(self._folder, self._kept)

    def _leave(self) -> NoReturn:
        if self.ranks.own == 0:
            print("Saved on SIGTERM; the next start resumes there", file=sys.stderr)
        end_the_process(os.EX_TEMPFAIL)
