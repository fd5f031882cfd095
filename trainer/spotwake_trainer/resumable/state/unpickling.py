"""This module loads the values that `pickling` has stored."""

import importlib
import io
import pickle
import weakref
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Mapping
from itertools import islice
from typing import Any

import torch

from spotwake_trainer.resumable import devices
from spotwake_trainer.resumable.state import ownership, secret_texts
from spotwake_trainer.resumable.state.addresses import Addresses
from spotwake_trainer.resumable.state.holders.base import Absent

_DEEPEST = 6
_OF_A_TENSOR = ("dtype", "device", "layout", "requires_grad")


class Reader:
    """A Reader loads the values that a Writer has stored. Each is a new copy."""

    def __init__(
        self,
        found: Addresses,
        named: Mapping[str, object],
        pickles: list[bytes],
        tensors: list[torch.Tensor],
    ) -> None:
        self._found, self._named, self._pickles, self._tensors = found, named, pickles, tensors
        self._values: dict[int, tuple[Any, dict[int, Any]]] = {}
        self._made: dict[tuple[str, int], Any] = {}
        self._newest: set[int] = set()
        """These are the ids of the objects that were created by loading the latest value."""
        self._kept: dict[int, Any] = {}
        """This maps a saved object's id to the script's equal object, which is used instead."""
        self._kept_ids: set[int] = set()

    def value(self, number: int) -> Any:
        if number not in self._values:
            made = len(self._made)
            unpickler = _Unpickler(io.BytesIO(self._pickles[number]), self._find)
            self._values[number] = unpickler.load(), (memo := unpickler.memo.copy())
            self._newest = set(map(id, [*memo.values(), *islice(self._made.values(), made, None)]))
        return self._values[number][0]

    def keep_if_equal(self, saved: object, present: object) -> bool:
        """Return whether `present` equals `saved`, the latest value loaded, and so can be kept.

        Later values that shared a part of the saved object then get that part of the present one.
        """
        pairs: dict[int, object] = {}
        if not self._is_equal(saved, present, pairs, _DEEPEST):
            return False
        if len(ids := set(map(id, pairs.values())) - self._kept_ids) < len(pairs):
            return False  # two saved objects would become one
        self._kept |= pairs
        self._kept_ids |= ids
        return True

    def _is_equal(self, saved: Any, present: Any, pairs: dict[int, object], depth: int) -> bool:
        if saved is present or (kind := type(saved)) is not type(present):
            return saved is present
        if ownership.is_immutable(kind):  # type: ignore[arg-type]
            return bool(saved == present) or repr(saved) == repr(present) == "nan"
        if kind is not tuple:
            is_new = id(saved) in self._newest and not self._found.find(present)
            if not (depth > 0 and is_new and pairs.setdefault(id(saved), present) is present):
                return False
        if kind is torch.Tensor:
            is_alike = all(getattr(saved, each) == getattr(present, each) for each in _OF_A_TENSOR)
            return is_alike and not saved.is_sparse and saved.equal(present)
        if kind in (dict, OrderedDict, defaultdict, Counter):
            saved, present = list(saved.items()), list(present.items())
        elif kind not in (list, tuple, deque):
            return False
        return len(saved) == len(present) and all(
            self._is_equal(*pair, pairs, depth - 1) for pair in zip(saved, present, strict=True)
        )

    def _find(self, reference: tuple[Any, ...]) -> Any:
        value = self._resolve(reference)
        return self._kept.get(id(value), value)

    def _resolve(self, reference: tuple[Any, ...]) -> Any:
        match reference:
            case ("absent",):
                return Absent
            case "text", hidden:
                return secret_texts.revealed(hidden)
            case "object", address:
                return self._found.at(address).value
            case "named", name:
                return self._named[name]
            case "shared", number, place:
                self.value(number)
                return self._values[number][1][place]
            case "module", name:
                return importlib.import_module(name)
            case "weak", target:
                return weakref.ref(target)
            case "view", address, shape, strides, offset:
                base = self._found.at(address).value.detach()
                return base.as_strided(shape, strides, base.storage_offset() + offset)
        if reference[:2] not in self._made:
            self._made[reference[:2]] = self._make(*reference)
        return self._made[reference[:2]]

    def _make(self, kind: str, number: int, *details: Any) -> Any:
        if kind == "numbers":
            return pickle.loads(details[0])
        if kind == "array":
            return self._tensors[number].clone().numpy().view(details[0]).reshape(details[1])
        gpu, requires_grad, is_a_weight = details
        tensor = self._tensors[number].to(devices.device_for(gpu), copy=True)
        if is_a_weight:
            return torch.nn.Parameter(tensor, requires_grad)
        return tensor.requires_grad_(requires_grad)


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: io.BytesIO, resolve: Any) -> None:
        super().__init__(file)
        self._resolve = resolve

    def persistent_load(self, reference: Any) -> Any:
        return self._resolve(reference)
