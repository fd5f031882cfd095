"""The stack's secrets: given to a command that asks for them, and kept out of its log."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

_MASK = b"***"


class MissingSecretError(Exception):
    """A request asks for a secret that the stack does not have."""


def read_secrets(folder: Path, names: Iterable[str]) -> dict[str, str]:
    try:
        return {name: (folder / name).read_bytes().decode() for name in names}
    except FileNotFoundError as error:
        name = Path(error.filename).name
        raise MissingSecretError(
            f"the stack has no secret {name}; set spotwake:secrets.{name} and run `pulumi up`"
        ) from None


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
