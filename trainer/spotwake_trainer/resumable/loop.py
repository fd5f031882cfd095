"""Makes a plain PyTorch training loop resumable.

run = Resumable(model=model, optimizer=optimizer, scheduler=scheduler)
for epoch in run.epochs(10):
    for inputs, targets in run.batches(loader):
        ...  # forward, backward, step
        run.report(loss)
"""

import itertools
import math
import os
import signal
import sys
import time
from collections.abc import Iterable, Iterator
from copy import deepcopy
from pathlib import Path
from typing import Any, Protocol, TypeVar

import torch
from torch.utils.data import DataLoader

from spotwake import pod_environment
from spotwake_trainer import protocol
from spotwake_trainer.resumable.data_position import length_of, make_replayable
from spotwake_trainer.resumable.random_state import random_state, set_random_state
from spotwake_trainer.resumable.ranks import Ranks
from spotwake_trainer.resumable.saver import Saver, best_interval

__all__ = ["Resumable"]

Batch = TypeVar("Batch")

_FORMAT = 1
_PROGRESS_SECONDS = 0.5
# An optimizer that has not stepped for this many batches is resting, and holds up no save.
_LONGEST_ACCUMULATION = 1024
_OFF_THE_PLATFORM = protocol.SaveHints(mean_life_seconds=3600, upload_seconds=0)


class Stateful(Protocol):
    """Anything that can be saved and restored as PyTorch's modules are."""

    def state_dict(self) -> Any: ...
    def load_state_dict(self, state: Any, /) -> Any: ...


