"""This module reads the helper's last save, whose tensors are in shared memory and not on disk."""

import bisect
import io
import os
import weakref
from pathlib import Path
from typing import Any

from spotwake_trainer.protocol import Hole


class MemoryFile:
    """A memory file fills a sparse file's holes from shared memory, even after the helper exits."""

    def __init__(self, file: int, memory: int, holes: list[Hole]) -> None:
        self.inode = os.fstat(file).st_ino
        self._holes, self._memory = holes, os.dup(memory)
        # While the file is open, no other can get its inode.
        for descriptor in (os.dup(file), self._memory):
            weakref.finalize(self, os.close, descriptor)

    def open(self, path: Path) -> io.BufferedReader:
        """Open the file, or a copy of it, for reading with its holes filled."""
        return io.BufferedReader(_Reader(path, self))

    def read_at(self, file: int, at: int, buffer: memoryview) -> int:
        """Read into the buffer up to the next edge of a hole, and return the number of bytes."""
        following = bisect.bisect_right(self._holes, at, key=lambda hole: hole.start)
        if following:
            start, length, offset = self._holes[following - 1]
            if at < start + length:
                return os.preadv(self._memory, [buffer[: start + length - at]], offset + at - start)
        room = self._holes[following].start - at if following < len(self._holes) else None
        return os.preadv(file, [buffer[:room]], at)


class _Reader(io.RawIOBase):
    """This is the stream that `MemoryFile.open` buffers."""

    def __init__(self, path: Path, memory: MemoryFile) -> None:
        self._file, self._memory = io.FileIO(path), memory

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        return self._file.seek(offset, whence)

    def readinto(self, buffer: Any) -> int:
        count = self._memory.read_at(self._file.fileno(), self._file.tell(), memoryview(buffer))
        self._file.seek(count, os.SEEK_CUR)
        return count

    def close(self) -> None:
        self._file.close()
        super().close()
