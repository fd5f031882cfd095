"""This module finds every changeable object that can be reached when a training begins.

It wraps each in a holder, which remembers the object's initial contents.
"""

import functools
import io
import logging
import sys
import types
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import torch

from spotwake_trainer.resumable.sharded.detection import weights_of
from spotwake_trainer.resumable.state import ownership, secret_texts
from spotwake_trainer.resumable.state.addresses import Addresses
from spotwake_trainer.resumable.state.holders.arrays import Numbers, Table, is_dense
from spotwake_trainer.resumable.state.holders.base import Holder
from spotwake_trainer.resumable.state.holders.containers import Elements, Items
from spotwake_trainer.resumable.state.holders.named import (
    ClassAttributes,
    Closure,
    FunctionAttributes,
    Layer,
    Named,
    Variables,
)
from spotwake_trainer.resumable.state.holders.stores import (
    QUEUES,
    Cache,
    Queued,
    is_the_scripts_cache,
)
from spotwake_trainer.resumable.state.holders.streams import MemoryFile, Position, RandomGenerator
from spotwake_trainer.resumable.state.holders.structure import HOOKS, Groups, Hooks
from spotwake_trainer.resumable.state.stack import is_a_function, running_functions

# A check for changes compares this many items of a container. Those inside it share that number.
_BUDGET, _LEAST_BUDGET = 32768, 16
# Only a sample of a longer container is walked. The limit for tensors fits a model's state dict.
_MOST_ENTERED, _MOST_ENTERED_TENSORS, _SAMPLED = 256, 1024, 16
# Comparing an item that is an object reads far more memory than comparing a number does.
_BUDGET_FOR_AN_OBJECT = 16
_MOST_HOLDERS = 100_000
# The script's objects are looked for this far inside a library's.
_DEEPEST, _MOST_PASSED, _MOST_PASSED_ITEMS = 7, 5000, 32
_NOT_ENTERED = ("spotwake_trainer", "wandb", "mlflow", "threading", "multiprocessing")
_MEMBERS = ("_parameters", "_buffers", "_modules")
_CLOSED = (io.IOBase, logging.Logger, types.FrameType, types.TracebackType, BaseException)


@dataclass(frozen=True)
class _Way:
    """A _Way has the context that an object inherits from the path by which the walk reached it."""

    budget: int = _BUDGET
    depth_in_a_library: int = 0
    is_in_a_data_set: bool = False
    sample_of: Holder | None = None

    def into_a_library(self) -> "_Way":
        return replace(self, depth_in_a_library=self.depth_in_a_library + 1)


