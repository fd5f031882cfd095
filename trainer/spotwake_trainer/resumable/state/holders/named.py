"""These holders have values by name: objects, classes, closures, modules and running functions."""

import ctypes
import functools
import operator
import sys
import types
import weakref
from collections import OrderedDict
from collections.abc import Callable, Mapping
from typing import Any

import torch

from spotwake_trainer.resumable.state import ownership
from spotwake_trainer.resumable.state.holders.base import Absent, Holder

_MOST_OUTPUTS = 32
# Layers with the same names share one getter, which then stays in the processor's cache.
_getter_of = functools.lru_cache(maxsize=1024)(operator.itemgetter)


class _Result:
    """A _Result is a weak reference to a forward pass's output, so that its graph can be freed."""

    def __init__(self, value: object) -> None:
        self.reference = weakref.ref(value)


class Named(Holder):
    """A Named holder has values by name, each of which is stored by itself."""

    def __init__(self, value: Any, is_watched: Callable[[Any], bool] = lambda _: True) -> None:
        super().__init__(value)
        self.is_watched = is_watched
        self.noted = self._note()
        self.known_keys: set[Any] = set()
        """These names have been seen to change, and are stored from then on."""

    def now(self) -> Mapping[Any, Any]:
        return ownership.attributes_of(self.value)

    def _note(self) -> dict[Any, Any]:
        return {key: _Result(v) if _has_a_graph(v) else v for key, v in dict(self.now()).items()}

    def has_changed(self) -> bool:
        now, noted = self.now(), self.noted
        return len(now) != len(noted) or not all(map(operator.is_, now.values(), noted.values()))

    def changes(self) -> dict[Any, Any]:
        now, noted = dict(self.now()), self.noted
        now |= dict.fromkeys((noted.keys() | self.known_keys) - now.keys(), Absent)
        return {
            key: value
            for key, value in now.items()
            if (key in self.known_keys or not _is_same(value, noted.get(key, Absent)))
            and self.is_watched(key)
        }

    def put_back(self, key: Any, value: Any) -> None:
        if slot := ownership.slots_of(type(self.value)).get(key):  # type: ignore[arg-type]
            slot.__delete__(self.value) if value is Absent else slot.__set__(self.value, value)
        else:
            assign(vars(self.value), key, value)

    def beginning(self, key: Any) -> object:
        return began if _is_a_number(began := self.noted.get(key)) else None

    def label(self, key: Any) -> str:
        return f".{key}"


class Layer(Named):
    """A Layer watches an `nn.Module`. A model has many, so only their watched values are read."""

    def __init__(self, value: Any, is_watched: Callable[[Any], bool]) -> None:
        super().__init__(value, is_watched)
        self._attributes, self._count = vars(value), len(vars(value))
        self._read = _getter_of("training", *filter(is_watched, self._attributes))
        self._values = self._read(self.noted) if "training" in self._attributes else ()

    def has_changed(self) -> bool:
        try:
            values = self._read(self._attributes)
        except KeyError:  # an attribute has been deleted, or this is a TorchScript module
            return super().has_changed()
        is_same = all(map(operator.is_, values, self._values))
        return not is_same or len(self._attributes) != self._count

    def changes(self) -> dict[Any, Any]:
        # A pruned weight is computed, but unlike a forward pass's result it is stored at any size.
        found, weights = super().changes(), self._attributes.get("_parameters", ())
        pruned = (key for key in found if f"{key}_orig" in weights and torch.is_tensor(found[key]))
        return found | {key: found[key].detach() for key in pruned}


class FunctionAttributes(Named):
    """FunctionAttributes watches a function of the script's. Few of those have any attribute."""

    def has_changed(self) -> bool:
        return bool(self.value.__dict__ or self.noted) and super().has_changed()


class ClassAttributes(Named):
    """ClassAttributes watches a class of the script's."""

    def now(self) -> Mapping[Any, Any]:
        return dict(vars(self.value))

    def put_back(self, key: Any, value: Any) -> None:
        delattr(self.value, key) if value is Absent else setattr(self.value, key, value)


class Closure(Named):
    """A Closure watches one variable that functions share with the function that made them."""

    def now(self) -> Mapping[Any, Any]:
        try:
            return {"value": self.value.cell_contents}
        except ValueError:
            return {}

    def put_back(self, key: Any, value: Any) -> None:
        if value is not Absent:
            self.value.cell_contents = value

    def label(self, key: Any) -> str:
        return ""


class Variables(Named):
    """Variables watches a module's globals, or the locals of a function that is running."""

    def __init__(self, value: dict[str, Any] | types.FrameType) -> None:
        super().__init__(value, lambda name: str(name).isidentifier() and name[:2] != "__")
        self.made: dict[str, object] = {}
        """This has the numbers that the loop's new variables held when the batches began."""

    def note_what_is_made(self) -> None:
        new = {name: each for name, each in self.now().items() if name not in self.noted}
        self.made = {name: each for name, each in new.items() if _is_a_number(each)}

    def beginning(self, key: Any) -> object:
        return self.made.get(key, super().beginning(key))

    def now(self) -> Mapping[Any, Any]:
        if isinstance(self.value, dict):
            return self.value
        found = dict(snapshot := self.value.f_locals)
        # Until Python 3.13, the frame keeps this copy, and with it a step's tensors on the GPU.
        if sys.version_info < (3, 13) and hasattr(self, "noted"):
            for name, each in found.items():
                if each is not self.noted.get(name, Absent):
                    del snapshot[name]
        return found

    def has_changed(self) -> bool:
        # Reading a function's locals costs as much as finding their changes.
        return not isinstance(self.value, dict) or super().has_changed()

    def put_back(self, key: Any, value: Any) -> None:
        if isinstance(self.value, dict):
            assign(self.value, key, value)
        elif value is not Absent:
            self.value.f_locals[key] = value
            if sys.version_info < (3, 13):
                ctypes.pythonapi.PyFrame_LocalsToFast(ctypes.py_object(self.value), ctypes.c_int(0))


def _is_a_number(value: object) -> bool:
    return type(value) in (int, float, bool) and value == value


def _has_a_graph(value: Any) -> bool:
    """Return whether this is a tensor with a graph, or a model's output that holds one."""
    is_an_output = issubclass(type(value), OrderedDict) and dict.__len__(value) < _MOST_OUTPUTS
    parts = dict.values(value) if is_an_output else [value]
    return any(issubclass(type(each), torch.Tensor) and each.grad_fn for each in parts)


def _is_same(value: object, noted: object) -> bool:
    if type(noted) is _Result:
        return value is not None and value is noted.reference()
    is_alike = type(value) is type(noted) and type(value) in ownership.SCALARS
    return value is noted or (is_alike and value == noted)


def assign(names: dict[Any, Any], key: Any, value: Any) -> None:
    if value is Absent:
        names.pop(key, None)
    else:
        names[key] = value
