"""These holders watch what has a position: random generators, iterators and files in memory."""

import itertools
import operator
import pickle
import random
import types
import zlib
from collections import deque
from collections.abc import Iterator
from typing import Any

import torch

from spotwake_trainer.resumable.state import ownership
from spotwake_trainer.resumable.state.holders.arrays import bytes_of
from spotwake_trainer.resumable.state.holders.base import WHOLE, Fingerprinted


class RandomGenerator(Fingerprinted):
    """A RandomGenerator watches a generator that the script has made for itself."""

    def changes(self) -> dict[Any, Any]:
        return {WHOLE: self._state()}

    def put_back(self, key: Any, value: Any) -> None:
        if isinstance(self.value, random.Random):
            self.value.setstate(value)
        elif isinstance(self.value, torch.Generator):
            self.value.set_state(torch.frombuffer(bytearray(value), dtype=torch.uint8))
        elif hasattr(self.value, "set_state"):
            self.value.set_state(value)
        else:
            getattr(self.value, "bit_generator", self.value).state = value

    def beginning(self, key: Any) -> object:
        return self.noted

    def _state(self) -> Any:
        if isinstance(self.value, random.Random):
            return self.value.getstate()
        if isinstance(self.value, torch.Generator):
            return bytes_of(self.value.get_state())
        if hasattr(self.value, "get_state"):
            return self.value.get_state(legacy=False)
        return getattr(self.value, "bit_generator", self.value).state

    def fingerprint(self) -> int:
        return zlib.crc32(pickle.dumps(self._state()))


class Position(Fingerprinted):
    """A Position watches an iterator. If its items can be counted, a resume advances it."""

    def __init__(self, value: Iterator[Any]) -> None:
        super().__init__(value)
        self._began = self._count()

    def changes(self) -> dict[Any, Any]:
        return {WHOLE: self.value if self._began is None else self._taken()}

    def put_back(self, key: Any, value: Any) -> None:
        if value < self._taken():
            raise ValueError("an iterator cannot go back")
        deque(itertools.islice(self.value, value - self._taken()), maxlen=0)

    def _taken(self) -> int:
        return (self._count() or 0) - (self._began or 0)

    def _count(self) -> int | None:
        if type(self.value) is itertools.count:
            number = repr(self.value).removeprefix("count(")[:-1]
            return int(number) if number.lstrip("-").isdigit() else None
        is_built_in = ownership.package_of(type(self.value)) == "builtins"
        can_count = is_built_in and hasattr(self.value, "__length_hint__")
        return -operator.length_hint(self.value) if can_count else None

    def fingerprint(self) -> object:
        """Return the iterator's count, and its inner state, in case it cannot be counted."""
        frame = self.value.gi_frame if type(self.value) is types.GeneratorType else None
        inner = dict(frame.f_locals) if frame else ownership.attributes_of(self.value)
        marks = [each if type(each) is int else id(each) for each in inner.values()]
        return self._count(), frame and frame.f_lasti, marks


class MemoryFile(Fingerprinted):
    """A MemoryFile watches a StringIO, in which a script may gather its log."""

    def changes(self) -> dict[Any, Any]:
        return {} if self.value.closed else {WHOLE: (self.value.getvalue(), self.value.tell())}

    def put_back(self, key: Any, value: Any) -> None:
        self.value.seek(0)
        self.value.truncate()
        self.value.write(value[0])
        self.value.seek(value[1])

    def has_changed(self) -> bool:
        return not self.value.closed and super().has_changed()

    def fingerprint(self) -> object:
        return self.value.tell()
