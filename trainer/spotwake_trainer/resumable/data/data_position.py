"""This module saves the position in an epoch's data, and returns to it by seeking or rereading."""

import time
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import deepcopy
from typing import Any

import torch

from spotwake_trainer.resumable.data import loaders as kinds
from spotwake_trainer.resumable.progress import Reporter, warn
from spotwake_trainer.resumable.random_state import (
    RandomState,
    has_moved_since,
    random_state,
    set_random_state,
)

Place = dict[str, Any]

# Up to this many batches are read again if seeking or skipping would not give the very same ones.
_SHORT_REPLAY_BATCHES = 2000
_LONG_REPLAY_SECONDS = 30
# A save keeps the generators' states of this many fetches, since each state takes 13 kB.
_MOST_KEPT_DRAWS = 256


class DataPass:
    """A DataPass tracks one pass over an epoch's loaders. Make it just before their iterator."""

    def __init__(self, loaders: Sequence[Any], *, reads_ahead: bool = False) -> None:
        self.position = 0
        self._loaders = loaders
        seekers = list(map(kinds.seeker_of, loaders))
        self._seekers = [] if any(each is None for each in seekers) else seekers
        wrapped = [each for each in loaders if kinds.is_accelerates(each)]
        self._reads_ahead = reads_ahead or bool(wrapped)
        # If the loader has a state, Accelerate itself corrects that state for reading ahead.
        self._seekers_are_ahead = reads_ahead or any(not kinds.has_state(each) for each in wrapped)
        self._length = kinds.length_of(loaders[0])
        self._parts = [
            part
            for loader in ([] if self._seekers else loaders)
            for part in kinds.stateful_parts(loader)
            if not kinds.is_a_hub_stream(part)
        ]
        for loader in loaders:
            kinds.isolate_workers(loader)
            kinds.renew_workers(loader)
        self._start: Place = {
            **self._generator_states(),
            "parts": [deepcopy(part.state_dict()) for part in self._parts],
            "kept_workers": [_persistent_iterator(loader) is not None for loader in loaders],
        }
        self._random_at: dict[int, RandomState] = {}
        # This has the generators' state before each fetch that drew from them. The model draws
        # between two fetches, so the state at the epoch's start is not enough.
        self._draws: dict[int, RandomState] = {}
        self._notes_draws = not self._seekers and kinds.may_draw_for_later_batches(loaders)
        self._before_the_fetch: list[Any] = []
        self._first_batch: int | None = None
        self.inexact: str | None = None
        """After `resume`, this says why the batches may not be the very same as before."""

    @property
    def can_be_saved(self) -> bool:
        """Return whether the position is known yet.

        Until a stream has been read from, its state can still be that of the epoch before.
        """
        return not self._seekers or self.position > self._seekers_are_ahead

    @property
    def _is_noting_draws(self) -> bool:
        return self._notes_draws and len(self._draws) <= _MOST_KEPT_DRAWS

    def before_a_fetch(self) -> None:
        # A batch that is read ahead gets its augmentation from the generators as they are now.
        if self._reads_ahead or self.position == 0 or self._is_noting_draws:
            first = {0: self._random_at[0]} if self.position and 0 in self._random_at else {}
            self._random_at = {**first, self.position: random_state()}
        may_be_the_end = self._length in (None, self.position)
        if self._seekers and self.position and (self._seekers_are_ahead or may_be_the_end):
            self._before_the_fetch = self._states()

    def note(self, batch: object) -> None:
        if self.position == 0:
            self._first_batch = digest_of(batch)
        before = self._random_at.get(self.position)
        if before and self._is_noting_draws and has_moved_since(before):
            self._draws[self.position] = before
        self._forget_the_starting_points()
        self.position += 1

    def fetch(self, batches: Iterator[Any]) -> Any:
        self.before_a_fetch()
        try:
            self.note(batch := next(batches))
        except StopIteration:
            self._forget_the_starting_points()
            raise
        return batch

    def place(self, *, is_exhausted: bool = False) -> Place:
        """Return the position in the data, in the form that `resume` takes.

        An exhausted loader is saved as it was before its last fetch, since its state is by now that
        of a new pass.
        """
        earlier = is_exhausted or self._seekers_are_ahead
        return {
            "position": self.position,
            "start": self._start,
            "now": self._generator_states(),
            "random_at": self._random_at,
            "draws": self._draws,
            "seekers": self._before_the_fetch if earlier else self._states(),
            "first_batch": self._first_batch,
            "ended": any(getattr(each, "end_of_dataloader", False) for each in self._loaders),
        }

    def resume(
        self,
        place: Place,
        begin: Callable[[], Iterator[Any]],
        reporter: Reporter,
        jump: Callable[[int], Iterator[Any]] | None = None,
    ) -> Iterator[Any]:
        """Return an iterator at the saved place, with every generator as it was there.

        `begin` returns an iterator at the epoch's start. `jump` returns one that skips the given
        number of batches without loading them.
        """
        self._start, self._random_at = place["start"], dict(place["random_at"])
        self._first_batch, goal = place["first_batch"], place["position"]
        self._draws = dict(place["draws"])
        self._restore_persistent_workers()
        self._set_generator_states(self._start)
        for part, state in zip(self._parts, self._start["parts"], strict=False):
            part.load_state_dict(deepcopy(state))
        if self._seeks_to(place):
            batches = self._seek(place, begin)
        else:
            self._forget_the_starting_points()
            # The last finished batch is still read, since a loader reads the next one with it.
            skipped = max(0, goal - 2) if jump and self._may_jump(goal) else 0
            batches = jump(skipped) if jump and skipped else begin()
            self._replay(batches, skipped, goal, reporter)
        self.position = goal
        set_random_state(place["now"]["random"], self._loaders)
        return batches

    def pass_over(self, place: Place) -> bool:
        """Restore the saved position and generators of a finished pass, without reading a batch.

        Return False, and do nothing, for loaders that have a state of their own.
        """
        if not self._seekers:
            self._start, self.position = place["start"], place["position"]
            self._set_generator_states(place["now"])
        return not self._seekers

    def _generator_states(self) -> Place:
        counts = [each.iteration for each in self._loaders if kinds.is_accelerates(each)]
        return {"random": random_state(self._loaders), "iterations": counts}

    def _set_generator_states(self, moment: Place) -> None:
        wrapped = filter(kinds.is_accelerates, self._loaders)
        for loader, iteration in zip(wrapped, moment["iterations"], strict=False):
            loader.set_epoch(iteration)
        set_random_state(moment["random"], self._loaders)

    def _states(self) -> list[Any]:
        return [deepcopy(seeker.state_dict()) for seeker in self._seekers]

    def _forget_the_starting_points(self) -> None:
        for seeker in self._seekers:
            kinds.forget_the_starting_point(seeker)

    def _seeks_to(self, place: Place) -> bool:
        if not (self._seekers and place["seekers"]):
            return False
        if not any(map(kinds.loses_a_buffer, self._seekers)):
            return True
        if is_far := place["position"] > _SHORT_REPLAY_BATCHES:
            self.inexact = "the stream's shuffle buffer was not saved"
            warn(
                "The stream keeps no copy of its shuffle buffer, so the samples that were in it "
                "are left out of this epoch"
            )
        return bool(is_far)

    def _seek(self, place: Place, begin: Callable[[], Iterator[Any]]) -> Iterator[Any]:
        if place["ended"] and self._seekers_are_ahead:
            # Accelerate's loader fails on a stream that has nothing left.
            self._set_generator_states(
                {**self._start, "iterations": [n + 1 for n in self._start["iterations"]]}
            )
            return iter(())
        for seeker, state in zip(self._seekers, place["seekers"], strict=True):
            seeker.load_state_dict(deepcopy(state))
        self._before_the_fetch = place["seekers"]
        if not self._seekers_are_ahead:
            return begin()
        # The batch that was read ahead is read again, with the random numbers that it had.
        set_random_state(self._random_at[place["position"] - 1])
        with kinds.drawing_no_seed(self._loaders):
            for loader in filter(kinds.is_accelerates, self._loaders):
                kinds.read_ahead_now(loader)
            return begin()

    def _may_jump(self, goal: int) -> bool:
        if self._draws:
            return False
        if not any(getattr(each, "num_workers", 0) for each in self._loaders):
            return True
        if is_far := goal > _SHORT_REPLAY_BATCHES:
            self.inexact = "the loader's workers draw other random numbers after skipping"
            warn(
                "The epoch's earlier batches were skipped, so random augmentation in the loader's "
                "workers draws other numbers until it ends. The samples and order are the same"
            )
        return is_far

    def _replay(self, batches: Iterator[Any], first: int, goal: int, reporter: Reporter) -> None:
        started, has_warned = time.monotonic(), False
        moments = self._draws | self._random_at
        if len(self._draws) > _MOST_KEPT_DRAWS:
            self.inexact = "the data draws from the global generators as it is read"
            warn(
                "The data draws from the global generators as it is read. If that decides its "
                "order, the rest of this epoch has another. Shuffle with a generator of its own"
            )
        for number in range(first, goal):
            if moment := moments.get(0 if number == first else number):
                set_random_state(moment)
            try:
                batch = next(batches)
            except StopIteration:
                raise ValueError(
                    f"The checkpoint is {goal} batches into its epoch, but the loader has "
                    f"only {number}. Resume with the same data and batch size."
                ) from None
            if number == 0 and self._first_batch not in (None, digest_of(batch)):
                warn(
                    "The epoch's first batch is not what it was before the restart, so a split or "
                    "an order may differ too. Seed every generator, as in default_rng(0)"
                )
            reporter.note_other_work()
            if not has_warned and time.monotonic() - started > _LONG_REPLAY_SECONDS:
                has_warned = True
                warn(
                    f"Resuming reads the epoch's first {goal:,} batches again, which has taken "
                    f"over {_LONG_REPLAY_SECONDS} s. torchdata's StatefulDataLoader, or a data set "
                    "with state_dict, would seek instead"
                )

    def _restore_persistent_workers(self) -> None:
        """Start or drop each loader's persistent workers, to match the start of the saved epoch.

        Starting the workers draws a seed, which must happen in the same epoch as it first did.
        """
        for loader, were_there in zip(self._loaders, self._start["kept_workers"], strict=False):
            if were_there:
                if _persistent_iterator(loader) is None:
                    iter(kinds.base_of(loader))
            elif _persistent_iterator(loader) is not None:
                kinds.base_of(loader)._iterator = None


def _persistent_iterator(loader: Any) -> object:
    loader = kinds.base_of(loader)
    return loader._iterator if getattr(loader, "persistent_workers", False) else None


def digest_of(batch: object, so_far: int = 0) -> int:
    """Return a checksum of a batch's whole numbers and texts, and of a sample of each tensor."""
    if isinstance(batch, torch.Tensor) and batch.layout == torch.strided and not batch.is_nested:
        sample = batch.detach().flatten()[:: max(1, batch.numel() // 1024)]
        return zlib.crc32(repr(sample.tolist()).encode(), so_far)
    if isinstance(batch, Mapping | list | tuple):
        for part in batch.values() if isinstance(batch, Mapping) else batch:
            so_far = digest_of(part, so_far)
    return zlib.crc32(repr(batch).encode(), so_far) if isinstance(batch, int | str) else so_far
