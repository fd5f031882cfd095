"""This module pickles the functions that a training makes, such as a `defaultdict`'s lambda.

Pickle knows a function only by its name. Saves name this module's functions, so do not rename them.
"""

import linecache
import marshal
import pickle
import sys
import types
import zlib
from typing import Any

from spotwake_trainer.resumable.state.stack import running_functions

_ATTRIBUTES = ("__defaults__", "__kwdefaults__", "__dict__", "__name__", "__qualname__")


def reduced_function(function: types.FunctionType) -> tuple[Any, ...]:
    code = function.__code__
    frames = running_functions().values() if code.co_freevars else []
    if any(set(code.co_freevars) & set(frame.f_code.co_cellvars) for frame in frames):
        raise pickle.PicklingError("a copy would not follow the variables of a running function")
    source = code.co_filename, _version_of(code.co_filename)
    parts = (marshal.dumps(code), source, function.__globals__, function.__closure__)
    attributes = {name: getattr(function, name) for name in _ATTRIBUTES}
    return make_a_function, parts, attributes, None, None, set_attributes


def reduced_cell(cell: types.CellType) -> tuple[Any, ...]:
    return make_a_cell, (), {"cell_contents": cell.cell_contents}, None, None, set_attributes


def make_a_function(
    code: bytes, source: tuple[str, int], names: dict[str, Any], cells: Any
) -> types.FunctionType:
    if _version_of(source[0]) != source[1]:
        raise ValueError("the script or Python has changed")
    return types.FunctionType(marshal.loads(code), names, closure=cells)


def make_a_cell() -> types.CellType:
    return types.CellType()


def set_attributes(value: object, attributes: dict[str, object]) -> None:
    for name, each in attributes.items():
        setattr(value, name, each)


def _version_of(file: str) -> int:
    return zlib.crc32(ascii((sys.version_info[:2], linecache.getlines(file))).encode())
