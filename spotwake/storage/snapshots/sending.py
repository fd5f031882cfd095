"""This module reads, hashes and stores many pieces at once, in a bounded amount of memory."""

import hashlib
import mmap
import sys
import threading
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress

from spotwake.model.formats.manifest import Piece, Span
from spotwake.parallel import in_parallel
from spotwake.storage import paths
from spotwake.storage.blobs import PIECE_BYTES, Blobs
from spotwake.storage.snapshots.files import Files

Store = Callable[[list[Span], memoryview, str], Piece]
"""A function that stores a piece, given its spans, its bytes and their SHA-256."""


def send(blobs: Blobs, files: Files, cuts: Iterable[list[Span]], store: Store) -> list[Piece]:
    """Read, hash and store each list of spans in `cuts` as one piece. `cuts` may yield slowly.

    A piece is read once, into a buffer. So the hash is that of the very bytes that are sent,
    whatever happens to the file meanwhile. Only as many are read at once as there are cores to hash
    them, so buffers are made only while the network is what holds the transfer up.
    """
    free, reading = list[memoryview](), threading.Semaphore(blobs.limits.cores)

    def send_one(spans: list[Span]) -> Piece:
        with reading:
            try:
                buffer = free.pop()
            except IndexError:
                buffer = _new_buffer()
            data = files.read(spans, buffer)
            sha256 = hashlib.sha256(data).hexdigest()
        piece = store(spans, data, sha256)
        free.append(buffer)
        return piece

    return in_parallel(send_one, cuts, blobs.limits.uploads_at_once(PIECE_BYTES))


def send_new(
    blobs: Blobs,
    prefix: str,
    files: Files,
    cuts: Iterable[list[Span]],
    reusable: Iterable[Piece],
    known: Mapping[tuple[Span, ...], str] | None = None,
) -> list[Piece]:
    """Store each piece under the prefix, unless an equal one is reusable or among these.

    A piece whose hash is `known` to be that of a reusable one is not even read.
    """
    stored, choosing = {piece.sha256: piece.blob for piece in reusable}, threading.Lock()
    unread: list[Piece] = []

    def must_be_read(spans: list[Span]) -> bool:
        if (sha256 := (known or {}).get(tuple(spans), "")) in stored:
            unread.append(Piece(blob=stored[sha256], sha256=sha256, spans=spans))
            return False
        return True

    def store(spans: list[Span], data: memoryview, sha256: str) -> Piece:
        # An equal piece need not wait for this one, since a failure here fails them all.
        with choosing:
            is_new = sha256 not in stored
            name = stored.setdefault(sha256, paths.piece(prefix, sha256))
        if is_new:
            blobs.write_piece(name, data)
        return Piece(blob=name, sha256=sha256, spans=spans)

    return send(blobs, files, filter(must_be_read, cuts), store) + unread


def _new_buffer() -> memoryview:
    """Return room for a piece. A mapping takes memory only as it is filled, and gives all back."""
    if sys.platform != "linux":
        return memoryview(mmap.mmap(-1, PIECE_BYTES))
    mapping = mmap.mmap(-1, PIECE_BYTES, flags=mmap.MAP_PRIVATE)
    with suppress(OSError):  # huge pages are much quicker to fill, but not every kernel has them
        mapping.madvise(mmap.MADV_HUGEPAGE)
    return memoryview(mapping)
