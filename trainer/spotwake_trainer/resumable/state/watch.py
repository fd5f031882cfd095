"""A `Watch` records the state that a training begins with, and stores what later differs."""

import math
import sys
import types
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import torch

from spotwake_trainer.resumable.progress import warn
from spotwake_trainer.resumable.state import ownership, pickling, process_values, putting_back
from spotwake_trainer.resumable.state.changes import (
    Change,
    Changes,
    closed,
    copied,
    listed,
    opened,
    unstored_in,
)
from spotwake_trainer.resumable.state.close_look import CloseLook
from spotwake_trainer.resumable.state.holders.arrays import Numbers
from spotwake_trainer.resumable.state.holders.base import WHOLE, Address, Holder
from spotwake_trainer.resumable.state.holders.containers import Elements, Items
from spotwake_trainer.resumable.state.holders.imports import Imports
from spotwake_trainer.resumable.state.holders.named import Named, Variables
from spotwake_trainer.resumable.state.holders.streams import RandomGenerator
from spotwake_trainer.resumable.state.pickling import Limit
from spotwake_trainer.resumable.state.stack import running_functions
from spotwake_trainer.resumable.state.unpickling import Reader
from spotwake_trainer.resumable.state.walk import Walk

__all__ = ["Changes", "Watch", "unstored_in"]

_USUAL = Limit(objects=2_000_000, tensor_bytes=math.inf)
# What a data set gathers is mostly a cache, and a variable that the loop makes is mostly its data.
_IN_A_DATA_SET = Limit(objects=200_000, tensor_bytes=64 * 1024**2)
_A_DATA_SETS_ARRAY = Limit(objects=200_000, tensor_bytes=1024**3)
_MADE_BY_THE_LOOP = Limit(objects=200_000, tensor_bytes=math.inf)
_SMALL_OBJECTS, _SMALL_BYTES = 50_000, 16 * 1024**2


