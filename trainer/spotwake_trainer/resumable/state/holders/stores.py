"""These holders watch queues and `lru_cache` functions, whose contents need special access."""

import functools
import gc
import inspect
import queue
import sys
import threading
import types
from typing import Any

from spotwake_trainer.resumable.state import ownership
from spotwake_trainer.resumable.state.holders.base import WHOLE, Fingerprinted

QUEUES = (queue.Queue, queue.SimpleQueue)
_LOCKS = ("mutex", "not_empty", "not_full", "all_tasks_done")


class Queued(Fingerprinted):
    """Queued watches a queue that the training uses as a container, such as a replay buffer.

    A queue that another thread uses belongs to that thread's work, which each attempt begins anew.
    """

    def __init__(self, value: Any) -> None:
        super().__init__(value)
        self.first = self.contents()

    def changes(self) -> dict[Any, Any]:
        return {} if is_between_threads(self.value) else {WHOLE: self.contents()}

    def put_back(self, key: Any, value: Any) -> None:
        if not is_between_threads(self.value):
            refill(self.value, value)

    def contents(self) -> list[Any]:
        return _items_in(self.value)

    def fingerprint(self) -> object:
        return list(map(id, self.contents()))


def is_between_threads(store: object) -> bool:
    """Return whether a function in another thread has this queue in a variable or an attribute."""
    for thread, innermost in sys._current_frames().items():
        frame = innermost if thread != threading.get_ident() else None
        while frame:
            names = frame.f_code.co_names
            near = [*frame.f_locals.values(), *map(frame.f_globals.get, names)]
            near += [ownership.attributes_of(each).get(name) for each in near for name in names]
            if any(each is store for each in near):
                return True
            frame = frame.f_back
    return False


def _items_in(store: Any) -> list[Any]:
    if isinstance(store, queue.Queue):
        return list(store.queue)
    if is_between_threads(store):
        return []
    # A SimpleQueue can be read only by emptying it, so it is refilled at once.
    refill(store, items := [store.get_nowait() for _ in range(store.qsize())])
    return items


def refill(store: Any, items: list[Any]) -> None:
    while not store.empty():
        store.get_nowait()
        if getattr(store, "unfinished_tasks", 0):
            store.task_done()
    for each in items:
        store.put_nowait(each)


def reduced_queue(store: Any) -> tuple[Any, ...]:
    """Tell pickle how to make a queue, whose locks it cannot store."""
    if not isinstance(store, queue.Queue):
        return type(store), (), _items_in(store), None, None, refill
    return make_a_queue, (type(store),), {k: v for k, v in vars(store).items() if k not in _LOCKS}


def make_a_queue(kind: type[queue.Queue[Any]]) -> queue.Queue[Any]:
    vars(made := kind.__new__(kind)).update(vars(queue.Queue()))
    return made


class Cache(Fingerprinted):
    """A Cache watches the results that `functools.lru_cache` keeps, which may be random draws."""

    def changes(self) -> dict[Any, Any]:
        return {WHOLE: [(self._call_of(key), result) for key, result in self._entries()]}

    def put_back(self, key: Any, value: Any) -> None:
        # Only a call fills the cache, so for a moment its function returns what it is told to.
        function, results = _function_of(self.value), list[Any]()
        free = ", ".join(function.__code__.co_freevars)
        source = f"lambda {free}: lambda *_args, _next, **_named: (_next(), {free})[0]"
        stand_in = compile(source, "<cache>", "eval").co_consts[0].co_consts[-1]
        self.value.cache_clear()
        usual = function.__code__, function.__kwdefaults__
        function.__code__, function.__kwdefaults__ = stand_in, {"_next": results.pop}
        try:
            for (args, named), result in value:
                results.append(result)
                self.value(*args, **named)
        finally:
            function.__code__, function.__kwdefaults__ = usual

    def contents(self) -> list[Any]:
        return [result for _, result in self._entries()]

    def fingerprint(self) -> object:
        # In a cache with a bound, a hit decides which entry is dropped next.
        return about if (about := self.value.cache_info()).maxsize else about[1:]

    def _entries(self) -> list[tuple[Any, Any]]:
        """Return each key and result, the oldest first, as CPython shows them to its collector."""
        parts, about = gc.get_referents(self.value), self.value.cache_info()
        if about.maxsize is None:
            return list(parts[1].items())
        return [(parts[1 + 3 * n], parts[2 + 3 * n]) for n in range(about.currsize)]

    def _call_of(self, key: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Return the positional and keyword arguments that an `lru_cache` key encodes."""
        key = key if type(key) is tuple else (key,)
        is_typed = self.value.cache_parameters()["typed"]
        mark = next((n for n, each in enumerate(key) if type(each) is object), None)
        if mark is None:
            return key[: len(key) // 2] if is_typed else key, {}
        end = mark + 1 + (len(key) - 2 * mark - 1) // 3 * 2 if is_typed else len(key)
        return key[:mark], dict(zip(key[mark + 1 : end : 2], key[mark + 2 : end : 2], strict=True))


def reduced_cache(cache: Any) -> tuple[Any, ...]:
    """Tell pickle how to make a cache that training has made, which it would know only by name."""
    parts = cache.__wrapped__, cache.cache_parameters()
    return make_a_cache, parts, Cache(cache).changes()[WHOLE], None, None, fill_a_cache


def make_a_cache(function: Any, parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


def fill_a_cache(cache: Any, entries: list[Any]) -> None:
    Cache(cache).put_back(WHOLE, entries)


def is_the_scripts_cache(value: Any) -> bool:
    return (
        type(value) is functools._lru_cache_wrapper
        and type(function := _function_of(value)) is types.FunctionType
        and ownership.is_the_users(inspect.unwrap(function))
    )


def _function_of(cache: Any) -> Any:
    return getattr(cache.__wrapped__, "__func__", cache.__wrapped__)
