"""These holders watch dicts, lists, sets and the like."""

import itertools
import operator
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Mapping
from typing import Any

from spotwake_trainer.resumable.state import secret_texts
from spotwake_trainer.resumable.state.holders.base import WHOLE, Absent, Holder
from spotwake_trainer.resumable.state.holders.named import Named, assign

# Beyond this many changed keys, a dict is stored as one value.
_MOST_SINGLE_KEYS = 256
_MOST_SAMPLED_ITEMS = 256


class Items(Named):
    """Items watches a dict."""

    def __init__(
        self, value: Any, budget: int, is_watched: Callable[[Any], bool] = lambda _: True
    ) -> None:
        super().__init__(value, is_watched)
        self.is_sampled = len(self.noted) > budget
        self._sample = list(self.noted)[:: _stride(len(self.noted), budget)]
        self.is_replaced = False

    def now(self) -> Mapping[Any, Any]:
        if type(self.value) in (dict, OrderedDict, defaultdict, Counter):
            return self.value  # type: ignore[no-any-return]
        # A subclass may load its values only when it is asked for them.
        return dict(
            (OrderedDict if isinstance(self.value, OrderedDict) else dict).items(self.value)
        )

    def _note(self) -> dict[Any, Any]:
        return dict(self.now())

    def has_changed(self) -> bool:
        value, noted = self.value, self.noted
        if dict.__len__(value) != len(noted):
            return True
        if self.is_sampled:
            return any(dict.get(value, key, Absent) is not noted[key] for key in self._sample)
        return super().has_changed() or not all(map(operator.is_, self.now(), noted))

    def changes(self) -> dict[Any, Any]:
        now, noted = dict(self.now()), self.noted
        may_have_few = not self.is_replaced and len(now) <= len(noted) + _MOST_SINGLE_KEYS
        if may_have_few and all(type(key) in (str, int) for key in (*now, *noted)):
            kept, changed = [key for key in noted if key in now], super().changes()
            is_in_order = list(now)[: len(kept)] == kept
            has_a_secret = any(secret_texts.holds_one(str(key)) for key in changed)
            if is_in_order and len(changed) <= _MOST_SINGLE_KEYS and not has_a_secret:
                return changed
        return {WHOLE: now}

    def put_back(self, key: Any, value: Any) -> None:
        if key is not WHOLE:
            assign(self.value, key, value)
            return
        self.value.clear()
        self.is_replaced = True
        for inner_key, inner in value.items():
            self.value[inner_key] = inner

    def label(self, key: Any) -> str:
        return "" if key is WHOLE else f"[{key!r}]"


class Elements(Holder):
    """Elements watches a list, a deque, a set or one of Python's own arrays."""

    def __init__(self, value: Any, budget: int) -> None:
        super().__init__(value)
        self.noted = list(value)
        self._stride = _stride(len(value), budget)
        self._sample = self.noted[:: self._stride] if self._stride > 1 else self.noted
        self._budget, self.is_replaced, self.is_sampled = budget, False, len(value) > budget

    def has_changed(self) -> bool:
        now, noted, stride = self.value, self.noted, self._stride
        if len(now) != len(noted):
            return True
        if isinstance(now, set):
            return not now.issuperset(self._sample)
        if isinstance(now, deque):
            return not all(map(operator.is_, itertools.islice(now, self._budget), noted))
        if not isinstance(now, list):
            return list(now[::stride]) != self._sample
        return not all(map(operator.is_, now[::stride], self._sample))

    def changes(self) -> dict[Any, Any]:
        now = list(self.value)
        # Scripts shuffle their data in place, and then only its order is new.
        if now and len(now) <= len(self.noted) and not self.is_replaced:
            places = dict(zip(map(id, self.noted), itertools.count()))
            order = list(map(places.get, map(id, now)))
            if None not in order and not isinstance(self.value, set):
                return {WHOLE: (len(self.noted), order)}
        return {WHOLE: now}

    def beginning(self, key: Any) -> object:
        return len(self.noted)

    def put_back(self, key: Any, value: Any) -> None:
        if isinstance(value, tuple):
            if value[0] != len(self.noted):
                raise ValueError("it began with another length")
            value = [self.noted[place] for place in value[1]]
        else:
            self.is_replaced = True
        if isinstance(self.value, set | deque):
            self.value.clear()
        else:
            del self.value[:]
        (self.value.update if isinstance(self.value, set) else self.value.extend)(value)


def _stride(length: int, budget: int) -> int:
    return 1 if length <= budget else length // min(budget, _MOST_SAMPLED_ITEMS) | 1
