"""Writing the save that a notice asks for, so that the worker can upload it meanwhile."""

import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, TextIO

import torch

CAN_SKIP_CHECKSUMS = hasattr(torch.serialization, "set_crc32_options")  # since PyTorch 2.6

# Shorter writes are the archive's own headers, or tensors that do not get pieces of their own.
_NOTED_BYTES = 64 * 1024


def write(state: Any, file: Path, journal_file: Path, sizes: list[int]) -> None:
    """Do as `torch.save` does. `sizes` has the bytes of the state's tensors."""
    unseen = journal_file.with_suffix(f".{uuid.uuid4().hex}")  # a pod can have several trainings
    with file.open("xb") as data, unseen.open("w", buffering=1) as journal, _without_checksums():
        about = {"path": str(file.absolute()), "inode": os.fstat(data.fileno()).st_ino}
        large = sum(size >= _NOTED_BYTES for size in sizes)
        print(json.dumps(about | {"bytes": sum(sizes), "tensors": large}), file=journal)
        unseen.replace(journal_file)
        try:
            torch.save(state, _Noting(data, journal))  # type: ignore[arg-type]
            data.flush()
        finally:
            print("null", file=journal)


class _Noting:
    """PyTorch hands over each tensor's bytes in one call, and never seeks."""

    def __init__(self, data: BinaryIO, journal: TextIO) -> None:
        self._data, self._journal, self._at = data, journal, 0
        self.flush = data.flush

    def write(self, part: memoryview) -> int:
        if len(part) >= _NOTED_BYTES:
            self._journal.write(f"[{self._at}, {len(part)}]\n")
        self._at += len(part)
        return self._data.write(part)


@contextmanager
def _without_checksums() -> Iterator[None]:
    """They take as long as writing does. `torch.load` ignores them, and each piece has a hash.

    The setting is the whole process's, so only a save that training waits for may change it.
    """
    if not CAN_SKIP_CHECKSUMS:
        yield
        return
    usual = torch.serialization.get_crc32_options()
    torch.serialization.set_crc32_options(False)
    try:
        yield
    finally:
        torch.serialization.set_crc32_options(usual)
