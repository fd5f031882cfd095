"""This module finds the script's `for` statement that runs one of the helper's loops."""

import ctypes
import dis
import gc
import inspect
import sys
import types
from collections.abc import Iterator
from typing import Any

from spotwake_trainer.resumable.plain_values import unpacked
from spotwake_trainer.resumable.state.holders.named import Variables

_WRAPPERS = ("spotwake_trainer.resumable.", "tqdm.", "rich.")
# `break` and `return` drop a loop's iterator with these opcodes. Exceptions come from others.
_DROPS_AN_ITERATOR = ("POP_TOP", "POP_ITER")


class Caller:
    """A Caller has the script's frame that called the helper, past any progress bar's frames."""

    def __init__(self) -> None:
        frame = inspect.currentframe()
        self._wrappers: set[int] = set()
        while frame and frame.f_back and frame.f_globals.get("__name__", "").startswith(_WRAPPERS):
            self._wrappers.add(id(frame))
            frame = frame.f_back
        assert frame
        self.frame = frame

    def has_left_on_purpose(self) -> bool:
        """Return whether the loop was left by `break` or `return`, and not by an exception.

        Python closes a generator in the same way for both, and shows it no exception. Only the
        caller's present instruction differs.
        """
        return dis.opname[self.frame.f_code.co_code[self.frame.f_lasti]] in _DROPS_AN_ITERATOR

    def enumerations(self) -> list["Enumeration"]:
        """Return each `enumerate` that the `for` statement has put around the loop."""
        return [
            Enumeration(each)
            for each in gc.get_objects()
            if type(each) is enumerate
            for source in gc.get_referents(each)
            if type(source) is types.GeneratorType and id(source.gi_frame) in self._wrappers
        ]

    def put_back(self, variables: dict[str, Any]) -> None:
        """Set the loop's variables from a save of an earlier release, which kept them by name."""
        for name, value in unpacked(variables).items():
            Variables(self.frame).put_back(name, value)


class Enumeration:
    """An Enumeration changes the count of an `enumerate`, for which Python has no method."""

    def __init__(self, counter: "enumerate[Any]") -> None:
        self.count: int = counter.__reduce__()[1][1]  # type: ignore[assignment]
        self._counter = counter

    def add(self, more: int) -> None:
        count = ctypes.c_ssize_t.from_address(id(self._counter) + object.__basicsize__)
        if count.value == self.count:  # CPython keeps it right after the object's header
            count.value += more


class Turns(Iterator[int]):
    """Turns yields a loop's epoch or step numbers. Dropping its generator reveals a `break`."""

    def __init__(self, turns: Iterator[int]) -> None:
        self._turns = turns

    def __next__(self) -> int:
        return next(self._turns)

    def __iter__(self) -> Iterator[int]:
        turns = self._turns
        # A progress bar keeps what it wraps after the loop, so its own iterator must be the owner.
        if sys._getframe(1).f_globals.get("__name__", "").startswith(_WRAPPERS):
            self._turns = iter(())
        return turns
