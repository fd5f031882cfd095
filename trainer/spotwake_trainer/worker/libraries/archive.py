"""Thousands of installed files as a few blobs: a tar file, cut into pieces that are compressed."""

import hashlib
import io
import json
import os
import stat
import tarfile
import zlib
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import IO, Any, cast

from spotwake import package_paths

# Compressed or not, a piece then fits one request.
_PIECE_BYTES = 8_000_000
_PIECES_AHEAD = 12
_COPY_BYTES = 1024**2


class DamagedArchiveError(Exception):
    """Its index or one of its pieces is missing, or is not what was stored."""


def pack(
    files: Iterable[tuple[str, Path]], prefix: str, write: Callable[[str, bytes], None]
) -> bytes:
    """Write the pieces of these named files under the prefix, and return their index."""
    names = []

    def store(data: bytes) -> None:
        piece = zlib.compress(data, 1)
        names.append(f"{prefix}/{hashlib.sha256(piece).hexdigest()}")
        write(names[-1], piece)

    cutter = _Cutter(store)
    with tarfile.TarFile(fileobj=cast(IO[bytes], cutter), mode="w") as archive:
        for name, path in files:
            entry, status = tarfile.TarInfo(name), path.lstat()
            # Bytecode counts only while its source has the same time, in whole seconds.
            entry.mode, entry.mtime = stat.S_IMODE(status.st_mode), int(status.st_mtime)
            if stat.S_ISLNK(status.st_mode):
                entry.type, entry.linkname = tarfile.SYMTYPE, str(path.readlink())
                archive.addfile(entry)
            else:
                with path.open("rb") as file:
                    entry.size = os.fstat(file.fileno()).st_size
                    archive.addfile(entry, file)
    cutter.finish()
    return json.dumps({"format": package_paths.FORMAT, "pieces": names}).encode()


def unpack(folder: str, read: Callable[[str], bytes | None], target: Path) -> bool:
    """Add the stored files to the target. Return False if the folder has no archive.

    `read` returns None for a missing blob. After an error, the target may have some of the files.
    """
    if (index := read(package_paths.index(folder))) is None:
        return False

    def checked(name: str) -> bytes:
        piece = read(name)
        if piece is None or hashlib.sha256(piece).hexdigest() != name.rpartition("/")[2]:
            raise DamagedArchiveError("a piece is missing, or does not match its hash")
        return zlib.decompress(piece)

    try:
        with closing(_read_ahead(checked, _pieces_in(index, folder))) as pieces:
            stream = io.BufferedReader(_Joined(pieces), _COPY_BYTES)
            with tarfile.open(fileobj=stream, mode="r|") as archive:
                _extract(archive, target)
    except (tarfile.TarError, zlib.error) as error:
        raise DamagedArchiveError(f"it cannot be unpacked: {error}") from None
    return True


def _pieces_in(index: bytes, folder: str) -> list[str]:
    try:
        document = json.loads(index)
        names, prefix = list(document["pieces"]), package_paths.pieces(folder)
        if document["format"] == package_paths.FORMAT and all(n.startswith(prefix) for n in names):
            return names
    except (ValueError, KeyError, TypeError, AttributeError):
        pass
    raise DamagedArchiveError("its index cannot be read")


def _extract(archive: tarfile.TarFile, target: Path) -> None:
    """`extractall` has no filter before Python 3.11.4, and later resolves each path anew."""
    made, links = set[Path](), []
    for entry in archive:
        if entry.name.startswith("/") or ".." in entry.name.split("/"):
            raise DamagedArchiveError("it names a file outside its folder")
        path = target / entry.name
        if path.parent not in made:
            path.parent.mkdir(parents=True, exist_ok=True)
            made.add(path.parent)
        if entry.issym():
            links.append((path, entry.linkname))
        elif source := archive.extractfile(entry):
            with path.open("wb") as file:
                for at in range(0, entry.size, _COPY_BYTES):
                    file.write(source.read(min(_COPY_BYTES, entry.size - at)))
                file.flush()
                os.fchmod(file.fileno(), entry.mode)
                os.utime(file.fileno(), (entry.mtime, entry.mtime))
    # Last, so that no file is written through one.
    for path, destination in links:
        path.symlink_to(destination)


def _read_ahead(read: Callable[[str], bytes], names: list[str]) -> Generator[bytes, None, None]:
    with ThreadPoolExecutor(_PIECES_AHEAD) as pool:
        coming = deque[Future[bytes]]()
        for name in names:
            coming.append(pool.submit(read, name))
            if len(coming) == _PIECES_AHEAD:
                yield coming.popleft().result()
        while coming:
            yield coming.popleft().result()


class _Cutter:
    """A file to write to, which hands on each piece as soon as that is full."""

    def __init__(self, store: Callable[[bytes], None]) -> None:
        self._store, self._held, self._written = store, bytearray(), 0

    def tell(self) -> int:
        return self._written

    def write(self, data: bytes) -> None:
        self._held += data
        self._written += len(data)
        while len(self._held) > _PIECE_BYTES:
            self._store(bytes(self._held[:_PIECE_BYTES]))
            del self._held[:_PIECE_BYTES]

    def finish(self) -> None:
        self._store(bytes(self._held))


class _Joined(io.RawIOBase):
    """A file to read from, which has the pieces one after another."""

    def __init__(self, pieces: Iterator[bytes]) -> None:
        self._pieces, self._rest = pieces, memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._rest = self._rest or memoryview(next(self._pieces, b""))
        count = min(len(buffer), len(self._rest))
        buffer[:count], self._rest = self._rest[:count], self._rest[count:]
        return count