class Watch:
    """A Watch tracks changes to all state that can be reached from `roots` and from the script.

    Make it when training begins, before anything that it watches is restored. It leaves to the
    caller the objects in `saved_elsewhere`, and of a module there the tensors in its state_dict.
    `named` returns objects that the caller restores and replaces, which a variable may refer to.
    `with_structure` also watches the layers, hooks and groups of the objects in `saved_elsewhere`.
    The caller must then load an object whose structure had changed only after `put_back`.
    """

    def __init__(
        self,
        roots: Mapping[str, object],
        saved_elsewhere: Iterable[object] = (),
        named: Callable[[], Mapping[str, object]] = dict,
        *,
        with_structure: bool = False,
    ) -> None:
        ownership.adopt(vars(sys.modules["__main__"]))
        self._walk = Walk(roots, saved_elsewhere, with_structure)
        self._found, self._named, self._frames = self._walk.found, named, running_functions()
        self._close_look = CloseLook()
        self._close_look.add(self._found.watched)
        self._weights = [each.value for each in self._found.weights]
        self._were_trained = [each.requires_grad for each in self._weights]
        self._later_frames: list[Holder] = []
        self._too_long: dict[tuple[Address, bool], int] = {}
        self._imports = self._found.top.children["the imports"] = Imports(self._enter_a_module)
        self._imports.address = ("the imports",)

    def _enter_a_module(self, names: dict[str, Any]) -> None:
        count = len(self._found.watched)
        self._walk.enter_a_module(names)
        self._close_look.add(self._found.watched[count:])
        self._weights += (new := [each.value for each in self._found.weights[len(self._weights) :]])
        self._were_trained += [each.requires_grad for each in new]

    def follow_the_stack(self) -> None:
        """Also watch the locals of script functions on the stack that began after this Watch."""
        self.leave_the_stack()
        for name, frame in running_functions().items():
            if self._frames.get(name) is not frame and frame.f_locals is not frame.f_globals:
                holder = Variables(frame)
                holder.address, holder.noted = (name,), _scalar_arguments(frame, holder.noted)
                self._later_frames.append(self._found.top.children.setdefault(name, holder))
        for each in self._variables():
            each.note_what_is_made()

    def leave_the_stack(self) -> None:
        """Stop watching what `follow_the_stack` has added."""
        for holder in self._later_frames:
            self._found.top.children.pop(holder.address[0], None)
        self._later_frames = []
        for each in self._variables():
            each.made = {}

    def _variables(self) -> list[Variables]:
        return [each for each in self._found.top.children.values() if isinstance(each, Variables)]

    def look_closely(self, *, is_the_last: bool) -> None:
        """Compare large values in full, if it is time to. Call this between any two steps."""
        self._close_look.mark_the_changed(now=is_the_last)

    def changes(self, *, small: bool = False) -> Changes:
        """Return what has changed. Its tensors are the script's own, so copy them at once.

        With `small`, return a copy of only the small values.
        """
        writer, changed = pickling.Writer(self._found, self._named()), self._changed()
        for holder in changed:
            holder.is_known_to_change = True
        if small:
            # Float tensors go last, so that a model's copy leaves room for the data's order.
            changed.sort(
                key=lambda each: torch.is_tensor(each.value) and each.value.is_floating_point()
            )
            # Code that runs a second time draws again, which only a stored state can undo.
            generators = (each for each in self._found.watched if type(each) is RandomGenerator)
            changed += [
                each for each in generators if not (each.is_known_to_change or each.sample_of)
            ]
        found = [each for holder in changed for each in self._stored(writer, holder, small)]
        changes = closed(found, self._switched_weights(), writer.pickles, writer.tensors)
        return copied(changes) if small else changes

    def put_back(
        self,
        changes: Changes,
        *,
        on_purpose: bool = False,
        last: bool = True,
        larger: Changes | None = None,
    ) -> None:
        """Give every value what it had at the save. This can be done more than once.

        With `on_purpose`, a value that begins differently in this run is one of its settings, and
        stays. With `last`, a warning names what could not be put back. If `changes` has only the
        small values, the others come from `larger`.
        """
        if not changes:
            return
        found, switched, _ = opened(changes)
        putting_back.undo_all_but(found, self._changed())
        if last and not on_purpose:
            putting_back.undo_the_building(found, self._found.structure.holders)
        if larger:
            left_out = {(each.address, each.key) for each in found if each.number is None}
            later = [each for each in opened(larger)[0] if (each.address, each.key) in left_out]
            self._load(later, larger, on_purpose)
        lost = self._load(found, changes, on_purpose)
        putting_back.undo_the_copies(found, self._changed())
        trained = dict(switched)
        for holder, was in zip(self._found.weights, self._were_trained, strict=True):
            if holder.value.requires_grad != (wanted := trained.get(holder.address, was)):
                holder.value.requires_grad_(wanted)
        if lost and last and not on_purpose:
            warn(
                f"Training had changed what cannot be restored: {listed(lost)}. If the result "
                "depends on that, keep it as numbers, text or tensors"
            )

    def _load(self, found: list[Change], changes: Changes, on_purpose: bool) -> list[Change]:
        reader = Reader(self._found, self._named(), opened(changes)[2], changes["tensors"])
        return putting_back.load(found, reader, self._found, on_purpose)

    def _switched_weights(self) -> list[tuple[Address, bool]]:
        """Return the address and `requires_grad` of each weight that was frozen or unfrozen."""
        if (now := [each.requires_grad for each in self._weights]) == self._were_trained:
            return []
        weights = zip(self._found.weights, now, self._were_trained, strict=True)
        return [
            (holder.address, is_trained) for holder, is_trained, was in weights if is_trained != was
        ]

    def _changed(self) -> list[Holder]:
        changed: dict[int, Holder] = {}
        structure = self._found.structure
        rare = structure.holders if structure.may_have_changed() else []
        # The imports come first, since other changes have their addresses in those modules.
        for holder in (self._imports, *self._found.watched, *self._later_frames, *rare):
            if holder.is_known_to_change or holder.has_changed():
                if isinstance(whole := holder.sample_of, Items | Elements):
                    whole.is_replaced = whole.is_known_to_change = True
                    changed[id(whole)] = whole
                elif not whole:
                    changed[id(holder)] = holder
        return list(changed.values())

    def _stored(self, writer: pickling.Writer, holder: Holder, small: bool) -> Iterator[Change]:
        # Finding a container too large is slow, so that is done only once until it shrinks.
        longest = self._too_long.get((holder.address, small), math.inf)
        if _length(holder) >= min(longest, 10 * _SMALL_OBJECTS if small else math.inf):
            obstacle = None if small else pickling.TOO_MUCH
            yield Change(holder.address, WHOLE, _name_of(holder, WHOLE), None, obstacle=obstacle)
            return
        for key, value in holder.changes().items():
            change = Change(holder.address, key, _name_of(holder, key), holder.beginning(key))
            if isinstance(holder, Named) and key in holder.noted:
                holder.known_keys.add(key)
            change.is_new = isinstance(holder, Variables) and key not in holder.noted
            limit = _MADE_BY_THE_LOOP if change.is_new else _USUAL
            if small:
                limit = Limit(_SMALL_OBJECTS, _SMALL_BYTES - writer.tensor_bytes)
            elif holder.is_in_a_data_set:
                limit = _A_DATA_SETS_ARRAY if isinstance(holder, Numbers) else _IN_A_DATA_SET
            try:
                first = len(writer.tensors)
                change.number = writer.add(value, limit, is_contents=key is WHOLE)
                change.tensors = range(first, len(writer.tensors))
                change.age = None if key is WHOLE else process_values.age_of(value)
            except pickling.CannotStoreError as error:
                if isinstance(error, pickling.TooLargeError) and key is WHOLE:
                    self._too_long[holder.address, small] = _length(holder)
                # Scripts use such variables as `file` and `figure` again and again.
                is_reused = isinstance(holder, Variables) and holder.noted.get(key, 0) is not None
                if not (small or (is_reused and isinstance(error, pickling.NotStateError))):
                    change.obstacle = str(error)
            yield change


def _name_of(holder: Holder, key: Any) -> str:
    return "".join((*holder.address, holder.label(key))).removeprefix("__main__.")


def _length(holder: Holder) -> int:
    return len(holder.value) if isinstance(holder, Items | Elements) else 0


def _scalar_arguments(frame: types.FrameType, variables: dict[str, Any]) -> dict[str, Any]:
    names = frame.f_code.co_varnames[: frame.f_code.co_argcount + frame.f_code.co_kwonlyargcount]
    return {n: v for n, v in variables.items() if n in names and type(v) in ownership.SCALARS}
