"""These functions make several requests at once, in threads."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_BY_DEFAULT = 6
FOR_SMALL_REQUESTS = 32
"""Many small requests can run at once, since they wait only for the network's delay."""


def in_parallel(
    task: Callable[[Item], Result], items: Iterable[Item], at_once: int = _BY_DEFAULT
) -> list[Result]:
    """Run the task for each item. After one has failed, those that have not begun are dropped."""
    failures: list[BaseException] = []

    def unless_one_has_failed(item: Item) -> Result:
        # A thread takes its next item before the pool hears of a failure, and might retry for long.
        if failures:
            raise failures[0]
        try:
            return task(item)
        except BaseException as error:
            failures.append(error)
            raise

    with ThreadPoolExecutor(at_once) as pool:
        return list(pool.map(unless_one_has_failed, items))


def many_at_once(task: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """Do as `in_parallel` does, for tasks that move few bytes."""
    return in_parallel(task, items, FOR_SMALL_REQUESTS)