class Resumable:
    """Restores the given objects, every random generator and the position in the data.

    It saves them between two batches: now and then, at the end, and on SIGTERM, after which it
    exits with code 75. Checkpoints go to `SPOTWAKE_CHECKPOINT_DIR` where that is set, and
    otherwise to `folder`. Without `save_every_seconds`, the interval follows from what a save
    costs and how long nodes last.
    """

    def __init__(
        self,
        *,
        folder: str | Path = "checkpoints",
        save_every_seconds: float | None = None,
        **objects: Stateful,
    ) -> None:
        for name, value in objects.items():
            if not (hasattr(value, "state_dict") and hasattr(value, "load_state_dict")):
                raise TypeError(f"{name} needs the methods state_dict and load_state_dict")
        self.step = 0
        """Batches finished, over all attempts."""
        self.position = 0
        """Batches finished in this epoch: what `enumerate` would give if it knew of resuming."""
        self.seconds = 0.0
        """Time spent on the batches."""
        self._objects = objects
        self._ranks = Ranks()
        self._saver = Saver(Path(os.environ.get(pod_environment.CHECKPOINT_DIR) or folder))
        self._save_every_seconds = save_every_seconds
        self._hints = _OFF_THE_PLATFORM
        self._epoch = 0
        self._random_at_epoch_start: dict[str, Any] | None = None
        self._random_to_resume: dict[str, Any] | None = None
        self._epoch_count: int | None = None
        self._max_steps: int | None = None
        self._max_seconds = math.inf
        self._total_steps: int | None = None
        self._loss: torch.Tensor | float | None = None
        self._first_step_at: float | None = None
        self._stalled_seconds = 0.0
        self._stopping = False
        self._epoch_begun = False
        self._replayed = 0
        self._restore()
        optimizers = (each for each in objects.values() if isinstance(each, torch.optim.Optimizer))
        self._stepped_after = dict.fromkeys(optimizers, self.step)
        for optimizer in self._stepped_after:
            optimizer.register_step_post_hook(self._on_optimizer_step)
        self._first_step = self.step
        self._saved_at = self._reported_at = time.monotonic()
        self._usual_sigterm = signal.signal(signal.SIGTERM, self._on_sigterm)
        self._write_progress()

    def epochs(
        self, count: int | None = None, *, steps: int | None = None, seconds: float | None = None
    ) -> Iterator[int]:
        """The epochs still to train, until any of the limits is reached."""
        self._epoch_count, self._max_steps = count, steps
        self._total_steps = steps
        self._max_seconds = math.inf if seconds is None else seconds
        signal.signal(signal.SIGTERM, self._on_sigterm)
        try:
            while (count is None or self._epoch < count) and not self._limit_reached():
                self._epoch_begun = False
                yield self._epoch
                self._epoch += 1
                self.position, self._random_at_epoch_start = 0, None
            self._save(and_wait=True)
        finally:  # also after a `break`
            self._write_progress(done=True)
            signal.signal(signal.SIGTERM, self._usual_sigterm)
        if self._ranks.largest(self._stopping)[0]:
            self._exit()

    def batches(self, loader: Iterable[Batch]) -> Iterator[Batch]:
        """The batches of this epoch that are still to train."""
        if self._epoch_begun:
            raise RuntimeError(
                "Call run.batches once in each of run.epochs, for the training data. Loop over "
                "any other loader directly."
            )
        self._epoch_begun, length = True, length_of(loader)
        if self._epoch_count and length:
            self._total_steps = min(self._epoch_count * length, self._max_steps or sys.maxsize)
        batches = self._seek(loader)
        self._first_step_at = self._first_step_at or time.time()
        try:
            # No save after the last batch: the code below the loop may need one to have run.
            while self.position == length or self._between_batches():
                started = time.monotonic()
                try:
                    batch = next(batches)
                except StopIteration:
                    if self.position == 0:
                        raise ValueError("The loader gave no batch; check its data") from None
                    break
                yield batch
                self.step += 1
                self.position += 1
                self.seconds += time.monotonic() - started
        finally:
            # Left to the garbage collector, each of a loader's workers takes 5 s to end.
            del batches
        self.position, self._random_at_epoch_start = 0, None

    def report(self, loss: torch.Tensor | float) -> None:
        """Show the loss in `spotwake status`."""
        # Read later, and only now and then: reading a CUDA tensor waits for the GPU.
        self._loss = loss.detach() if isinstance(loss, torch.Tensor) else loss

    def _seek(self, loader: Iterable[Batch]) -> Iterator[Batch]:
        """Replay the epoch's shuffle from the same random state, and pass what was trained."""
        source = getattr(loader, "iterable", loader)  # inside a progress bar
        if isinstance(source, DataLoader):
            make_replayable(source, self._epoch)
        if self._random_at_epoch_start is None:
            self._random_at_epoch_start = random_state(source)
        else:
            set_random_state(self._random_at_epoch_start, source)
        batches, skipped = iter(loader), 0
        for _ in itertools.islice(batches, self.position):
            self._replayed = skipped = skipped + 1
            if time.monotonic() - self._reported_at >= _PROGRESS_SECONDS:
                self._write_progress()
        if skipped < self.position:
            raise ValueError(
                f"The checkpoint is {self.position} batches into its epoch, but the loader has "
                f"only {skipped}. Resume with the same data and batch size."
            )
        if self._random_to_resume is not None:
            set_random_state(self._random_to_resume)
            self._random_to_resume = None
        return batches

    def _limit_reached(self) -> bool:
        out_of_steps = self._max_steps is not None and self.step >= self._max_steps
        return out_of_steps or self.seconds >= self._max_seconds

    def _between_batches(self) -> bool:
        """Save or exit if it is time to, on all ranks alike.

        Return False once a limit is reached.
        """
        interval = self._save_every_seconds
        if interval is None:
            interval = best_interval(self._saver.cost_seconds, self._hints)
        overdue = time.monotonic() - self._saved_at >= interval and not self._saver.is_busy
        stop, due, accumulating, self.seconds = self._ranks.largest(
            self._stopping, overdue and self._ranks.own == 0, self._is_accumulating(), self.seconds
        )
        if self._limit_reached():
            return False
        if (stop or due) and not accumulating:
            self._save(and_wait=bool(stop))
            if stop:
                self._exit()
        elif time.monotonic() - self._reported_at >= _PROGRESS_SECONDS:
            self._write_progress()
        return True

    def _is_accumulating(self) -> bool:
        """Whether gradients await an optimizer's step.

        They are not saved, so a save must wait too.
        """
        groups = (
            group
            for optimizer, step in self._stepped_after.items()
            if 0 < self.step - step < _LONGEST_ACCUMULATION
            for group in optimizer.param_groups
        )
        return any(weight.grad is not None for group in groups for weight in group["params"])

    def _on_optimizer_step(self, optimizer: torch.optim.Optimizer, *_: object) -> None:
        self._stepped_after[optimizer] = self.step + 1

    def _on_sigterm(self, *_: object) -> None:
        # Only noted: in the middle of a step the model and the optimizer do not agree.
        self._stopping = True

    def _exit(self) -> None:
        self._say(f"Saved step {self.step} on SIGTERM; run again to resume")
        sys.exit(os.EX_TEMPFAIL)

    def _save(self, *, and_wait: bool) -> None:
        started = time.monotonic()
        random = self._ranks.gather((random_state(), self._random_at_epoch_start))
        if self._ranks.own == 0:
            state = {
                "format": _FORMAT,
                "objects": {name: value.state_dict() for name, value in self._objects.items()},
                "step": self.step,
                "seconds": self.seconds,
                "epoch": self._epoch,
                "position": self.position,
                "random": random,
            }
            self._saver.save(state, self.step)
        self._saved_at = time.monotonic()
        self._stalled_seconds += self._saved_at - started
        self._write_progress()
        if and_wait:
            self._saver.wait()
            # torchrun ends all ranks when one exits, so none may before the file is there.
            self._ranks.largest(0)

    def _restore(self) -> None:
        if not (stored := self._saver.stored()):
            return
        # Not weights_only: schedulers and users' own objects keep plain Python state.
        state = torch.load(stored[-1], map_location="cpu", weights_only=False, mmap=True)
        if state["format"] > _FORMAT:
            raise ValueError(f"{stored[-1]} is from a later release. Upgrade spotwake.")
        if state["objects"].keys() != self._objects.keys():
            raise ValueError(
                f"{stored[-1]} holds {sorted(state['objects'])}, but Resumable was given "
                f"{sorted(self._objects)}. Pass the same objects, or move the file to start anew."
            )
        if len(state["random"]) != self._ranks.count:
            raise ValueError(
                f"{stored[-1]} was saved by {len(state['random'])} ranks, and there are now "
                f"{self._ranks.count}. Start as many, or move the file to start anew."
            )
        for name, value in self._objects.items():
            # A module copies what it is given. Others may keep it, and with it the mapped file.
            saved = state["objects"][name]
            value.load_state_dict(saved if isinstance(value, torch.nn.Module) else deepcopy(saved))
        self.step, self.seconds = state["step"], state["seconds"]
        self._epoch, self.position = state["epoch"], state["position"]
        current, self._random_at_epoch_start = deepcopy(state["random"][self._ranks.own])
        if self._random_at_epoch_start is None:
            set_random_state(current)
        else:
            self._random_to_resume = current
        self._say(f"Resumed from step {self.step}")

    def _say(self, message: str) -> None:
        if self._ranks.own == 0:
            print(message, file=sys.stderr)

    def _write_progress(self, done: bool = False) -> None:
        self._reported_at = time.monotonic()
        if self._ranks.own != 0 or not (path := os.environ.get(pod_environment.PROGRESS_FILE)):
            return
        left = [self._max_seconds - self.seconds]
        if self._total_steps and self.step:
            left.append((self._total_steps - self.step) * self.seconds / self.step)
        progress = protocol.Progress(
            first_step=self._first_step,
            step=self.step,
            total_steps=self._total_steps,
            loss=None if self._loss is None else float(self._loss),
            seconds_left=max(0, min(left)),
            first_step_at=self._first_step_at,
            stalled_seconds=self._stalled_seconds,
            replayed=self._replayed,
            done=done,
        )
        protocol.write_note(Path(path), progress)
        save_hints = Path(os.environ.get(pod_environment.SAVE_HINTS_FILE, ""))
        self._hints = protocol.read_note(protocol.SaveHints, save_hints) or self._hints
