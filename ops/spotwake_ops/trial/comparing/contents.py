"""This module reads an output file into columns of values, or into lines of text."""

import csv
import gzip
import hashlib
import io
import json
import mmap
import sqlite3
import struct
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from spotwake_ops.trial.comparing import clocks, pickles, tensors
from spotwake_ops.trial.comparing.tensors import Tensor

# Beyond these limits, a file is compared by its bytes.
_MOST_TEXT_BYTES = 64 * 1024**2
_MOST_UNPACKED_BYTES = 1024**3
_MOST_VALUES = 5_000_000
_ZIP = b"PK\x03\x04"
_DELIMITERS = {".csv": ",", ".tsv": "\t"}


@dataclass(frozen=True)
class Digest:
    """A Digest stands for bytes in a format that is not read."""

    sha256: str

    @classmethod
    def of(cls, data: bytes | bytearray | memoryview) -> "Digest":
        return cls(hashlib.sha256(data).hexdigest())


@dataclass
class Columns:
    """Columns has a file's values by their paths in it, such as `history[].loss` or `fc.weight`."""

    values: dict[str, list[Any]] = field(default_factory=lambda: defaultdict(list))
    is_a_table: bool = False


Content = Columns | list[str]


def read(file: Path) -> Content:
    """Return a file's content. Its first bytes tell its format, or for a table, its suffix."""
    if not file.stat().st_size:
        return []
    with file.open("rb") as opened:
        data = memoryview(mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ))
    # A file can be damaged in any way, or only begin like one of these formats.
    with suppress(Exception):
        if bytes(data[:15]) == b"SQLite format 3":
            return _database(file)
        if bytes(data[:4]) == _ZIP:
            return _columns(_archive(file, data))
        return _read(file, data)
    return _columns(Digest.of(data))


def _read(name: Path, data: memoryview) -> Content:
    if bytes(data[:2]) == b"\x1f\x8b":
        unpacked = gzip.GzipFile(fileobj=io.BytesIO(data)).read(_MOST_UNPACKED_BYTES + 1)
        if len(unpacked) > _MOST_UNPACKED_BYTES:
            raise ValueError("it is too large")
        return _read(name.with_suffix(""), memoryview(unpacked))
    if not isinstance(value := _value(data), str):
        return _columns(value, is_a_table=isinstance(value, _Rows))
    # A table with another delimiter is compared as text, whose numbers form columns too.
    if (delimiter := _DELIMITERS.get(name.suffix)) and delimiter in value.partition("\n")[0]:
        return _table(value, delimiter)
    return value.splitlines()


class _Rows(list[Any]):
    """These are the documents of a file of JSON lines."""


def _value(data: memoryview) -> Any:
    """Return the value parsed from the bytes, or else their text, or else their digest."""
    with suppress(Exception):
        if bytes(data[:6]) == b"\x93NUMPY":
            return tensors.from_npy(data)
        if bytes(data[8:9]) == b"{" and struct.unpack_from("<Q", data)[0] < len(data):
            return dict(tensors.from_safetensors(data))
        if bytes(data[:4]) == _ZIP:
            return _archive(io.BytesIO(data), data)
        if bytes(data[:1]) == b"\x80":
            return pickles.load(data, {})
        if len(data) <= _MOST_TEXT_BYTES and b"\0" not in (raw := bytes(data)):
            text = raw.decode("utf-8-sig", "backslashreplace")
            if text.lstrip()[:1] in ("{", "["):
                with suppress(ValueError):
                    return json.loads(text)
                with suppress(ValueError):
                    return _Rows(json.loads(line) for line in text.splitlines() if line.strip())
            return text
    return Digest.of(data)