class Walk:
    """A Walk makes a holder for all that the roots and the script's functions and modules reach."""

    def __init__(
        self, roots: Mapping[str, object], saved_elsewhere: Iterable[object], with_structure: bool
    ) -> None:
        self.found, self._with_structure = Addresses(), with_structure
        self._elsewhere: dict[int, object] = {}
        self._passed: dict[int, Holder] = {}
        # The script's own references come first, since a library's can differ between attempts.
        self._queues = [deque[tuple[Holder, str, Any, _Way]]() for _ in range(3)]
        self._optimizers: list[torch.optim.Optimizer] = []
        for each in saved_elsewhere:
            self._leave_alone(each)
        for name, root in roots.items():
            self._reach(self.found.top, name, root, _Way())
        for name, frame in running_functions().items():
            self._reach_globals(frame.f_globals)
            if is_a_function(frame):
                self._enter_named(self._add(self.found.top, name, Variables(frame), _Way()), _Way())
        for number, optimizer in enumerate(self._optimizers):
            self._reach(
                self.found.top, f"the weights of optimizer {number}", weights_of(optimizer), _Way()
            )
            if with_structure:
                label = f"the groups of optimizer {number}"
                self.found.watched.append(_as_a_child(self.found.top, label, Groups(optimizer)))
        self._visit_all()
        # A module that only functions import is in nobody's globals.
        for name in sorted(filter(ownership.is_the_scripts, list(sys.modules))):
            self.enter_a_module(ownership.attributes_of(sys.modules.get(name)))
        for weight in (each for optimizer in self._optimizers for each in weights_of(optimizer)):
            if weight.requires_grad and isinstance(found := self.found.find(weight), Numbers):
                found.is_known_to_change = True
        self.found.structure.note()

    def enter_a_module(self, names: dict[str, Any]) -> None:
        """Add what can be reached from a module's globals."""
        self._reach_globals(names)
        self._visit_all()

    def _visit_all(self) -> None:
        while queue := next(filter(None, self._queues), None):
            # An object that cannot be read, such as a proxy, must not end the training.
            with suppress(Exception):
                self._visit(*queue.popleft())

    def _leave_alone(self, value: object) -> None:
        if id(value) in self._elsewhere:
            return
        self._elsewhere[id(value)] = value
        if isinstance(value, torch.nn.Module):
            for module in value.modules():
                unsaved = module._non_persistent_buffers_set
                buffers = [each for name, each in module._buffers.items() if name not in unsaved]
                saved = (module, *module._parameters.values(), *buffers)
                self._elsewhere.update(zip(map(id, saved), saved, strict=True))
        elif not isinstance(value, torch.Tensor):
            if isinstance(value, torch.optim.Optimizer):
                self._optimizers.append(value)
            # A wrapper, such as Accelerate's of an optimizer, saves the object inside it. A
            # scheduler does not save its optimizer.
            saves_an_optimizer = not hasattr(value, "get_last_lr")
            for inner in ownership.attributes_of(value).values():
                is_apart = isinstance(inner, torch.nn.Module) or (
                    isinstance(inner, torch.optim.Optimizer) and not saves_an_optimizer
                )
                if ownership.has_a_state_dict(type(inner)) and not is_apart:
                    self._leave_alone(inner)

    def _reach(self, parent: Holder, label: str, value: Any, way: _Way) -> None:
        if type(value) not in ownership.SCALARS and not ownership.is_immutable(type(value)):  # type: ignore[arg-type]
            turn = 2 if way.sample_of else bool(way.depth_in_a_library)
            self._queues[turn].append((parent, label, value, way))

    def _reach_globals(self, names: dict[str, Any]) -> None:
        if id(names) not in self.found.by_id:
            holder = self._add(self.found.top, str(names.get("__name__")), Variables(names), _Way())
            self._enter_named(holder, _Way())

    def _add(self, parent: Holder, label: str, holder: Any, way: _Way) -> Any:
        holder.is_in_a_data_set, holder.sample_of = way.is_in_a_data_set, way.sample_of
        by_id = self._passed if way.depth_in_a_library else self.found.by_id
        by_id.setdefault(id(holder.value), _as_a_child(parent, label, holder))
        if type(holder) is not Holder:
            self.found.watched.append(holder)
        return holder

    def _add_structure(self, parent: Holder, label: str, holder: Holder, **how: bool) -> None:
        self.found.by_id.setdefault(id(holder.value), _as_a_child(parent, label, holder))
        self.found.structure.add(holder, **how)

    def _visit(self, parent: Holder, label: str, value: Any, way: _Way) -> None:
        kind = type(value)
        if way.depth_in_a_library and ownership.is_the_users(value):
            way = replace(way, depth_in_a_library=0)
        passed = self._passed if way.depth_in_a_library else {}
        if known := self.found.by_id.get(id(value)) or passed.get(id(value)):
            parent.children[label] = known
            return
        if len(self.found.by_id) - len(self.found.structure.holders) > _MOST_HOLDERS:
            return
        if issubclass(kind, ownership.READERS):
            way = replace(way, is_in_a_data_set=True)
        elif way.depth_in_a_library and issubclass(kind, torch.nn.Module):
            return  # it is the library's own
        elif issubclass(kind, torch.nn.Module | type | types.FunctionType):
            way = _Way(sample_of=way.sample_of)

        def add(holder: Any) -> Any:
            return self._add(parent, label, holder, way)

        is_left_alone = id(value) in self._elsewhere and not issubclass(kind, torch.nn.Module)
        is_ours = ownership.package_of(kind) in _NOT_ENTERED
        if issubclass(kind, torch.Tensor):
            if not way.depth_in_a_library:
                self._visit_tensor(value, add, way, is_left_alone)
        elif kind is io.StringIO and not way.depth_in_a_library:
            add(MemoryFile(value))
        elif is_ours or issubclass(kind, _CLOSED) or (is_left_alone and kind is dict):
            add(Holder(value))
        elif way.depth_in_a_library or is_left_alone:
            if way.depth_in_a_library < _DEEPEST and len(self._passed) < _MOST_PASSED:
                self._pass_through(add(Holder(value)), way)
        elif issubclass(kind, types.ModuleType):
            if ownership.is_the_scripts((names := ownership.attributes_of(value)).get("__name__")):
                self._reach_globals(names)
        elif issubclass(kind, ownership.CONTAINERS):
            self._visit_container(value, add, way)
        elif ownership.is_an_array(kind):
            add(Numbers(value, way.budget) if value.flags.writeable else Holder(value))
        elif ownership.is_a_generator(kind):
            add(Holder(value) if ownership.is_a_global_generator(value) else RandomGenerator(value))
        elif ownership.package_of(kind) == "pandas" and hasattr(kind, "iloc"):
            add(Table(value))
        elif kind is types.CellType:
            self._enter_named(add(Closure(value)), way)
        elif issubclass(kind, (*ownership.CODE, staticmethod, classmethod, property)):
            self._visit_code(value, add, way)
        else:
            self._visit_object(value, add, way)
            if issubclass(kind, QUEUES) or is_the_scripts_cache(value):
                self._enter_store(self.found.by_id[id(value)], way)

    def _enter_store(self, parent: Holder, way: _Way) -> None:
        is_a_queue = isinstance(parent.value, QUEUES)
        holder = Queued(parent.value) if is_a_queue else Cache(parent.value)
        # A function's cache can hold a data set.
        way = replace(way, is_in_a_data_set=way.is_in_a_data_set or not is_a_queue)
        self._reach(
            self._add(parent, "'s contents", holder, way), "", tuple(holder.contents()), way
        )

    def _visit_tensor(self, tensor: Any, add: Any, way: _Way, is_left_alone: bool) -> None:
        is_a_weight = isinstance(tensor, torch.nn.Parameter)
        if is_left_alone or torch.nn.parameter.is_lazy(tensor):
            holder = add(Holder(tensor))
        else:
            # A model has many weights, and training changes all numbers of one, or none.
            holder = add(Numbers(tensor, _LEAST_BUDGET if is_a_weight else way.budget))
        if not way.sample_of:
            if is_a_weight:
                self.found.weights.append(holder)
                if self._with_structure:
                    self._add_structure(holder, "", Hooks(tensor))
            if is_dense(tensor):
                self.found.by_storage.setdefault(tensor.untyped_storage().data_ptr(), holder)

    def _visit_container(self, value: Any, add: Any, way: _Way) -> None:
        holder: Holder
        first = next(iter(dict.values(value) if isinstance(value, dict) else value), None)
        budget = way.budget
        if type(first) not in (int, float, bool):
            budget = max(budget // _BUDGET_FOR_AN_OBJECT, _LEAST_BUDGET)
        if isinstance(value, dict):
            holder = add(Items(value, budget))
        else:
            is_fixed = isinstance(value, tuple | frozenset)
            holder = add(Holder(value) if is_fixed else Elements(value, budget))
        if ownership.is_the_scripts(type(value).__module__) and not isinstance(value, tuple):
            self._reach(holder, ".__dict__", ownership.attributes_of(value), way)
        if not isinstance(value, dict | list | tuple | deque):
            return
        stride = 1
        most = _MOST_ENTERED_TENSORS if issubclass(type(first), torch.Tensor) else _MOST_ENTERED
        if len(value) > min(most, way.budget):
            stride = len(value) // _SAMPLED | 1
            way = replace(way, sample_of=way.sample_of or holder)
        way = replace(way, budget=max(way.budget // max(len(value), 1), _LEAST_BUDGET))
        for label, item in _items_of(value, stride):
            self._reach(holder, label, item, way)

    def _visit_code(self, value: Any, add: Any, way: _Way) -> None:
        """Follow a class or a function to the state that it keeps."""
        is_code = isinstance(value, type | types.FunctionType)
        if not (is_code and ownership.is_the_users(value)):
            holder = add(Holder(value))
            parts = ("__self__", "__func__", "func", "args", "keywords", "fget", "__wrapped__")
            for name in () if isinstance(value, type | types.BuiltinFunctionType) else parts:
                self._reach(holder, f".{name}", getattr(value, name, None), way)
            return
        holder_kind = ClassAttributes if isinstance(value, type) else FunctionAttributes
        holder = add(holder_kind(value, lambda name: not name.startswith(("__", "_abc_"))))
        self._enter_named(holder, way, passes_the_rest=False)
        if isinstance(value, type):
            self._reach(holder, ".__bases__", value.__bases__, way)
            for name, member in vars(value).items():
                if isinstance(member, types.FunctionType):
                    self._reach(holder, f".{name}", member, way)
            return
        self._reach_globals(value.__globals__)
        for name in ("__defaults__", "__kwdefaults__", "__wrapped__"):
            self._reach(holder, f".{name}", getattr(value, name, None), way)
        for name, cell in zip(value.__code__.co_freevars, value.__closure__ or (), strict=True):
            self._reach(holder, f".{name}", cell, way)

    def _visit_object(self, value: Any, add: Any, way: _Way) -> None:
        kind = type(value)
        is_an_iterator = hasattr(kind, "__next__") and not ownership.is_the_scripts(kind.__module__)
        if is_an_iterator and not ownership.is_the_helpers_loop(value):
            add(Position(value))
            return
        if not (is_watched := ownership.watched_attributes(value)):
            self._pass_through(add(Holder(value)), way)
            return
        holder_kind = Layer if isinstance(value, torch.nn.Module) else Named
        holder = add(holder_kind(value, is_watched))
        self._enter_named(holder, way)
        if ownership.is_the_scripts(kind.__module__):
            self._reach(holder, ".__class__", kind, way)
        if isinstance(value, torch.optim.Optimizer):
            self._optimizers.append(value)
        if isinstance(value, torch.nn.Module):
            self._enter_module(holder, way)

    def _enter_module(self, holder: Holder, way: _Way) -> None:
        module = holder.value
        is_saved, unsaved = id(module) in self._elsewhere, module._non_persistent_buffers_set
        with_structure = self._with_structure and not way.sample_of
        for part in _MEMBERS:
            members, label = vars(module)[part], f".{part}"
            for name, member in members.items():
                self._reach(holder, f".{name}", member, replace(way, budget=_BUDGET // 64))
            if not isinstance(members, dict):  # as in a TorchScript module
                continue
            if not is_saved:
                if members:
                    self._add(holder, label, Items(members, _BUDGET), way)
                elif with_structure:
                    self._add_structure(holder, label, Items(members, _BUDGET))
            elif part == "_buffers":
                # A state_dict has the persistent buffers, whatever is assigned to them.
                saved = (members.keys() - unsaved) if with_structure else None
                test = unsaved.__contains__ if saved is None else _all_but(saved)
                if unsaved:
                    self._add(holder, label, Items(members, _BUDGET, test), way)
                elif with_structure:
                    self._add_structure(holder, label, Items(members, _BUDGET, test))
            elif with_structure:
                self._add_structure(holder, label, Items(members, _BUDGET), has_members=True)
        if with_structure:
            self._add_structure(holder, "._non_persistent_buffers_set", Elements(unsaved, _BUDGET))
            for part in vars(module).keys() & HOOKS:
                self._add_structure(holder, f".{part}", hooks := Hooks(vars(module)[part]))
                self._pass_through(hooks, way)

    def _enter_named(self, holder: Named, way: _Way, passes_the_rest: bool = True) -> None:
        for name, value in holder.noted.items():
            if holder.is_watched(name):
                self._reach(holder, holder.label(name), value, way)
            elif passes_the_rest and not isinstance(holder, Variables):
                is_empty = isinstance(value, dict | set) and not value
                if not is_empty and name not in _MEMBERS:
                    self._reach(holder, holder.label(name), value, way.into_a_library())

    def _pass_through(self, holder: Holder, way: _Way) -> None:
        """Look for the script's objects inside a library's, without watching the library's."""
        value, way = holder.value, way.into_a_library()
        inner: Iterable[tuple[str, Any]]
        if issubclass(kind := type(value), dict | list | tuple):
            items = list(
                islice(dict.values(value) if isinstance(value, dict) else value, _MOST_PASSED_ITEMS)
            )
            inner = [(f"[{number}]", item) for number, item in enumerate(items)]
        elif kind is types.MethodType:
            inner = [(".__self__", value.__self__)]
        elif kind is functools.partial:
            inner = [(f".{name}", getattr(value, name)) for name in ("func", "args", "keywords")]
        elif issubclass(kind, types.ModuleType | type | types.FunctionType):
            inner = []
        else:
            inner = [(f".{name}", each) for name, each in ownership.attributes_of(value).items()]
        for label, item in inner:
            self._reach(holder, label, item, way)


def _as_a_child(parent: Holder, label: str, holder: Holder) -> Holder:
    holder.address, parent.children[label] = (*parent.address, label), holder
    return holder


def _all_but(names: set[str]) -> Callable[[str], bool]:
    return lambda name: name not in names


def _items_of(container: Any, stride: int) -> Iterator[tuple[str, Any]]:
    pairs = dict.items(container) if isinstance(container, dict) else enumerate(container)
    for number, (key, item) in enumerate(list(islice(pairs, 0, None, stride))):
        if type(item) not in ownership.SCALARS:
            # A large number is likely an object's id, which the next attempt does not share.
            is_stable = type(key) is int and abs(key) < 2**40
            is_stable = is_stable or (type(key) is str and not secret_texts.holds_one(key))
            yield f"[{key!r}]" if is_stable else f"[#{number}]", item
