"""This module detects gradient accumulation. A save waits for the step that uses the gradients.

So a save needs gradients only if the script goes on adding to them after that step, or if a CUDA
graph takes the steps, since its replays call no hook.
"""

import weakref
from collections.abc import Iterable
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from spotwake_trainer.resumable import in_place
from spotwake_trainer.resumable.sharded.detection import is_sharded, weights_of

Gradients = dict[int, list[torch.Tensor | None]]

# An optimizer that has not stepped for this many batches counts as idle, and holds up no save.
_LONGEST_ACCUMULATION = 1024
# If an optimizer steps in this many batches in a row while another still has new gradients, those
# gradients are taken for a by-product, as in a GAN, and hold up no save.
_MOST_STEPS_IN_TURN = 16


class Optimizers:
    """Optimizers watches the steps of the given optimizers, and of any other that steps later."""

    def __init__(self, objects: Iterable[object]) -> None:
        self._batches = 0
        self._stepped_after = weakref.WeakKeyDictionary[torch.optim.Optimizer, int]()
        self._used: dict[int, tuple[Any, int]] = {}
        """This identifies the gradient that a weight's last step has used, by the weight's id."""
        self._steps_in_turn = 0
        self._given: list[torch.optim.Optimizer] = []
        self._last_gradients: dict[int, Any] = {}
        self._keep_their_gradients: set[int] = set()
        for each in objects:
            # Accelerate's wrapper skips Optimizer.__init__, and so runs no hook.
            while isinstance(each, torch.optim.Optimizer) and "optimizer" in vars(each):
                each = vars(each)["optimizer"]
            if isinstance(each, torch.optim.Optimizer):
                self._stepped_after[each] = 0
                self._given.append(each)
        _listening.add(self)

    def release(self) -> None:
        _listening.discard(self)

    def note_a_step(self, optimizer: torch.optim.Optimizer) -> None:
        self._stepped_after[optimizer] = self._batches + 1
        for number, given in enumerate(self._given):
            if given is optimizer and (gradient := _first_gradient(given)) is not None:
                # `zero_grad` drops a gradient, and the next backward pass makes a new tensor.
                if self._last_gradients.get(number, lambda: None)() is gradient:
                    self._keep_their_gradients.add(number)
                self._last_gradients[number] = weakref.ref(gradient)

    def kept_gradients(self) -> Gradients:
        """Return the gradients of each optimizer that keeps its gradient tensors across steps."""
        return {
            number: [weight.grad for weight in weights_of(optimizer)]
            for number, optimizer in enumerate(self._given)
            if number in self._keep_their_gradients or optimizer in _captured
        }

    def put_back(self, kept: Gradients) -> None:
        self._keep_their_gradients.update(kept)
        for number, gradients in kept.items():
            for weight, saved in zip(weights_of(self._given[number]), gradients, strict=False):
                in_place.set_gradient(weight, saved)

    def note_a_batch(self) -> None:
        self._batches += 1
        if len(self._stepped_after) < 2:
            return
        stepped = [each for each, batch in self._stepped_after.items() if batch == self._batches]
        self._used = {key: used for key, used in self._used.items() if used[0]() is not None}
        for weight in (weight for each in stepped for weight in weights_of(each)):
            if weight.grad is not None:
                self._used[id(weight)] = weakref.ref(weight.grad), weight.grad._version
        self._steps_in_turn = self._steps_in_turn + 1 if stepped and self._any_accumulates() else 0

    def are_accumulating(self) -> bool:
        return self._steps_in_turn < _MOST_STEPS_IN_TURN and self._any_accumulates()

    def _any_accumulates(self) -> bool:
        since = {each: self._batches - batch for each, batch in self._stepped_after.items()}
        # With gradient sync turned off, FSDP hides the accumulated gradients. So a sharded
        # optimizer is assumed to be accumulating, unless it has long been idle while another has
        # just stepped.
        idle_after = _MOST_STEPS_IN_TURN if 0 in since.values() else _LONGEST_ACCUMULATION
        return any(
            any(map(self._has_a_new_gradient, weights_of(optimizer)))
            or (batches < idle_after and is_sharded(optimizer))
            for optimizer, batches in since.items()
            if 0 < batches < _LONGEST_ACCUMULATION and optimizer not in _captured
        )

    def _has_a_new_gradient(self, weight: torch.Tensor) -> bool:
        """Return whether a weight has a gradient that no optimizer's step has used.

        An optimizer that alternates with another, or has been replaced, still holds used ones.
        """
        if weight.grad is None:
            return False
        used, version = self._used.get(id(weight), (lambda: None, 0))
        return used() is not weight.grad or version != weight.grad._version


def _first_gradient(optimizer: torch.optim.Optimizer) -> torch.Tensor | None:
    """Return a gradient, unless it is sharded or lies in a buffer that DDP uses again and again."""
    gradients = (weight.grad for group in optimizer.param_groups for weight in group["params"])
    first = next((each for each in gradients if each is not None), None)
    return first if type(first) is torch.Tensor and first._base is None else None


def _after_a_step(optimizer: torch.optim.Optimizer, *_: object) -> None:
    if torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing():  # type: ignore[no-untyped-call]
        _captured.add(optimizer)
    for each in _listening:
        each.note_a_step(optimizer)


_listening = weakref.WeakSet[Optimizers]()
_captured = weakref.WeakSet[torch.optim.Optimizer]()
# This runs on import, since a script may capture its step before it makes a Resumable.
register_optimizer_step_post_hook(_after_a_step)
