"""Making several requests at once."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_CONNECTIONS = 6


def in_parallel(task: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """Run the task for each item. After one has failed, those that have not begun are dropped."""
    with ThreadPoolExecutor(_CONNECTIONS) as pool:
        return list(pool.map(task, items))
