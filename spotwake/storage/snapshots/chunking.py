"""This module cuts files into pieces, so that unchanged data gives the same pieces again."""

import struct
import zipfile
from collections.abc import Callable, Iterator, Mapping
from typing import BinaryIO

from spotwake.model.formats.manifest import Span

Opener = Callable[[], BinaryIO]

# Smaller files and parts of files are packed together into shared pieces, to save requests.
LARGE_BYTES = 512 * 1024
_ZIP_HEADER = struct.Struct("<4s22xHH")


def cut(files: Mapping[int, tuple[Opener, int]], most: int) -> list[list[Span]]:
    """Return pieces of up to `most` bytes that cover each file exactly once."""
    pieces: list[list[Span]] = []
    small: list[Span] = []
    for index, (opener, size) in files.items():
        position = 0
        for start, length in _large_regions(opener, size):
            small += blocks(index, position, start, most)
            position = start + length
            pieces += ([span] for span in blocks(index, start, position, most))
        small += blocks(index, position, size, most)
    room = 0
    for span in small:
        if span[2] > room:
            pieces.append([])
            room = most
        pieces[-1].append(span)
        room -= span[2]
    return pieces


def blocks(index: int, start: int, end: int, most: int) -> Iterator[Span]:
    """Cut a part of the file with this index into spans of up to `most` bytes."""
    return ((index, at, min(most, end - at)) for at in range(start, end, most))


def _large_regions(opener: Opener, size: int) -> list[tuple[int, int]]:
    """Find the start and length of each part of the file that gets pieces of its own.

    `torch.save` writes a zip with a member for each tensor, at offsets that can shift.
    """
    if size < LARGE_BYTES:
        return []
    regions, end = [], 0
    try:
        with opener() as file:
            members = zipfile.ZipFile(file).infolist() if file.read(2) == b"PK" else []
            large = [member for member in members if member.compress_size >= LARGE_BYTES]
            for member in large:
                file.seek(member.header_offset)
                _, name, extra = _ZIP_HEADER.unpack(file.read(_ZIP_HEADER.size))
                start = member.header_offset + _ZIP_HEADER.size + name + extra
                if end <= start <= size - member.compress_size:
                    regions.append((start, member.compress_size))
                    end = start + member.compress_size
    except (zipfile.BadZipFile, struct.error, ValueError, NotImplementedError, OSError):
        return [(0, size)]
    return regions or [(0, size)]
