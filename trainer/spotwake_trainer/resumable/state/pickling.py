"""This module turns changed values into bytes and a list of tensors.

A value that refers to an object which every attempt makes, such as the model, gets that object's
address. Two values that share an object share it again after resuming.
"""

import dataclasses
import io
import pickle
import sys
import types
import weakref
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch.nn.utils.prune import BasePruningMethod
from torch.utils.hooks import RemovableHandle

from spotwake_trainer.resumable import devices
from spotwake_trainer.resumable.state import closures, ownership, secret_texts
from spotwake_trainer.resumable.state.addresses import Addresses
from spotwake_trainer.resumable.state.holders import stores
from spotwake_trainer.resumable.state.holders.arrays import is_dense
from spotwake_trainer.resumable.state.holders.base import Absent

TOO_MUCH = "too much data"

# These packages' objects are values, and hold nothing that belongs to a process.
_VALUE_PACKAGES = (
    "builtins",
    "collections",
    "numpy",
    "pandas",
    "pyarrow",
    "scipy",
    "sklearn",
    "uuid",
    "inspect",
)
_NUMBERS = {int, float, bool, type(None)}
# Writing a tensor takes as long as pickling this many objects, and each object as many numbers.
_OBJECTS_IN_A_TENSOR, _NUMBERS_IN_AN_OBJECT = 50, 20
_LARGEST_GRAPH_OUTPUT_BYTES = 16 * 1024**2
# A loader that training has made is stored if it only arranges data that was there before.
_MOST_READER_OBJECTS, _MOST_READER_BYTES = 20_000, 8 * 1024**2


@dataclasses.dataclass(frozen=True)
class Limit:
    """A Limit bounds the size of one stored value."""

    objects: float
    tensor_bytes: float


class CannotStoreError(Exception):
    """A value cannot be stored. The message says what it is, or what it holds."""


class TooLargeError(CannotStoreError):
    """A value is beyond its limit."""


class NotStateError(CannotStoreError):
    """A value holds something that a script makes anew where it needs it, such as a file."""


