"""Copies of a folder in Blob Storage, checked against a manifest of sizes and hashes."""

import hashlib
import tempfile
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path, PurePosixPath
from typing import TypeVar

from azure.core.exceptions import ResourceNotFoundError
from pydantic import BaseModel

from spotwake.errors import SpotwakeError
from spotwake.model import versions
from spotwake.model.run import Snapshot
from spotwake.storage.chunking import Span, cut
from spotwake.storage.runs import CONNECTIONS, Store, is_missing_blob

Item = TypeVar("Item")
Result = TypeVar("Result")

MANIFEST = "manifest.json"


class DamagedSnapshotError(SpotwakeError):
    pass


class StoredFile(BaseModel):
    path: str
    size: int
    executable: bool = False


class Piece(BaseModel):
    blob: str
    sha256: str
    spans: list[Span]


class Manifest(BaseModel):
    format: int = 1
    files: list[StoredFile]
    pieces: list[Piece]


def store_pieces(files: Mapping[str, Path], place: Callable[[str, bytes], str]) -> Manifest:
    """`place` is given each piece's hash and bytes, and names the blob that then holds them."""
    names = sorted(files)
    statuses = [files[name].stat() for name in names]

    def store(spans: list[Span]) -> Piece:
        data = b"".join(_read(files[names[index]], at, length) for index, at, length in spans)
        sha256 = hashlib.sha256(data).hexdigest()
        return Piece(blob=place(sha256, data), sha256=sha256, spans=spans)

    sized = [(files[name], status.st_size) for name, status in zip(names, statuses, strict=True)]
    return Manifest(
        files=[
            StoredFile(path=name, size=status.st_size, executable=bool(status.st_mode & 0o100))
            for name, status in zip(names, statuses, strict=True)
        ],
        pieces=in_parallel(store, cut(sized)),
    )


def upload(
    store: Store,
    prefix: str,
    files: Mapping[str, Path],
    reusable: Iterable[Piece] = (),
    before_each_piece: Callable[[], None] = lambda: None,
) -> Snapshot:
    """Upload the files and then their manifest. It counts once a run record names it."""
    stored = {piece.sha256: piece.blob for piece in reusable}

    def place(sha256: str, data: bytes) -> str:
        before_each_piece()
        if sha256 not in stored:
            store.container.upload_blob(f"{prefix}{sha256}", data, overwrite=True)
            stored[sha256] = f"{prefix}{sha256}"
        return stored[sha256]

    manifest = store_pieces(files, place)
    encoded = manifest.model_dump_json().encode()
    store.container.upload_blob(f"{prefix}{MANIFEST}", encoded, overwrite=True)
    return Snapshot(
        prefix=prefix,
        manifest_sha256=hashlib.sha256(encoded).hexdigest(),
        size=sum(entry.size for entry in manifest.files),
    )


def read_manifest(store: Store, snapshot: Snapshot) -> Manifest:
    encoded = _checked(store, f"{snapshot.prefix}{MANIFEST}", snapshot.manifest_sha256)
    return versions.parse(Manifest, encoded, f"The manifest of {snapshot.prefix}")


def download(
    store: Store,
    snapshot: Snapshot,
    folder: Path,
    before_each_piece: Callable[[], None] = lambda: None,
) -> list[Path]:
    """Nothing in the folder changes unless all of the snapshot is whole."""
    manifest = read_manifest(store, snapshot)
    targets = [inside(folder, entry.path) for entry in manifest.files]
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".spotwake-", dir=folder) as staging:
        staged = [Path(staging, str(index)) for index in range(len(targets))]
        for path, entry in zip(staged, manifest.files, strict=True):
            path.touch(0o777 if entry.executable else 0o666)

        def fetch(piece: Piece) -> None:
            before_each_piece()
            data = memoryview(_checked(store, piece.blob, piece.sha256))
            if len(data) != sum(length for _, _, length in piece.spans):
                raise DamagedSnapshotError("a file changed while it was being stored")
            for index, at, length in piece.spans:
                with staged[index].open("r+b") as file:
                    file.seek(at)
                    file.write(data[:length])
                data = data[length:]

        in_parallel(fetch, manifest.pieces)
        for path, target in zip(staged, targets, strict=True):
            target.parent.mkdir(parents=True, exist_ok=True)
            path.replace(target)
    return targets


def inside(folder: Path, name: str) -> Path:
    """Where a stored file of this name goes."""
    path = PurePosixPath(name)
    if path.is_absolute() or ".." in path.parts or not path.parts or "\0" in name:
        raise DamagedSnapshotError(f"{name!r} lies outside its folder")
    return folder / path


def in_parallel(task: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """After one has failed, the items that have not begun are dropped."""
    with ThreadPoolExecutor(CONNECTIONS) as pool:
        return list(pool.map(task, items))


def _checked(store: Store, blob: str, sha256: str) -> bytes:
    try:
        data = store.container.download_blob(blob).readall()
    except ResourceNotFoundError as error:
        if not is_missing_blob(error):
            raise
        raise DamagedSnapshotError("one of its blobs is missing") from None
    if hashlib.sha256(data).hexdigest() != sha256:
        raise DamagedSnapshotError("one of its blobs does not match the stored hash")
    return data


def _read(path: Path, at: int, length: int) -> bytes:
    with path.open("rb") as file:
        file.seek(at)
        return file.read(length)
