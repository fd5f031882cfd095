"""This module hands the save that a notice asks for to the worker, without writing its tensors.

The file gets a hole for each large tensor, and the worker reads those from the save's own buffers.
"""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import torch

from spotwake_trainer import protocol
from spotwake_trainer.resumable.saving.shared_memory import SharedMemory
from spotwake_trainer.resumable.saving.staging import Stager


def write(state: Any, file: Path, stager: Stager) -> None:
    """Write a staged state with holes if the worker takes its buffers, and otherwise in full."""
    with _without_checksums():
        if stager.memory and _hand_over(state, file, stager.memory):
            stager.give_the_buffers_away()
        else:
            torch.save(state, file)


def _hand_over(state: Any, file: Path, memory: SharedMemory) -> bool:
    with file.open("xb") as data:
        torch.save(state, archive := _FileWithHoles(data, memory))  # type: ignore[arg-type]
        data.flush()
        if protocol.hand_over(data.fileno(), memory.descriptor, archive.holes):
            return True
    file.unlink()  # a worker whose answer came too late knows the file by its inode
    return False


class _FileWithHoles:
    """This file object leaves and records a hole for each write from the shared memory.

    PyTorch writes a tensor in a single call, from where it lies. The archive's first header is left
    out too, so that nothing can load the file by itself and take the holes for zeros.
    """

    def __init__(self, data: BinaryIO, memory: SharedMemory) -> None:
        self._data, self._memory = data, memory
        self.holes: list[protocol.Hole] = []
        self.flush = data.flush

    def write(self, part: memoryview) -> int:
        offset = self._memory.offset_of(_address_of(part)) if self.holes else self._keep(part)
        if offset is None:
            return self._data.write(part)
        self.holes.append(protocol.Hole(self._data.tell(), len(part), offset))
        self._data.seek(len(part), os.SEEK_CUR)
        return len(part)

    def _keep(self, part: memoryview) -> int | None:
        buffer, _ = self._memory.allocate(len(part))
        buffer.copy_(torch.tensor(list(part), dtype=torch.uint8))
        return self._memory.offset_of(buffer.data_ptr())


def _address_of(part: memoryview) -> int:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # PyTorch warns that the buffer is read-only
        return torch.frombuffer(part, dtype=torch.uint8).data_ptr() if len(part) else 0


@contextmanager
def _without_checksums() -> Iterator[None]:
    """Turn off the archive's checksums, which PyTorch allows from 2.6 on.

    `torch.load` ignores them, and each uploaded piece has a hash of its own. The setting applies to
    the whole process, so only a save that training waits for may change it.
    """
    if not hasattr(torch.serialization, "set_crc32_options"):
        yield
        return
    usual = torch.serialization.get_crc32_options()
    torch.serialization.set_crc32_options(False)
    try:
        yield
    finally:
        torch.serialization.set_crc32_options(usual)