def _archive(file: Path | io.BytesIO, data: memoryview) -> Any:
    with zipfile.ZipFile(file) as archive:
        entries = archive.infolist()
        if sum(each.file_size for each in entries if each.compress_type) > _MOST_UNPACKED_BYTES:
            raise ValueError("it is too large")
        members = {each.filename: _member(archive, each, data) for each in entries}
    folder = entries[0].filename.partition("/")[0]
    if pickled := members.get(f"{folder}/data.pkl"):
        storages = {name.removeprefix(f"{folder}/data/"): each for name, each in members.items()}
        return pickles.load(pickled, storages)
    return {name.removesuffix(".npy"): _value(each) for name, each in members.items()}


def _member(archive: zipfile.ZipFile, entry: zipfile.ZipInfo, data: memoryview) -> memoryview:
    """Return a zip member's bytes. Uncompressed ones, as from `torch.save`, are not copied."""
    if entry.compress_type:
        return memoryview(archive.read(entry))
    start = (
        entry.header_offset + 30 + sum(struct.unpack_from("<HH", data, entry.header_offset + 26))
    )
    return data[start : start + entry.file_size]


def _database(file: Path) -> Columns:
    columns = Columns(is_a_table=True)
    if file.stat().st_size > _MOST_TEXT_BYTES:
        raise ValueError("it is too large")
    with closing(sqlite3.connect(f"{file.resolve().as_uri()}?mode=ro", uri=True)) as database:
        for (table,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'"):
            rows = database.execute('SELECT * FROM "{}"'.format(table.replace('"', '""')))
            for row in rows:
                for (name, *_), value in zip(rows.description, row, strict=True):
                    cell = Digest.of(value) if isinstance(value, bytes) else value
                    columns.values[f"{table}.{name}"].append(cell)
    return columns


def _table(text: str, delimiter: str) -> Columns:
    rows = [row for row in csv.reader(io.StringIO(text), delimiter=delimiter) if row]
    has_a_header = len(rows) > 1 and all(isinstance(_cell(each), str) for each in rows[0])
    header = rows.pop(0) if has_a_header else []
    columns = Columns(is_a_table=True)
    for index in range(max(map(len, rows), default=0)):
        is_named = index < len(header) and header[index] and header.count(header[index]) == 1
        name = header[index].strip() if is_named else f"column {index + 1}"
        columns.values[name] = [_cell(row[index]) if index < len(row) else "" for row in rows]
    return columns


def _cell(text: str) -> object:
    for kind in (int, float):
        with suppress(ValueError):
            return kind(text)
    return text


def _columns(value: Any, *, is_a_table: bool = False) -> Columns:
    columns = Columns(is_a_table=is_a_table)
    for count, (place, leaf) in enumerate(_leaves("", value, set())):
        if count > _MOST_VALUES:
            raise ValueError("it has too many values")
        columns.values[place.removeprefix("[]").removeprefix(".")].append(leaf)
    return columns


def _leaves(place: str, value: Any, parents: set[int]) -> Iterator[tuple[str, Any]]:
    if id(value) in parents:
        yield place, "a reference to what holds it"
    elif isinstance(value, pickles.Instance):
        yield from _leaves(place, value.plain(), parents | {id(value)})
    elif isinstance(value, dict):
        inside = parents | {id(value)}
        for number, (key, each) in enumerate(value.items()):
            # An object's text would be its address in memory.
            name = key if isinstance(key, str | int | float) else f"key {number}"
            if name is not key:
                yield from _leaves(f"{place}.keys[]", key, inside)
            elif isinstance(key, str) and "/" in key:  # a path, whose folder may be new each time
                name = clocks.steady(key)
            yield from _leaves(f"{place}.{name}", each, inside)
    elif isinstance(value, list | tuple | set | frozenset):
        inside = parents | {id(value)}
        for each in value if isinstance(value, list | tuple) else sorted(value, key=repr):
            yield from _leaves(f"{place}[]", each, inside)
    elif isinstance(value, bytes | bytearray):
        yield place, Digest.of(value)
    elif isinstance(value, Tensor | Digest | str | int | float | None):
        yield place, value
    else:  # a class or a function
        yield place, value.name
