"""A close look compares in full the large values of which a save compares only a sample.

It finds such changes as a few rewards in a replay buffer. Each value is cut into parts, and each
look between two steps goes on with the next parts. What it has found is part of every later save.
"""

import array
import ctypes
import operator
import time
import zlib
from collections import OrderedDict, deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain, islice
from typing import Any

import torch

from spotwake_trainer.resumable.state import ownership
from spotwake_trainer.resumable.state.holders.arrays import Numbers, Table, is_dense
from spotwake_trainer.resumable.state.holders.base import Holder
from spotwake_trainer.resumable.state.holders.containers import Elements, Items

Test = Callable[[], bool]
"""A test returns whether one part of a value is as it began."""

_BYTES_IN_A_PART, _ITEMS_IN_A_PART = 16 * 1024**2, 1024
_DEEPEST = 2
# These limit the time for the first checksums, a look between steps, and one before a last save.
_FIRST_SECONDS, _ROUTINE_SECONDS, _LAST_SECONDS = 10, 0.02, 2
# Training goes on for this many times a look's cost before the next is taken.
_WORK_PER_LOOK = 500


class CloseLook:
    """A CloseLook checks the parts of large arrays and long containers for changes, in rotation."""

    def __init__(self) -> None:
        self._parts = deque[tuple[Holder, Test, bool]]()
        """Each part has its holder, its test, and whether it lies inside a container's items."""
        self._due = 0.0

    def add(self, watched: list[Holder]) -> None:
        """Record the initial contents of the holders that are sampled, the smallest first."""
        end = time.monotonic() + _FIRST_SECONDS
        sampled = [each for each in watched if each.is_sampled and not each.sample_of]
        partly_entered = dict.fromkeys(each.sample_of for each in watched if each.sample_of)
        for holder in sorted(
            filter(_can_tell, {**dict.fromkeys(sampled), **partly_entered}), key=_size
        ):
            with suppress(Exception):  # an object that cannot be read must not end the training
                for test, is_inside in _parts_of(holder, holder in partly_entered):
                    self._parts.append((holder, test, is_inside))
                    if time.monotonic() > end:
                        return

    def mark_the_changed(self, *, now: bool) -> None:
        """Mark each holder that has changed, if a look is due or wanted `now`."""
        if (began := time.monotonic()) < self._due and not now:
            return
        for _ in range(len(self._parts)):
            holder, test, is_inside = part = self._parts.popleft()
            if getattr(holder, "is_replaced", False) if is_inside else holder.is_known_to_change:
                continue
            self._parts.append(part)
            with suppress(RuntimeError):  # another thread has changed a size meanwhile
                if not test():
                    holder.is_known_to_change = True
                    if is_inside and isinstance(holder, Items | Elements):
                        holder.is_replaced = True
            if time.monotonic() - began > (_LAST_SECONDS if now else _ROUTINE_SECONDS):
                break
        ended = time.monotonic()
        self._due = ended + _WORK_PER_LOOK * (ended - began)


def _parts_of(holder: Holder, is_partly_entered: bool) -> Iterator[tuple[Test, bool]]:
    if not isinstance(holder, Items | Elements) or isinstance(
        holder.value, bytearray | array.array
    ):
        yield from ((test, False) for test in _blocks_of(holder.value))
        return
    yield lambda: _are_the_same(_inside(holder.value), _inside(holder.noted)), False
    items = iter(_inside(holder.noted) if is_partly_entered else ())
    while some := list(islice(items, _ITEMS_IN_A_PART)):
        objects, digest = _contents(some)
        if digest is not None:
            yield partial(_still_hold, some, objects, digest), True
        for each in filter(_is_an_array, chain(some, objects)):
            yield from ((test, True) for test in _blocks_of(each))


def _blocks_of(value: Any) -> Iterator[Test]:
    for number in range(count := _bytes_in(value) // _BYTES_IN_A_PART + 1):
        yield partial(_still_has, value, number, count, _checksum(_block(value, number, count)))


def _still_has(value: Any, number: int, count: int, checksum: int) -> bool:
    return _checksum(_block(value, number, count)) == checksum


def _still_hold(items: list[object], objects: list[object], digest: int) -> bool:
    now = _contents(items)
    return now[1] == digest and _are_the_same(now[0], objects)


def _are_the_same(some: Any, others: Any) -> bool:
    return len(some) == len(others) and all(map(operator.is_, some, others))


def _can_tell(holder: Holder) -> bool:
    if isinstance(holder, Numbers):
        return _is_an_array(holder.value)
    return isinstance(holder, Table | Items | Elements)


def _is_an_array(value: Any) -> bool:
    if (kind := type(value)) is torch.Tensor:
        return bool(is_dense(value) and value.is_cpu)
    # A mapped file can be far larger than the memory.
    return ownership.is_an_array(kind) and value.flags.writeable and kind.__name__ != "memmap"


def _size(holder: Holder) -> int:
    """Estimate a holder's cost to compare: its bytes, or 1,000 for each item of a container."""
    return (
        1000 * len(holder.noted)
        if isinstance(holder, Items | Elements)
        else _bytes_in(holder.value)
    )


def _bytes_in(value: Any) -> int:
    if hasattr(value, "iloc"):
        return int(8 * value.size)
    return int((value if hasattr(value, "nbytes") else memoryview(value)).nbytes)


def _block(value: Any, number: int, count: int) -> Any:
    """Split a value's rows into `count` blocks, and return the block with this number."""
    if count == 1:
        return value
    rows = slice(len(value) * number // count, len(value) * (number + 1) // count)
    return getattr(value, "iloc", value)[rows]


def _checksum(value: Any) -> int:
    if torch.is_tensor(value):
        # FSDP frees a tensor's memory, and leaves its shape as it is.
        if not (value.is_cpu and value.untyped_storage().nbytes()):
            return 0
        block = value.detach().contiguous()
        return zlib.crc32((ctypes.c_char * block.nbytes).from_address(block.data_ptr()))
    if hasattr(value, "iloc"):
        table = value.to_frame() if value.ndim == 1 else value
        columns = (column.to_numpy() for _, column in table.items() if column.dtype.kind in "biuf")
        return hash(tuple(_checksum(each) for each in columns if each.dtype.kind != "O"))
    if hasattr(value, "flags") and not (value.flags.c_contiguous and value.dtype.kind in "biuf"):
        value = value.tobytes()
    return zlib.crc32(value)


def _contents(items: list[object]) -> tuple[list[object], int | None]:
    """Return the objects that these items hold, two levels deep, and a digest of the scalars."""
    found, digest, level = list[object](), None, _objects_in(items)
    for _ in range(_DEEPEST):
        if not (parts := list(map(_inside, level))):
            break
        inner = list(chain.from_iterable(parts))
        found += (level := _objects_in(inner))
        # Keeping each scalar would double a data set's memory. An id can be given out again, and
        # -1 has the hash of -2, so both count.
        scalars = [each for each in inner if type(each) in ownership.SCALARS] if level else inner
        digest = hash((digest, *map(len, parts), *map(id, inner), *scalars))
    return found, digest


def _objects_in(items: list[object]) -> list[object]:
    return [each for each in items if type(each) not in ownership.SCALARS]


def _inside(value: Any) -> Any:
    if issubclass(kind := type(value), dict):
        return (OrderedDict if isinstance(value, OrderedDict) else dict).values(value)
    if issubclass(kind, list | tuple | set | deque):
        return value
    if issubclass(kind, torch.nn.Module) or not ownership.is_the_scripts(kind.__module__):
        return ()
    return ownership.attributes_of(value).values()
