"""`Resumable` makes a plain PyTorch training loop resumable.

run = Resumable(model=model, optimizer=optimizer, scheduler=scheduler)
for epoch in run.epochs(10):
    for inputs, targets in run.batches(loader):
        ...  # forward, backward, step
        run.report(loss)
"""

import math
import signal
import sys
import time
from collections.abc import Generator, Iterable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import torch

from spotwake_trainer.resumable import checkpoint, cudnn_dropout, restoring
from spotwake_trainer.resumable.checkpoint import Stateful
from spotwake_trainer.resumable.data import loaders
from spotwake_trainer.resumable.data.data_position import DataPass, Place
from spotwake_trainer.resumable.helper.caller import Caller, Turns
from spotwake_trainer.resumable.helper.saves import Saves
from spotwake_trainer.resumable.plain_values import unpacked
from spotwake_trainer.resumable.progress import warn
from spotwake_trainer.resumable.random_state import set_random_state
from spotwake_trainer.resumable.ranks import Ranks
from spotwake_trainer.resumable.saving.pacing import Decision
from spotwake_trainer.resumable.state import ownership

__all__ = ["Resumable"]

Batch = TypeVar("Batch")


class Resumable:
    """Resumable restores the given objects, and whatever else the script's loop has changed.

    It saves between two steps: now and then, at the end, and on SIGTERM, after which it exits with
    code 75. It exits with code 65 if a resumed step is not the one that followed the save.
    Checkpoints go to `SPOTWAKE_CHECKPOINT_DIR` where that is set, and otherwise to `folder`.
    Without `save_every_seconds`, the interval follows from a save's cost and how long nodes last.
    """

    def __init__(
        self,
        *,
        folder: str | Path = "checkpoints",
        save_every_seconds: float | None = None,
        **objects: Stateful,
    ) -> None:
        self._ranks = Ranks()
        self._objects = checkpoint.saveable(objects, self._ranks)
        ownership.adopt(Caller().frame.f_globals)
        self._saves = saves = Saves(
            Path(folder),
            self._objects,
            self._ranks,
            save_every_seconds,
            run_state=lambda: self.state,
            place=self._place,
        )
        self.state: dict[str, Any] = unpacked(saves.saved.own.state) if saves.saved else {}
        """Values that you put here, such as the best score, are saved with the rest."""
        self._now, self._to_resume, self._script = saves.now, saves.saved, saves.script
        self._pacer, self._reporter = saves.pacer, saves.reporter
        self._optimizers = saves.optimizers
        self._has_cudnn_dropout = cudnn_dropout.is_used_by(objects.values())
        self._epoch_count: int | None = None
        self._max_steps: int | None = None
        self._data: DataPass | None = None
        self._epoch_begun = self._is_exhausted = self._is_in_a_step = False
        self._asked_for: set[str] = set()
        self._pacer.listen()
        self._reporter.write()

    @property
    def step(self) -> int:
        """Return how many batches have been finished, over all attempts."""
        self._asked_for.add("step")
        return self._now.step

    @property
    def position(self) -> int:
        """Return how many of this epoch's batches are finished, those before a restart included."""
        self._asked_for.add("position")
        return self._now.position

    @property
    def seconds(self) -> float:
        """Return how much time has been spent on the batches, over all attempts."""
        return self._now.seconds

    def epochs(
        self,
        count: float | None = None,
        *,
        steps: float | None = None,
        seconds: float | None = None,
    ) -> Iterator[int]:
        """Yield the numbers of the epochs still to train, until any of the limits is reached."""

        epochs, most_steps = _whole("count", count), _whole("steps", steps)

        def turns() -> Generator[int, None, None]:
            self._set_limits(epochs, most_steps, seconds)
            while epochs is None or self._now.epoch < epochs:
                resumed = self._to_resume
                # The last step may have been saved ahead of its epoch's validation.
                if self._limit_reached() and not (resumed and resumed.epoch_trained):
                    return
                if resumed and not resumed.own.epoch_start:
                    self._saves.return_to_the_save()
                elif resumed:
                    self._saves.note_the_restored_state()
                self._script.begin_an_epoch(resumed.own.epoch_start if resumed else {})
                self._epoch_begun = False
                yield self._now.epoch
                self._now.epoch, self._to_resume = self._now.epoch + 1, None
                self._end_the_epoch()

        return Turns(self._run_a_loop(turns()))

    def steps(self, count: float) -> Iterator[int]:
        """Yield the numbers of the steps still to train, from 0, for a loop without a loader."""
        most_steps = _whole("count", count)

        def turns() -> Generator[int, None, None]:
            self._set_limits(None, most_steps, None)
            if self._to_resume and not self._limit_reached():
                self._saves.return_to_the_save()
                set_random_state(self._to_resume.own.random)
                self._to_resume = None
            while self._between_steps():
                started, self._is_in_a_step = time.monotonic(), True
                yield self._now.step
                self._count_a_step(started)

        return Turns(self._run_a_loop(turns()))

    def batches(self, loader: Iterable[Batch]) -> Iterator[Batch]:
        """Yield the batches of this epoch that are still to train."""
        if self._epoch_begun:
            raise RuntimeError(
                "Call run.batches once in each of run.epochs, for the training data. Loop over "
                "any other loader directly."
            )
        self._epoch_begun, length = True, loaders.length_of(loader)
        if self._epoch_count and length:
            most = self._max_steps or sys.maxsize
            self._reporter.total_steps = min(self._epoch_count * length, most)
        resumed, first_step, caller = self._to_resume, self._now.step, Caller()
        self._script.begin_the_batches(self._now.loop)
        data, batches = self._begin_the_pass(loader)
        if self._now.position and "position" not in self._asked_for:
            self._count_the_earlier_batches(caller)
        self._saves.probe.excuse(data.inexact if data else None)
        if resumed and not resumed.epoch_trained:
            self._saves.return_to_the_save()
        try:
            while data and (self._now.position == length or self._between_steps()):
                started = time.monotonic()
                try:
                    batch = data.fetch(batches)
                except StopIteration:
                    if self._now.position == 0:
                        raise ValueError("The loader gave no batch; check its data") from None
                    self._is_exhausted = True
                    break
                self._is_in_a_step = True
                self._saves.probe.note_batch(batch)
                yield batch
                self._now.position += 1
                self._count_a_step(started)
        finally:
            self._is_in_a_step = False
            # Left to the garbage collector, each of a loader's workers takes 5 s to end.
            del batches
        if resumed and self._now.step == first_step:
            set_random_state(resumed.own.random)
            caller.put_back(resumed.own.batch_variables)
            self._saves.return_to_the_save()
        self._now.epoch_trained = True
        # A long validation may follow. With a spare copy, a notice can cut it short at no loss.
        copy = self._decide(before_a_pause=True).copy
        self._pacer.act(Decision(stop=False, save=False, copy=copy))
        self._end_the_epoch()

    def report(self, loss: torch.Tensor | float | None = None, **metrics: float) -> None:
        """Keep the loss, and any other numbers by name, as metrics of this step."""
        step = self._now.step + 1 if self._is_in_a_step else self._now.step
        self._reporter.note({"loss": loss, **metrics}, step, strict=True)

    def _run_a_loop(self, turns: Generator[int, None, None]) -> Iterator[int]:
        self._now.loop += 1
        self._saves.training.has_begun, self._saves.training.has_ended = True, False
        caller, before = Caller(), (self._now.epoch, self._now.step)
        self._script.begin_a_loop(self._now.loop)
        is_past = bool(self._to_resume and self._to_resume.loop > self._now.loop)
        self._pacer.listen()
        try:
            if not (is_past or self._now.loop in self._now.loops_left):
                yield from turns
            if before != (self._now.epoch, self._now.step):
                self._save_the_end()
            else:
                self._pass_over_the_loop(caller, is_past)
        except GeneratorExit:
            if caller.has_left_on_purpose():
                self._now.loops_left.append(self._now.loop)
                self._save_the_end()
                if self._pacer.is_stopping():
                    # An exception could not leave a generator that is being closed.
                    self._pacer.stop_listening()
                    signal.raise_signal(signal.SIGTERM)
            raise
        finally:
            self._is_in_a_step = False
            self._script.end_a_loop()
            self._reporter.write(done=True)
            self._pacer.stop_listening()
        if self._pacer.is_stopping():
            self._saves.exit()

    def _save_the_end(self) -> None:
        self._to_resume, self._saves.training.has_ended = None, True
        self._end_the_epoch()
        self._script.keep_the_end()
        self._now.own.loop_variables.pop(self._now.loop, None)
        self._pacer.save(and_wait=True)

    def _pass_over_the_loop(self, caller: Caller, is_past: bool) -> None:
        if self._saves.saved and self._reporter.another_has_trained:
            warn(
                "A loop trained nothing, since it loaded what an earlier one had just finished. "
                "For each program, set SPOTWAKE_CHECKPOINT_DIR to a subfolder of its present value"
            )
        elif self._now.loop and not self._to_resume and self._ranks.own == 0:
            warn(
                "A loop trained nothing, since epochs and steps are counted on from the loop "
                "before. After run.epochs(2), three more are run.epochs(5)"
            )
        caller.put_back(self._now.own.loop_variables.get(self._now.loop, {}))
        self._saves.training.has_ended = True
        if self._to_resume and not is_past and not self._to_resume.own.place:
            self._saves.return_to_the_save(excuse="the saved loop had finished")
            set_random_state(self._to_resume.own.random)
            self._to_resume = None
        else:
            self._script.put_back()

    def _begin_the_pass(self, loader: Iterable[Batch]) -> tuple[DataPass | None, Iterator[Batch]]:
        source = loaders.without_progress_bar(loader)
        loaders.make_replayable(source, self._now.epoch)
        saved, self._to_resume = self._to_resume, None
        if saved and not saved.own.place:
            set_random_state(saved.own.random)
            if saved.epoch_trained:  # by another number of ranks
                return None, iter(())
        self._data = data = DataPass([source])
        if not (saved and (place := restoring.place_in(saved, source, self._objects))):
            return data, iter(loader)
        if saved.epoch_trained and data.pass_over(place):
            return data, iter(())
        return data, data.resume(place, lambda: iter(loader), self._reporter)

    def _count_the_earlier_batches(self, caller: Caller) -> None:
        """Have `enumerate(run.batches(...))` go on where it was, unless it starts at `run.step`."""
        for each in caller.enumerations():
            if not ("step" in self._asked_for and each.count >= max(2, self._now.step)):
                each.add(self._now.position)

    def _place(self) -> Place | None:
        return self._data.place(is_exhausted=self._is_exhausted) if self._data else None

    def _end_the_epoch(self) -> None:
        self._now.position, self._data = 0, None
        self._script.end_the_batches()
        self._now.epoch_trained = self._is_exhausted = False

    def _set_limits(self, epochs: int | None, steps: int | None, seconds: float | None) -> None:
        self._epoch_count = epochs
        self._max_steps = self._reporter.total_steps = steps
        self._reporter.max_seconds = math.inf if seconds is None else seconds

    def _limit_reached(self) -> bool:
        out_of_steps = self._max_steps is not None and self._now.step >= self._max_steps
        return out_of_steps or self._now.seconds >= self._reporter.max_seconds

    def _count_a_step(self, started: float) -> None:
        self._is_in_a_step = False
        self._reporter.step = self._now.step = self._now.step + 1
        self._reporter.seconds = self._now.seconds = self._now.seconds + time.monotonic() - started
        self._optimizers.note_a_batch()
        if self._has_cudnn_dropout:
            cudnn_dropout.seed_anew()

    def _between_steps(self) -> bool:
        """Save or exit if it is time to. Return False once a limit is reached."""
        if self._has_cudnn_dropout:  # code at the top of an epoch may have run the model
            cudnn_dropout.seed_anew()
        if self._pacer.passes_a_step():
            return not self._limit_reached()
        self._reporter.note_the_first_step()
        decision = self._decide(before_a_pause=False)
        if self._limit_reached():
            return False
        self._pacer.act(decision)
        return True

    def _decide(self, *, before_a_pause: bool) -> Decision:
        has_a_place = self._data is None or self._data.can_be_saved
        decision = self._pacer.decide(
            can_save=has_a_place and not self._optimizers.are_accumulating(),
            before_a_pause=before_a_pause,
            # The helper cannot foresee a validation inside a step, so it makes copies routinely.
            routine_copies=True,
        )
        self._now.seconds = self._reporter.seconds
        return decision


def _whole(name: str, count: Any) -> int | None:
    """Round a limit up, as `while step < count` does. None and infinity are no limit."""
    if count is None or count == math.inf:
        return None
    try:
        return max(0, math.ceil(count))
    except (TypeError, ValueError, OverflowError):
        raise TypeError(f"`{name}` must be a number, and is {count!r}") from None
