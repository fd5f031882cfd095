"""This module samples a script's data, to tell apart the programs that one command runs.

None of a data set's own code runs, since that could change it or draw random numbers.
"""

import hashlib
import numbers
import os
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path, PurePath
from typing import Any

import torch
from torch.utils.data import DataLoader

from spotwake_trainer import protocol
from spotwake_trainer.resumable.state import ownership, process_values
from spotwake_trainer.resumable.state.holders.arrays import is_dense, spread_places
from spotwake_trainer.resumable.state.stack import running_functions

_SAMPLED_ITEMS, _DEEPEST, _MOST_NAMES = 32, 6, 64
# Anything shorter is more likely a setting or a result than data.
_SHORTEST = 8
_LONGEST_PATH, _SAMPLED_BYTES = 1024, 4096


def of_the_script() -> dict[str, str]:
    """Return a digest for each of the script's variables that holds data."""
    found = {}
    for name, value in _variables():
        with suppress(Exception):  # data can be of any kind, and no training may fail for a sample
            if _is_data(value):
                found[name] = digest(_sample(value, _SAMPLED_ITEMS, _DEEPEST))
    return found


def digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:12]


def _variables() -> Iterator[tuple[str, object]]:
    for frame in running_functions().values():
        for name, value in {**frame.f_globals, **frame.f_locals}.items():
            yield name, value
            if type(value) is dict or _is_a_record(value):
                inner = value if type(value) is dict else ownership.attributes_of(value)
                yield from ((f"{name} {digest(key)}", each) for key, each in _some_of(inner))


def _is_a_record(value: object) -> bool:
    is_the_scripts = ownership.is_the_scripts(type(value).__module__)
    return is_the_scripts and not issubclass(type(value), (torch.nn.Module, *ownership.READERS))


def _is_data(value: Any) -> bool:
    kind = type(value)
    if issubclass(kind, ownership.READERS):
        return True
    is_a_table = ownership.package_of(kind) in ("pandas", "datasets")
    is_an_array = ownership.is_an_array(kind) or (kind is torch.Tensor and not value.requires_grad)
    return (kind is list or is_a_table or is_an_array) and len(value) >= _SHORTEST


def _some_of(named: dict[Any, Any]) -> list[tuple[Any, Any]]:
    return list(islice(dict.items(named), _MOST_NAMES))


def _sample(value: Any, count: int, depth: int) -> object:
    """Return some of the values inside this one, with `count` of the items of a list."""
    kind = type(value)
    if isinstance(value, str | PurePath):
        return _text_or_file(str(value))
    if isinstance(value, numbers.Real):
        # Another processor may round the last digits otherwise.
        rounded = value if isinstance(value, int) else f"{float(value):.3g}"
        return None if process_values.age_of(value) else rounded
    if depth == 0:
        return None
    if ownership.is_an_array(kind) or (kind is torch.Tensor and is_dense(value)):
        size = value.numel() if kind is torch.Tensor else value.size
        if not size:
            return None
        places = spread_places(size, 8 * count, getattr(value, "device", "cpu"))
        taken = value.take(places) if kind is torch.Tensor else value.flat[places.numpy()]
        return [*value.shape], [_sample(each, 1, 0) for each in taken.tolist()]
    length, parts = _parts_of(value, count)
    is_a_sample = length > len(parts)
    return length, [_sample(each, 2 if is_a_sample else count, depth - 1) for each in parts]


def _parts_of(value: Any, count: int) -> tuple[int, list[Any]]:
    kind, package = type(value), ownership.package_of(type(value))
    if kind in (list, tuple, range) or (package == "datasets" and hasattr(value, "num_rows")):
        places = spread_places(len(value), count, "cpu").tolist() if len(value) else []
        if package == "datasets":  # in this format, it neither transforms nor decodes
            return len(value), [value.with_format("arrow")[at].to_pylist() for at in places]
        return len(value), list(value) if len(value) <= 2 else [value[at] for at in places]
    if package == "pandas" and hasattr(value, "iloc"):
        return len(value), value.iloc[:: len(value) // count + 1].to_numpy().tolist()
    if issubclass(kind, DataLoader):
        return 0, [value.dataset, getattr(value.sampler, "indices", None)]
    if issubclass(kind, dict | torch.utils.data.Dataset):
        named = value if isinstance(value, dict) else ownership.attributes_of(value)
        return 0, [each for _, each in _some_of(named)]
    return 0, []


def _text_or_file(text: str) -> object:
    """Return a named file's size and first bytes, or else the text without its folder part."""
    if len(text) > _LONGEST_PATH or not os.path.exists(text):  # noqa: PTH110 (text can be no path)
        return text[:_LONGEST_PATH].rpartition("/")[2]
    if not (path := Path(text)).is_file():
        return protocol.VOLATILE_NAME_PARTS.sub("", path.name)
    with path.open("rb") as file:
        return path.stat().st_size, file.read(_SAMPLED_BYTES)
