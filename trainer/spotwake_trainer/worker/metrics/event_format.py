"""This module parses the scalars in an event file, without needing tensorboard or protobuf.

The numbers are those of the fields in TensorBoard's event.proto, summary.proto and tensor.proto.
"""

import struct
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, BinaryIO

Scalar = tuple[str, int, float, float]
"""A scalar is a tag, a step, a value and a timestamp."""

_WALL_TIME, _STEP, _SUMMARY = 1, 2, 5
_TAG, _SIMPLE_VALUE, _TENSOR, _METADATA = 1, 2, 8, 9
_DTYPE, _CONTENT = 1, 4
# This maps a tensor's dtype to its struct format, and to the field that holds the value when
# `_CONTENT` does not.
_FLOATS = {1: ("<f", 5), 2: ("<d", 6)}
# A larger event is a picture or a graph, and is not read.
_LARGEST_BYTES = 1024**2


def records(file: BinaryIO, size: int) -> Iterator[bytes]:
    """Yield each whole record up to byte `size`, with the file placed just after it."""
    while (at := file.tell()) + 12 <= size:
        length, checksum = struct.unpack("<QI", file.read(12))
        if checksum != _checksum(length):
            raise ValueError("a record's length is damaged")
        if (end := at + length + 16) > size:
            return
        record = file.read(length) if length <= _LARGEST_BYTES else b""
        file.seek(end)
        yield record


def time_of(record: bytes) -> float:
    return float(struct.unpack("<d", dict(_fields(record)).get(_WALL_TIME, bytes(8)))[0])


def scalars(record: bytes, scalar_tags: set[bytes]) -> Iterator[Scalar]:
    """Yield the scalars in one event, and add newly seen scalar tags to `scalar_tags`.

    Only a tag's first tensor has to say that it is a scalar, so such tags must be remembered.
    """
    event = dict(_fields(record))
    step, (at,) = event.get(_STEP, 0), struct.unpack("<d", event.get(_WALL_TIME, bytes(8)))
    for _, encoded in _fields(event.get(_SUMMARY, b"")):
        value = dict(_fields(encoded))
        tag = value.get(_TAG, b"")
        if _METADATA in value and _first(_first(value[_METADATA])) == b"scalars":
            scalar_tags.add(tag)
        if _SIMPLE_VALUE in value:
            (number,) = struct.unpack("<f", value[_SIMPLE_VALUE])
        elif _TENSOR in value and tag in scalar_tags:
            tensor = dict(_fields(value[_TENSOR]))
            if tensor.get(_DTYPE) not in _FLOATS:
                raise ValueError("a scalar is neither float32 nor float64")
            layout, field = _FLOATS[tensor[_DTYPE]]
            (number,) = struct.unpack(layout, tensor.get(_CONTENT) or tensor.get(field, b""))
        else:
            continue
        yield tag.decode(errors="replace"), step - (step >> 63 << 64), number, at


def _first(message: bytes) -> Any:
    return dict(_fields(message)).get(1, b"")


def _fields(message: bytes) -> Iterator[tuple[int, Any]]:
    at = 0
    while at < len(message):
        key, at = _varint(message, at)
        if (kind := key & 7) == 0:
            number, at = _varint(message, at)
            yield key >> 3, number
        else:
            length, at = _varint(message, at) if kind == 2 else ({1: 8, 5: 4}[kind], at)
            yield key >> 3, message[at : at + length]
            at += length


def _varint(message: bytes, at: int) -> tuple[int, int]:
    number = shift = 0
    while (byte := message[at]) > 127:
        number, shift, at = number | (byte & 127) << shift, shift + 7, at + 1
    return number | byte << shift, at + 1


@lru_cache(1024)
def _checksum(length: int) -> int:
    """Return the masked CRC-32C of a record's length. Checking its data too would be too slow."""
    crc = length ^ 0xFFFFFFFF
    for _ in range(64):
        crc = crc >> 1 ^ (0x82F63B78 if crc & 1 else 0)
    crc ^= 0xFFFFFFFF
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF
