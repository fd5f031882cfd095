"""Making several requests at once."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_CONNECTIONS = 6


def in_parallel(task: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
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

    with ThreadPoolExecutor(_CONNECTIONS) as pool:
        return list(pool.map(unless_one_has_failed, items))
