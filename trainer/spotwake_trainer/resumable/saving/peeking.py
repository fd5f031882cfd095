"""This module reads a save's plain fields before the script's classes in it can be imported."""

import pickle
import sys
from pathlib import Path
from typing import Any

import torch

_PLAIN_PACKAGES = ("torch", "collections", "builtins", "__builtin__", "_codecs")
# The last two rebuild a tensor of a newer type of number, such as float8 or uint16.
_OF_A_TENSOR = ("_rebuild_tensor_v2", "_rebuild_tensor_v3", "UntypedStorage")


def peek(file: Path) -> dict[str, Any]:
    """Load a save with a placeholder for each object that is not PyTorch's or Python's."""
    this_module = sys.modules[__name__]
    options = {"map_location": "cpu", "weights_only": False, "mmap": True}
    return dict(torch.load(file, pickle_module=this_module, **options))  # type: ignore[arg-type]


class Unpickler(pickle.Unpickler):
    """`torch.load` looks for a class of this name."""

    def find_class(self, module: str, name: str) -> Any:
        package = module.partition(".")[0]
        # PyTorch's other functions rebuild a tensor from objects that may be placeholders.
        is_plain = package in _PLAIN_PACKAGES and (
            package != "torch" or _is_a_tensors(module, name)
        )
        return super().find_class(module, name) if is_plain and name != "getattr" else _Placeholder


def _is_a_tensors(module: str, name: str) -> bool:
    return module == "torch" or name in _OF_A_TENSOR


class _Placeholder:
    """A _Placeholder accepts whatever unpickling does to a class, a function or an object."""

    def __new__(cls, *_: object, **__: object) -> "_Placeholder":
        return object.__new__(cls)

    def __call__(self, *_: object, **__: object) -> "_Placeholder":
        return self

    __setstate__ = __setitem__ = append = extend = add = __call__
