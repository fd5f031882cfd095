"""The manifest of a stored folder: its files, and the pieces that hold their bytes."""

import os
import sys
from typing import Self
from urllib.parse import quote, unquote_to_bytes

from pydantic import BaseModel

Span = tuple[int, int, int]
"""A file's index, an offset in that file, and a length."""


class StoredFile(BaseModel):
    """One file of the folder."""

    path: str
    size: int
    executable: bool = False
    percent_encoded: bool | None = None
    """Set if the name is not UTF-8, which JSON cannot hold. `path` then spells out its bytes."""

    @classmethod
    def of(cls, name: str, status: os.stat_result) -> Self:
        stored = cls(path="", size=status.st_size, executable=bool(status.st_mode & 0o100))
        try:
            stored.path = os.fsencode(name).decode()
        except UnicodeDecodeError:
            stored.path, stored.percent_encoded = quote(os.fsencode(name)), True
        return stored

    @property
    def name(self) -> str:
        """The name on this machine. macOS and Windows take no name that is not Unicode."""
        if self.percent_encoded and sys.platform == "linux":
            return os.fsdecode(unquote_to_bytes(self.path))
        return self.path


class Piece(BaseModel):
    """One blob, and the parts of files that lie in it one after another."""

    blob: str
    sha256: str
    spans: list[Span]


class Manifest(BaseModel):
    """All that is needed to put the folder together again, and to check it."""

    format: int = 1
    files: list[StoredFile]
    pieces: list[Piece]

    def encode(self) -> bytes:
        # Uploads are named by this text's hash, so a field that is not set must add nothing to it.
        return self.model_dump_json(exclude_none=True).encode()
