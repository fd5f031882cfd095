"""This module tells a caller how far a transfer has got."""

import threading
from collections.abc import Callable

Progress = Callable[[int, int], None]
"""This function is given the bytes that are done, and the bytes of the whole transfer."""


def counter(progress: Progress | None, total: int) -> Callable[[int], None]:
    """Return a function by which any thread adds to the bytes that are done."""
    done, lock = 0, threading.Lock()

    def advance(count: int) -> None:
        nonlocal done
        with lock:
            done += count
            if progress:
                progress(done, total)

    advance(0)
    return advance
