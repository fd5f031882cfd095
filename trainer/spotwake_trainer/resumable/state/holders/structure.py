"""These holders watch how a model and its optimizer are built, which no `state_dict` says.

A training may add or replace layers, prune them, add hooks, or give the optimizer more weights.
"""

import operator
from collections import OrderedDict
from itertools import chain
from typing import Any

import torch

from spotwake_trainer.resumable.state.holders.base import WHOLE, Fingerprinted, Holder

HOOKS = (
    "_forward_hooks",
    "_forward_hooks_always_called",
    "_forward_hooks_with_kwargs",
    "_forward_pre_hooks",
    "_forward_pre_hooks_with_kwargs",
)


class Hooks(Fingerprinted):
    """Hooks watches for hooks that are added to one of a module's dicts, or to a weight."""

    noted: list[int]

    def fingerprint(self) -> list[int]:
        return list(self._hooks())

    def changes(self) -> dict[Any, Any]:
        return {WHOLE: self._added()}

    def put_back(self, key: Any, value: Any) -> None:
        # Code that runs a second time has added the hooks again, and has their new handles.
        if len(added := self._added()) == len(value):
            return
        if torch.is_tensor(self.value) and self.value._backward_hooks is None:
            self.value._backward_hooks = OrderedDict()
        for number in added:
            del self._hooks()[number]
        self._hooks().update(value)
        handles = torch.utils.hooks.RemovableHandle
        handles.next_id = max(handles.next_id, max(value, default=0) + 1)

    def label(self, key: Any) -> str:
        return "'s hooks" if torch.is_tensor(self.value) else ""

    def _hooks(self) -> Any:
        hooks = self.value._backward_hooks if torch.is_tensor(self.value) else self.value
        return {} if hooks is None else hooks

    def _added(self) -> dict[int, object]:
        return {number: hook for number, hook in self._hooks().items() if number not in self.noted}


class Groups(Fingerprinted):
    """Groups watches which weights are in each of an optimizer's groups."""

    def __init__(self, value: Any) -> None:
        super().__init__(value)
        # The ids in the fingerprint must not become other weights'.
        self._first_weights = [list(group["params"]) for group in value.param_groups]

    def fingerprint(self) -> object:
        return [list(map(id, group["params"])) for group in self.value.param_groups]

    def changes(self) -> dict[Any, Any]:
        return {WHOLE: [dict(group) for group in self.value.param_groups]}

    def put_back(self, key: Any, value: Any) -> None:
        groups = self.value.param_groups
        for group, saved in zip(groups, value, strict=False):
            group["params"] = saved["params"]
        groups[len(value) :] = []
        groups += value[len(groups) :]


class Structure:
    """A Structure has thousands of holders that hardly ever change, and compares all in one go."""

    def __init__(self) -> None:
        self.holders: list[Holder] = []
        self._empty: list[Any] = []
        """Nine containers in ten begin empty, and `any` checks those three times as fast."""
        self._sized: list[Any] = []
        self._members: list[dict[str, object]] = []
        self._weights: list[torch.Tensor] = []
        self._noted: tuple[list[object], list[object]] = [], []

    def add(self, holder: Holder, *, has_members: bool = False) -> None:
        """Watch a container's length, and with `has_members` the identity of its values too."""
        self.holders.append(holder)
        if torch.is_tensor(holder.value):
            self._weights.append(holder.value)
        elif not holder.value:
            self._empty.append(holder.value)
        else:
            self._sized.append(holder.value)
            if has_members:
                self._members.append(holder.value)

    def note(self) -> None:
        self._noted = self._now()

    def may_have_changed(self) -> bool:
        lengths, members = self._now()
        is_resized = any(self._empty) or lengths != self._noted[0]
        return is_resized or not all(map(operator.is_, members, self._noted[1]))

    def _now(self) -> tuple[list[object], list[object]]:
        hooks = filter(None, map(operator.attrgetter("_backward_hooks"), self._weights))
        members = chain.from_iterable(map(dict.values, self._members))
        return list(map(len, chain(self._sized, hooks))), list(members)
