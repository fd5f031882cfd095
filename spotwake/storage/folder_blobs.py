"""This module keeps blobs in a local folder in place of Blob Storage, for `spotwake run`."""

import fcntl
import json
import threading
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from urllib.parse import quote, unquote

from spotwake.azure.retry import NO_RETRY
from spotwake.storage.blobs import Blob, Blobs, Metadata, MissingBlobError, Result, ServiceClock

_quoted = partial(quote, safe="")


class _FolderLock:
    """This lock keeps out other threads and other processes. Its holder may take it again."""

    def __init__(self, file: Path) -> None:
        self._file, self._threads, self._is_held = file, threading.RLock(), False

    @contextmanager
    def __call__(self) -> Iterator[None]:
        with self._threads:
            if self._is_held:
                yield
                return
            with self._file.open("a") as file:
                fcntl.flock(file, fcntl.LOCK_EX)
                self._is_held = True
                try:
                    yield
                finally:
                    self._is_held = False
                    fcntl.flock(file, fcntl.LOCK_UN)  # a child may have inherited the file


class FolderBlobs(Blobs):
    """This container has a file for each blob's content, and one for its ETag and metadata."""

    def __init__(self, folder: Path) -> None:
        self._retry, self.clock = NO_RETRY, ServiceClock()
        self._folder, self._writing = folder, _FolderLock(folder / "lock")
        for part in ("blobs", "properties"):
            (folder / part).mkdir(parents=True, exist_ok=True)

    def write_piece(self, name: str, data: memoryview) -> None:
        self.write(name, bytes(data))

    def read_piece(
        self,
        name: str,
        consume: Callable[[Iterable[bytes]], Result],
        part: tuple[int, int] | None = None,
        etag: str | None = None,
    ) -> Result:
        offset, length = (part[0], part[1] - part[0]) if part else (0, -1)
        return consume([self.read_range(name, offset, length)])

    def read(self, name: str) -> bytes:
        return self.read_range(name, 0, -1)

    def read_with_etag(self, name: str) -> tuple[bytes, str]:
        with self._writing():
            return self.read(name), self.describe(name).etag

    def read_range(self, name: str, offset: int, length: int, etag: str | None = None) -> bytes:
        try:
            with self._file(name).open("rb") as file:
                file.seek(offset)
                return file.read(length)
        except FileNotFoundError:
            raise MissingBlobError(f"there is no blob {name}") from None

    def exists(self, name: str) -> bool:
        return self._file(name).exists()

    def describe(self, name: str) -> Blob:
        try:
            status = self._file(name).stat()
        except FileNotFoundError:
            raise MissingBlobError(f"there is no blob {name}") from None
        etag, metadata = "", {}
        with suppress(FileNotFoundError):  # the blob is being created or deleted
            etag, metadata = json.loads(self._file(name, "properties").read_text())
        modified = datetime.fromtimestamp(status.st_mtime, UTC)
        return Blob(name, status.st_size, etag, modified, metadata)

    def names(self, prefix: str, limit: int | None = None) -> list[str]:
        found = (self._folder / "blobs").glob(f"{_quoted(prefix)}*")
        return sorted(unquote(file.name) for file in found)[:limit]

    def listing(self, prefix: str, limit: int | None = None) -> list[Blob]:
        with self._writing():
            return [self.describe(name) for name in self.names(prefix, limit)]

    def each(self, prefix: str) -> Iterator[Blob]:
        return iter(self.listing(prefix))

    def write(self, name: str, data: bytes, metadata: Metadata | None = None) -> None:
        draft = self._draft(data)
        with self._writing():
            draft.replace(self._file(name))
            self.touch(name, metadata)

    def create(self, name: str, data: bytes, metadata: Metadata | None = None) -> bool:
        with self._writing():
            if is_new := not self.exists(name):
                self.write(name, data, metadata)
        return is_new

    def replace(self, name: str, data: bytes, etag: str, metadata: Metadata | None = None) -> bool:
        with self._writing():
            if is_unchanged := self.describe(name).etag == etag:
                self.write(name, data, metadata)
        return is_unchanged

    def touch(self, name: str, metadata: Metadata | None = None, etag: str | None = None) -> None:
        with self._writing():
            if etag in (None, self.describe(name).etag):
                properties = json.dumps([uuid.uuid4().hex, dict(metadata or {})])
                self._draft(properties.encode()).replace(self._file(name, "properties"))
                self._file(name).touch()

    def copy(self, source: str, name: str) -> None:
        self.write(name, self.read(source))

    def create_for_appending(self, name: str) -> None:
        self.write(name, b"")

    def append(self, name: str, data: bytes, position: int) -> bool:
        with self._writing(), self._file(name).open("ab") as file:
            if fits := file.tell() == position:
                file.write(data)
        return fits

    def delete(self, name: str) -> None:
        with self._writing():
            for part in ("blobs", "properties"):
                self._file(name, part).unlink(missing_ok=True)

    def _file(self, name: str, part: str = "blobs") -> Path:
        self._retry.check()
        return self._folder / part / _quoted(name)

    def _draft(self, data: bytes) -> Path:
        """Write a file that is then renamed, so that no reader sees a part of it."""
        (draft := self._folder / uuid.uuid4().hex).write_bytes(data)
        return draft
