"""This module reads pickles, such as those of `torch.save`, without running any of their code.

No class that a pickle names is imported. An inert Instance stands for each object, and only keeps
what the object would have been given.
"""

import io
import pickle
import struct
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from typing import Any, ClassVar, Self

from spotwake_ops.trial.comparing import tensors
from spotwake_ops.trial.comparing.tensors import Tensor

_STORAGES = {
    **{"Double": "float64", "Float": "float32", "Half": "float16", "BFloat16": "bfloat16"},
    **{"Long": "int64", "Int": "int32", "Short": "int16", "Char": "int8", "Byte": "uint8"},
    "Bool": "bool",
}


class Instance:
    """An Instance records the arguments, the state and the items of an object in a pickle."""

    name: ClassVar[str] = ""
    arguments: tuple[Any, ...]
    state: Any
    items: dict[Any, Any]
    appended: list[Any]

    def __new__(cls, *arguments: Any, **named: Any) -> Self:
        self = super().__new__(cls)
        self.arguments, self.fields, self.items, self.appended = arguments, None, named, []
        return self

    def __call__(self, *arguments: Any) -> "Instance":
        return Instance(self, *arguments)

    def __setstate__(self, state: Any) -> None:
        self.fields = state

    def __setitem__(self, key: Any, value: Any) -> None:
        self.items[key] = value

    def extend(self, values: Iterable[Any]) -> None:
        self.appended.extend(values)

    def plain(self) -> Any:
        """Return the object as a tensor or a number, or else its arguments and state."""
        if reader := _READERS.get(self.name):
            return reader(self)
        parts = {"arguments": list(self.arguments), "items": self.appended}
        parts = {name: values for name, values in parts.items() if values}
        if self.fields is not None:
            parts |= self.fields if isinstance(self.fields, dict) else {"state": self.fields}
        return parts | self.items


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: io.BytesIO, storages: Mapping[str, memoryview]) -> None:
        super().__init__(file, encoding="latin-1")
        self._storages = storages

    def find_class(self, module: str, name: str) -> type[Instance]:
        return _class_named(name)

    def persistent_load(self, reference: Any) -> Tensor:
        _, kind, key, _, count, *_ = reference
        dtype = kind.name.removesuffix("Storage")
        return Tensor(_STORAGES.get(dtype, dtype), (count,), self._storages[key])


@cache
def _class_named(name: str) -> type[Instance]:
    return type("Instance", (Instance,), {"name": name})


def load(data: memoryview, storages: Mapping[str, memoryview]) -> Any:
    """Return the pickled value. `storages` has the bytes of the tensors of a PyTorch archive."""
    value = _Unpickler(file := io.BytesIO(data), storages).load()
    if file.read(1):
        raise ValueError("more follows the pickle")
    return value


def _torch_tensor(call: Instance) -> Tensor:
    storage, offset, shape, strides, *rest = call.arguments
    storage = storage.plain() if isinstance(storage, Instance) else storage
    dtype = rest[2].name if call.name.endswith("v3") else storage.dtype
    if dtype not in tensors.CODES:
        return Tensor(dtype, tuple(shape), storage.data)
    data = storage.data[offset * struct.calcsize(tensors.CODES[dtype]) :]
    return Tensor(dtype, tuple(shape), data, tuple(strides))


def _numpy_array(call: Instance) -> Any:
    if call.name == "_frombuffer":
        data, dtype, shape, order, *_ = call.arguments
        is_fortran = order == "F"
    else:
        _, shape, dtype, is_fortran, data = call.fields
    if isinstance(data, list):  # an array of objects
        return data
    return tensors.from_numpy(dtype.arguments[0], shape, is_fortran, _bytes_in(data))


def _numpy_number(call: Instance) -> Any:
    dtype, data = call.arguments
    number = tensors.from_numpy(dtype.arguments[0], (), False, _bytes_in(data))
    if number.dtype not in tensors.CODES:
        return number
    return struct.unpack(f"<{tensors.CODES[number.dtype]}", number.data)[0]


def _bytes_in(value: Any) -> memoryview:
    """Return bytes, which protocol 2 writes as a call of `encode`, or of `bytes` if empty."""
    if isinstance(value, Instance):
        value = "".join(value.arguments[:1]).encode("latin-1")
    return memoryview(value)


def _stored_bytes(call: Instance) -> Any:
    """Return a storage that a plain `pickle.dump` has written in PyTorch's older format."""
    file = io.BytesIO(_bytes_in(call.arguments[0]))
    for _ in range(3):  # a magic number, a version and the machine's sizes
        _Unpickler(file, {}).load()
    # Its key is an address in memory, and its count of elements comes ahead of its bytes.
    storage = _Unpickler(file, defaultdict(lambda: memoryview(b""))).load()
    _Unpickler(file, {}).load()
    return Tensor(storage.dtype, storage.shape, memoryview(file.read()[8:]))


_READERS: dict[str, Callable[[Instance], Any]] = {
    "_rebuild_tensor_v2": _torch_tensor,
    "_rebuild_tensor_v3": _torch_tensor,
    "_rebuild_parameter": lambda call: call.arguments[0],
    "_load_from_bytes": _stored_bytes,
    "_reconstruct": _numpy_array,
    "_frombuffer": _numpy_array,
    "scalar": _numpy_number,
}
