"""This module detects values that are valid in one process only: clock readings and paths."""

import datetime
import os
import time
from collections.abc import Callable
from pathlib import PurePath
from typing import Any

_CLOCKS: dict[str, Callable[[], Any]] = {
    "time": time.time,
    "monotonic": time.monotonic,  # on Linux, this is `perf_counter` too
    "time_ns": time.time_ns,
}
_began = time.monotonic()


def age_of(value: object) -> tuple[str, Any] | None:
    """Return the clock that this process has read the value from, and the time since then."""
    window = time.monotonic() - _began
    if type(value) is datetime.datetime:
        age = datetime.datetime.now(value.tzinfo) - value
        return ("datetime", age) if 0 <= age.total_seconds() <= window else None
    if type(value) is int:
        return ("time_ns", ns) if 0 <= (ns := time.time_ns() - value) <= window * 1e9 else None
    if type(value) is not float:
        return None
    if 0 <= (seconds := time.time() - value) <= window:
        return "time", seconds
    # This clock's readings are small enough to be confused with a sum of losses. But they are whole
    # nanoseconds, which a computed number hardly ever is unless it is a round one.
    if 0 <= (seconds := time.monotonic() - value) <= window:
        is_round = round(value, 5) == value or (value * 2**20).is_integer()
        return ("monotonic", seconds) if round(value, 9) == value and not is_round else None
    return None


def reading_of(clock: str, age: Any, saved: Any, present: object) -> Any:
    """Return `present` if this process read it from a clock, or else the clock's time `age` ago."""
    if age_of(present):
        return present
    if clock == "datetime":
        return datetime.datetime.now(saved.tzinfo) - age
    return round(_CLOCKS[clock]() - age, 9)


def has_been_replaced(saved: object, present: object) -> bool:
    """Return whether a saved path is gone, and this process has made another in its place."""
    if not (isinstance(saved, str | PurePath) and isinstance(present, str | PurePath)):
        return False
    return os.path.exists(present) and not os.path.exists(saved)  # noqa: PTH110 (text can be no path)
