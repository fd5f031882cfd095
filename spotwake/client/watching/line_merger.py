"""This module merges several nodes' logs into one, and begins each line with its node's number."""

from collections import defaultdict
from collections.abc import Iterator

LONGEST_LINE_BYTES = 1024 * 1024
_SLICE_BYTES = 64 * 1024


class LineMerger:
    """A LineMerger buffers each node's output, and passes on only whole lines.

    Each redraw of a progress bar counts as a line, and keeps its carriage return.
    """

    def __init__(self) -> None:
        self._unfinished = defaultdict[int, bytes](bytes)
        self._redrawing: int | None = None

    def add(self, node: int, chunk: bytes) -> Iterator[bytes]:
        for start in range(0, len(chunk), _SLICE_BYTES):
            text = self._unfinished[node] + chunk[start : start + _SLICE_BYTES]
            lines = text.splitlines(keepends=True)
            # A carriage return at the very end is held back too, since a newline may follow it.
            rest = b"" if text.endswith(b"\n") else lines.pop()
            if len(rest) > LONGEST_LINE_BYTES:
                cut = _start_of_a_character(rest, LONGEST_LINE_BYTES)
                lines, rest = [*lines, rest[:cut] + b"\n"], rest[cut:]
            self._unfinished[node] = rest
            if merged := b"".join(self._labelled(node, line) for line in lines):
                yield merged

    def finish(self) -> Iterator[bytes]:
        """End the lines that the nodes have left unfinished."""
        for node, rest in sorted(self._unfinished.items()):
            if rest.strip(b"\r"):
                yield self._labelled(node, rest.removesuffix(b"\r") + b"\n")
        if self._redrawing is not None:
            yield b"\n"
        self._unfinished.clear()
        self._redrawing = None

    def _labelled(self, node: int, line: bytes) -> bytes:
        if line == b"\r":
            return b""
        # One node must not draw over another's progress bar.
        fresh_line = b"" if self._redrawing in (None, node) else b"\n"
        self._redrawing = node if line.endswith(b"\r") else None
        return b"%b[node %d] %b" % (fresh_line, node, line)


def _start_of_a_character(text: bytes, near: int) -> int:
    return next((at for at in range(near, near - 4, -1) if text[at] & 0xC0 != 0x80), near)
