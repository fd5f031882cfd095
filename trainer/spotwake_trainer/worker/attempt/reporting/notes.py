"""This module reads the helper's notes, which several threads ask for many times a second."""

import os
from pathlib import Path
from typing import Generic

from spotwake_trainer.protocol import Note, read_note

_CHUNK_BYTES = 65536


class NoteFile(Generic[Note]):
    """A `NoteFile` reads its file at every call, and parses it only if the bytes have changed."""

    def __init__(self, kind: type[Note], path: Path) -> None:
        self._kind: type[Note] = kind
        self._path = path
        self._last: tuple[bytes, Note | None] = b"", None

    def read(self) -> Note | None:
        """Return the note, or None if the file is missing or holds no such note."""
        try:
            data = _bytes_in(self._path)
        except OSError:
            return None
        known, note = self._last
        if data != known:
            # The file is read again here, so the note can be newer than the bytes, but not older.
            note = read_note(self._kind, self._path)
            self._last = data if note else b"", note
        return note


def _bytes_in(path: Path) -> bytes:
    """Read a file with under half of the system calls that `Path.read_bytes` makes."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        data = b""
        while chunk := os.read(descriptor, _CHUNK_BYTES):
            data += chunk
        return data
    finally:
        os.close(descriptor)
