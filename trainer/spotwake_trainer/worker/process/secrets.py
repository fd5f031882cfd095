"""This module masks secrets in a command's output before it reaches the log."""

import re
from collections.abc import Iterable, Iterator

_MASK = b"***"


def masked(chunks: Iterable[bytes], secrets: Iterable[str]) -> Iterator[bytes]:
    """Yield the same bytes without the secrets, even where one is split between two chunks."""
    # A secret read from a file often ends in a newline, which a program strips before printing.
    words = sorted({secret.strip().encode() for secret in secrets} - {b""}, key=len, reverse=True)
    if not words:
        yield from chunks
        return
    pattern = re.compile(b"|".join(map(re.escape, words)))
    held = b""
    for chunk in chunks:
        text = held + chunk
        cut = _start_of_unfinished_word(text, words)
        for match in pattern.finditer(text):
            if match.start() < cut < match.end():
                cut = match.start()
        held = text[cut:]
        yield pattern.sub(_MASK, text[:cut])
    yield pattern.sub(_MASK, held)


def _start_of_unfinished_word(text: bytes, words: list[bytes]) -> int:
    view = memoryview(text)
    for start in range(max(0, len(text) - len(words[0]) + 1), len(text)):
        if any(len(word) > len(text) - start and word.startswith(view[start:]) for word in words):
            return start
    return len(text)
