"""This module allocates a save's buffers in memory that the worker can be given, to upload from."""

import ctypes
import mmap
import os
import weakref

import torch

# Python keeps a descriptor open for each mapping, so one mapping serves many buffers.
_SEGMENT_BYTES = 4 * 1024**3


class SharedMemory:
    """SharedMemory is an anonymous file, of which only the pages that are in use take memory.

    Unlike a file in /dev/shm it has no size limit of its own, and is freed when no process uses it.
    """

    def __init__(self) -> None:
        # `os.memfd_create` is missing from Pythons that were built against an old C library.
        descriptor = ctypes.CDLL(None, use_errno=True).memfd_create(b"spotwake", 1)  # MFD_CLOEXEC
        if descriptor < 0:
            raise OSError(ctypes.get_errno(), "Cannot create memory for a save's copy")
        self.descriptor: int = descriptor
        weakref.finalize(self, os.close, descriptor).atexit = False
        self._segment: mmap.mmap | None = None
        self._start = self._used = 0
        self._places: dict[int, tuple[mmap.mmap, int, int]] = {}
        """This has each buffer's segment, and its offsets there and in the file, by its address."""

    def allocate(self, size: int) -> tuple[torch.Tensor, mmap.mmap]:
        """Return a buffer of this many bytes on pages of its own, and the mapping that it is in."""
        if not self._segment or self._used + size > len(self._segment):
            self._start += len(self._segment or b"")
            length = max(_in_whole_pages(size), _SEGMENT_BYTES)
            os.ftruncate(self.descriptor, self._start + length)
            self._segment, self._used = mmap.mmap(self.descriptor, length, offset=self._start), 0
        at, self._used = self._used, self._used + _in_whole_pages(size)
        buffer = torch.frombuffer(self._segment, dtype=torch.uint8, count=size, offset=at)
        self._places[buffer.data_ptr()] = (self._segment, at, self._start + at)
        return buffer, self._segment

    def free(self, buffer: torch.Tensor) -> None:
        """Give a buffer's pages back to the system, if it is one of this memory's."""
        if place := self._places.pop(buffer.data_ptr(), None):
            segment, at, _ = place
            segment.madvise(mmap.MADV_REMOVE, at, _in_whole_pages(buffer.nbytes))

    def offset_of(self, address: int) -> int | None:
        """Return where in the file the buffer at this address lies, if there is one."""
        return self._places[address][2] if address in self._places else None


def _in_whole_pages(size: int) -> int:
    return -(-size // mmap.PAGESIZE) * mmap.PAGESIZE