class Writer:
    """A Writer pickles the values of one save. `tensors` refers to the script's own tensors."""

    def __init__(self, found: Addresses, named: Mapping[str, object]) -> None:
        self.tensors: list[torch.Tensor] = []
        self.pickles: list[bytes] = []
        self.tensor_bytes = 0
        self._found, self._named = found, {id(each): name for name, each in named.items()}
        self._stored: dict[int, tuple[object, tuple[Any, ...]]] = {}
        """This has the reference to each object that an earlier value has stored, by its id."""
        self._new: dict[int, tuple[object, tuple[Any, ...]]] = {}
        self._objects = self._bytes = 0.0
        self._contents: object = None

    def add(self, value: object, limit: Limit, *, is_contents: bool = False) -> int:
        """Store a value, and return its number. Raise CannotStoreError if that is impossible.

        With `is_contents`, a tensor is stored even though it has an address.
        """
        self._objects, self._bytes = limit.objects, limit.tensor_bytes
        self._new, self._contents, count = {}, value if is_contents else None, len(self.tensors)
        pickler = _Pickler(file := io.BytesIO(), self._reference, self._found)
        try:
            pickler.dump(value)
        except Exception as error:
            del self.tensors[count:]
            if isinstance(error, CannotStoreError):
                raise
            raise NotStateError("something that cannot be pickled") from error
        for key, (place, each) in pickler.memo.copy().items():
            if not ownership.is_immutable(type(each)):  # type: ignore[arg-type]
                self._new[key] = each, ("shared", len(self.pickles), place)
        if is_contents:
            self._new.pop(id(value), None)
        self._stored |= self._new
        self.tensor_bytes += sum(each.nbytes for each in self.tensors[count:] if not each.is_sparse)
        self.pickles.append(file.getvalue())
        return len(self.pickles) - 1

    def _reference(self, value: Any) -> tuple[Any, ...] | None:
        """Return an object's persistent id, or None if it is to be pickled in the usual way."""
        self._spend(objects=1)
        if (kind := type(value)) in _NUMBERS:
            return None
        if kind in (str, bytes, bytearray):
            self._spend(tensor_bytes=len(value))
            if not secret_texts.holds_one(bytes(value) if kind is bytearray else value):
                return None
            if kind is not str or (hidden := secret_texts.hidden(value)) is None:
                raise CannotStoreError("part of a secret")
            return "text", hidden
        if value is Absent:
            return ("absent",)
        if value is not self._contents:
            if holder := self._found.find(value):
                return "object", holder.address
            if name := self._named.get(id(value)):
                return "named", name
            if known := self._stored.get(id(value)) or self._new.get(id(value)):
                return known[1]
        if issubclass(kind, torch.Tensor):
            return self._remembered(value, self._tensor(value))
        if ownership.is_an_array(kind):
            return self._array(value)
        if kind is list and len(value) > _NUMBERS_IN_AN_OBJECT:
            self._spend(objects=len(value) / _NUMBERS_IN_AN_OBJECT)
            if _NUMBERS.issuperset(map(type, value)):
                return self._remembered(value, ("numbers", id(value), pickle.dumps(value)))
        if issubclass(kind, types.ModuleType):
            return "module", value.__name__
        if kind is weakref.ref and value() is not None:
            return "weak", value()
        if kind is RemovableHandle and self._found.find(value.hooks_dict_ref()):
            return None
        if issubclass(kind, ownership.READERS):
            self._objects = min(self._objects, _MOST_READER_OBJECTS)
            self._bytes = min(self._bytes, _MOST_READER_BYTES)
        elif not _is_a_value(value):
            is_an_iterator = issubclass(kind, Iterator) and not issubclass(kind, io.IOBase)
            raise (
                CannotStoreError("an iterator")
                if is_an_iterator
                else NotStateError(f"a {kind.__name__}")
            )
        return None

    def _remembered(self, value: object, reference: tuple[Any, ...]) -> tuple[Any, ...]:
        self._new[id(value)] = value, reference
        return reference

    def _tensor(self, tensor: Any) -> tuple[Any, ...]:
        if not (is_dense(tensor) or (tensor.is_sparse and type(tensor) is torch.Tensor)):
            raise CannotStoreError("a tensor that is sharded or of a special kind")
        is_a_leaf = tensor.requires_grad and tensor.is_leaf
        may_be_a_view = not (tensor.is_sparse or is_a_leaf or tensor is self._contents)
        if may_be_a_view and (base := self._found.base_of(tensor)):
            offset = tensor.storage_offset() - base.value.storage_offset()
            return "view", base.address, tuple(tensor.shape), tensor.stride(), offset
        size = (tensor._values() if tensor.is_sparse else tensor).nbytes
        if tensor.grad_fn and size > _LARGEST_GRAPH_OUTPUT_BYTES:
            raise NotStateError("a large result of the last forward pass")
        self._spend(_OBJECTS_IN_A_TENSOR, size)
        self.tensors.append(tensor.detach())
        is_a_weight = isinstance(tensor, torch.nn.Parameter)
        return "tensor", len(self.tensors) - 1, devices.gpu_of(tensor), is_a_leaf, is_a_weight

    def _array(self, array: Any) -> tuple[Any, ...] | None:
        self._spend(tensor_bytes=array.nbytes)
        if array.dtype.kind in "US" and any(map(secret_texts.holds_one, array.ravel().tolist())):
            raise CannotStoreError("a secret in an array")
        is_plain = type(array) is sys.modules["numpy"].ndarray and array.flags.carray
        if not (is_plain and array.dtype.kind in "biuf" and array.nbytes > 4096):
            return None
        self.tensors.append(torch.from_numpy(array.reshape(-1).view("uint8")))
        return self._remembered(
            array, ("array", len(self.tensors) - 1, array.dtype.str, array.shape)
        )

    def _spend(self, objects: float = 0, tensor_bytes: float = 0) -> None:
        self._objects, self._bytes = self._objects - objects, self._bytes - tensor_bytes
        if self._objects < 0 or self._bytes < 0:
            raise TooLargeError(TOO_MUCH)


def _is_a_value(value: object) -> bool:
    """Return whether an object is data, and neither an iterator nor a library's inner part."""
    kind, package = type(value), ownership.package_of(type(value))
    if issubclass(kind, (*ownership.CONTAINERS, *ownership.CODE)) or ownership.is_immutable(kind):  # type: ignore[arg-type]
        return True
    if issubclass(kind, stores.QUEUES):
        return not stores.is_between_threads(value)
    if ownership.is_the_scripts(kind.__module__) or ownership.is_a_generator(kind):
        return True
    if issubclass(kind, Iterator):
        return False
    is_a_config = package == "transformers" and hasattr(kind, "to_dict")
    is_empty = "__dict__" in dir(kind) and not ownership.attributes_of(value)
    return bool(
        package in _VALUE_PACKAGES
        or issubclass(kind, BasePruningMethod)
        or is_a_config
        or is_empty
        or dataclasses.is_dataclass(kind)
        or ownership.watched_attributes(value)
    )


class _Pickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO, reference: Any, found: Addresses) -> None:
        super().__init__(file, protocol=4)
        self._reference, self._found = reference, found

    def persistent_id(self, value: object) -> Any:
        return self._reference(value)

    def reducer_override(self, value: Any) -> Any:
        if type(value) is types.FunctionType and self._found.find(value.__globals__):
            return closures.reduced_function(value)
        if issubclass(type(value), stores.QUEUES):
            return stores.reduced_queue(value)
        if stores.is_the_scripts_cache(value):
            return stores.reduced_cache(value)
        return closures.reduced_cell(value) if type(value) is types.CellType else NotImplemented
