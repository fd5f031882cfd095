"""This module reads the helper's notes, which several threads ask for many times a second."""

from pathlib import Path
from typing import Generic

from spotwake_trainer.protocol import Note, parse_note


class NoteFile(Generic[Note]):
    """A `NoteFile` reads its file at every call, and parses it only if the bytes have changed."""

    def __init__(self, kind: type[Note], path: Path) -> None:
        self._kind: type[Note] = kind
        self._path = path
        self._last: tuple[bytes, Note | None] = b"", None

    def read(self) -> Note | None:
        """Return the note, or None if the file is missing or holds no such note."""
        try:
            data = self._path.read_bytes()
        except OSError:
            return None
        known, note = self._last
        if data != known:
            note = parse_note(self._kind, data)
            self._last = data, note
        return note
