"""Storing a snapshot's pieces, except those that are stored already."""

import hashlib
import secrets
import threading
from collections import defaultdict
from collections.abc import Iterable, Mapping

from spotwake.model.manifest import Piece, Span
from spotwake.storage import paths
from spotwake.storage.blobs import Blobs, Bulk
from spotwake.storage.snapshots.files import Files


class Sender:
    """A piece's hash is always that of the very bytes that were sent, whatever the file does."""

    def __init__(
        self,
        blobs: Blobs,
        bulk: Bulk | None,
        prefix: str,
        files: Files,
        reusable: Iterable[Piece],
        known: Mapping[tuple[Span, ...], str],
    ) -> None:
        self._blobs, self._bulk, self._prefix = blobs, bulk, prefix
        self._files, self._known = files, known
        reusable = list(reusable)
        self._stored = {piece.sha256: piece.blob for piece in reusable}
        self._glances = {piece.glance for piece in reusable}
        self._first_of_its_kind = defaultdict[str, threading.Lock](threading.Lock)
        self._choosing = threading.Lock()

    def store(self, spans: list[Span]) -> Piece:
        glance, sha256 = self._files.glance(spans), self._known.get(tuple(spans))
        if sha256 not in self._stored:
            sha256 = self._stream(self._bulk, spans, glance) if self._bulk else self._send(spans)
        return Piece(blob=self._stored[sha256], sha256=sha256, spans=spans, glance=glance)

    def _send(self, spans: list[Span]) -> str:
        data = self._files.read(spans)
        if (sha256 := hashlib.sha256(data).hexdigest()) not in self._stored:
            self._blobs.write(name := paths.piece(self._prefix, sha256), data)
            self._stored.setdefault(sha256, name)
        return sha256

    def _stream(self, bulk: Bulk, spans: list[Span], glance: str) -> str:
        """No piece is held in memory, so only one that may be stored already is read twice."""
        with self._choosing:
            turn = self._first_of_its_kind[glance]
        with turn:
            if not self._glances & {glance, None}:  # the first release's pieces have no glance
                sha256 = self._stream_it_anew(bulk, spans)
                self._glances.add(glance)
                return sha256
        sha256 = self._files.hash(spans)
        return sha256 if sha256 in self._stored else self._stream_it_anew(bulk, spans)

    def _stream_it_anew(self, bulk: Bulk, spans: list[Span]) -> str:
        name = paths.piece(self._prefix, secrets.token_hex(32))  # its hash is not known yet
        with self._files.noticing_a_change():
            sha256 = bulk.write(name, self._files.regions(spans))
        self._stored.setdefault(sha256, name)
        return sha256
